//! Tests of how outside changes are tracked from one plan to the next.

use serde_json::{Value as Json, json};

use super::Noise;
use super::digest::value_digest;
use crate::stack::Record;
use crate::stack::tracked::{Origin, Reading, Readings, TrackedAttributes};

/// One attribute of one object, through a series of plans.
struct History {
    record: Record,
    tracked: TrackedAttributes,
    noise: Noise,
    is_watched: bool,
}

impl History {
    fn new(is_watched: bool) -> Self {
        Self {
            record: Record::fresh(),
            tracked: TrackedAttributes::default(),
            noise: Noise::default(),
            is_watched,
        }
    }

    /// Simulates a plan, and returns whether the attribute is then reported as changed. Each letter
    /// is an element of the value.
    fn lists(&mut self, stored: &str, read: &str, origin: Origin) -> bool {
        let digest = |text: &str| {
            value_digest(&text.chars().map(String::from).collect::<Json>(), &self.record)
        };
        let mut readings = Readings(vec![Reading {
            address: "a.b".parse().unwrap(),
            moved_from: None,
            attribute: "policies".into(),
            stored: digest(stored),
            read: digest(read),
            known: self.tracked.0.first().map_or(digest(stored), |it| it.seen),
            is_watched: self.is_watched,
            origin,
        }]);
        self.noise.mark(&mut readings, None, &self.record);
        self.tracked.update(&readings);
        !self.tracked.changed(&[]).is_empty()
    }
}

#[test]
fn only_a_watched_change_outlasts_the_storing_of_its_value() {
    for is_watched in [false, true] {
        let mut history = History::new(is_watched);
        assert!(history.lists("", "x", Origin::Outside));
        assert!(history.lists("", "", Origin::Unread));
        assert_eq!(history.lists("x", "x", Origin::Outside), is_watched);
    }
}

#[test]
fn a_change_can_be_put_back_after_an_apply_has_moved_the_same_attribute() {
    let mut history = History::new(true);
    assert!(history.lists("", "x", Origin::Outside));
    assert!(history.lists("x", "xy", Origin::OwnApply));
    assert!(history.lists("x", "xy", Origin::OtherResource));
    assert!(!history.lists("x", "y", Origin::Outside));
    assert!(!history.lists("y", "y", Origin::Outside));
    assert!(history.tracked.is_empty());
}

#[test]
fn an_accepted_value_is_the_one_to_compare_with() {
    let mut history = History::new(true);
    assert!(history.lists("", "x", Origin::Outside));
    history.tracked.accept();
    assert!(!history.lists("", "x", Origin::Outside));
    assert!(history.lists("", "xy", Origin::Outside));
}

#[test]
fn a_correction_that_puts_the_value_back_ends_the_change() {
    let mut history = History::new(true);
    assert!(!history.lists("", "y", Origin::OwnApply));
    assert!(history.lists("", "", Origin::Outside));
    assert!(!history.lists("", "y", Origin::OwnApply));
}

#[test]
fn a_value_that_keeps_moving_is_dropped_unless_it_is_watched() {
    for is_watched in [false, true] {
        let mut history = History::new(is_watched);
        let listed = ["a", "b", "c", "d"].map(|read| history.lists("", read, Origin::Outside));
        assert_eq!(listed, [true, true, is_watched, is_watched]);
    }
}

#[test]
fn a_providers_spelling_is_no_change() {
    let record = Record::fresh();
    let same = |a: Json, b: Json| value_digest(&a, &record) == value_digest(&b, &record);
    for empty in [json!([]), json!({}), json!(""), json!(false), json!(0), json!([{"a": null}])] {
        assert!(same(Json::Null, empty));
    }
    assert!(same(json!("{\"a\": 1, \"b\": 2}"), json!("{\"b\":2,\"a\":1}")));
    assert!(!same(json!(true), json!(false)));
    assert!(!same(json!({"a": "1", "b": "2"}), json!({"a": "2", "b": "1"})));
}
