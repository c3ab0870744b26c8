//! Detects a delete and a create that are probably one object under a new name.

use crate::address::InstanceAddress;
use crate::engine::{Action, Plan};
use crate::value::Value;

/// The most creates, and the most deletes, that are considered. Each create is compared with each
/// delete, and nobody reads more hints than this.
const MAX_CANDIDATES: usize = 200;

/// Returns pairs of an old and a new address.
pub fn suspected_renames(plan: &Plan) -> Vec<(InstanceAddress, InstanceAddress)> {
    let with = |action| {
        let changes = plan.changes.iter().filter(move |change| change.action == action);
        changes
            .filter(|change| change.address.deposed.is_none() && !change.drifted)
            .take(MAX_CANDIDATES)
    };
    let mut deletes: Vec<_> = with(Action::Delete).collect();
    let pair = |create: &'_ crate::engine::Change| {
        let kind = &create.address.instance.resource.type_name;
        let position = deletes.iter().position(|delete| {
            delete.provider == create.provider
                && delete.address.instance.resource.type_name == *kind
                && could_become(&create.after, &delete.before)
        })?;
        Some(&deletes.remove(position).address.instance)
    };
    let olds = with(Action::Create).map(pair);
    olds.zip(with(Action::Create))
        .filter_map(|(old, new)| Some((old?.clone(), new.address.instance.clone())))
        .collect()
}

/// Whether `old` is an object that `planned` could turn out to be.
fn could_become(planned: &Value, old: &Value) -> bool {
    if !planned.is_known() || planned.unmarked_deep() == old.unmarked_deep() {
        return true;
    }
    if let Some((planned, old)) = planned.entries().zip(old.entries()) {
        return planned.keys().eq(old.keys())
            && planned.values().zip(old.values()).all(|(a, b)| could_become(a, b));
    }
    if let Some((planned, old)) = planned.items().zip(old.items()) {
        return planned.len() == old.len()
            && planned.iter().zip(old).all(|(a, b)| could_become(a, b));
    }
    planned.is_null() && old.is_blank()
}
