//! Evaluates a rule's `attributes`: whether the listed attributes change, and whether any others
//! do.

use std::collections::BTreeSet;

use super::Fit;
use crate::stack::AttributePath;
use crate::value::{Kind, PathStep, Type, Value};

/// Whether one of `paths` changes. An object that does not exist has no value at any path.
pub fn any_changes(paths: &[AttributePath], before: &Value, after: &Value) -> Fit {
    let fits = paths.iter().map(|path| changes_at(&path.0.0, before, after));
    fits.max().unwrap_or(Fit::No)
}

/// Whether anything changes outside `paths`. With `ignore_unknown`, an attribute that only becomes
/// unknown does not count.
pub fn others_change(
    paths: &[AttributePath],
    before: &Value,
    after: &Value,
    ignore_unknown: bool,
) -> bool {
    let paths: Vec<&[PathStep]> = paths.iter().map(|path| path.0.0.as_slice()).collect();
    changes_outside(&paths, before, after, ignore_unknown)
}

fn changes_at(path: &[PathStep], old: &Value, new: &Value) -> Fit {
    if is_same(old, new) {
        return Fit::No;
    }
    if !new.is_known() {
        return Fit::Unknown;
    }
    let Some((step, rest)) = path.split_first() else {
        let may_be_same = old.unmarked_deep().is_equal(&new.unmarked_deep()).is_none();
        return if may_be_same { Fit::Unknown } else { Fit::Yes };
    };
    match (part(old, step), part(new, step)) {
        (Some(old), Some(new)) => changes_at(rest, &old, &new),
        _ => Fit::Unknown,
    }
}

fn changes_outside(paths: &[&[PathStep]], old: &Value, new: &Value, ignore_unknown: bool) -> bool {
    if paths.iter().any(|path| path.is_empty()) || is_same(old, new) {
        return false;
    }
    if !new.is_known() {
        return !ignore_unknown;
    }
    let steps: BTreeSet<PathStep> = old.steps().chain(new.steps()).collect();
    if paths.is_empty() || steps.is_empty() {
        return true;
    }
    steps.iter().any(|step| {
        let below = paths.iter().filter_map(|path| path.split_first());
        let below: Vec<_> = below.filter(|it| is_same_step(it.0, step)).map(|it| it.1).collect();
        match (part(old, step), part(new, step)) {
            (Some(old), Some(new)) => changes_outside(&below, &old, &new, ignore_unknown),
            _ => true,
        }
    })
}

fn is_same(old: &Value, new: &Value) -> bool {
    (old.is_null() && new.is_null()) || old.unmarked_deep() == new.unmarked_deep()
}

fn is_same_step(a: &PathStep, b: &PathStep) -> bool {
    use PathStep::{Attribute, Key};
    match (a, b) {
        (Attribute(a) | Key(a), Attribute(b) | Key(b)) => a == b,
        _ => a == b,
    }
}

/// Returns the part of `value` at `step`, which is null if it is absent. Returns `None` if the step
/// cannot be applied to that kind of value, as with any step into a set.
fn part(value: &Value, step: &PathStep) -> Option<Value> {
    let found = match (value.kind(), step) {
        (Kind::Null(_), _) => None,
        (Kind::List(_, items) | Kind::Tuple(items), PathStep::Index(index)) => items.get(*index),
        (Kind::Map(..) | Kind::Object(_), PathStep::Attribute(name) | PathStep::Key(name)) => {
            value.get(name)
        }
        _ => return None,
    };
    Some(found.cloned().unwrap_or_else(|| Value::null(Type::Dynamic)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::SourceFile;

    /// The string "?" stands for an unknown value.
    fn value(text: &str) -> Value {
        fn with_unknowns(value: &Value) -> Value {
            if value.as_str() == Some("?") {
                return Value::unknown(Type::String);
            }
            value.map_parts(|_, part| with_unknowns(part))
        }
        let expr = crate::syntax::parse_expression(&SourceFile::new("test", text)).unwrap();
        with_unknowns(&crate::eval::evaluate_constant(&expr).unwrap())
    }

    #[test]
    fn a_path_changes_when_its_value_comes_goes_or_differs() {
        for (path, before, after, fit, others) in [
            ("a", "{a=1, b=1}", "{a=2, b=1}", Fit::Yes, false),
            ("a", "{a=1, b=1}", "{a=1, b=2}", Fit::No, true),
            ("a", "{a=1, b=1}", "{a=2, b=2}", Fit::Yes, true),
            ("a", "{a=1, b=1}", r#"{a=2, b="?"}"#, Fit::Yes, true),
            ("a", "{a=1}", r#"{a="?"}"#, Fit::Unknown, false),
            ("a", "null", "{a=1, b=1}", Fit::Yes, true),
            ("a", "null", "{a=null, b=1}", Fit::No, true),
            ("a", "{a=1, b=1}", "null", Fit::Yes, true),
            ("t.x", "{t={y=1}}", "{t={x=1, y=1}}", Fit::Yes, false),
            ("t.x", "{t={y=1}}", "{t={x=1}}", Fit::Yes, true),
            ("t.x", "{t={x=1}}", r#"{t="?"}"#, Fit::Unknown, true),
            ("r[0].p", "{r=[{p=1}]}", "{r=[{p=2}, {p=3}]}", Fit::Yes, true),
            ("r.p", "{r=[{p=1}]}", "{r=[{p=2}]}", Fit::Unknown, true),
        ] {
            let paths = [AttributePath::try_from(path.to_owned()).unwrap()];
            let (old, new) = (value(before), value(after));
            let found = (any_changes(&paths, &old, &new), others_change(&paths, &old, &new, false));
            assert_eq!(found, (fit, others), "{path}: {before} to {after}");
        }
    }
}
