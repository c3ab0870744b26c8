//! What a plan found and what the policy decided about it, as plain data that holds no attribute
//! values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Action, Cause, Change, Decision, Doubt, KnownDestination, LastFailure, Proposal, Revision,
    RuleCoverage, Subject, Subjects,
};
use crate::address::{InstanceAddress, ObjectAddress};

/// Maps a digest of each instance and attribute path to two digests: of the attribute's value, and
/// of its argument as written.
pub type IgnoredValues = BTreeMap<String, (String, String)>;

/// A plan's changes, the policy's decision on them, and what the record needs to know about the
/// plan.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub revision: Revision,
    pub proposals: Vec<Proposal>,
    pub decision: Decision,
    /// The objects whose read failed, in order.
    pub unread: Vec<ObjectAddress>,
    /// The creates whose earlier outcome is unknown.
    pub unknown: BTreeSet<ObjectAddress>,
    pub doubt: Option<Doubt>,
    /// Whether the state was rolled back, so that its outputs may be wrong until these changes are
    /// applied.
    pub follows_rollback: bool,
    pub destinations: BTreeMap<String, KnownDestination>,
    /// Pairs of an old and a new address.
    pub suspected_renames: Vec<(InstanceAddress, InstanceAddress)>,
    /// Whether the state should be written even if no change is applied.
    pub needs_state_write: bool,
    /// The value of `plantimestamp()`, if the plan used it.
    pub plan_time: Option<Timestamp>,
    /// When the decision was made.
    pub time: Timestamp,
    /// The addresses that each rule matches.
    pub rules: Arc<[RuleCoverage]>,
    /// The number of managed instances in the state.
    pub resources: usize,
    /// The addresses of the `check` blocks that fail.
    pub failed_checks: Vec<String>,
    /// The values of the attributes under `ignoreDrift` that the record should treat as applied.
    pub ignored_values: IgnoredValues,
    /// The keys of pending changes that the record must keep, although this plan lacks them.
    pub dormant: BTreeSet<String>,
}

/// The outcome of an apply.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub completed: Subjects,
    /// The replacements whose delete has begun, and that were not completed.
    pub begun: Subjects,
    /// The creates that may or may not have happened.
    pub unknown: Vec<ObjectAddress>,
    /// Whether the apply was told to stop.
    pub interrupted: bool,
    pub finished: Timestamp,
    /// What was done for changes that were not completed, such as the delete of a replacement.
    pub partial: Vec<(Subject, Action)>,
    /// The apply's errors, unless they were caused by telling it to stop.
    pub failure: Option<LastFailure>,
}

impl Findings {
    /// The changes that may be applied now.
    pub fn going(&self) -> impl Iterator<Item = &Proposal> {
        self.proposals.iter().filter(|proposal| self.decision.goes(proposal))
    }

    /// Describes a proposal, with the policy's decision on it, for the status.
    pub fn change(&self, proposal: &Proposal) -> Change {
        let ruling = self.decision.rulings.get(&proposal.subject);
        Change {
            decision: self.decision.of_change(&proposal.subject),
            rule: ruling.map(|ruling| super::rule_name(ruling.index)),
            ..proposal.to_change()
        }
    }

    /// Whether there is anything to apply or write, and so a reason to take the state lock.
    pub fn calls_for_apply(&self) -> bool {
        self.needs_state_write || self.going().next().is_some()
    }

    /// Whether this plan has seen every change that the newest revision calls for.
    pub fn is_complete(&self) -> bool {
        self.unread.is_empty() && self.revision.fallback.is_none()
    }

    /// Whether nothing of the configuration is left to apply.
    pub fn is_applied(&self) -> bool {
        self.is_complete() && self.proposals.iter().all(|it| it.cause != Cause::Config)
    }

    /// Whether the stacks that depend on this one may proceed: no change remains that an edit or a
    /// rollback contributed to.
    pub fn is_ready(&self) -> bool {
        let holds_up = |it: &Proposal| self.follows_rollback || it.causes.contains(Cause::Config);
        self.is_complete() && !self.proposals.iter().any(holds_up)
    }

    pub fn is_unread(&self, subject: &Subject) -> bool {
        subject.object().is_some_and(|address| self.unread.binary_search(address).is_ok())
    }
}
