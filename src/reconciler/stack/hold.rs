//! Holds. A hold makes the change to one object need approval because of something that happened to
//! the object or its state, such as another user's apply.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::address::Name;
use crate::engine::ChangeDetails;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    /// The block's arguments as they were before any edit that has not been applied yet.
    pub arguments: Arguments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HoldKind {
    /// Someone else wrote the object. An edit of its own arguments lifts the hold.
    Overwritten,
    /// The state went back to an earlier one, and is wrong about whether the object exists.
    Forgotten,
    /// Someone's write has left exactly the objects of an earlier state. That may be a restored
    /// backup, so the hold applies in every mode. It may also be a `state rm`, so an edit of the
    /// object's own arguments lifts the hold.
    RolledBack,
    /// The object read as gone in a new destination, and an approved apply dropped it from the
    /// state without creating it again. It may still exist in the old destination.
    LeftBehind,
    /// The object had `prevent_destroy`, and is gone.
    Vanished,
}

/// A block's arguments by name. Each argument whose value is known has two digests: of the value,
/// and of the expression as written.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arguments(BTreeMap<Name, Option<[String; 2]>>);

impl Arguments {
    /// Returns `None` if the change has no block in the configuration.
    pub(super) fn of(
        details: &ChangeDetails,
        keyed_digest: impl Fn(&[u8; 32]) -> String,
    ) -> Option<Self> {
        let digest = |content: [u8; 32]| format!("{:.8}", keyed_digest(&content));
        let arguments = details.arguments.as_ref()?.iter().map(|argument| {
            let digests = argument.value.map(|value| [digest(value), digest(argument.written)]);
            (argument.name.clone(), digests)
        });
        Some(Self(arguments.collect()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `now` proves that someone edited an argument. These do not count as edits: a value
    /// that changed only through a data source, another way to write the same value, and an unknown
    /// value.
    pub(super) fn are_edited_in(&self, now: &Self) -> bool {
        self.0.keys().chain(now.0.keys()).any(|name| match (self.0.get(name), now.0.get(name)) {
            (Some(Some(old)), Some(Some(new))) => old[0] != new[0] && old[1] != new[1],
            (Some(Some(_)), None) | (None, Some(Some(_))) => true,
            _ => false,
        })
    }

    /// Returns `now`, with the old digests filled in for the arguments whose value is no longer
    /// known.
    pub(super) fn updated_to(&self, mut now: Self) -> Self {
        for (name, digests) in now.0.iter_mut().filter(|(_, digests)| digests.is_none()) {
            *digests = self.0.get(name).cloned().flatten();
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses words of the form `NAME=VALUE/WRITTEN`. A bare name stands for an unknown value.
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
