//! What a person can ask of a stack.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Reconciler;
use super::entry::Entry;
use super::records::RecordFailure;
use super::report::{Trigger, messages};
use crate::stack::{GivenApproval, Pattern, Phase, Refused, Status, Transition};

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

fn approval_refusal(refused: Refused, id: &str) -> Refusal {
    match refused {
        Refused::Used => Refusal::Used { given: id.into() },
        _ => Refusal::NotCurrent { given: id.into() },
    }
}

/// The cycle that uses the approval checks this again, against the plan that it applies.
fn check_part(entry: &Entry, id: &str, only: &[Pattern]) -> Result<(), Refusal> {
    let offer = entry.peek(|view| view.plan.offer.clone()).filter(|(offered, _)| offered == id);
    let Some((_, offer)) = offer else {
        return Err(Refusal::BadPart("the stack has no plan at hand to pick changes from".into()));
    };
    offer.part(only).map(drop).map_err(|refused| Refusal::BadPart(refused.to_string()))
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
    pub async fn approve(
        &self,
        name: &str,
        id: &str,
        only: Vec<Pattern>,
        by: &str,
    ) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let time = self.review_approvals(&entry).await?;
        if !only.is_empty() {
            entry.record.get().await?.check_on_offer(id).map_err(|it| approval_refusal(it, id))?;
            check_part(&entry, id, &only)?;
        }
        let given = GivenApproval { by: by.to_owned(), time, only };
        match entry.record.advance(Transition::ApprovalGiven { id, given }).await {
            Err(RecordFailure::Refused(refused)) => return Err(approval_refusal(refused, id)),
            saved => saved?,
        }
        self.show_approvals(&entry).await
    }

    /// Withdraws everyone's approval. The changes then wait under a new id.
    pub async fn unapprove(&self, name: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let now = self.review_approvals(&entry).await?;
        match entry.record.advance(Transition::ApprovalWithdrawn { now }).await {
            Err(RecordFailure::Refused(Refused::Used)) => return Err(Refusal::TooLateToWithdraw),
            Err(RecordFailure::Refused(_)) => return Err(Refusal::NotApproved),
            saved => saved?,
        }
        self.show_approvals(&entry).await
    }

    /// Gives the time as of which the record's approvals are current.
    async fn review_approvals(&self, entry: &Entry) -> Result<Timestamp, Refusal> {
        let stack = entry.definition();
        let now = Timestamp::now();
        let before = entry.record.get().await?;
        entry.record.advance(Transition::ApprovalsReviewed { spec: &stack.spec, now }).await?;
        if entry.record.get().await?.approval_id() != before.approval_id() {
            // An approval has ended, so its changes need a new id whatever becomes of the command.
            entry.wake(Trigger::Approval);
        }
        Ok(now)
    }

    /// Shows the record's approvals at once, and then runs a cycle to act on them.
    async fn show_approvals(&self, entry: &Entry) -> Result<Status, Refusal> {
        let approvals = entry.record.get().await?.approval_summary(&entry.definition().spec);
        self.0.publish(entry, |view| view.show_approvals(&approvals));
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
