//! Turns a command line in Terraform's style into one that clap reads.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};

use clap::{ArgAction, Command, Subcommand};

use super::verbs::Verb;
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;

/// Terraform's and OpenTofu's flags that undrift cannot honour, with the way on.
pub(super) const REFUSED: [(&str, &str); 5] = [
    ("json", "Its exit status says whether it succeeded."),
    ("from-module", "Copy the module's files here, then run `undrift init`."),
    ("state-out", "Copy the state file first, and name the copy with -state."),
    ("backup-out", "A backup with the time in its name is always made."),
    ("config", "To work in another directory, use `undrift -chdir=DIR`."),
];

/// Flags that concern only what undrift does not have: remote runs, test files, graphs with
/// cycles, and the grouping of messages.
pub(super) const WITHOUT_EFFECT: [&str; 8] = [
    "ignore-remote-version",
    "no-tests",
    "test-directory",
    "draw-cycles",
    "module-depth",
    "consolidate-warnings",
    "consolidate-errors",
    "deprecation",
];

/// Their other verbs, which a habit may bring here.
pub(super) const LEFT_TO_THEM: [&str; 6] =
    ["fmt", "get", "modules", "providers", "test", "state replace-provider"];

/// Adds the program's name and `TF_CLI_ARGS*`, and spells every flag as `--name[=value]`.
pub fn prepare(
    grammar: &Command,
    given: impl Iterator<Item = OsString>,
    env: &Environment,
) -> Result<Vec<String>, Diagnostic> {
    let mut rest: VecDeque<String> = given
        .map(OsString::into_string)
        .collect::<Result<_, _>>()
        .map_err(|_| Diagnostic::error("an argument is not valid UTF-8"))?;
    let mut words = vec![grammar.get_name().to_owned()];
    let (mut command, mut path, mut operands) = (grammar, Vec::new(), 0);
    while let Some(word) = rest.pop_front() {
        let is_verb = |path: &[&str]| path.first().is_some_and(|name| Verb::has_subcommand(name));
        if word == "--" {
            words.extend([word].into_iter().chain(rest.drain(..)));
        } else if let Some(inner) = command.find_subcommand(&word) {
            command = inner;
            path.push(inner.get_name());
            words.push(word);
            if is_verb(&path) && !inner.has_subcommands() {
                rest = from_environment(&path, env)?.into_iter().chain(rest).collect();
            }
        } else if path.is_empty() && word == "-v" {
            words.push("--version".into());
        } else if let Some((name, value)) = split_flag(&word) {
            let known = command.get_arguments().find(|flag| flag.get_long() == Some(name));
            match known {
                Some(flag) => spell(flag, name, value, &mut rest, &mut words)?,
                // An id may start with a dash.
                None if path == ["import"] && operands == 1 => words.push(word),
                None if is_verb(&path) && WITHOUT_EFFECT.contains(&name) => {}
                None => {
                    let refused = REFUSED.iter().find(|(flag, _)| *flag == name && is_verb(&path));
                    if let Some((_, advice)) = refused {
                        let summary =
                            format!("`undrift {}` does not support -{name}", path.join(" "));
                        return Err(Diagnostic::error(summary).with_detail(advice));
                    }
                    // Without its value, which may be a secret and which clap would repeat.
                    words.push(format!("--{name}"));
                }
            }
        } else {
            let verb = [&path[..], &[&word]].concat().join(" ");
            if LEFT_TO_THEM.contains(&&*verb) {
                return Err(Diagnostic::error(format!("undrift has no `{verb}`"))
                    .with_detail("Run it with `tofu` or `terraform`, in this same directory."));
            }
            operands += 1;
            words.push(word);
        }
    }
    Ok(words)
}

/// To clap an empty variable is a flag without its value; to everything else here, it is unset.
pub fn without_empty_variables(grammar: Command, env: &Environment) -> Command {
    let empty =
        |variable: &OsStr| env.iter().any(|(name, value)| variable == name && value.is_empty());
    let settle =
        |flag: clap::Arg| if flag.get_env().is_some_and(empty) { flag.env(None) } else { flag };
    grammar.mut_subcommands(|verb| verb.mut_args(settle))
}

