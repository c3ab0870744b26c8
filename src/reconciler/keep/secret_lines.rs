//! Finds the lines of a stack's files that a patch must not show.

use std::collections::BTreeSet;

use super::literal::leading_space;
use crate::diagnostic::SourceFile;
use crate::engine::Engine;
use crate::syntax::parse_file;
use crate::value::Value;

const CREDENTIAL_WORDS: [&str; 6] =
    ["api_key", "credential", "passw", "private_key", "secret", "token"];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Secrecy {
    Plain,
    /// The line only contains a word such as `token`.
    Suspected,
    /// The line holds a secret, or a value of which only another stack knows whether it is secret.
    Hidden,
}

pub struct SecretLines<'a> {
    engine: &'a Engine,
    /// The strings in sensitive variables, quoted as in the source. The engine's own list of
    /// secrets leaves out short strings.
    literals: BTreeSet<String>,
}

impl<'a> SecretLines<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        let mut literals = BTreeSet::new();
        let mut add = |part: &Value| {
            literals.extend(part.as_str().filter(|it| !it.is_empty()).map(|it| format!("{it:?}")));
            false
        };
        for (name, variable) in &engine.config().root.variables {
            if variable.sensitive || variable.ephemeral {
                for value in engine.variables().get(name).into_iter().chain(&variable.default) {
                    value.any(&mut add);
                }
            }
        }
        Self { engine, literals }
    }

    /// Whether a root variable is sensitive or ephemeral. `None` if this stack does not declare it.
    fn is_sensitive(&self, variable: &str) -> Option<bool> {
        self.engine.config().root.variables.get(variable).map(|it| it.sensitive || it.ephemeral)
    }

    /// Whether one of the `changed` lines, which a patch cannot leave out, shows a secret.
    pub(super) fn occur_in(&self, path: &str, text: &str, changed: &[&str]) -> bool {
        // JSON can have several variables on one line.
        let mut names = Vec::new();
        if path.ends_with(".tfvars.json")
            && let Ok(body) = parse_file(&SourceFile::new(path, text))
        {
            let all = body.names().into_iter().map(|(name, _)| name);
            let maybe_sensitive = all.filter(|name| self.is_sensitive(name) != Some(false));
            names = maybe_sensitive.map(|name| format!("{name:?}")).collect();
        }
        let shows_secret = |line: &&str| {
            self.engine.secrets().occur_in(line) || names.iter().any(|name| line.contains(name))
        };
        changed.iter().any(shows_secret)
    }

    /// The secrecy of the line at `index`, when shown as context of an edit to the line at
    /// `edited`.
    pub(super) fn secrecy(
        &self,
        path: &str,
        lines: &[&str],
        index: usize,
        edited: usize,
    ) -> Secrecy {
        let line = lines.get(index).copied().unwrap_or_default();
        let is_module_file =
            [".tf", ".tofu"].iter().any(|it| path.trim_end_matches(".json").ends_with(it));
        if self.engine.secrets().scrub(line) != line
            || self.literals.iter().any(|literal| line.contains(literal))
            || (!is_module_file && !self.is_plain_input(lines, index, edited))
        {
            return Secrecy::Hidden;
        }
        let lower = line.to_lowercase();
        let is_suspected = CREDENTIAL_WORDS.iter().any(|word| lower.contains(word));
        if is_suspected { Secrecy::Suspected } else { Secrecy::Plain }
    }

    /// Whether a line of a variable file or Terragrunt file is safe to show. It is safe if it has
    /// no value, or is part of a variable that this stack declares as not sensitive, or of the
    /// value being edited.
    fn is_plain_input(&self, lines: &[&str], index: usize, edited: usize) -> bool {
        let line = |index: usize| lines.get(index).copied().unwrap_or_default();
        let around = enclosing_lines(lines, index);
        let outermost_first = around.iter().rev().chain([&index]);
        if let Some(is_sensitive) =
            outermost_first.map(|it| key(line(*it))).find_map(|it| self.is_sensitive(it))
        {
            return !is_sensitive;
        }
        let around_edit = enclosing_lines(lines, edited);
        let is_edited_value = |opener: &usize| {
            around_edit.contains(opener) && !["", "inputs", "locals"].contains(&key(line(*opener)))
        };
        has_no_value(line(index)) || around.iter().any(is_edited_value)
    }
}

/// The name that a line starts with.
fn key(line: &str) -> &str {
    let line = line.trim_start_matches([' ', '\t', '"', '\u{feff}']);
    line.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).next().unwrap_or_default()
}

/// Whether `line` is a comment, or has only brackets and perhaps a name before an opening bracket.
fn has_no_value(line: &str) -> bool {
    let line = line.trim_start_matches('\u{feff}').trim();
    let rest =
        if line.ends_with(['{', '[']) { line.replacen(key(line), "", 1) } else { line.into() };
    line.starts_with('#')
        || line.starts_with("//")
        || rest.chars().all(|c| "{}[](),=:\" ".contains(c))
}

/// The indexes of the lines that enclose the line at `index`, judged by indentation, innermost
/// first.
fn enclosing_lines(lines: &[&str], index: usize) -> Vec<usize> {
    let mut depth = lines.get(index).map_or(0, |line| leading_space(line).len());
    let mut enclosing = Vec::new();
    for (position, line) in lines.iter().enumerate().take(index).rev() {
        if !line.trim().is_empty() && leading_space(line).len() < depth {
            depth = leading_space(line).len();
            enclosing.push(position);
        }
    }
    enclosing
}
