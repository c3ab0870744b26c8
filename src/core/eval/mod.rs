//! Evaluates expressions and templates. Evaluation is pure, except for the functions that read
//! files, the clock or randomness.

mod access;
mod cache;
#[cfg(test)]
mod cache_tests;
mod call;
mod conditional;
pub mod constraint;
mod evaluator;
pub mod functions;
#[cfg(test)]
mod limit_tests;
mod loops;
mod operators;
#[cfg(test)]
pub(crate) mod recorded;
mod reuse;
mod template;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use access::{get_attribute, index};
pub use cache::Cache;
use evaluator::Evaluator;

use crate::address::Name;
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::{Expr, ExprKind, Traversal};
use crate::value::{Type, Value};

/// What the names in an expression stand for.
pub trait Scope {
    /// The value of the start of `traversal`, and how many of its steps that has used. The
    /// evaluator applies the rest. Neither `try` nor a conditional forgives an error from here, so
    /// leave to the evaluator any step that may rightly fail, such as an instance's key.
    fn resolve(&self, traversal: &Traversal, span: &Span) -> Result<(Value, usize), Diagnostic>;

    fn host(&self) -> &dyn Host;

    /// The function `provider::PROVIDER::NAME`.
    fn provider_function(
        &self,
        provider: &str,
        name: &str,
    ) -> Result<Box<dyn ProviderFunction + '_>, Diagnostic>;

    /// The error for a name that does not exist, in a kind of file where `try` forgives that.
    fn forgivable_absence(&self, _name: &str) -> Option<Diagnostic> {
        None
    }

    /// A function that only this kind of file has.
    fn own_function(&self, _name: &str) -> Option<Box<dyn ProviderFunction + '_>> {
        None
    }
}

/// The files, clock and other surroundings that functions may use.
pub trait Host {
    /// The absolute directory from which relative paths start.
    fn root(&self) -> &Path;

    fn home(&self) -> Option<&Path>;

    /// Resolves a path that a function is about to read or list, with `~` already expanded. The
    /// host may refuse it, and remembers it as an input.
    fn open(&self, path: &Path) -> Result<PathBuf, OpenError>;

    /// Whether functions such as `uuid` and `timestamp` give a value, rather than an unknown.
    fn impure(&self) -> bool;

    /// The value of `plantimestamp`, if there is a plan.
    fn plan_time(&self) -> Option<jiff::Timestamp>;

    /// Called with each function's result, since a sensitive result is a new secret to hide.
    fn derived(&self, _: &Value) {}

    /// Where the results of operations on large values are kept from one expression to the next.
    fn cache(&self) -> Cache {
        Cache::default()
    }
}

/// Why a [`Host`] does not let a path be read.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the path leads outside the stack's source")]
    OutsideSource,
    #[error("a rule cannot read files")]
    InPolicyRule,
}

/// A function that a provider defines. The evaluator converts arguments and handles marks and
/// unknowns as it does for built-in functions.
pub trait ProviderFunction {
    fn signature(&self) -> &Signature;

    fn call(&self, arguments: Vec<Value>) -> Result<Value, Diagnostic>;
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    pub variadic: Option<Parameter>,
    pub returns: Type,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Name,
    pub ty: Type,
    pub allow_null: bool,
    pub allow_unknown: bool,
}

pub fn evaluate(expr: &Expr, scope: &dyn Scope) -> Result<Value, Diagnostic> {
    Evaluator::run(expr, Some(scope))
}

/// Evaluates an expression that may use neither names nor functions.
pub fn evaluate_constant(expr: &Expr) -> Result<Value, Diagnostic> {
    Evaluator::run(expr, None)
}

/// What the console prints for one line.
#[derive(Debug)]
pub enum Answer {
    Value(Value),
    /// To be printed as [`Type::declaration`].
    Type(Type),
}

/// Like [`evaluate`], but the whole expression may be a call of `type`.
pub fn evaluate_in_console(expr: &Expr, scope: &dyn Scope) -> Result<Answer, Diagnostic> {
    match &expr.kind {
        ExprKind::Parentheses(inner) => evaluate_in_console(inner, scope),
        ExprKind::Call { name, arguments, expand_last: false }
            if matches!(&**name, "type" | "core::type")
                && let [argument] = arguments.as_slice() =>
        {
            Ok(Answer::Type(evaluate(argument, scope)?.ty()))
        }
        _ => evaluate(expr, scope).map(Answer::Value),
    }
}
