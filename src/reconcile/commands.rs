//! What a person can ask of a stack.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};

use super::Reconciler;
use super::entry::Entry;
use super::records::RecordFailure;
use super::report::{Trigger, messages};
use crate::stack::{Phase, Status, Transition};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("there is no stack named {0:?}")]
    NoSuchStack(String),
    #[error("{given:?} is not the current approval id; see what waits now with `undrift diff`")]
    NotCurrent { given: String },
    #[error("the stack is suspended by its own field `suspend`; turn that off")]
    SuspendedBySpec,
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

fn command_span(stack: &str) -> tracing::Span {
    tracing::error_span!("command", stack)
}

impl Reconciler {
    /// Asks for a cycle now, even during back-off.
    pub fn reconcile(&self, name: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        drop(entry.ask(Trigger::Request));
        Ok(entry.status())
    }

    /// The status after a cycle that began after this call, failed or not. For a stack that is
    /// being destroyed, see [`View::destroyed`](super::View::destroyed) afterwards.
    pub async fn reconcile_and_wait(&self, name: &str) -> Result<Status, Refusal> {
        let ended = self.active(name)?.ask(Trigger::Request).await;
        ended.map_err(|_| Refusal::Unavailable("the stack stopped before its cycle".into()))
    }

    /// Returns once the approval is saved; the cycle that acts on it follows at once.
    pub async fn approve(&self, name: &str, id: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        match entry.record.advance(Transition::ApprovalGiven { id }).await {
            Err(RecordFailure::Refused(_)) => return Err(Refusal::NotCurrent { given: id.into() }),
            saved => saved?,
        }
        entry.wake(Trigger::Approval);
        Ok(entry.status())
    }

    /// Lasts across restarts. In a running apply, no further change starts, except the create of a
    /// replacement whose delete has begun.
    pub async fn suspend(&self, name: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let was_suspended = entry.record.get().await?.is_suspended();
        entry.record.advance(Transition::Suspended).await?;
        entry.interrupt();
        if !was_suspended && !entry.definition().spec.suspend {
            self.0.announce_suspension(name, true);
        }
        command_span(name).in_scope(|| {
            self.0.publish(&entry, |view| match view.status.phase {
                Phase::Applying => view.status.message = messages::SUSPENDING.into(),
                _ => view.suspend(),
            });
        });
        entry.wake(Trigger::Timer);
        Ok(entry.status())
    }

    pub async fn resume(&self, name: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let was_suspended = entry.record.get().await?.is_suspended();
        entry.record.advance(Transition::Resumed).await?;
        if entry.definition().spec.suspend {
            return Err(Refusal::SuspendedBySpec);
        }
        if was_suspended {
            self.0.announce_suspension(name, false);
        }
        command_span(name).in_scope(|| self.0.publish(&entry, |view| view.resume()));
        entry.wake(Trigger::Request);
        Ok(entry.status())
    }

    pub(super) fn active(&self, name: &str) -> Result<Arc<Entry>, Refusal> {
        let entry = self.0.entry(name).ok_or_else(|| Refusal::NoSuchStack(name.to_owned()))?;
        if self.is_shutting_down() {
            Err(Refusal::Unavailable("the daemon is shutting down".into()))
        } else if !self.0.leading.load(SeqCst) {
            Err(Refusal::Unavailable("this replica is not the leader".into()))
        } else {
            Ok(entry)
        }
    }
}
