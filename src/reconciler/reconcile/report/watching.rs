//! Outside changes and failed checks, as statuses and events report them.

use super::RunReport;
use crate::stack::{ChangedAttribute, EventType, OutsideChange, Reason, Status, by_object};

/// A lasting condition, which raises an event when one of its keys is new.
pub struct Condition {
    pub reason: Reason,
    pub kind: EventType,
    pub keys: Vec<String>,
    pub address: String,
    pub message: String,
}

pub fn show(status: &mut Status, report: &RunReport) {
    if let Some(changed) = &report.changed_outside {
        status.changed_outside = by_object(changed.iter());
        status.watched_changes = by_object(changed.iter().filter(|it| it.is_watched));
    }
    if let Some(remaining) = report.remaining() {
        status.failed_checks.clone_from(&remaining.failed_checks);
    }
}

pub fn conditions(report: &RunReport) -> Vec<Condition> {
    let changed = report.changed_outside.as_deref().unwrap_or_default();
    let mut conditions = Vec::new();
    for of_object in changed.chunk_by(|a, b| a.address == b.address) {
        let (watched, others): (Vec<_>, Vec<_>) = of_object.iter().partition(|it| it.is_watched);
        conditions.extend(outside_change(&watched, EventType::Warning));
        conditions.extend(outside_change(&others, EventType::Normal));
    }
    for check in report.remaining().into_iter().flat_map(|it| &it.failed_checks) {
        conditions.push(Condition {
            reason: Reason::CheckFailed,
            kind: Reason::CheckFailed.kind(),
            keys: vec![check.address.clone()],
            address: check.address.clone(),
            message: format!("{} fails: {}", check.address, check.message),
        });
    }
    conditions
}

fn outside_change(attributes: &[&ChangedAttribute], kind: EventType) -> Option<Condition> {
    let OutsideChange { address, attributes: names } =
        by_object(attributes.iter().copied()).pop()?;
    // Each further change to a watched attribute raises another event.
    let key = |it: &&ChangedAttribute| {
        let version = if it.is_watched { it.version.as_str() } else { "" };
        format!("{address} {} {version}", it.name)
    };
    Some(Condition {
        reason: Reason::ChangedOutside,
        kind,
        keys: attributes.iter().map(key).collect(),
        message: format!(
            "{address} was changed outside of undrift ({}), and no plan undoes that",
            names.join(", ")
        ),
        address,
    })
}
