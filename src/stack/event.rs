//! Things that happened to a stack. Nothing in an event is sensitive.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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
    Created,
    Updated,
    Replaced,
    Deleted,
    ApprovalRequired,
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
    SourceFailed,
    SourceRecovered,
    PlanFailed,
    ApplyFailed,
}

impl Reason {
    pub fn kind(self) -> EventType {
        use Reason::*;
        match self {
            // A change that is watched is a warning instead.
            ChangedOutside => EventType::Normal,
            CheckFailed => EventType::Warning,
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
