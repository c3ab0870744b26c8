//! Edited files as a patch for `git apply`, in which not even a line of context shows a secret.

use std::fmt::Write;
use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::Reason;
use super::edit::EditedFile;
use crate::engine::Engine;

const CONTEXT_LINES: usize = 3;
const NO_LINE_END: &str = "\n\\ No newline at end of file\n";
/// A line with one of these may hold a secret that only another stack knows as one.
const CREDENTIAL_WORDS: [&str; 6] =
    ["credential", "passw", "private_key", "secret", "token", "api_key"];

/// Tells the lines of a stack's files that a patch must not show.
pub struct SecretLines<'a>(pub &'a Engine);

impl SecretLines<'_> {
    fn holds_secret(&self, path: &str, line: &str) -> bool {
        self.0.secrets().occur_in(line) || (path.contains(".tfvars") && self.names_secret(line))
    }

    /// Leaving out a line of context costs nothing, so a suspicion is enough.
    fn may_hold_secret(&self, line: &str) -> bool {
        let lower = line.to_lowercase();
        self.0.secrets().scrub(line) != line
            || self.names_secret(line)
            || CREDENTIAL_WORDS.iter().any(|word| lower.contains(word))
    }

    fn names_secret(&self, line: &str) -> bool {
        let variables = &self.0.config().root.variables;
        let mut words = line.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        words.any(|word| variables.get(word).is_some_and(|it| it.sensitive || it.ephemeral))
    }

    /// Fails if a line that changes holds a secret.
    pub(super) fn patch(&self, files: &[EditedFile]) -> Result<String, Reason> {
        let mut patch = String::new();
        for file in files {
            let path = &file.original.path;
            let diff = Diff::new(&file.original.content, &file.content);
            if diff.changed_lines().any(|line| self.holds_secret(path, line)) {
                return Err(Reason::SensitiveLine(path.clone()));
            }
            patch += &diff.text(path, |line| self.may_hold_secret(line));
        }
        Ok(patch)
    }
}

struct Diff<'a> {
    old: Vec<&'a str>,
    new: Vec<&'a str>,
    changes: Vec<Change>,
}

/// Old lines, and the new ones in their place.
struct Change {
    old: Range<usize>,
    new: Range<usize>,
}

