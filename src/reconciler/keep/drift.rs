//! Finds the values that were changed outside Terraform, and that a plan would change back.

use std::collections::{BTreeMap, BTreeSet};

use super::Reason;
use crate::address::{InstanceAddress, Mode, Name};
use crate::engine::{Action, Change, Drift, Plan, Secrets};
use crate::stack::Cause;
use crate::value::{Kind, Path, PathStep, Type, Value};

#[derive(Clone, Debug)]
pub struct DriftedValue {
    pub address: InstanceAddress,
    /// The path to the value. Empty if the whole object has drifted.
    pub path: Path,
    /// Why no edit may be tried for this value, if none may.
    pub obstacle: Option<Reason>,
}

/// Lists the drifted values that `plan` would revert. `cause_of` gives the cause that the stack has
/// recorded for an object's change. That cause reveals drift which someone has refreshed into the
/// state, and which a plan alone does not show.
pub fn drifted_values(
    plan: &Plan,
    cause_of: impl Fn(&InstanceAddress) -> Option<Cause>,
    secrets: &Secrets,
) -> Vec<DriftedValue> {
    let drifts: BTreeMap<_, _> = plan.drift.iter().map(|drift| (&drift.address, drift)).collect();
    let mut found = Vec::new();
    for change in &plan.changes {
        let address = &change.address.instance;
        if address.resource.mode != Mode::Managed || change.address.deposed.is_some() {
            continue;
        }
        let whole = |reason| DriftedValue {
            address: address.clone(),
            path: Path::default(),
            obstacle: Some(reason),
        };
        if change.unread {
            found.push(whole(Reason::Unread));
        } else if change.action == Action::Create && change.drifted {
            found.push(whole(Reason::Deleted));
        } else if change.action == Action::Update || change.action.is_replace() {
            found.extend(drifted_values_of_change(
                change,
                drifts.get(address).copied(),
                cause_of(address),
                secrets,
            ));
        }
    }
    found
}

fn drifted_values_of_change(
    change: &Change,
    drift: Option<&Drift>,
    cause: Option<Cause>,
    secrets: &Secrets,
) -> Vec<DriftedValue> {
    let live = &change.before;
    let planned = &change.after;
    let stored = drift.map_or(live, |drift| &drift.before);
    let changed_outside = drift.map(Drift::changed_attributes).unwrap_or_default();
    let reverted = if cause == Some(Cause::Drift) { change.attributes() } else { Vec::new() };
    let is_new_drift =
        |path: &Path| is_in(path, &changed_outside) && differs_at(stored, live, path);
    let is_reverted =
        |path: &Path| is_in(path, &reverted) && value_at(planned, path).is_wholly_known();

    let mut paths = differences(live, planned);
    paths.retain(|path| is_new_drift(path) || is_reverted(path));
    // A difference between null and a blank value counts only if nothing else explains the change.
    if paths.iter().any(|path| differs_at(live, planned, path)) {
        paths.retain(|path| differs_at(live, planned, path));
    }
    let value = |path: Path| {
        let obstacle = if is_secret(live, &path, secrets) || is_marked(planned, &path) {
            Some(Reason::Sensitive)
        } else if cause == Some(Cause::Config) && is_edited(stored, planned, &path) {
            Some(Reason::AlsoEdited)
        } else {
            None
        };
        let path = if obstacle == Some(Reason::Sensitive) { top_attribute(path) } else { path };
        DriftedValue { address: change.address.instance.clone(), path, obstacle }
    };
    let mut values: Vec<_> = paths.into_iter().map(value).collect();
    values.dedup_by(|a, b| a.path == b.path);
    values
}

fn is_in(path: &Path, attributes: &[Name]) -> bool {
    matches!(path.0.first(), Some(PathStep::Attribute(name)) if attributes.contains(name))
}

/// Cuts `path` down to its attribute, since the keys below a sensitive attribute may be secret too.
pub fn top_attribute(path: Path) -> Path {
    Path(path.0.into_iter().take(1).collect())
}

