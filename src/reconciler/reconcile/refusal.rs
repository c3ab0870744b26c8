//! The error of every command.

use serde::{Deserialize, Serialize};

use super::records::RecordFailure;

/// Why a command was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("there is no stack named {0:?}")]
    NoSuchStack(String),
    #[error("{given:?} is not the current approval id; see what waits now with `undrift diff`")]
    NotCurrent { given: String },
    #[error(
        "the approval {given:?} has already been used; see what came of it with `undrift status`"
    )]
    Used { given: String },
    /// The patterns do not pick changes that can be applied alone.
    #[error("nothing was approved: {0}")]
    BadPart(String),
    #[error("there is no approval to withdraw")]
    NotApproved,
    #[error("the approval is already being used; `undrift suspend` lets nothing more start")]
    TooLateToWithdraw,
    #[error("the stack is suspended by its own field `suspend`; turn that off")]
    SuspendedBySpec,
    #[error("no pause has the pattern {0:?}; `undrift status` lists the stack's pauses")]
    NotPaused(String),
    /// The command is invalid, whatever the stack is doing.
    #[error("{0}")]
    Invalid(String),
    /// The daemon is stopping or not leading, or the stack's record cannot be saved.
    #[error("{0}")]
    Unavailable(String),
    /// A repair of the state or its lock was tried, and did not work.
    #[error("{0}")]
    Failed(String),
}

impl From<RecordFailure> for Refusal {
    fn from(failure: RecordFailure) -> Self {
        Self::Unavailable(failure.to_string())
    }
}
