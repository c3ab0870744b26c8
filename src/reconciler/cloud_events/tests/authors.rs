//! Who is named as the author of a drift.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use self::Step::*;
use super::{address, record};
use crate::cloud_events::attribution::Attribution;
use crate::cloud_events::{Observation, SeenDrift};

/// Each number is a time in seconds.
#[derive(Clone, Copy, Debug)]
enum Step {
    Clean(i64),
    /// The second number is the version of the drift.
    Drifted(i64, u8),
    Applied(i64),
    Call(i64, &'static str),
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

/// The author that the last plan names.
fn author(steps: &[Step]) -> Option<String> {
    let mut attribution = Attribution::default();
    let thing = address("a");
    let mut author = None;
    for step in steps {
        let (second, version) = match *step {
            Clean(second) => (second, None),
            Drifted(second, version) => (second, Some(version.to_string())),
            Applied(second) => {
                attribution.note_applied(&thing, at(second));
                continue;
            }
            Call(second, user) => {
                let call = json!({"eventName": "Put", "eventTime": at(second), "userIdentity": {"arn": user}});
                attribution.add(&thing, &record(&call), at(second));
                continue;
            }
        };
        let seen = |version| SeenDrift { version, is_inherited: false, inherited_author: None };
        attribution.observe(&Observation {
            started: at(second),
            finished: at(second),
            only_read: None,
            unread: BTreeSet::new(),
            drifts: version.map(|it| (thing.clone(), seen(it))).into_iter().collect(),
        });
        author = attribution.author(&thing).map(|by| by.principal);
    }
    author
}

#[test]
fn the_only_caller_of_the_right_time_is_named() {
    let cases: [&[Step]; 6] = [
        &[Clean(0), Call(10, "al"), Drifted(11, 1)],
        &[Clean(0), Drifted(20, 1), Call(10, "al"), Drifted(300, 1)],
        &[Call(10, "al"), Clean(11), Clean(13), Drifted(18, 1)],
        &[Call(10, "bo"), Clean(11), Clean(75), Call(80, "al"), Drifted(81, 1)],
        &[Call(10, "bo"), Drifted(11, 1), Applied(12), Clean(12), Call(12, "al"), Drifted(13, 1)],
        &[Call(10, "al"), Drifted(11, 1), Call(30, "al"), Drifted(31, 2), Drifted(900, 2)],
    ];
    for steps in cases {
        assert_eq!(author(steps).as_deref(), Some("al"), "{steps:?}");
    }
}

#[test]
fn doubt_names_nobody() {
    let cases: [&[Step]; 8] = [
        &[Clean(0), Call(10, "al"), Call(11, "bo"), Drifted(12, 1)],
        &[Call(10, "al"), Drifted(11, 1), Call(50, "bo"), Drifted(51, 1)],
        &[Clean(0), Drifted(10, 1), Call(50, "al"), Drifted(51, 1)],
        &[Clean(500), Call(10, "al"), Drifted(510, 1)],
        &[Call(10, "al"), Drifted(11, 1), Drifted(12, 2)],
        &[Call(10, "al"), Drifted(10, 1), Clean(10), Call(10, "al"), Drifted(11, 1)],
        &[Clean(0), Call(10, "al"), Applied(20), Clean(20), Drifted(30, 1)],
        &[Clean(0), Call(10, ""), Drifted(11, 1)],
    ];
    for steps in cases {
        assert_eq!(author(steps), None, "{steps:?}");
    }
}

#[test]
fn a_flood_from_one_caller_hides_no_other() {
    let flood: Vec<_> = (10..200).map(|second| Call(second, "al")).collect();
    let after = |first: Step| author(&[&[first][..], &flood, &[Drifted(200, 1)]].concat());
    assert_eq!(after(Call(5, "al")).as_deref(), Some("al"));
    assert_eq!(after(Call(5, "bo")), None);
}
