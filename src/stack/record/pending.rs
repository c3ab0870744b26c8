//! What a record keeps of each change that remains, so that its fate does not depend on what else
//! is applied, stored or restarted meanwhile.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Record, shorten};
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
    /// When its drift was first seen, if the stack has a grace period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// It needed approval, and an apply has gone ahead without it. It needs approval until it is made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
}

/// A change that was allowed to go in an apply with replacements, and is not known to be done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnfinishedChange {
    /// Whether it is a replacement whose delete may have begun.
    pub begun: bool,
    /// While its approval lasts: the start of [`Proposal::covers`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<String>,
    /// The attributes that were not known when it was planned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<Name>,
    /// A digest of the other attributes, and of where the object is to be made.
    pub planned: String,
    /// A digest of what its create does besides.
    pub effects: String,
    pub revision: String,
    /// The value of `plantimestamp()`, if its plan used it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_time: Option<Timestamp>,
}

impl Record {
    /// Whether the last plan left this very change, and not only one to the same subject.
    pub fn has_pending(&self, proposal: &Proposal) -> bool {
        let pending = self.pending().get(&proposal.key);
        pending.is_some_and(|pending| proposal.fingerprint.starts_with(&pending.change))
    }
}

impl PendingChange {
    /// None if the next plan can tell all of it again.
    pub(super) fn of(proposal: &Proposal, goes_unasked: bool, left_out: bool) -> Option<Self> {
        let other_causes = proposal.causes.without(proposal.cause);
        let is_plain = other_causes.is_empty()
            && proposal.hold.is_none()
            && !left_out
            && proposal.drift_since.is_none()
            && (proposal.cause == Cause::Config || (proposal.only_drift && goes_unasked));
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
