//! Holds: what keeps the change of one object from going unasked because of what happened to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Action, Instances, Proposal, Record, Revision, Subject};
use crate::address::Name;
use crate::engine::ChangeDetails;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    /// The block's arguments before any edit that is yet to be applied.
    pub arguments: Arguments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HoldKind {
    /// Someone else wrote the object. An edit of its own arguments lifts the hold.
    Overwritten,
    /// The state went back to an earlier one, and is wrong about whether the object exists.
    Forgotten,
    /// Someone's write has left just the objects of an earlier state. That may be a restore, so it
    /// holds in every mode; or a `state rm`, so an edit of the object's own arguments lifts it.
    RolledBack,
    /// It read as gone in a new destination, and an approved apply has dropped it from the state
    /// without making it again. It may still exist in the old one.
    LeftBehind,
    /// The object had `prevent_destroy`, and is gone.
    Vanished,
}

/// For each argument whose value is known, digests of the value and of how it is written.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arguments(BTreeMap<Name, Option<[String; 2]>>);

impl Arguments {
    /// None if the change has no block.
    pub(super) fn of(details: &ChangeDetails, record: &Record) -> Option<Self> {
        let digest = |content| format!("{:.8}", record.digest(&content));
        let arguments = details.arguments.as_ref()?.iter().map(|argument| {
            let digests = argument.value.map(|value| [digest(value), digest(argument.written)]);
            (argument.name.clone(), digests)
        });
        Some(Self(arguments.collect()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Only proof counts. A value that a data source has moved is no edit, nor is another way to
    /// write the same value, nor anything about a value that is not known.
    fn are_edited_in(&self, now: &Self) -> bool {
        self.0.keys().chain(now.0.keys()).any(|name| match (self.0.get(name), now.0.get(name)) {
            (Some(Some(old)), Some(Some(new))) => old[0] != new[0] && old[1] != new[1],
            (Some(Some(_)), None) | (None, Some(Some(_))) => true,
            _ => false,
        })
    }

    /// As they are now, keeping what was known of those that no longer are.
    fn updated_to(&self, mut now: Self) -> Self {
        for (name, digests) in now.0.iter_mut().filter(|(_, digests)| digests.is_none()) {
            *digests = self.0.get(name).cloned().flatten();
        }
        now
    }
}

/// The hold that the record is to keep for a change, and whether this plan lifts it. A lifted hold
/// ends when its change is applied, so that it is back if the edit is reverted before.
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

    // Such a state may list a live object under an old address, so a delete is no safer.
    let makes_or_ends = proposal.creates().is_some() || proposal.destroys();
    if makes_or_ends && (was(HoldKind::Forgotten) || is_among(record.forgotten())) {
        return new(HoldKind::Forgotten);
    }
    if proposal.creates().is_some() && was(HoldKind::LeftBehind) {
        return new(HoldKind::LeftBehind);
    }
    // Someone's refresh may have taken the object out of the state before it was seen to be gone.
    let has_vanished = proposal.drifted || is_among(record.overwritten());
    let is_protected = was(HoldKind::Vanished) || (details.prevent_destroy && has_vanished);
    if is_object && proposal.action == Action::Create && is_protected {
        return new(HoldKind::Vanished);
    }
    if makes_or_ends && is_among(record.rolled_back()) {
        return new(HoldKind::RolledBack);
    }
    // If an edit and someone's write are both news, either may be the later, so the hold stands.
    if is_among(record.overwritten()) {
        let is_still_rolled_back = makes_or_ends && was(HoldKind::RolledBack);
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
        (HoldKind::RolledBack, _) if !makes_or_ends => Some((earlier.clone(), true)),
        // Going back to an earlier revision is nobody's edit.
        (_, Some(now)) if revision.fallback.is_none() => {
            if record.is_behind(revision) {
                let is_lifted = earlier.arguments.are_edited_in(&now) && !details.influences.drift;
                return Some((earlier.clone(), is_lifted));
            }
            Some((Hold { arguments: earlier.arguments.updated_to(now), ..*earlier }, false))
        }
        _ => Some((earlier.clone(), false)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is `NAME=VALUE/WRITTEN`, or only the name if its value is not known.
    fn arguments(text: &str) -> Arguments {
        let argument = |word: &str| match word.split_once('=') {
            Some((name, rest)) => {
                let (value, written) = rest.split_once('/').unwrap();
                (name.into(), Some([value.to_owned(), written.to_owned()]))
            }
            None => (word.into(), None),
        };
        Arguments(text.split_whitespace().map(argument).collect())
    }

    #[test]
    fn only_a_known_value_that_is_also_written_differently_is_an_edit() {
        for (old, new, is_edit) in [
            ("a=1/x", "a=2/y", true),
            ("a=1/x", "a=1/x b=1/x", true),
            ("a=1/x b=1/x", "a=1/x", true),
            ("a=1/x", "a=1/y", false),
            ("a=1/x", "a=2/x", false),
            ("a=1/x", "a", false),
            ("a", "a=1/x b", false),
        ] {
            assert_eq!(arguments(old).are_edited_in(&arguments(new)), is_edit, "{old} to {new}");
        }
    }
}