/// The name and value of a long flag.
fn split_flag(word: &str) -> Option<(&str, Option<&str>)> {
    let flag = word.strip_prefix("--").or(word.strip_prefix('-'))?;
    let (name, value) = flag.split_once('=').map_or((flag, None), |(name, v)| (name, Some(v)));
    (name.len() > 1).then_some((name, value))
}

fn spell(
    flag: &clap::Arg,
    name: &str,
    value: Option<&str>,
    rest: &mut VecDeque<String>,
    words: &mut Vec<String>,
) -> Result<(), Diagnostic> {
    let bare = format!("--{name}");
    let truth = || match value.map(str::to_lowercase).as_deref() {
        None | Some("true" | "t" | "1") => Ok(true),
        Some("false" | "f" | "0") => Ok(false),
        Some(_) => Err(Diagnostic::error(format!("-{name} takes true or false"))),
    };
    if matches!(flag.get_action(), ArgAction::SetTrue) {
        words.retain(|earlier| *earlier != bare);
        words.extend(truth()?.then_some(bare));
    } else if flag.is_require_equals_set() {
        words.push(format!("{bare}={}", truth()?));
    } else if flag.get_num_args().is_some_and(|count| count.max_values() > 1) {
        // After `--name=value`, clap would take no further value.
        words.push(bare);
        words.extend(value.map(str::to_owned));
    } else {
        let next = || flag.get_action().takes_values().then(|| rest.pop_front()).flatten();
        let value = value.map(str::to_owned).or_else(next);
        words.push(value.map_or(bare.clone(), |value| format!("{bare}={value}")));
    }
    Ok(())
}

fn from_environment(path: &[&str], env: &Environment) -> Result<Vec<String>, Diagnostic> {
    let mut words = Vec::new();
    for name in ["TF_CLI_ARGS".into(), format!("TF_CLI_ARGS_{}", path.join("_").replace('-', "_"))]
    {
        let split = shell_words::split(env.get(&name).unwrap_or_default());
        words.extend(
            split.map_err(|error| Diagnostic::error(format!("cannot read {name}: {error}")))?,
        );
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared(line: &str, env: &[(&str, &str)]) -> Result<String, String> {
        let (words, env) = (line.split(' ').map(OsString::from), env.iter().copied().collect());
        let words = prepare(&crate::cli::grammar(), words, &env).map_err(|e| e.to_string())?;
        Ok(words[1..].join(" "))
    }

    #[test]
    fn every_spelling_of_a_flag_is_read_as_terraform_reads_it() {
        for (given, read) in [
            ("-chdir plan plan -out x", "--chdir=plan plan --out=x"),
            ("plan --var a=-b -var=c=d", "plan --var=a=-b --var=c=d"),
            ("plan -lock -refresh=0", "plan --lock=true --refresh=false"),
            ("apply -auto-approve -auto-approve=false", "apply"),
            ("apply -auto-approve=true -input file", "apply --auto-approve --input=true file"),
            ("import -- a.b -id", "import -- a.b -id"),
            ("import a.b -5=x -lock", "import a.b -5=x --lock=true"),
            ("state push -", "state push -"),
        ] {
            assert_eq!(prepared(given, &[]).as_deref(), Ok(read));
        }
    }

    #[test]
    fn arguments_from_the_environment_come_first_so_that_typed_ones_win() {
        let env = [("TF_CLI_ARGS", "-no-color"), ("TF_CLI_ARGS_state_rm", "-lock='false'")];
        let read = prepared("state rm -lock a.b", &env);
        assert_eq!(read.as_deref(), Ok("state rm --no-color --lock=false --lock=true a.b"));
    }

    #[test]
    fn a_flag_that_cannot_be_honoured_is_refused_by_name() {
        let error = prepared("init -from-module=x", &[]).unwrap_err();
        assert!(error.starts_with("`undrift init` does not support -from-module"), "{error}");
    }
}
