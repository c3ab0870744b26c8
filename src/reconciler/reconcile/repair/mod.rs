//! Repairs: operations on a stack's state or lock that a person asks the daemon for, as with
//! `force-unlock --stack`.
//!
//! The stack's own task runs a repair between two cycles, so the stack's credentials never leave
//! the daemon, and none of its runs holds the lock meanwhile.

mod edit;
mod request;

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::oneshot;

pub(super) use self::edit::Repairer;
pub use self::request::{RequestFile, StateEdit};
use super::report::Trigger;
use super::{Reconciler, Refusal};
use crate::backend::StateHistory;
use crate::stack::{Mode, Platform, Reason, Status, Transition};
use crate::sync::lock;

pub(super) enum Repair {
    ForceUnlock { id: String },
    Edit(StateEdit),
}

impl Repair {
    /// Completes the sentence "someone has". Leaves out an import's id and a pushed state, which
    /// may be secret.
    fn describe(&self) -> String {
        match self {
            Self::ForceUnlock { id } => format!("ended the lock {id:?}"),
            Self::Edit(StateEdit::Import { address, .. }) => format!("imported {address}"),
            Self::Edit(StateEdit::Push { .. }) => "pushed a state".into(),
            Self::Edit(StateEdit::Move { source, destination }) => {
                format!("moved {source} to {destination} in the state")
            }
            Self::Edit(StateEdit::Remove { addresses }) => {
                let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
                format!("removed {} from the state", addresses.join(", "))
            }
            Self::Edit(StateEdit::Rollback { choice, .. }) => {
                format!("rolled the state back to serial {}", choice.serial)
            }
            Self::Edit(StateEdit::Migrate { .. }) => "moved the state to another backend".into(),
        }
    }
}

/// A repair that waits for the stack's task.
pub(super) struct RepairJob {
    repair: Repair,
    done: oneshot::Sender<Result<(), Refusal>>,
}

impl RepairJob {
    pub async fn run(self, mut repairer: Repairer<'_>) {
        let work = AssertUnwindSafe(Box::pin(repairer.carry_out(self.repair))).catch_unwind();
        let result = work
            .await
            .unwrap_or_else(|_| Err(Refusal::Failed("an internal error ended it".into())));
        // The client may have disconnected.
        let _ = self.done.send(result);
    }
}

impl Reconciler {
    /// Ends the lock with this id on the stack's state.
    pub async fn force_unlock(
        &self,
        name: &str,
        id: String,
        actor: &str,
    ) -> Result<Status, Refusal> {
        self.repair(name, Repair::ForceUnlock { id }, actor).await
    }

    /// Makes the edit in the [`RequestFile`] with this id.
    pub async fn edit_state(
        &self,
        name: &str,
        request: &str,
        actor: &str,
    ) -> Result<Status, Refusal> {
        let platform = self.active(name)?.definition().resolved.platform;
        let edit = RequestFile::take(&self.0.options.data_dir, request, name);
        // A rollback is allowed, because the copies to roll back to exist only in the controller's
        // pod.
        if platform == Platform::Kubernetes && !matches!(edit, Ok(StateEdit::Rollback { .. })) {
            let advice = "a Stack's state cannot be edited through the controller; use an `import`, \
                          `moved` or `removed` block, or run tofu on its backend";
            return Err(Refusal::Failed(advice.into()));
        }
        if self.0.options.max_mode == Mode::Observe {
            return Err(Refusal::Failed("with --max-mode observe, no state is written".into()));
        }
        let edit = edit.map_err(|error| Refusal::Failed(error.to_string()))?;
        self.repair(name, Repair::Edit(edit), actor).await
    }

    /// Lists the versions of the stack's state. Reads the backend, but takes no lock and waits for
    /// no cycle.
    pub async fn state_history(&self, name: &str) -> Result<StateHistory, Refusal> {
        let store = lock(&self.active(name)?.store).clone();
        let store = store.ok_or_else(|| {
            Refusal::Unavailable(
                "no cycle has opened the stack's backend yet; see its status".into(),
            )
        })?;
        store.history(&[]).await.map_err(|error| Refusal::Failed(error.to_string()))
    }

    /// Accepts the stack's outside changes: their current values become the expected ones.
    pub async fn accept(&self, name: &str, actor: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        entry.record.advance(Transition::OutsideChangesAccepted).await?;
        self.0.publish(&entry, |view| {
            view.status.changed_outside.clear();
            view.status.watched_changes.clear();
        });
        let message = format!("{actor} has accepted what was changed outside of undrift");
        self.0.announce_command(name, Reason::ChangesAccepted, message, Some(actor));
        entry.wake(Trigger::Timer);
        Ok(entry.status())
    }

    async fn repair(&self, name: &str, repair: Repair, actor: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let (done, result) = oneshot::channel();
        let message = format!("{actor} has {}", repair.describe());
        entry.submit(RepairJob { repair, done }, actor);
        let stopped = |_| Refusal::Unavailable("the stack stopped before it got to this".into());
        result.await.map_err(stopped)??;
        self.0.announce_command(name, Reason::StateRepaired, message, Some(actor));
        Ok(entry.status())
    }
}
