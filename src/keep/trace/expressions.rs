//! Follows a goal through an expression, down to a literal, an object or a tuple.

use super::place::{Element, Names, Place};
use super::{MOST_EXPRESSIONS, Traced, Tracer, all_of, null};
use crate::address::Name;
use crate::keep::drift::is_alike;
use crate::keep::edit::{Goal, Step, Target};
use crate::keep::layout::{Sequence, range_of};
use crate::syntax::{self, Expr, ExprKind, For, Traversal, UnaryOp};
use crate::value::convert::convert;
use crate::value::{Entries, Kind, Type, Value};

impl Tracer<'_> {
    pub(super) fn expression(&self, expr: &Expr, place: &Place, goal: &Goal) -> Traced {
        let computed = || self.computed(expr, place);
        self.expressions_seen.set(self.expressions_seen.get() + 1);
        if self.expressions_seen.get() > MOST_EXPRESSIONS {
            return Err(computed());
        }
        match &expr.kind {
            ExprKind::Literal(_) => self.literal(expr, place, goal),
            ExprKind::Unary(UnaryOp::Negate, inner)
                if matches!(inner.kind, ExprKind::Literal(_)) =>
            {
                self.literal(expr, place, goal)
            }
            ExprKind::Parentheses(inner) => self.expression(inner, place, goal),
            ExprKind::Object(entries) => self.object(expr, entries, place, goal),
            ExprKind::Tuple(items) => self.tuple(expr, items, place, goal),
            ExprKind::Traversal(traversal) => self.reference(expr, traversal, place, goal),
            ExprKind::Access(base, steps) => {
                let steps = self.steps(steps, place).ok_or_else(computed)?;
                self.expression(base, place, &goal.below(steps))
            }
            ExprKind::Call { name, arguments, expand_last: false } => {
                self.call(name, arguments, place, goal).unwrap_or_else(|| Err(computed()))
            }
            ExprKind::Conditional { condition, then, otherwise } => {
                let holds = self.holds(condition, place).ok_or_else(computed)?;
                self.expression(if holds { then } else { otherwise }, place, goal)
            }
            ExprKind::For(each) => {
                self.comprehension(each, place, goal).unwrap_or_else(|| Err(computed()))
            }
            _ => Err(computed()),
        }
    }

    fn holds(&self, condition: &Expr, place: &Place) -> Option<bool> {
        convert(&self.evaluate(condition, place)?, &Type::Bool).ok()?.as_bool()
    }

    fn key(&self, key: &Expr, place: &Place) -> Option<Name> {
        if let Some(text) = key.as_str() {
            return Some(text.into());
        }
        convert(&self.evaluate(key, place)?, &Type::String).ok()?.as_str().map(Name::from)
    }

    fn steps(&self, steps: &[syntax::Step], place: &Place) -> Option<Vec<Step>> {
        let step = |step: &syntax::Step| match step {
            syntax::Step::Attribute(name) => Some(Step::Key(name.clone())),
            syntax::Step::Index(key) => self.key(key, place).map(Step::Key),
            syntax::Step::Splat(_) => None,
        };
        steps.iter().map(step).collect()
    }

    /// A number that was written as a string stays one, and the other way round.
    fn literal(&self, expr: &Expr, place: &Place, goal: &Goal) -> Traced {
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
        self.write(&expr.span, place, Target::Expression(range_of(expr)), null(), &goal)
    }

    fn object(&self, expr: &Expr, entries: &[(Expr, Expr)], place: &Place, goal: &Goal) -> Traced {
        let Some((step, inner)) = goal.split() else {
            return match goal.value.as_ref().and_then(Value::entries) {
                Some(wanted) => self.whole_object(expr, entries, place, wanted),
                None => self.literal(expr, place, goal),
            };
        };
        let key = step.key().ok_or_else(|| self.computed(expr, place))?;
        let mut written = entries.iter().enumerate();
        match written.rfind(|(_, (it, _))| self.key(it, place).as_ref() == Some(&key)) {
            Some((position, _)) if inner.is_removal() => {
                self.change(&expr.span, place, Target::RemovedItem(Sequence::of(expr), position))
            }
            Some((_, (_, value))) => self.expression(value, place, &inner),
            None if inner.value.is_none() => Err(self.computed(expr, place)),
            None => {
                let target = Target::NewEntry(Sequence::of(expr), key);
                self.write(&expr.span, place, target, null(), &inner)
            }
        }
    }

    fn whole_object(
        &self,
        expr: &Expr,
        entries: &[(Expr, Expr)],
        place: &Place,
        wanted: &Entries,
    ) -> Traced {
        let mut goals = Vec::new();
        let mut missing = wanted.clone();
        for (key, value) in entries {
            let key = self.key(key, place).ok_or_else(|| self.computed(key, place))?;
            let new = missing.remove(&key);
            if !new.as_ref().is_some_and(|new| self.gives(value, place, new)) {
                goals.push(Goal { path: vec![Step::Key(key)], value: new });
            }
        }
        for (key, new) in missing.into_iter().filter(|(_, new)| !new.is_null()) {
            goals.push(Goal { path: vec![Step::Key(key)], value: Some(new) });
        }
        all_of(goals.iter().map(|goal| self.object(expr, entries, place, goal)))
    }

    pub(super) fn gives(&self, expr: &Expr, place: &Place, wanted: &Value) -> bool {
        self.evaluate(expr, place).is_some_and(|value| is_written_form(&value, wanted))
    }

    fn tuple(&self, expr: &Expr, items: &[Expr], place: &Place, goal: &Goal) -> Traced {
        let Some((step, inner)) = goal.split() else {
            return match goal.value.as_ref().filter(|wanted| wanted.items().is_some()) {
                Some(wanted) => self.whole_tuple(expr, items, place, wanted),
                None => self.literal(expr, place, goal),
            };
        };
        let position = match step {
            Step::Index(index) => Some(*index),
            Step::Key(key) => key.parse().ok(),
            Step::Element(value) => items.iter().position(|item| self.gives(item, place, value)),
        };
        let found = position.and_then(|position| Some((position, items.get(position)?)));
        let (position, item) = found.ok_or_else(|| self.computed(expr, place))?;
        if inner.is_removal() {
            return self.change(
                &expr.span,
                place,
                Target::RemovedItem(Sequence::of(expr), position),
            );
        }
        self.expression(item, place, &inner)
    }

    /// Leaves the items that are still wanted, edits as many of the others as it can, and adds or
    /// removes the rest.
    fn whole_tuple(&self, expr: &Expr, items: &[Expr], place: &Place, wanted: &Value) -> Traced {
        let is_set = matches!(wanted.kind(), Kind::Set(..));
        let wanted = wanted.items().unwrap_or_default();
        let values: Vec<_> = items.iter().map(|item| self.evaluate(item, place)).collect();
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
                Some(goal) => self.expression(item, place, &goal),
                None => self.change(
                    &expr.span,
                    place,
                    Target::RemovedItem(Sequence::of(expr), position),
                ),
            });
        }
        for (order, goal) in fresh.enumerate() {
            let target = Target::NewItem { sequence: Sequence::of(expr), before, order };
            parts.push(self.write(&expr.span, place, target, null(), &goal));
        }
        all_of(parts)
    }

    fn reference(&self, expr: &Expr, traversal: &Traversal, place: &Place, goal: &Goal) -> Traced {
        let computed = || self.computed(expr, place);
        let goal = goal.below(self.steps(&traversal.steps, place).ok_or_else(computed)?);
        let traced = match (place.binding(&traversal.root), &place.names) {
            (Some(binding), _) => {
                let inner = match goal.split() {
                    _ if !binding.is_iterator => Some(goal.clone()),
                    Some((Step::Key(member), inner)) if &**member == "value" => Some(inner),
                    _ => None,
                };
                binding.element.as_ref().zip(inner).map(|(it, inner)| self.element(it, &inner))
            }
            (None, Names::Module(module)) => self.in_module(module, &traversal.root, &goal),
            (None, Names::Unit(file)) => self.in_unit_file(file, &traversal.root, &goal),
            (None, Names::Constant(_)) => None,
        };
        traced.unwrap_or_else(|| Err(computed()))
    }

    pub(super) fn element(&self, element: &Element, goal: &Goal) -> Traced {
        self.expression(&element.collection, &element.place, &goal.below([element.step.clone()]))
    }

    /// Finds the round of a `for` that gives the part which the goal is about.
    fn comprehension(&self, each: &For, place: &Place, goal: &Goal) -> Option<Traced> {
        let (step, inner) = goal.split().filter(|_| !each.grouped)?;
        let wanted = step.key()?;
        let mut position = 0;
        for element in self.elements(&each.collection, place)? {
            let mut round = place.with_element(&each.value_name, element.clone());
            if let Some(name) = &each.key_name {
                round = round.with_value(name, element.key.clone());
            }
            if let Some(condition) = &each.condition
                && !self.holds(condition, &round)?
            {
                continue;
            }
            let key = match &each.key {
                Some(key) => self.key(key, &round)?,
                None => position.to_string().into(),
            };
            if key == wanted && inner.is_removal() {
                return Some(self.element(&element, &inner));
            }
            if key == wanted {
                return Some(self.expression(&each.value, &round, &inner));
            }
            position += 1;
        }
        None
    }
}

/// Whether `written` comes to `wanted` once it has that type. An object may leave attributes out.
fn is_written_form(written: &Value, wanted: &Value) -> bool {
    if let (Some(entries), Kind::Object(all)) = (written.entries(), wanted.kind()) {
        let fits = |(name, wanted): (&Name, &Value)| match entries.get(name) {
            Some(written) => is_written_form(written, wanted),
            None => wanted.is_blank(),
        };
        return entries.keys().all(|name| all.contains_key(name)) && all.iter().all(fits);
    }
    convert(written, &wanted.ty()).is_ok_and(|converted| is_alike(&converted, wanted))
}
