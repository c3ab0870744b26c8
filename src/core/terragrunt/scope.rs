//! Evaluates expressions and locals in the scope of a file, and caches their values.

use super::Result;
use super::context::FileScope;
use crate::address::Name;
use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::syntax::Expr;
use crate::value::Value;

/// The value of the start of a traversal, and the number of steps consumed.
pub type Resolved = (Value, usize);

impl FileScope<'_> {
    pub fn evaluate(&self, expr: &Expr) -> Result<Value> {
        let result = (self.document.session.evaluator)(*self, expr);
        match self.document.session.fatal.take() {
            Some(error) => Err(error.at(&expr.span).into()),
            None => Ok(result?),
        }
    }

    /// Evaluates `work` once and caches the value under `name`. A value that needs itself is an
    /// error.
    pub fn memoized(&self, name: String, work: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let memo = &self.document.memo;
        let key = (self.file().path.clone(), name.clone());
        match memo.borrow().get(&key) {
            Some(Some(value)) => return Ok(value.clone()),
            Some(None) => {
                return Err(Diagnostic::error(format!("cycle: {name} refers to itself")).into());
            }
            None => {}
        }
        if memo.borrow().values().filter(|value| value.is_none()).count() >= limits::NESTING {
            let summary = format!("the chain of references to {name} is too long");
            return Err(Diagnostic::error(summary).into());
        }
        memo.borrow_mut().insert(key.clone(), None);
        let result = work();
        match &result {
            Ok(value) => memo.borrow_mut().insert(key, Some(value.clone())),
            Err(_) => memo.borrow_mut().remove(&key),
        };
        result
    }

    pub fn local(&self, name: &str) -> Result<Value> {
        let evaluate = |expr| self.memoized(format!("local.{name}"), || self.evaluate(expr));
        self.file().locals.get(name).map_or(Ok(Value::dynamic()), evaluate)
    }

    pub fn locals(&self, key: Option<&str>) -> Result<Resolved> {
        member(self.file().locals.keys().cloned().collect(), key, |name| self.local(name))
    }
}

/// Evaluates the member `key` of an object without the other members, or all of them if there is no
/// key. A missing member is left for the evaluator to report, since `try` can catch that error.
pub fn member(
    names: Vec<Name>,
    key: Option<&str>,
    value: impl Fn(&str) -> Result<Value>,
) -> Result<Resolved> {
    let Some(key) = key else {
        let all = names.into_iter().map(|name| Ok((name.clone(), value(&name)?)));
        return Ok((Value::object(all.collect::<Result<Vec<_>>>()?), 0));
    };
    if names.iter().any(|name| &**name == key) {
        return Ok((value(key)?, 1));
    }
    Ok((Value::object(names.into_iter().map(|name| (name, Value::dynamic()))), 0))
}
