//! Things that happened to a stack. Nothing in an event is sensitive.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ChangedBy;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub stack: String,
    #[serde(rename = "type")]
    pub kind: EventType,
    pub reason: Reason,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Who gave the command, or asked for the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// The id of the run that raised it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// Who caused the drift that the event reports.
    #[serde(rename = "changedBy", default, skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<ChangedBy>,
}

impl Event {
    pub fn new(time: Timestamp, stack: &str, reason: Reason, message: String) -> Self {
        Self {
            time,
            stack: stack.to_owned(),
            kind: reason.kind(),
            reason,
            message,
            address: None,
            actor: None,
            run: None,
            changed_by: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventType {
    Normal,
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    DriftDetected,
    DriftCorrected,
    ChangedOutside,
    CheckFailed,
    UnmanagedFound,
    ListFailed,
    Created,
    Updated,
    Replaced,
    Deleted,
    ApprovalRequired,
    ApprovalGiven,
    ApprovalWithdrawn,
    Approved,
    ApprovalStale,
    ChangeDenied,
    RuleUnused,
    RenameSuspected,
    NotConverging,
    OutcomeUnknown,
    StateLocked,
    StateChanged,
    StateLost,
    Suspended,
    Resumed,
    Paused,
    Unpaused,
    ChangesAccepted,
    StateRepaired,
    SourceFailed,
    SourceRecovered,
    PlanFailed,
    ApplyFailed,
    Throttled,
    QuotaAtRisk,
}

impl Reason {
    pub fn kind(self) -> EventType {
        use Reason::*;
        match self {
            // The event for a change to a watched attribute is raised to a warning when it is
            // created.
            ChangedOutside => EventType::Normal,
            CheckFailed => EventType::Warning,
            UnmanagedFound | ListFailed | Throttled | QuotaAtRisk => EventType::Warning,
            ApprovalGiven | ApprovalWithdrawn | ChangesAccepted => EventType::Normal,
            StateRepaired => EventType::Warning,
            Paused | Unpaused => EventType::Normal,
            Suspended | Resumed | SourceRecovered => EventType::Normal,
            DriftCorrected | Created | Updated | Replaced | Deleted | Approved | StateLocked => {
                EventType::Normal
            }
            DriftDetected | ApprovalRequired | RenameSuspected | NotConverging | OutcomeUnknown
            | ApprovalStale | ChangeDenied | RuleUnused | StateChanged | StateLost
            | SourceFailed | PlanFailed | ApplyFailed => EventType::Warning,
        }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
