//! Follows a goal through an expression, down to a literal, an object or a tuple.

use super::scope::{Element, Namespace, TraceScope};
use super::{MAX_EXPRESSIONS, TraceResult, Tracer, all_of, null};
use crate::address::Name;
use crate::keep::drift::is_equivalent;
use crate::keep::edit::{Goal, Step, Target};
use crate::keep::layout::{Sequence, range_of};
use crate::syntax::{self, Expr, ExprKind, For, Traversal, UnaryOp};
use crate::value::convert::convert;
use crate::value::{Entries, Kind, Type, Value};

impl Tracer<'_> {
    pub(super) fn trace_expression(
        &self,
        expr: &Expr,
        scope: &TraceScope,
        goal: &Goal,
    ) -> TraceResult {
        let computed = || self.computed_reason(expr, scope);
        self.expressions_seen.set(self.expressions_seen.get() + 1);
        if self.expressions_seen.get() > MAX_EXPRESSIONS {
            return Err(computed());
        }
        match &expr.kind {
            ExprKind::Literal(_) => self.trace_literal(expr, scope, goal),
            ExprKind::Unary(UnaryOp::Negate, inner)
                if matches!(inner.kind, ExprKind::Literal(_)) =>
            {
                self.trace_literal(expr, scope, goal)
            }
            ExprKind::Parentheses(inner) => self.trace_expression(inner, scope, goal),
            ExprKind::Object(entries) => self.trace_object(expr, entries, scope, goal),
            ExprKind::Tuple(items) => self.trace_tuple(expr, items, scope, goal),
            ExprKind::Traversal(traversal) => self.trace_reference(expr, traversal, scope, goal),
            ExprKind::Access(base, steps) => {
                let steps = self.steps(steps, scope).ok_or_else(computed)?;
                self.trace_expression(base, scope, &goal.prefixed(steps))
            }
            ExprKind::Call { name, arguments, expand_last: false } => {
                self.trace_call(name, arguments, scope, goal).unwrap_or_else(|| Err(computed()))
            }
            ExprKind::Conditional { condition, then, otherwise } => {
                let holds = self.evaluate_condition(condition, scope).ok_or_else(computed)?;
                self.trace_expression(if holds { then } else { otherwise }, scope, goal)
            }
            ExprKind::For(each) => {
                self.trace_comprehension(each, scope, goal).unwrap_or_else(|| Err(computed()))
            }
            _ => Err(computed()),
        }
    }

    fn evaluate_condition(&self, condition: &Expr, scope: &TraceScope) -> Option<bool> {
        convert(&self.evaluate(condition, scope)?, &Type::Bool).ok()?.as_bool()
    }

    fn key(&self, key: &Expr, scope: &TraceScope) -> Option<Name> {
        if let Some(text) = key.as_str() {
            return Some(text.into());
        }
        convert(&self.evaluate(key, scope)?, &Type::String).ok()?.as_str().map(Name::from)
    }

    fn steps(&self, steps: &[syntax::Step], scope: &TraceScope) -> Option<Vec<Step>> {
        let step = |step: &syntax::Step| match step {
            syntax::Step::Attribute(name) => Some(Step::Key(name.clone())),
            syntax::Step::Index(key) => self.key(key, scope).map(Step::Key),
            syntax::Step::Splat(_) => None,
        };
        steps.iter().map(step).collect()
    }

    /// Replaces a literal, keeping its type where possible: a number written as a string stays a
    /// string, and the other way round.
    fn trace_literal(&self, expr: &Expr, scope: &TraceScope, goal: &Goal) -> TraceResult {
        let old = crate::eval::evaluate_constant(expr).unwrap_or_else(|_| null());
        let mut goal = goal.clone();
        if let Some(new) = &goal.value
            && goal.path.is_empty()
            && old.outer_ty().is_primitive()
            && let Ok(converted) = convert(new, &old.ty())
            && convert(&converted, &new.ty()).as_ref() == Ok(new)
        {
            goal.value = Some(converted);
        }
        self.write_value(&expr.span, scope, Target::Expression(range_of(expr)), null(), &goal)
    }

    fn trace_object(
        &self,
        expr: &Expr,
        entries: &[(Expr, Expr)],
        scope: &TraceScope,
        goal: &Goal,
    ) -> TraceResult {
        let Some((step, inner)) = goal.split() else {
            return match goal.value.as_ref().and_then(Value::entries) {
                Some(wanted) => self.trace_whole_object(expr, entries, scope, wanted),
                None => self.trace_literal(expr, scope, goal),
            };
        };
        let key = step.key().ok_or_else(|| self.computed_reason(expr, scope))?;
        let mut written = entries.iter().enumerate();
        match written.rfind(|(_, (it, _))| self.key(it, scope).as_ref() == Some(&key)) {
            Some((position, _)) if inner.is_removal() => self.remove_item(expr, position, scope),
            Some((_, (_, value))) => self.trace_expression(value, scope, &inner),
            None if inner.value.is_none() => Err(self.computed_reason(expr, scope)),
            None => {
                let target = Target::NewEntry(Sequence::of(expr), key);
                self.write_value(&expr.span, scope, target, null(), &inner)
            }
        }
    }

    fn trace_whole_object(
        &self,
        expr: &Expr,
        entries: &[(Expr, Expr)],
        scope: &TraceScope,
        wanted: &Entries,
    ) -> TraceResult {
        let mut goals = Vec::new();
        let mut missing = wanted.clone();
        for (key, value) in entries {
            let key = self.key(key, scope).ok_or_else(|| self.computed_reason(key, scope))?;
            let new = missing.remove(&key);
            if !new.as_ref().is_some_and(|new| self.evaluates_to(value, scope, new)) {
                goals.push(Goal { path: vec![Step::Key(key)], value: new });
            }
        }
        for (key, new) in missing.into_iter().filter(|(_, new)| !new.is_null()) {
            goals.push(Goal { path: vec![Step::Key(key)], value: Some(new) });
        }
        all_of(goals.iter().map(|goal| self.trace_object(expr, entries, scope, goal)))
    }

    /// Removes the item at `position` from the object or tuple `expr`.
    fn remove_item(&self, expr: &Expr, position: usize, scope: &TraceScope) -> TraceResult {
        self.structural_edit(&expr.span, scope, Target::RemovedItem(Sequence::of(expr), position))
    }

    pub(super) fn evaluates_to(&self, expr: &Expr, scope: &TraceScope, wanted: &Value) -> bool {
        self.evaluate(expr, scope).is_some_and(|value| is_written_form(&value, wanted))
    }

    fn trace_tuple(
        &self,
        expr: &Expr,
        items: &[Expr],
        scope: &TraceScope,
        goal: &Goal,
    ) -> TraceResult {
        let Some((step, inner)) = goal.split() else {
            return match goal.value.as_ref().filter(|wanted| wanted.items().is_some()) {
                Some(wanted) => self.trace_whole_tuple(expr, items, scope, wanted),
                None => self.trace_literal(expr, scope, goal),
            };
        };
        let position = match step {
            Step::Index(index) => Some(*index),
            Step::Key(key) => key.parse().ok(),
            Step::Element(value) => {
                items.iter().position(|item| self.evaluates_to(item, scope, value))
            }
        };
        let found = position.and_then(|position| Some((position, items.get(position)?)));
        let (position, item) = found.ok_or_else(|| self.computed_reason(expr, scope))?;
        if inner.is_removal() {
            return self.remove_item(expr, position, scope);
        }
        self.trace_expression(item, scope, &inner)
    }

    /// Leaves the items that are still wanted, edits as many other items as possible, and adds or
    /// removes the rest.
    fn trace_whole_tuple(
        &self,
        expr: &Expr,
        items: &[Expr],
        scope: &TraceScope,
        wanted: &Value,
    ) -> TraceResult {
        let is_set = matches!(wanted.kind(), Kind::Set(..));
        let wanted = wanted.items().unwrap_or_default();
        let values: Vec<_> = items.iter().map(|item| self.evaluate(item, scope)).collect();
        let fits = |old: &Option<Value>, new: &Value| {
            old.as_ref().is_some_and(|old| is_written_form(old, new))
        };
        let mut stale: Vec<_> = items.iter().zip(&values).enumerate().collect();
        let mut fresh: Vec<_> = wanted.iter().collect();
        let mut before = items.len();
        if is_set {
            stale.retain(|(_, (_, old))| !wanted.iter().any(|new| fits(old, new)));
            fresh.retain(|new| !values.iter().any(|old| fits(old, new)));
        } else {
            let same_start =
                values.iter().zip(wanted).take_while(|(old, new)| fits(old, new)).count();
            stale.drain(..same_start);
            fresh.drain(..same_start);
            while let (Some((_, (_, old))), Some(new)) = (stale.last(), fresh.last())
                && fits(old, new)
            {
                stale.pop();
                fresh.pop();
                before -= 1;
            }
        }
        let mut fresh = fresh.into_iter().map(|new| Goal::whole(new.clone()));
        let mut parts = Vec::new();
        for (position, (item, _)) in stale {
            parts.push(match fresh.next() {
                Some(goal) => self.trace_expression(item, scope, &goal),
                None => self.remove_item(expr, position, scope),
            });
        }
        for (order, goal) in fresh.enumerate() {
            let target = Target::NewItem { sequence: Sequence::of(expr), before, order };
            parts.push(self.write_value(&expr.span, scope, target, null(), &goal));
        }
        all_of(parts)
    }

    fn trace_reference(
        &self,
        expr: &Expr,
        traversal: &Traversal,
        scope: &TraceScope,
        goal: &Goal,
    ) -> TraceResult {
        let computed = || self.computed_reason(expr, scope);
        let goal = goal.prefixed(self.steps(&traversal.steps, scope).ok_or_else(computed)?);
        let traced = match (scope.binding(&traversal.root), &scope.namespace) {
            (Some(binding), _) => {
                let inner = match goal.split() {
                    _ if !binding.is_iterator => Some(goal.clone()),
                    Some((Step::Key(member), inner)) if &**member == "value" => Some(inner),
                    _ => None,
                };
                binding
                    .element
                    .as_ref()
                    .zip(inner)
                    .map(|(it, inner)| self.trace_element(it, &inner))
            }
            (None, Namespace::Module(module)) => {
                self.trace_module_reference(module, &traversal.root, &goal)
            }
            (None, Namespace::Unit(file)) => {
                self.trace_unit_reference(file, &traversal.root, &goal)
            }
            (None, Namespace::Constant(_)) => None,
        };
        traced.unwrap_or_else(|| Err(computed()))
    }

    pub(super) fn trace_element(&self, element: &Element, goal: &Goal) -> TraceResult {
        let goal = goal.prefixed([element.step.clone()]);
        self.trace_expression(&element.collection, &element.scope, &goal)
    }

    /// Traces `goal` into the iteration of a `for` expression that produces the goal's part.
    fn trace_comprehension(
        &self,
        each: &For,
        scope: &TraceScope,
        goal: &Goal,
    ) -> Option<TraceResult> {
        if each.grouped {
            return None;
        }
        let (step, inner) = goal.split()?;
        let wanted = step.key()?;
        let mut position = 0;
        for element in self.elements(&each.collection, scope)? {
            let mut iteration = scope.with_element(&each.value_name, element.clone());
            if let Some(name) = &each.key_name {
                iteration = iteration.with_value(name, element.key.clone());
            }
            if let Some(condition) = &each.condition
                && !self.evaluate_condition(condition, &iteration)?
            {
                continue;
            }
            let key = match &each.key {
                Some(key) => self.key(key, &iteration)?,
                None => position.to_string().into(),
            };
            if key == wanted && inner.is_removal() {
                return Some(self.trace_element(&element, &inner));
            }
            if key == wanted {
                return Some(self.trace_expression(&each.value, &iteration, &inner));
            }
            position += 1;
        }
        None
    }
}

/// Whether `written` equals `wanted` once converted to its type. An object may omit blank
/// attributes.
fn is_written_form(written: &Value, wanted: &Value) -> bool {
    if let (Some(entries), Kind::Object(all)) = (written.entries(), wanted.kind()) {
        let fits = |(name, wanted): (&Name, &Value)| match entries.get(name) {
            Some(written) => is_written_form(written, wanted),
            None => wanted.is_blank(),
        };
        return entries.keys().all(|name| all.contains_key(name)) && all.iter().all(fits);
    }
    convert(written, &wanted.ty()).is_ok_and(|converted| is_equivalent(&converted, wanted))
}
