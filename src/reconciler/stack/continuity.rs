//! Compares the state that was just read with the one last seen, to tell whether it continues the
//! same history.

use std::collections::BTreeSet;

use super::{Instances, SeenState};
use crate::address::Mode;
use crate::state::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// The state is unchanged, or there is no earlier state that it could contradict.
    Unbroken,
    /// The stack's name now belongs to another directory, which has its own state.
    AnotherStack,
    /// Someone else has written the state.
    Written,
    /// The state has been replaced by an earlier version of itself.
    WentBack,
    Vanished,
    OtherLineage,
    /// The stack now points at another backend location, and its state was not moved there.
    LeftBehind,
}

pub fn continuity(last: Option<&SeenState>, now: &SeenState) -> Continuity {
    let Some(last) = last else { return Continuity::Unbroken };
    let moved = last.identity != now.identity;
    let same_lineage = last.lineage == now.lineage && !(moved && now.serial < last.serial);
    let other_directory = both_known_and_differ(&last.directory, &now.directory);
    let other_objects = both_known_and_differ(&last.objects, &now.objects);
    let is_rollback = now.rollback.is_some() && now.rollback != last.rollback;
    let went_back =
        is_rollback || now.serial < last.serial || (now.serial == last.serial && other_objects);

    if last.identity.is_empty() {
        // The record was lost: all that is known is that the stack had resources.
        if now.lineage.is_empty() { Continuity::Vanished } else { Continuity::Unbroken }
    } else if same_lineage {
        if went_back {
            Continuity::WentBack
        } else if last.serial == now.serial {
            Continuity::Unbroken
        } else {
            Continuity::Written
        }
    } else if moved {
        if other_directory || last.lineage.is_empty() {
            Continuity::AnotherStack
        } else {
            Continuity::LeftBehind
        }
    } else if last.lineage.is_empty() {
        Continuity::Written
    } else if now.lineage.is_empty() {
        Continuity::Vanished
    } else {
        Continuity::OtherLineage
    }
}

fn both_known_and_differ(last: &Option<String>, now: &Option<String>) -> bool {
    last.is_some() && now.is_some() && last != now
}

/// Returns the managed instances in which two states differ. If only the outputs differ, the result
/// is an empty `Instances::These`, not `Instances::Nothing`.
pub fn differing_instances(before: Option<&State>, now: &State) -> Instances {
    let Some(before) = before else { return Instances::Anything };
    let instances = before.objects().chain(now.objects()).map(|(address, ..)| address.instance);
    let differing: BTreeSet<_> = instances
        .filter(|it| it.resource.mode == Mode::Managed && before.instance(it) != now.instance(it))
        .collect();
    if differing.is_empty() && before.outputs == now.outputs {
        Instances::Nothing
    } else {
        Instances::These(differing)
    }
}

#[cfg(test)]
mod tests {
    use super::Continuity::*;
    use super::*;

    /// `DIRECTORY IDENTITY LINEAGE SERIAL [OBJECTS]`, with a dash for no lineage.
    fn seen(text: &str) -> SeenState {
        let words: Vec<_> = text.split(' ').collect();
        SeenState {
            directory: Some(words[0].into()),
            identity: words[1].into(),
            lineage: words[2].trim_matches('-').into(),
            serial: words[3].parse().unwrap(),
            objects: words.get(4).map(ToString::to_string),
            ..SeenState::default()
        }
    }

    #[test]
    fn a_state_is_judged_by_its_place_lineage_and_serial() {
        for (last, now, expected) in [
            ("d s3 L 5", "d s3 L 5", Unbroken),
            ("d s3 - 0", "d s3 - 0", Unbroken),
            ("d s3 L 5", "d s3 L 6", Written),
            ("d s3 L 5", "d s3 L 4", WentBack),
            ("d s3 L 5 ab", "d s3 L 5 a", WentBack),
            ("d s3 L 5", "d s3 L 5 a", Unbroken),
            ("d s3 L 5 ab", "d s3 L 6 a", Written),
            ("d s3 - 0", "d s3 L 1", Written),
            ("d s3 L 5", "d s3 - 0", Vanished),
            ("d s3 L 5", "d s3 M 9", OtherLineage),
            ("d s3 L 5", "d pg L 5", Unbroken),
            ("d s3 L 5", "d pg L 4", LeftBehind),
            ("d s3 L 5", "d pg - 0", LeftBehind),
            ("d s3 L 5", "d pg M 9", LeftBehind),
            ("d s3 - 0", "d pg M 9", AnotherStack),
            ("d s3 L 5", "e pg - 0", AnotherStack),
            ("d s3 L 5", "e s3 - 0", Vanished),
            ("d  - 0", "d s3 - 0", Vanished),
            ("d  - 0", "d s3 L 5", Unbroken),
        ] {
            assert_eq!(continuity(Some(&seen(last)), &seen(now)), expected, "{last} to {now}");
        }
    }
}