fn lines<'a>(all: &'a [&'a str], range: Range<usize>) -> impl DoubleEndedIterator<Item = &'a str> {
    all.get(range).unwrap_or_default().iter().copied()
}

impl<'a> Diff<'a> {
    fn new(old: &'a str, new: &'a str) -> Self {
        let old: Vec<_> = old.split_inclusive('\n').collect();
        let new: Vec<_> = new.split_inclusive('\n').collect();
        let mut changes = Vec::new();
        let (mut old_at, mut new_at) = (0, 0);
        for operation in capture_diff_slices(Algorithm::Myers, &old, &new) {
            let (tag, old_lines, new_lines) = operation.as_tag_tuple();
            let (old_end, new_end) = (old_at + old_lines.len(), new_at + new_lines.len());
            if tag != DiffTag::Equal {
                changes.push(Change { old: old_at..old_end, new: new_at..new_end });
            }
            (old_at, new_at) = (old_end, new_end);
        }
        Self { old, new, changes }
    }

    fn changed_lines(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().flat_map(|change| {
            lines(&self.old, change.old.clone()).chain(lines(&self.new, change.new.clone()))
        })
    }

    fn text(&self, path: &str, is_hidden: impl Fn(&str) -> bool) -> String {
        if self.changes.is_empty() {
            return String::new();
        }
        let (a, b) = (quoted(&format!("a/{path}")), quoted(&format!("b/{path}")));
        let end = if path.contains(' ') { "\t" } else { "" };
        let mut text = format!("diff --git {a} {b}\n--- {a}{end}\n+++ {b}{end}\n");
        let are_near = |first: &Change, second: &Change| {
            let between = first.old.end..second.old.start;
            between.len() <= 2 * CONTEXT_LINES && !lines(&self.old, between).any(&is_hidden)
        };
        for changes in self.changes.chunk_by(are_near) {
            text += &self.hunk(changes, &is_hidden);
        }
        text
    }

    fn hunk(&self, changes: &[Change], is_hidden: &impl Fn(&str) -> bool) -> String {
        let (Some(first), Some(last)) = (changes.first(), changes.last()) else {
            return String::new();
        };
        let is_shown = |line: &&str| !is_hidden(line);
        let before = lines(&self.old, 0..first.old.start).rev().take(CONTEXT_LINES);
        let before = before.take_while(is_shown).count();
        let after = lines(&self.old, last.old.end..self.old.len()).take(CONTEXT_LINES);
        let mut after = after.take_while(is_shown).count();

        let mut body = String::new();
        let mut add = |sign: char, all: &[&str], range: Range<usize>| {
            for line in all.get(range).unwrap_or_default() {
                let end = if line.ends_with('\n') { "" } else { NO_LINE_END };
                let _ = write!(body, "{sign}{line}{end}");
            }
        };
        let mut written = first.old.start - before;
        for change in changes {
            add(' ', &self.old, written..change.old.start);
            add('-', &self.old, change.old.clone());
            add('+', &self.new, change.new.clone());
            written = change.old.end;
        }
        add(' ', &self.old, written..written + after);
        // Git applies a hunk without context after it only at the end of a file. An empty line
        // without a line end counts as context there, and matches anywhere.
        if after == 0 && last.old.end < self.old.len() {
            body += NO_LINE_END;
            after = 1;
        }
        let place = |start: usize, end: usize| {
            let count = end + after - (start - before);
            format!("{},{count}", start - before + usize::from(count > 0))
        };
        let (old, new) =
            (place(first.old.start, last.old.end), place(first.new.start, last.new.end));
        format!("@@ -{old} +{new} @@\n{body}")
    }
}

/// As git writes a name that has special characters.
fn quoted(name: &str) -> String {
    let is_special = |c: char| c.is_ascii_control() || c == '"' || c == '\\';
    if !name.contains(is_special) {
        return name.to_owned();
    }
    let escaped = name.chars().map(|c| match is_special(c) {
        true => format!("\\{:03o}", u32::from(c)),
        false => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_applies_a_patch_that_shows_no_hidden_line() {
        for (name, old, new) in [
            ("a", "x\nHIDDEN\ny\nHIDDEN\nz\n", "1\nHIDDEN\n2\nHIDDEN\n3\n"),
            ("a b", "HIDDEN\nHIDDEN 2\n", "HIDDEN\nnew\nHIDDEN 2\n"),
            ("a\"b", "x\ngone\nHIDDEN", "x\nHIDDEN"),
            ("é", "\u{feff}x\r\ny\r\nz", "\u{feff}1\r\ny\r\nz\r\nnew\r\n"),
            ("a", "HIDDEN\n", "HIDDEN\nnew\n"),
            ("a", "x\n1\n2\n3\n4\n5\n6\n7\ny\n", "1\n2\n3\n4\n5\n6\n7\nz\n"),
        ] {
            let patch = Diff::new(old, new).text(name, |line| line.contains("HIDDEN"));
            assert!(!patch.contains("HIDDEN"), "{patch}");
            let dir = tempfile::tempdir().unwrap();
            std::fs::write(dir.path().join(name), old).unwrap();
            std::fs::write(dir.path().join("patch"), &patch).unwrap();
            let mut git = std::process::Command::new("git");
            let output = git.args(["apply", "patch"]).current_dir(dir.path()).output().unwrap();
            assert!(output.status.success(), "{patch}\n{output:?}");
            assert_eq!(std::fs::read_to_string(dir.path().join(name)).unwrap(), new, "{patch}");
        }
    }
}
