//! Follows a goal through the functions that only pass on, or choose among, their arguments.

use super::place::{Names, Place};
use super::{Traced, Tracer, all_of, any_of};
use crate::keep::edit::{Goal, Step};
use crate::syntax::{Expr, ExprKind};
use crate::value::convert::convert;
use crate::value::{Type, Value, json};

impl Tracer<'_> {
    /// None for a function that computes something.
    pub(super) fn call(
        &self,
        name: &str,
        arguments: &[Expr],
        place: &Place,
        goal: &Goal,
    ) -> Option<Traced> {
        match (name.strip_prefix("core::").unwrap_or(name), arguments) {
            ("tobool" | "tolist" | "tomap" | "tonumber" | "toset" | "tostring", [argument]) => {
                Some(self.expression(argument, place, goal))
            }
            ("merge", _) => self.merge(arguments, place, goal),
            ("concat", _) => self.concat(arguments, place, goal),
            ("lookup", [map, key, default @ ..]) => self.lookup(map, key, default, place, goal),
            ("try", _) => self.first_usable(arguments, place, goal, |_| true),
            ("coalesce", _) => {
                let is_usable = |value: &Value| !value.is_null() && value.as_str() != Some("");
                self.first_usable(arguments, place, goal, is_usable)
            }
            ("jsonencode", [argument]) if goal.path.is_empty() => {
                let document = json::parse(goal.value.as_ref()?.as_str()?)?;
                let document = json::decode_plain(&document).ok()?;
                Some(self.expression(argument, place, &Goal::whole(document)))
            }
            ("read_terragrunt_config", [path, ..]) => {
                let Names::Unit(caller) = &place.names else { return None };
                let path = self.evaluate(path, place)?;
                self.in_unit_config(self.unit?.config_files(caller, path.as_str()?), goal)
            }
            _ => None,
        }
    }

    fn merge(&self, arguments: &[Expr], place: &Place, goal: &Goal) -> Option<Traced> {
        let (step, inner) = goal.split()?;
        let key = step.key()?;
        let follow = |argument: &Expr| self.expression(argument, place, goal);
        let has_key =
            |it: &&Expr| self.evaluate(it, place).is_some_and(|map| map.get(&key).is_some());
        if inner.is_removal() {
            return Some(all_of(arguments.iter().filter(has_key).map(follow)));
        }
        if let Some(strongest) = arguments.iter().rfind(has_key) {
            return Some(follow(strongest));
        }
        // An object that is written here is the least likely to be shared.
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            arguments.iter().rev().partition(|it| matches!(it.kind, ExprKind::Object(_)));
        Some(any_of(here.into_iter().chain(elsewhere).map(follow)))
    }

    fn concat(&self, arguments: &[Expr], place: &Place, goal: &Goal) -> Option<Traced> {
        let lists = arguments.iter().map(|it| Some(self.evaluate(it, place)?.items()?.to_vec()));
        let lists: Vec<Vec<Value>> = lists.collect::<Option<_>>()?;
        let Some((step, inner)) = goal.split() else {
            return self.whole_concat(arguments, &lists, place, goal.value.as_ref()?);
        };
        let mut index: usize = step.key()?.parse().ok()?;
        for (argument, list) in arguments.iter().zip(&lists) {
            if index < list.len() {
                return Some(self.expression(argument, place, &inner.below([Step::Index(index)])));
            }
            index -= list.len();
        }
        None
    }

    /// Offers an edit of each argument that can make the whole difference, the last first.
    fn whole_concat(
        &self,
        arguments: &[Expr],
        lists: &[Vec<Value>],
        place: &Place,
        wanted: &Value,
    ) -> Option<Traced> {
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
                alternatives.push(self.expression(argument, place, &Goal::whole(own)));
            }
        }
        (!alternatives.is_empty()).then(|| any_of(alternatives))
    }

    /// Where the default is in force, an entry for this key is a narrower edit than a new default.
    fn lookup(
        &self,
        map: &Expr,
        key: &Expr,
        default: &[Expr],
        place: &Place,
        goal: &Goal,
    ) -> Option<Traced> {
        let key = convert(&self.evaluate(key, place)?, &Type::String).ok()?;
        let key = key.as_str()?;
        let in_map =
            |goal: &Goal| self.expression(map, place, &goal.below([Step::Key(key.into())]));
        if self.evaluate(map, place)?.get(key).is_some() {
            return Some(in_map(goal));
        }
        let default = default.first()?;
        let whole = Goal::whole(goal.applied_to(&self.evaluate(default, place)?));
        Some(any_of([in_map(&whole), self.expression(default, place, goal)]))
    }

    /// Offers to fill in an argument that was passed over, and then to edit the one that is used.
    fn first_usable(
        &self,
        arguments: &[Expr],
        place: &Place,
        goal: &Goal,
        is_usable: impl Fn(&Value) -> bool,
    ) -> Option<Traced> {
        let mut values = arguments.iter().enumerate();
        let (position, used, value) = values.find_map(|(position, argument)| {
            Some((position, argument, self.evaluate(argument, place).filter(&is_usable)?))
        })?;
        let whole = Goal::whole(goal.applied_to(&value));
        let passed_over =
            arguments.iter().take(position).map(|it| self.expression(it, place, &whole));
        Some(any_of(passed_over.filter(Result::is_ok).chain([self.expression(used, place, goal)])))
    }
}
