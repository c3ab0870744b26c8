//! Compares the plan of edited files with the plan of the files as they are.

use std::collections::BTreeMap;

use super::drift::{DriftedValue, differences, is_equivalent, value_at};
use crate::address::{Mode, Name};
use crate::engine::{Action, Change, Plan};
use crate::value::{Path, Value};

/// Whether `plan` leaves the value as it is now.
pub fn is_kept(plan: &Plan, value: &DriftedValue) -> bool {
    let Some(change) = plan.change(&value.address.current()) else { return false };
    if change.action == Action::NoOp {
        return !change.unread && value.obstacle.is_none();
    }
    let overlaps =
        |other: &Path| other.0.starts_with(&value.path.0) || value.path.0.starts_with(&other.0);
    let remaining = differences(&change.before, &change.after);
    // An update with no visible difference has a difference that only the provider sees, which may
    // be in this value.
    !remaining.is_empty() && !remaining.iter().any(overlaps)
}

/// The address of the first object to which `edited` does something that `reference` does not. A
/// change may shrink or vanish, since the same manual change is often made to several objects.
pub fn side_effect(reference: &Plan, edited: &Plan) -> Option<String> {
    let is_managed = |change: &&Change| change.address.instance.resource.mode == Mode::Managed;
    let does_more = |change: &&Change| match reference.change(&change.address) {
        Some(before) => does_more(before, change),
        None => true,
    };
    let is_dropped = |change: &&Change| edited.change(&change.address).is_none();
    let changed = edited.changes.iter().filter(is_managed).find(does_more);
    let changed = changed.or_else(|| reference.changes.iter().filter(is_managed).find(is_dropped));
    changed.map(|it| it.address.to_string()).or_else(|| edited_ignored_value(reference, edited))
}

fn does_more(reference: &Change, edited: &Change) -> bool {
    let is_in_place = |action: Action| matches!(action, Action::NoOp | Action::Update);
    let has_shrunk = (reference.action.is_replace() && is_in_place(edited.action))
        || (reference.action == Action::Update && edited.action == Action::NoOp);
    if reference.action != edited.action && !has_shrunk {
        return true;
    }
    match edited.action {
        Action::NoOp | Action::Delete | Action::Forget => false,
        Action::Create => {
            let changed = differences(&reference.after, &edited.after);
            changed.iter().any(|path| value_at(&reference.after, path).is_wholly_known())
        }
        _ => !new_differences(reference, edited).is_empty(),
    }
}

/// The paths that `edited` changes to a different value than `reference` does.
pub fn new_differences(reference: &Change, edited: &Change) -> Vec<Path> {
    let mut paths = differences(&edited.before, &edited.after);
    paths
        .retain(|path| !is_same(&value_at(&reference.after, path), &value_at(&edited.after, path)));
    paths
}

fn is_same(a: &Value, b: &Value) -> bool {
    (!a.is_known() && !b.is_known()) || is_equivalent(a, b)
}

/// The first object with an edited attribute under `ignoreDrift`. The daemon would apply that edit,
/// though neither plan shows it as a change.
fn edited_ignored_value(reference: &Plan, edited: &Plan) -> Option<String> {
    let ignored = reference.explanation.ignored.iter();
    let before: BTreeMap<_, _> = ignored.map(|it| ((&it.address, &it.path), &it.value)).collect();
    let mut ignored = edited.explanation.ignored.iter();
    let changed = ignored
        .find(|it| before.get(&(&it.address, &it.path)).is_some_and(|old| **old != it.value));
    changed.map(|it| it.address.to_string())
}

/// The outputs whose value in `edited` is neither the stored value nor the value in `reference`.
pub fn changed_outputs(reference: &Plan, edited: &Plan) -> Vec<Name> {
    let changed = edited.outputs.iter().filter(|(name, output)| {
        let before = reference.outputs.get(*name);
        output.action != Action::NoOp && before.is_none_or(|it| !is_same(&it.after, &output.after))
    });
    changed.map(|(name, _)| name.clone()).collect()
}
