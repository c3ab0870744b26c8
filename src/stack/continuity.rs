//! Whether the state that was read follows from the one that was last seen.

use std::collections::BTreeSet;

use super::{Instances, SeenState};
use crate::address::Mode;
use crate::state::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// Nothing is known, or nothing was stored, that it could be at odds with.
    Unbroken,
    /// The name now belongs to another directory with a state of its own.
    AnotherStack,
    /// Someone else has written it.
    Written,
    /// An earlier state has been put in its place.
    WentBack,
    Vanished,
    OtherLineage,
    /// The stack names another place now, and its state has not come along.
    LeftBehind,
}

pub fn continuity(last: Option<&SeenState>, now: &SeenState) -> Continuity {
    let Some(last) = last else { return Continuity::Unbroken };
    let elsewhere = last.identity != now.identity;
    let same_lineage = last.lineage == now.lineage && !(elsewhere && now.serial < last.serial);
    let other_directory = last.directory.as_ref().zip(now.directory.as_ref());
    let other_objects = last.objects.as_ref().zip(now.objects.as_ref());
    let is_rollback = now.rollback.is_some() && now.rollback != last.rollback;
    let went_back = is_rollback
        || now.serial < last.serial
        || (now.serial == last.serial && other_objects.is_some_and(|(a, b)| a != b));
    match () {
        () if last.identity.is_empty() && now.lineage.is_empty() => Continuity::Vanished,
        () if last.identity.is_empty() => Continuity::Unbroken,
        () if same_lineage && went_back => Continuity::WentBack,
        () if same_lineage && last.serial == now.serial => Continuity::Unbroken,
        () if same_lineage => Continuity::Written,
        () if elsewhere && other_directory.is_some_and(|(a, b)| a != b) => Continuity::AnotherStack,
        () if last.lineage.is_empty() && elsewhere => Continuity::AnotherStack,
        () if last.lineage.is_empty() => Continuity::Written,
        () if elsewhere => Continuity::LeftBehind,
        () if now.lineage.is_empty() => Continuity::Vanished,
        () => Continuity::OtherLineage,
    }
}

/// The managed instances in which two states differ, which are none if only outputs do.
pub fn differing_instances(before: Option<&State>, now: &State) -> Instances {
    let Some(before) = before else { return Instances::Anything };
    let instances = before.objects().chain(now.objects()).map(|(address, ..)| address.instance);
    let differing: BTreeSet<_> = instances
        .filter(|it| it.resource.mode == Mode::Managed && before.instance(it) != now.instance(it))
        .collect();
    match differing.is_empty() && before.outputs == now.outputs {
        true => Instances::Nothing,
        false => Instances::These(differing),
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
