//! The conditions that currently hold in a stack, so that a lasting condition is stored as one run.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A group of conditions. A run may learn about only some topics: a run that cannot plan says
/// nothing about changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    Source,
    PlanErrors,
    ApplyErrors,
    Changes,
    /// Watched attributes that have changed, and failed checks.
    Warnings,
}

/// For each topic that is known, a digest of each condition that holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(BTreeMap<Topic, BTreeSet<String>>);

impl Conditions {
    /// Replaces the conditions of `topic`.
    pub fn set(&mut self, topic: Topic, conditions: impl IntoIterator<Item = String>) {
        let digest = |text| format!("{:.16}", hex::encode(Sha256::digest(text)));
        self.0.insert(topic, conditions.into_iter().map(digest).collect());
    }

    /// Whether any of these conditions is missing from `known`.
    pub fn has_new(&self, known: &Self) -> bool {
        self.0.iter().any(|(topic, conditions)| match known.0.get(topic) {
            Some(known) => !conditions.is_subset(known),
            None => !conditions.is_empty(),
        })
    }

    /// These conditions, with each topic that `newer` has replaced by its conditions there.
    pub fn updated(&self, newer: &Self) -> Self {
        let mut topics = self.0.clone();
        topics.extend(newer.0.clone());
        Self(topics)
    }

    pub(super) fn without_empty_topics(mut self) -> Self {
        self.0.retain(|_, conditions| !conditions.is_empty());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(topic: Topic, texts: &[&str]) -> Conditions {
        let mut conditions = Conditions::default();
        conditions.set(topic, texts.iter().map(ToString::to_string));
        conditions
    }

    #[test]
    fn a_condition_is_news_again_only_after_a_run_has_seen_it_end() {
        let mut known = Conditions::default();
        for (seen, is_new) in [
            (of(Topic::Changes, &[]), false),
            (of(Topic::Changes, &["a", "b"]), true),
            (of(Topic::PlanErrors, &["denied"]), true),
            (of(Topic::Changes, &["a", "b"]), false),
            (of(Topic::Changes, &["a"]), false),
            (of(Topic::Changes, &["a", "b"]), true),
        ] {
            assert_eq!(seen.has_new(&known), is_new, "{seen:?} after {known:?}");
            known = known.updated(&seen);
        }
    }
}