fn is_edited(stored: &Value, planned: &Value, path: &Path) -> bool {
    value_at(planned, path).is_wholly_known() && differs_at(stored, planned, path)
}

fn is_marked(object: &Value, path: &Path) -> bool {
    value_at(object, path).marks_deep().any()
}

fn is_secret(object: &Value, path: &Path, secrets: &Secrets) -> bool {
    let has_secret_key =
        path.0.iter().any(|step| matches!(step, PathStep::Key(key) if secrets.occur_in(key)));
    let mut holds_secret = |value: &Value| {
        let keys = value.entries().into_iter().flat_map(|entries| entries.keys());
        keys.map(|key| &**key).chain(value.as_str()).any(|text| secrets.occur_in(text))
    };
    has_secret_key || is_marked(object, path) || value_at(object, path).any(&mut holds_secret)
}

/// The part of `value` at `path`, with the marks of every value that encloses it. The result is
/// null if the part is absent, and unknown if an enclosing value is unknown.
pub fn value_at(value: &Value, path: &Path) -> Value {
    let mut current = value.clone();
    for step in &path.0 {
        if !current.is_known() {
            break;
        }
        let inner = Path(vec![step.clone()]).find(&current).cloned();
        current = inner.unwrap_or_else(|| Value::null(Type::Dynamic)).marked(current.marks());
    }
    current
}

/// Whether two values differ at `path`. A blank map entry differs from an absent entry.
fn differs_at(a: &Value, b: &Value, path: &Path) -> bool {
    let a = value_at(a, path);
    let b = value_at(b, path);
    let is_entry = matches!(path.0.last(), Some(PathStep::Key(_)));
    !is_equivalent(&a, &b) || (is_entry && a.is_null() != b.is_null())
}

/// Whether two values are equal, ignoring marks and the blank values that many providers store in
/// place of null.
pub fn is_equivalent(a: &Value, b: &Value) -> bool {
    if a.is_null() || b.is_null() {
        return a.is_blank() && b.is_blank();
    }
    if let (Kind::Set(_, left), Kind::Set(_, right)) = (a.kind(), b.kind()) {
        let is_matched = |item: &Value| right.iter().any(|other| is_equivalent(item, other));
        return left == right || (left.len() == right.len() && left.iter().all(is_matched));
    }
    if a.parts().next().is_none() || !a.steps().eq(b.steps()) {
        return a.unmarked() == b.unmarked();
    }
    a.parts().zip(b.parts()).all(|(a, b)| is_equivalent(a, b))
}

/// The paths of the smallest parts in which two values differ. A set is compared as a whole, as is
/// a list whose length differs.
pub fn differences(a: &Value, b: &Value) -> Vec<Path> {
    let mut found = Vec::new();
    find_differences(&Path::default(), &a.unmarked_deep(), &b.unmarked_deep(), &mut found);
    found
}

fn find_differences(path: &Path, a: &Value, b: &Value, found: &mut Vec<Path>) {
    let is_empty = |value: &Value| value.is_null() || value.items().is_some_and(<[_]>::is_empty);
    if a == b || (is_empty(a) && is_empty(b)) {
        return;
    }
    let has_same_shape = match (a.kind(), b.kind()) {
        (Kind::Map(..), Kind::Map(..) | Kind::Null(_)) | (Kind::Null(_), Kind::Map(..)) => true,
        (Kind::Object(_), Kind::Object(_)) => true,
        (Kind::List(_, a), Kind::List(_, b)) | (Kind::Tuple(a), Kind::Tuple(b)) => {
            a.len() == b.len()
        }
        _ => false,
    };
    if !has_same_shape {
        return found.push(path.clone());
    }
    for step in a.steps().chain(b.steps()).collect::<BTreeSet<_>>() {
        let inner = Path(vec![step.clone()]);
        find_differences(&path.join(step), &value_at(a, &inner), &value_at(b, &inner), found);
    }
}
