//! Follows a goal through the functions that only pass on, or choose among, their arguments.

use super::scope::{Namespace, TraceScope};
use super::{TraceResult, Tracer, all_of, any_of};
use crate::keep::edit::{Goal, Step};
use crate::syntax::{Expr, ExprKind};
use crate::value::convert::convert;
use crate::value::{Type, Value, json};

impl Tracer<'_> {
    /// Traces `goal` through a function call. Returns `None` for a function that computes a new
    /// value.
    pub(super) fn trace_call(
        &self,
        name: &str,
        arguments: &[Expr],
        scope: &TraceScope,
        goal: &Goal,
    ) -> Option<TraceResult> {
        match (name.strip_prefix("core::").unwrap_or(name), arguments) {
            ("tobool" | "tolist" | "tomap" | "tonumber" | "toset" | "tostring", [argument]) => {
                Some(self.trace_expression(argument, scope, goal))
            }
            ("merge", _) => self.trace_merge(arguments, scope, goal),
            ("concat", _) => self.trace_concat(arguments, scope, goal),
            ("lookup", [map, key, default @ ..]) => {
                self.trace_lookup(map, key, default, scope, goal)
            }
            ("try", _) => self.trace_first_usable(arguments, scope, goal, |_| true),
            ("coalesce", _) => {
                let is_usable = |value: &Value| !value.is_null() && value.as_str() != Some("");
                self.trace_first_usable(arguments, scope, goal, is_usable)
            }
            ("jsonencode", [argument]) if goal.path.is_empty() => {
                let document = json::parse(goal.value.as_ref()?.as_str()?)?;
                let document = json::decode_plain(&document).ok()?;
                Some(self.trace_expression(argument, scope, &Goal::whole(document)))
            }
            ("read_terragrunt_config", [path, ..]) => {
                let Namespace::Unit(caller) = &scope.namespace else { return None };
                let path = self.evaluate(path, scope)?;
                self.trace_unit_config(self.unit?.config_files(caller, path.as_str()?), goal)
            }
            _ => None,
        }
    }

    fn trace_merge(
        &self,
        arguments: &[Expr],
        scope: &TraceScope,
        goal: &Goal,
    ) -> Option<TraceResult> {
        let (step, inner) = goal.split()?;
        let key = step.key()?;
        let follow = |argument: &Expr| self.trace_expression(argument, scope, goal);
        let has_key =
            |it: &&Expr| self.evaluate(it, scope).is_some_and(|map| map.get(&key).is_some());
        if inner.is_removal() {
            return Some(all_of(arguments.iter().filter(has_key).map(follow)));
        }
        if let Some(strongest) = arguments.iter().rfind(has_key) {
            return Some(follow(strongest));
        }
        // An object literal in the call itself is the least likely to be shared, so it is tried
        // first.
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            arguments.iter().rev().partition(|it| matches!(it.kind, ExprKind::Object(_)));
        Some(any_of(here.into_iter().chain(elsewhere).map(follow)))
    }

    fn trace_concat(
        &self,
        arguments: &[Expr],
        scope: &TraceScope,
        goal: &Goal,
    ) -> Option<TraceResult> {
        let lists = arguments.iter().map(|it| Some(self.evaluate(it, scope)?.items()?.to_vec()));
        let lists: Vec<Vec<Value>> = lists.collect::<Option<_>>()?;
        let Some((step, inner)) = goal.split() else {
            return self.trace_whole_concat(arguments, &lists, scope, goal.value.as_ref()?);
        };
        let mut index: usize = step.key()?.parse().ok()?;
        for (argument, list) in arguments.iter().zip(&lists) {
            if index < list.len() {
                let goal = inner.prefixed([Step::Index(index)]);
                return Some(self.trace_expression(argument, scope, &goal));
            }
            index -= list.len();
        }
        None
    }

    /// Proposes an edit of each argument that could account for the whole difference, last argument
    /// first.
    fn trace_whole_concat(
        &self,
        arguments: &[Expr],
        lists: &[Vec<Value>],
        scope: &TraceScope,
        wanted: &Value,
    ) -> Option<TraceResult> {
        let ty = wanted.ty();
        let element = ty.element()?;
        let mut alternatives = Vec::new();
        for (position, argument) in arguments.iter().enumerate().rev() {
            let others = lists.iter().enumerate().filter(|(other, _)| *other != position);
            let mut rest = wanted.items()?.to_vec();
            let mut take = |item: &Value| {
                let item = convert(item, element).ok()?;
                Some(rest.remove(rest.iter().position(|it| *it == item)?))
            };
            if others.flat_map(|(_, list)| list).all(|item| take(item).is_some()) {
                let own = match ty {
                    Type::Set(_) => Value::set(element.clone(), rest),
                    _ => Value::list(element.clone(), rest),
                };
                alternatives.push(self.trace_expression(argument, scope, &Goal::whole(own)));
            }
        }
        (!alternatives.is_empty()).then(|| any_of(alternatives))
    }

    /// Traces `goal` through `lookup`. If the default applies, a new entry for the key is proposed
    /// first, since it affects less than a new default.
    fn trace_lookup(
        &self,
        map: &Expr,
        key: &Expr,
        default: &[Expr],
        scope: &TraceScope,
        goal: &Goal,
    ) -> Option<TraceResult> {
        let key = convert(&self.evaluate(key, scope)?, &Type::String).ok()?;
        let key = key.as_str()?;
        let in_map = |goal: &Goal| {
            self.trace_expression(map, scope, &goal.prefixed([Step::Key(key.into())]))
        };
        if self.evaluate(map, scope)?.get(key).is_some() {
            return Some(in_map(goal));
        }
        let default = default.first()?;
        let whole = Goal::whole(goal.applied_to(&self.evaluate(default, scope)?));
        Some(any_of([in_map(&whole), self.trace_expression(default, scope, goal)]))
    }

    /// Traces `goal` through `try` or `coalesce`. Proposes to fill in an argument that was skipped,
    /// and then to edit the argument that is used.
    fn trace_first_usable(
        &self,
        arguments: &[Expr],
        scope: &TraceScope,
        goal: &Goal,
        is_usable: impl Fn(&Value) -> bool,
    ) -> Option<TraceResult> {
        let mut values = arguments.iter().enumerate();
        let (position, used, value) = values.find_map(|(position, argument)| {
            Some((position, argument, self.evaluate(argument, scope).filter(&is_usable)?))
        })?;
        let whole = Goal::whole(goal.applied_to(&value));
        let passed_over =
            arguments.iter().take(position).map(|it| self.trace_expression(it, scope, &whole));
        let passed_over = passed_over.filter(Result::is_ok);
        let in_used = self.trace_expression(used, scope, goal);
        Some(any_of(passed_over.chain([in_used])))
    }
}
