//! What a record keeps about each remaining change, so that the decision on it does not depend on
//! what else is applied, stored or restarted meanwhile.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Record;
use super::digests::shorten;
use crate::address::Name;
use crate::stack::{Action, Cause, Causes, Findings, Hold, Proposal};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingChange {
    /// The start of the change's fingerprint.
    pub change: String,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Causes::is_empty")]
    pub other_causes: Causes,
    /// When the drift was first seen, if the stack has a grace period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// The change needed approval, and an apply went ahead without it. It needs approval until it
    /// is applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
}

/// A change that was started as part of an apply with replacements, and is not known to have
/// completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnfinishedChange {
    /// Whether the change is a replacement whose delete may have begun.
    pub begun: bool,
    /// A prefix of [`Proposal::covers`], for as long as the change's approval is valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<String>,
    /// The attributes that were unknown when the change was planned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<Name>,
    /// A digest of the other attributes, and of where the object is to be made.
    pub planned: String,
    /// A digest of the create's side effects.
    pub effects: String,
    pub revision: String,
    /// The value of `plantimestamp()`, if its plan used it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_time: Option<Timestamp>,
}

impl Record {
    /// Whether the last plan left exactly this change pending, and not just some change to the same
    /// subject.
    pub fn has_pending(&self, proposal: &Proposal) -> bool {
        let pending = self.pending().get(&proposal.key);
        pending.is_some_and(|pending| proposal.fingerprint.starts_with(&pending.change))
    }
}

impl PendingChange {
    /// Returns `None` if there is nothing to remember, because the next plan can work it all out
    /// again.
    pub(super) fn of(proposal: &Proposal, needs_no_approval: bool, left_out: bool) -> Option<Self> {
        let other_causes = proposal.causes.without(proposal.cause);
        let is_plain = other_causes.is_empty()
            && proposal.hold.is_none()
            && !left_out
            && proposal.drift_since.is_none()
            && (proposal.cause == Cause::Config || (proposal.only_drift && needs_no_approval));
        if is_plain {
            return None;
        }
        Some(Self {
            change: shorten(&proposal.fingerprint),
            cause: proposal.cause,
            other_causes,
            drift_since: proposal.drift_since,
            hold: proposal.hold.clone(),
            left_out,
        })
    }

    pub fn causes(&self) -> Causes {
        self.other_causes.with(self.cause)
    }

    pub fn is_same_change(&self, fingerprint: &str) -> bool {
        fingerprint.starts_with(&self.change)
    }
}

impl UnfinishedChange {
    pub(super) fn of(proposal: &Proposal, approved: bool, findings: &Findings) -> Self {
        Self {
            begun: proposal.action == Action::Replace,
            approved: approved.then(|| shorten(&proposal.covers)),
            unknown: proposal.planned.unknown.clone(),
            planned: proposal.planned.known.clone(),
            effects: proposal.planned.effects.clone(),
            revision: findings.revision.digest(),
            plan_time: findings.plan_time,
        }
    }
}
