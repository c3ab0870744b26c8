//! The commands that start a stack's cycle, and that give or withdraw an approval.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use jiff::Timestamp;

use super::records::RecordFailure;
use super::report::{Trigger, messages};
use super::{Entry, Reconciler, Refusal};
use crate::limits::NOTE_CHARACTERS;
use crate::stack::{GivenApproval, Pattern, Reason, Refused, Status, Transition};

fn approval_refusal(refused: Refused, id: &str) -> Refusal {
    match refused {
        Refused::Used => Refusal::Used { given: id.into() },
        _ => Refusal::NotCurrent { given: id.into() },
    }
}

/// Checks that `only` selects changes that can be applied alone. The cycle that uses the approval
/// checks this again, against the plan that it applies.
fn check_part(entry: &Entry, id: &str, only: &[Pattern]) -> Result<(), Refusal> {
    let offer = entry.peek(|view| view.plan.offer.clone()).filter(|(offered, _)| offered == id);
    let Some((_, offer)) = offer else {
        return Err(Refusal::BadPart("the stack has no plan at hand to pick changes from".into()));
    };
    offer.part(only).map(drop).map_err(|refused| Refusal::BadPart(refused.to_string()))
}

/// Checks the length of a comment or reason. `what` names the text in the error.
pub(super) fn check_note(what: &str, text: &str) -> Result<(), Refusal> {
    if text.chars().count() > NOTE_CHARACTERS {
        let problem = format!("the {what} may have at most {NOTE_CHARACTERS} characters");
        return Err(Refusal::Invalid(problem));
    }
    Ok(())
}

pub(super) fn command_span(stack: &str) -> tracing::Span {
    tracing::error_span!("command", stack)
}

impl Reconciler {
    /// Asks for a cycle now, even during back-off.
    pub fn reconcile(&self, name: &str, actor: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        self.0.record_request(name, actor);
        drop(entry.ask(Trigger::Request, Some(actor)));
        Ok(entry.status())
    }

    /// Runs a cycle that begins after this call, and returns the resulting status, whether or not
    /// the cycle failed. For a stack that is being destroyed, see
    /// [`View::destroyed`](super::View::destroyed) afterwards.
    pub async fn reconcile_and_wait(&self, name: &str, actor: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        self.0.record_request(name, actor);
        let ended = entry.ask(Trigger::Request, Some(actor)).await;
        ended.map_err(|_| Refusal::Unavailable("the stack stopped before its cycle".into()))
    }

    /// Returns once the approval is saved; the cycle that acts on it follows at once.
    pub async fn approve(
        &self,
        name: &str,
        id: &str,
        only: Vec<Pattern>,
        comment: String,
        actor: &str,
    ) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        check_note("comment", &comment)?;
        let time = self.review_approvals(&entry).await?;
        if !only.is_empty() {
            entry.record.get().await?.check_on_offer(id).map_err(|it| approval_refusal(it, id))?;
            check_part(&entry, id, &only)?;
        }
        let given = GivenApproval { by: actor.to_owned(), time, only, comment };
        let message = messages::approval_given(id, &given);
        match entry.record.advance(Transition::ApprovalGiven { id, given }).await {
            Err(RecordFailure::Refused(refused)) => return Err(approval_refusal(refused, id)),
            saved => saved?,
        }
        self.0.announce_command(name, Reason::ApprovalGiven, message, Some(actor));
        self.show_approvals(&entry, actor).await
    }

    /// Withdraws everyone's approval. The changes then wait under a new id.
    pub async fn unapprove(&self, name: &str, actor: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let now = self.review_approvals(&entry).await?;
        let id = entry.record.get().await?.approval_id().unwrap_or_default().to_owned();
        match entry.record.advance(Transition::ApprovalWithdrawn { now }).await {
            Err(RecordFailure::Refused(Refused::Used)) => return Err(Refusal::TooLateToWithdraw),
            Err(RecordFailure::Refused(_)) => return Err(Refusal::NotApproved),
            saved => saved?,
        }
        let message = format!("{actor} has withdrawn the approval of {id}");
        self.0.announce_command(name, Reason::ApprovalWithdrawn, message, Some(actor));
        self.show_approvals(&entry, actor).await
    }

    /// Brings the record's approvals up to date, and returns the time that was used for that.
    pub(super) async fn review_approvals(&self, entry: &Entry) -> Result<Timestamp, Refusal> {
        let stack = entry.definition();
        let now = Timestamp::now();
        let before = entry.record.get().await?;
        entry.record.advance(Transition::ApprovalsReviewed { spec: &stack.spec, now }).await?;
        if entry.record.get().await?.approval_id() != before.approval_id() {
            // An approval has ended, so its changes need a new id whether or not the command
            // succeeds.
            entry.wake(Trigger::Approval);
        }
        Ok(now)
    }

    /// Publishes the record's approvals at once, and then starts a cycle to act on them.
    pub(super) async fn show_approvals(
        &self,
        entry: &Entry,
        actor: &str,
    ) -> Result<Status, Refusal> {
        let approvals = entry.record.get().await?.approval_summary(&entry.definition().spec);
        self.0.publish(entry, |view| view.show_approvals(&approvals));
        entry.wake_for(Trigger::Approval, actor);
        Ok(entry.status())
    }

    /// Looks a stack up, and fails unless this replica can run commands for it.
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
