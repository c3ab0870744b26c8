//! The reasons for a cycle to end without a result for the stack's resources.

use std::io;
use std::path::PathBuf;

use crate::backend::BackendError;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::reconcile::records::RecordFailure;
use crate::reconcile::report::{Ending, Scrubber};
use crate::reconcile::upstreams::DependencyWait;
use crate::source::{SourceError, Unsettled};
use crate::stack::{Reason, Refused, SpecError};

#[derive(Debug, thiserror::Error)]
pub enum CycleError {
    #[error("the stack is suspended")]
    Suspended,
    #[error("the cycle was interrupted")]
    Interrupted,

    #[error(transparent)]
    InvalidSpec(#[from] SpecError),
    /// A Secret, a file of `envFrom` or a variable cannot be used.
    #[error("{0}")]
    Inputs(String),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("a cycle of dependencies: {}", .0.join(" -> "))]
    DependencyCycle(Vec<String>),
    /// Errors from loading or planning the configuration.
    #[error("{0}")]
    Configuration(Diagnostics),
    /// A service has rate-limited a call that the plan needs.
    #[error("{0}")]
    Throttled(Diagnostics),
    /// The backend's settings or `ignoreDrift` do not fit the configuration.
    #[error("{0}")]
    Settings(String),
    #[error("{field}cannot {operation} {}: {cause}", path.display())]
    File { field: &'static str, operation: &'static str, path: PathBuf, cause: io::Error },
    #[error("outputsTo: {} holds a state", .0.display())]
    OutputsOverState(PathBuf),
    #[error(transparent)]
    Record(#[from] RecordFailure),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("the stack {other} has the same state ({identity}); give each its own")]
    SharedState { other: String, identity: String },
    #[error(
        "an earlier apply has left results or a lock, and observe mode may not write the state; \
         run the stack in manual mode once to store them"
    )]
    RecoveryInObserve,
    /// The cycle panicked. The panic's message is left out, because it could quote a value.
    #[error("an internal error ended the cycle; please report it, with the daemon's log")]
    Internal,

    /// The state is not the one that was known. Approving the id accepts it.
    #[error("{message}")]
    StateLost { message: String, id: String },
    /// The stack lacks outputs that it needs in order to plan.
    #[error(transparent)]
    Dependency(DependencyWait),
    /// The stack waits for another stack or for its inputs, or Terragrunt's settings hold it back.
    #[error("{0}")]
    Blocked(String),
    /// The configuration is valid but its plan failed, perhaps for want of outputs that a
    /// dependency has yet to store.
    #[error("{0}")]
    FailsUntilDependency(String),
    #[error("the state has changed since it was read")]
    StateMoved,
    #[error("confirming that what was found is not someone's run in progress")]
    Unconfirmed,
    #[error("nothing is destroyed yet, since {0}")]
    FilesUnsettled(Unsettled),
    #[error("envFrom: {0}")]
    EnvFileUnsettled(Unsettled),
}

impl CycleError {
    pub fn into_ending(self, scrubber: &Scrubber) -> Ending {
        let reason = match self {
            Self::Suspended | Self::Record(RecordFailure::Refused(Refused::Suspended)) => {
                return Ending::Suspended;
            }
            Self::Interrupted | Self::Record(RecordFailure::Refused(_)) => {
                return Ending::Interrupted;
            }
            Self::StateLost { message, id } => return Ending::StateLost { message, id },
            Self::Dependency(wait) => return Ending::Blocked(wait.to_string()),
            Self::Blocked(message) | Self::FailsUntilDependency(message) => {
                return Ending::Blocked(message);
            }
            Self::Backend(BackendError::Locked(holder)) => return Ending::Locked(holder),
            Self::StateMoved => return Ending::StateKeepsMoving,
            Self::Unconfirmed | Self::FilesUnsettled(_) | Self::EnvFileUnsettled(_) => {
                return Ending::Unsure(self.to_string());
            }
            Self::Configuration(errors) => {
                return Ending::Failed(Reason::PlanFailed, scrubber.failure(&errors));
            }
            Self::Throttled(errors) => return Ending::Throttled(scrubber.failure(&errors)),
            Self::InvalidSpec(_) | Self::Inputs(_) | Self::Source(_) => Reason::SourceFailed,
            Self::Backend(BackendError::Unsaved { .. } | BackendError::Diverged { .. }) => {
                Reason::ApplyFailed
            }
            Self::DependencyCycle(_)
            | Self::Settings(_)
            | Self::File { .. }
            | Self::OutputsOverState(_)
            | Self::Record(_)
            | Self::Backend(_)
            | Self::SharedState { .. }
            | Self::RecoveryInObserve
            | Self::Internal => Reason::PlanFailed,
        };
        Ending::Failed(reason, scrubber.failure(&Diagnostic::error(self).into()))
    }
}
