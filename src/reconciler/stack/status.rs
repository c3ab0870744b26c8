//! The status that the daemon reports for a stack. Nothing in a status is sensitive.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Cause, ChangedBy, FailedCheck, Mode, Pattern, Pause, Suspension};
use crate::value::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// The stack's name.
    pub name: String,
    /// The root module's directory, as the source names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Where the stack stands.
    pub phase: Phase,
    /// Why, and what to do about it.
    pub message: String,
    /// The mode in force.
    pub mode: Mode,
    /// The commit, or the digest of the files, that was last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The last revision whose changes were all made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_revision: Option<String>,
    /// Whether the last cycle read the resources. If not, the changes are the last that were known.
    pub checked: bool,
    /// The revision that the resources were last checked against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_revision: Option<String>,
    /// Why the source cannot be fetched, so that new commits are not seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_error: Option<String>,
    /// The last apply that failed, until a later one succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<LastFailure>,
    /// When the last cycle ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_check: Option<Timestamp>,
    /// When the last cycle without an error ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_success: Option<Timestamp>,
    /// The managed resource instances in the state.
    pub resources: usize,
    /// Stands for the changes that wait for approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    /// The approval that has been given, until it is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<Approved>,
    /// How the last approval ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_approval: Option<LastApproval>,
    /// The changes that remain to be made.
    pub changes: Vec<Change>,
    /// The addresses whose read failed.
    pub unknown: Vec<String>,
    /// What was changed outside of undrift in a way that no plan undoes.
    pub changed_outside: Vec<OutsideChange>,
    /// The part of changedOutside that fits the field watch.
    pub watched_changes: Vec<OutsideChange>,
    /// The check blocks that fail.
    pub failed_checks: Vec<FailedCheck>,
    /// How a service or a call budget has slowed the last cycle, if one has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled: Option<String>,
    /// The quotas and budgets that the checks strain, each with an interval that would fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quota_warnings: Vec<String>,
    /// The resources that are left alone for now.
    pub pauses: Vec<Pause>,
    /// Who has suspended the stack with a command, why, and until when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastFailure {
    /// When the apply ended.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// Its errors.
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    InSync,
    Drifted,
    AwaitingApproval,
    Applying,
    Blocked,
    Failed,
    Suspended,
}

/// A change that remains to be made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// The resource instance, or output.NAME.
    pub address: String,
    /// What would be done.
    pub action: Action,
    /// What calls for it.
    pub cause: Cause,
    /// Whether the object was changed or removed behind the state's back.
    pub drifted: bool,
    /// The attributes that an update or replacement is for.
    pub attributes: Vec<String>,
    /// What the policy makes of it. In observe mode, only a denial is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<ChangeDecision>,
    /// The rule that decided, such as rules[0], if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Who caused the drift, if the cloud's audit records leave no doubt.
    #[serde(rename = "changedBy", default, skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<ChangedBy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeDecision {
    Apply,
    Approve,
    Deny,
    // The change is paused, or depends on a change that waits.
    Wait,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approved {
    /// The approval id that was given.
    pub id: String,
    /// When it was last given.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// Who gave it. Several names are separated by commas.
    pub by: String,
    /// The patterns that it was limited to, if any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<Pattern>,
    /// When it is dropped if it has not been used.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub expires: Timestamp,
    /// How many more people must give it.
    pub missing: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastApproval {
    /// The approval id that was given.
    pub id: String,
    /// What came of it.
    pub result: ApprovalResult,
    /// When it ended.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalResult {
    Applied,
    Failed,
    Stale,
    Withdrawn,
}

/// An object that was changed outside of undrift, in a way that no plan undoes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutsideChange {
    /// The resource instance.
    pub address: String,
    /// The names of the attributes that have changed.
    pub attributes: Vec<String>,
}

/// A stack's root outputs, as its state has them.
pub type Outputs = BTreeMap<String, Output>;

/// A root output. Its serialized form preserves the value's type.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// Carries no sensitivity marks, so check `sensitive` before showing it.
    pub value: Value,
    pub sensitive: bool,
}

impl Status {
    /// Whether a person should look at the stack.
    pub fn needs_attention(&self) -> bool {
        use Phase::*;
        matches!(self.phase, Failed | AwaitingApproval | Drifted | Blocked)
            || self.source_error.is_some()
            || self.has_failed_apply()
            || !self.watched_changes.is_empty()
            || !self.failed_checks.is_empty()
    }

    pub fn is_paused(&self, change: &Change) -> bool {
        self.pauses.iter().any(|pause| pause.fits_address(&change.address))
    }

    /// Whether the status was restored from the record, and no check has run since the restart.
    pub fn is_from_before_restart(&self) -> bool {
        self.last_check.is_none() && self.checked_revision.is_some()
    }

    /// Whether the last apply failed, and has left something to do.
    pub fn has_failed_apply(&self) -> bool {
        self.last_failure.is_some() && self.phase != Phase::InSync
    }
}

impl Phase {
    pub const ALL: [Self; 8] = [
        Self::Pending,
        Self::InSync,
        Self::Drifted,
        Self::AwaitingApproval,
        Self::Applying,
        Self::Blocked,
        Self::Failed,
        Self::Suspended,
    ];

    /// All phases, the most urgent first.
    pub const BY_URGENCY: [Self; 8] = [
        Self::Failed,
        Self::AwaitingApproval,
        Self::Drifted,
        Self::Blocked,
        Self::Suspended,
        Self::Applying,
        Self::Pending,
        Self::InSync,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::InSync => "in sync",
            Self::Drifted => "drifted",
            Self::AwaitingApproval => "awaiting approval",
            Self::Applying => "applying",
            Self::Blocked => "blocked",
            Self::Failed => "failed",
            Self::Suspended => "suspended",
        }
    }
}

impl Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for ApprovalResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sensitive { f.write_str("(sensitive value)") } else { self.value.fmt(f) }
    }
}
