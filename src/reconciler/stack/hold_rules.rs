//! Decides when a change gets a [`Hold`], and when that hold is lifted.

use super::hold::Arguments;
use super::{Action, Hold, HoldKind, Instances, Proposal, Record, Revision, Subject};
use crate::engine::ChangeDetails;

/// Returns the hold that the record should keep for a change, and whether this plan lifts it. A
/// lifted hold stays in the record until its change is applied, so that it takes effect again if
/// the edit is reverted first.
pub(super) fn hold(
    proposal: &Proposal,
    details: &ChangeDetails,
    arguments: Option<Arguments>,
    earlier: Option<&Hold>,
    record: &Record,
    revision: &Revision,
) -> Option<(Hold, bool)> {
    let is_among = |instances: &Instances| match &proposal.subject {
        Subject::Object(address) => {
            let mut names = proposal.moved_from.iter().chain([&address.instance]);
            names.any(|instance| instances.covers(instance))
        }
        Subject::Output(_) => !instances.is_nothing(),
    };
    let was = |kind| earlier.is_some_and(|hold| hold.kind == kind);
    let new = |kind| Some((Hold { kind, arguments: arguments.clone().unwrap_or_default() }, false));
    let is_object = proposal.subject.object().is_some();

    // A state that went back may list a live object under an old address, so a delete is no safer
    // than a create.
    let creates_or_destroys = proposal.creates().is_some() || proposal.destroys();
    if creates_or_destroys && (was(HoldKind::Forgotten) || is_among(record.forgotten())) {
        return new(HoldKind::Forgotten);
    }
    if proposal.creates().is_some() && was(HoldKind::LeftBehind) {
        return new(HoldKind::LeftBehind);
    }
    // Someone's refresh may have removed the object from the state before undrift saw that it was
    // gone.
    let has_vanished = proposal.drifted || is_among(record.overwritten());
    let is_protected = was(HoldKind::Vanished) || (details.prevent_destroy && has_vanished);
    if is_object && proposal.action == Action::Create && is_protected {
        return new(HoldKind::Vanished);
    }
    if creates_or_destroys && is_among(record.rolled_back()) {
        return new(HoldKind::RolledBack);
    }
    // If an edit and someone else's write both appeared in this cycle, their order is unknown, so
    // the hold stays.
    if is_among(record.overwritten()) {
        let is_still_rolled_back = creates_or_destroys && was(HoldKind::RolledBack);
        return new(if is_still_rolled_back {
            HoldKind::RolledBack
        } else {
            HoldKind::Overwritten
        });
    }

    let earlier = earlier?;
    match (earlier.kind, arguments) {
        (HoldKind::Forgotten | HoldKind::LeftBehind | HoldKind::Vanished, _) => {
            (proposal.action == Action::Import).then(|| (earlier.clone(), true))
        }
        (HoldKind::RolledBack, _) if !creates_or_destroys => Some((earlier.clone(), true)),
        // A fallback to an earlier revision is not an edit, so it cannot lift a hold.
        (_, Some(now)) if revision.fallback.is_none() => {
            if record.has_unapplied_source(revision) {
                let is_lifted = earlier.arguments.are_edited_in(&now) && !details.influences.drift;
                return Some((earlier.clone(), is_lifted));
            }
            Some((Hold { arguments: earlier.arguments.updated_to(now), ..*earlier }, false))
        }
        _ => Some((earlier.clone(), false)),
    }
}
