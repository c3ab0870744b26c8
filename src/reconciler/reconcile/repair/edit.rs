//! Carries out a repair, with the backend, variables and providers that the stack's cycles use.

use tokio::time::Instant;

use super::{Repair, StateEdit};
use crate::backend::{LockRequest, Locked, Store};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::disk::write_private;
use crate::engine::Control;
use crate::reconcile::cycle::{CycleError, Loader};
use crate::reconcile::records::home;
use crate::reconcile::report::{Scrubber, hints};
use crate::reconcile::{Definition, Problem, Refusal, Shared};
use crate::stack::Fallback;
use crate::state::State;

pub struct Repairer<'a> {
    pub shared: &'a Shared,
    pub stack: &'a Definition,
    pub loader: &'a mut dyn Loader,
    /// Where a cycle last found the state that the stack knows.
    pub known_store: Option<Store>,
    pub control: Control,
}

fn refusal(reason: impl ToString) -> CycleError {
    CycleError::Settings(reason.to_string())
}

impl Repairer<'_> {
    /// Runs the repair. The error's message has no secrets.
    pub(super) async fn carry_out(&mut self, repair: Repair) -> Result<(), Refusal> {
        let errors: Diagnostics = match self.try_repair(repair).await {
            Ok(()) => return Ok(()),
            Err(CycleError::Configuration(errors)) => errors,
            Err(error) => Diagnostic::error(error).into(),
        };
        let scrubber = Scrubber { of_inputs: self.loader.secrets(), engine: self.loader.engine() };
        Err(Refusal::Failed(hints::for_stack(&scrubber.failure(&errors).message, self.stack)))
    }

    async fn try_repair(&mut self, repair: Repair) -> Result<(), CycleError> {
        self.stack.spec.validate(self.stack.resolved.platform)?;
        if let Some(Problem::Failed(message)) = &self.stack.resolved.problem {
            return Err(CycleError::Inputs(message.clone()));
        }
        let mut store = self.open_store().await;
        // If the newest revision does not load, use the one last planned, as the cycles do. The
        // hints that they give refer to that revision.
        if matches!(store, Err(CycleError::Configuration(_)))
            && self.loader.fall_back(Fallback::OnlyReports).await?
        {
            store = self.open_store().await;
        }
        let store = store?;
        self.claim(&store).await?;
        match repair {
            Repair::ForceUnlock { id } => {
                store.force_unlock(&id).await?;
                tracing::warn!(lock = ?id, "ended the state's lock on request");
                Ok(())
            }
            Repair::Edit(edit) => {
                let lock = store.lock(&LockRequest::new("state-edit")).await?;
                let edited = self.edit(edit, &store, &lock).await;
                let unlocked = lock.unlock().await;
                edited?;
                tracing::warn!("edited the state on request");
                Ok(unlocked?)
            }
        }
    }

    /// Claims the state, so that a mistake in a backend block cannot direct a repair at another
    /// stack's state.
    async fn claim(&self, store: &Store) -> Result<(), CycleError> {
        let identity = store.identity().to_owned();
        let entry = self.shared.entry(&self.stack.name).ok_or(CycleError::Interrupted)?;
        let was_owner = entry.record.has_seen(&identity).await;
        self.shared.claim(&self.stack.name, &identity, was_owner).await
    }

    async fn open_store(&mut self) -> Result<Store, CycleError> {
        let source = self.loader.read_source(false).await?;
        let upstreams = self.shared.upstreams(self.stack, &source, Instant::now());
        let outputs = upstreams.map_err(CycleError::Dependency)?.outputs;
        Ok(self.loader.open(&outputs, false).await?.store)
    }

    async fn edit(
        &mut self,
        edit: StateEdit,
        store: &Store,
        lock: &Locked,
    ) -> Result<(), CycleError> {
        let stored = lock.state();
        let mut state = stored.clone();
        match edit {
            StateEdit::Import { address, id } => {
                let engine = self.loader.start(&stored).await?.engine;
                let imported = engine.import(&stored, &address, &id, &self.control).await;
                (state, _) = imported.map_err(CycleError::Configuration)?;
            }
            StateEdit::Move { source, destination } => {
                state.relocate(&source, &destination).map_err(refusal)?;
            }
            StateEdit::Remove { addresses } => {
                for target in &addresses {
                    if stored.matching(target).is_empty() {
                        return Err(refusal(format!("nothing in the state matches {target}")));
                    }
                    state.remove(target);
                }
            }
            StateEdit::Push { document, force } => {
                let given = store.cipher().read_given(document.into()).await.map_err(refusal)?;
                let pushed = given.pushed_over(&stored, force);
                let pushed =
                    pushed.map_err(|why| refusal(format!("{why}; -force overwrites it")))?;
                let Some(pushed) = pushed else { return Ok(()) };
                self.back_up(lock).await?;
                return Ok(lock.overwrite(pushed).await?);
            }
            StateEdit::Rollback { choice, from } => {
                if (!stored.lineage.is_empty()).then_some(stored.serial) != from {
                    return Err(refusal("the state has been written meanwhile; look at it again"));
                }
                let rollback = store.rollback(&stored, &choice, &[]).await.map_err(refusal)?;
                // The stack may have seen a later serial than any stored state has.
                let serial =
                    rollback.state.serial.max(self.last_seen_serial().await?.saturating_add(1));
                self.back_up(lock).await?;
                return Ok(lock.overwrite(State { serial, ..rollback.state }).await?);
            }
            StateEdit::Migrate { force } => return self.migrate(store, lock, force).await,
        }
        self.back_up(lock).await?;
        Ok(lock.write(state).await?)
    }

    async fn last_seen_serial(&self) -> Result<u64, CycleError> {
        let entry = self.shared.entry(&self.stack.name).ok_or(CycleError::Interrupted)?;
        Ok(entry.record.get().await?.state().map_or(0, |seen| seen.serial))
    }

    async fn migrate(&self, store: &Store, lock: &Locked, force: bool) -> Result<(), CycleError> {
        let Some(earlier) = &self.known_store else {
            return Err(refusal(
                "the daemon has not seen the earlier backend since it started; change the backend \
                 back, wait for a cycle, and change it again",
            ));
        };
        if earlier.identity() == store.identity() {
            return Err(refusal("the stack's backend and workspace have not changed"));
        }
        let earlier_lock = earlier.lock(&LockRequest::new("migration")).await?;
        let copied = self.copy(earlier_lock.state(), lock, force).await;
        let unlocked = earlier_lock.unlock().await;
        copied?;
        Ok(unlocked?)
    }

    async fn copy(&self, state: State, to: &Locked, force: bool) -> Result<(), CycleError> {
        let present = to.state();
        if state.lineage.is_empty() {
            return Err(refusal("the earlier backend has no state"));
        }
        if !force && !present.is_empty() && !present.same_content(&state) {
            return Err(refusal("the new backend has another state; -force-copy overwrites it"));
        }
        self.back_up(to).await?;
        let serial = state.serial.max(present.serial.saturating_add(1));
        Ok(to.overwrite(State { serial, ..state }).await?)
    }

    async fn back_up(&self, lock: &Locked) -> Result<(), CycleError> {
        let Some(bytes) = lock.backup().await? else { return Ok(()) };
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ");
        let path = home(&self.shared.options.data_dir, &self.stack.name)
            .join(format!("terraform.tfstate.{time}.backup"));
        let written = write_private(&path, &bytes);
        written.map_err(|cause| CycleError::File { field: "", operation: "write", path, cause })
    }
}
