//! Evaluates a rule's `when`: an HCL expression that can refer only to the change being judged.

use std::path::{Path, PathBuf};

use super::Fit;
use crate::diagnostic::{Diagnostic, SourceFile, Span};
use crate::eval::{Host, OpenError, ProviderFunction, Scope, evaluate, functions};
use crate::stack::{Action, Cause};
use crate::syntax::{Expr, ExprKind, Traversal, parse_expression};
use crate::value::{Type, Value};

const NAMES: [&str; 5] = ["address", "action", "cause", "before", "after"];
/// Functions whose result depends on more than their arguments. So do all those whose names start
/// with `file`.
const IMPURE_FUNCTIONS: [&str; 8] = [
    "abspath",
    "bcrypt",
    "pathexpand",
    "plantimestamp",
    "templatefile",
    "templatestring",
    "timestamp",
    "uuid",
];

pub struct Condition(Expr);

/// Why the text of a condition can never work.
#[derive(Debug, thiserror::Error)]
pub enum ConditionError {
    /// The expression does not parse, or fails whatever the change is.
    #[error("{0}")]
    Invalid(String),
    #[error("there is no name {name:?}; use {}", NAMES.join(", "))]
    UnknownName { name: String },
    #[error("there is no built-in function {0:?}")]
    UnknownFunction(String),
    #[error("{0} cannot be used, since a rule may look only at the change")]
    ImpureFunction(String),
    #[error("must be true or false")]
    NotBoolean,
}

/// What the names in a condition stand for.
pub struct ChangeValues<'a> {
    pub address: &'a str,
    pub action: Action,
    pub cause: Cause,
    pub before: &'a Value,
    pub after: &'a Value,
}

impl Condition {
    /// Parses a condition, and rejects every mistake that can be found without a change to evaluate
    /// it on.
    pub fn parse(text: &str) -> Result<Self, ConditionError> {
        let expr = parse_expression(&SourceFile::new("when", text)).map_err(|it| invalid(&it))?;
        let mut unknown_name = None;
        expr.visit_traversals(&mut |traversal, _| {
            if !NAMES.contains(&&*traversal.root) {
                unknown_name.get_or_insert(&traversal.root);
            }
        });
        if let Some(name) = unknown_name {
            return Err(ConditionError::UnknownName { name: name.to_string() });
        }
        let mut unvisited = vec![&expr];
        while let Some(part) = unvisited.pop() {
            if let ExprKind::Call { name, .. } = &part.kind {
                check_function(name)?;
            }
            unvisited.extend(part.parts());
        }
        let result = evaluate(&expr, &ChangeScope(None)).map_err(|it| invalid(&it))?;
        if !result.is_untyped() && !result.has_type(&Type::Bool) || result.is_null() {
            return Err(ConditionError::NotBoolean);
        }
        Ok(Self(expr))
    }

    /// Evaluates the condition. An evaluation error is discarded, because it may quote a sensitive
    /// value.
    pub fn fit(&self, change: &ChangeValues<'_>) -> Fit {
        match evaluate(&self.0, &ChangeScope(Some(change))).map(|value| value.as_bool()) {
            Ok(Some(true)) => Fit::Yes,
            Ok(Some(false)) => Fit::No,
            Ok(None) | Err(_) => Fit::Unknown,
        }
    }
}

fn invalid(error: &Diagnostic) -> ConditionError {
    ConditionError::Invalid(match &error.label {
        Some(label) => format!("{}: {label}", error.summary),
        None => error.summary.clone(),
    })
}

fn check_function(written: &str) -> Result<(), ConditionError> {
    let name = written.strip_prefix("core::").unwrap_or(written);
    if !matches!(name, "try" | "can") && functions::find(name).is_none() {
        return Err(ConditionError::UnknownFunction(written.to_owned()));
    }
    if name.starts_with("file") || IMPURE_FUNCTIONS.contains(&name) {
        return Err(ConditionError::ImpureFunction(name.to_owned()));
    }
    Ok(())
}

/// Resolves the names in a condition. Without a change, every name is unknown.
struct ChangeScope<'a>(Option<&'a ChangeValues<'a>>);

impl Scope for ChangeScope<'_> {
    fn resolve(&self, traversal: &Traversal, _: &Span) -> Result<(Value, usize), Diagnostic> {
        let value = match (&*traversal.root, self.0) {
            ("before" | "after", None) => Value::dynamic(),
            (_, None) => Value::unknown(Type::String),
            ("address", Some(change)) => Value::string(change.address),
            ("action", Some(change)) => Value::string(change.action.to_string()),
            ("cause", Some(change)) => Value::string(change.cause.to_string()),
            ("before", Some(change)) => change.before.clone(),
            ("after", Some(change)) => change.after.clone(),
            (name, _) => return Err(Diagnostic::error(format!("there is no name {name:?}"))),
        };
        Ok((value, 0))
    }

    fn host(&self) -> &dyn Host {
        self
    }

    fn provider_function(
        &self,
        _: &str,
        _: &str,
    ) -> Result<Box<dyn ProviderFunction + '_>, Diagnostic> {
        Err(Diagnostic::error("a rule cannot call a provider"))
    }
}

impl Host for ChangeScope<'_> {
    fn root(&self) -> &Path {
        Path::new("/")
    }

    fn home(&self) -> Option<&Path> {
        None
    }

    fn open(&self, _: &Path) -> Result<PathBuf, OpenError> {
        Err(OpenError::InPolicyRule)
    }

    fn impure(&self) -> bool {
        false
    }

    fn plan_time(&self) -> Option<jiff::Timestamp> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Marks;

    #[test]
    fn a_condition_that_can_never_work_is_refused() {
        for (text, expected) in [
            ("", ""),
            ("after.acl ==", ""),
            ("afterr.acl == 1", "no name \"afterr\""),
            ("try(var.x, true)", "no name \"var\""),
            ("can(lenght(after))", "no built-in function \"lenght\""),
            ("provider::a::b(after)", "no built-in function"),
            ("try(core::file(\"a\"), \"\") == \"\"", "file cannot be used"),
            ("after[timestamp()]", "timestamp cannot be used"),
            ("startswith(address)", "takes 2 arguments"),
            ("address", "true or false"),
            ("null", "true or false"),
        ] {
            let problem =
                Condition::parse(text).err().unwrap_or_else(|| panic!("{text}")).to_string();
            assert!(problem.contains(expected), "{text}: {problem}");
        }
    }

    #[test]
    fn a_condition_that_is_unknown_or_fails_neither_fits_nor_misses() {
        let after = Value::object([
            ("acl", Value::string("public")),
            ("arn", Value::unknown(Type::String)),
            ("key", Value::string("secret").marked(Marks::SENSITIVE)),
        ]);
        let change = ChangeValues {
            address: "t.a",
            action: Action::Create,
            cause: Cause::Config,
            before: &Value::null(Type::Dynamic),
            after: &after,
        };
        for (text, expected) in [
            (r#"try(after.acl, "") == "public""#, Fit::Yes),
            (r#"address == "t.a" && action == "create" && cause == "config""#, Fit::Yes),
            (r#"anytrue([for it in [after.key] : it == "secret"])"#, Fit::Yes),
            (r#"try(before.acl, "") == "public""#, Fit::No),
            (r#"try(after.arn, "") == "x""#, Fit::Unknown),
            (r#"before.acl == "public""#, Fit::Unknown),
            ("tonumber(after.key) > 1", Fit::Unknown),
            ("after.acl", Fit::Unknown),
        ] {
            assert_eq!(Condition::parse(text).unwrap().fit(&change), expected, "{text}");
        }
    }
}
