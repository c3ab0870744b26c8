//! The recover stage: cleans up after a run of this stack that died, here or on another replica.

use std::collections::BTreeSet;

use super::state::seen;
use super::{Context, CycleError, Memory, OpenState};
use crate::address::ObjectAddress;
use crate::backend::{BackendError, Holder, LockRequest, Store};
use crate::stack::{Continuity, Mode, OpenRun, Transition, continuity};
use crate::state::State;

/// Stores a dead run's results and releases its lock. Fails if anyone else holds the lock. Returns
/// the objects that the run may have created without recording them in the state.
pub async fn recover(
    context: &Context<'_>,
    opened: &OpenState,
    memory: &mut Memory,
) -> Result<Vec<ObjectAddress>, CycleError> {
    let store = &opened.store;
    let identity = store.identity().to_owned();
    context.fleet.claim_state(&identity).await?;
    let record = context.record.get().await?;
    let journal_is_pending = store.needs_recovery().await?;
    let may_write = context.policy.mode != Mode::Observe;
    if journal_is_pending && !may_write {
        return Err(CycleError::RecoveryInObserve);
    }

    let mut has_journal = record.state().is_some_and(|state| state.identity == identity);
    if let Some(run) = record.open_run() {
        has_journal &= run.disk == context.disk;
        if run.disk == context.disk && journal_is_pending {
            note_result(context, store.journalled_state().await?).await?;
        } else if may_write && take_over_lock(context, store, run).await? {
            has_journal = false;
        }
    }
    if journal_is_pending {
        // Taking the lock replays the journal. Use the dead run's lock id, so that a successor
        // recognises the lock as this stack's.
        let id = record.open_run().map(|run| run.lock.clone());
        store
            .lock(&LockRequest { id, ..LockRequest::new("OperationTypeApply") })
            .await?
            .unlock()
            .await?;
    }
    if let Holder::Somebody(holder) = context.unless_stopped(store.holder()).await?? {
        return Err(BackendError::Locked(holder).into());
    }
    close_run(context, opened, has_journal, memory).await
}

/// Releases the run's lock if it is still held, which also proves that nobody has written the state
/// since. Returns whether it was held.
async fn take_over_lock(
    context: &Context<'_>,
    store: &Store,
    run: &OpenRun,
) -> Result<bool, CycleError> {
    match store.probe_holder(&run.lock).await? {
        holder if holder.is(&run.lock) => {}
        Holder::Somebody(holder) => return Err(BackendError::Locked(holder).into()),
        Holder::Nobody | Holder::Unknown => return Ok(false),
    }
    match context.unless_stopped(store.read()).await? {
        // The state is corrupt. Release the lock anyway, because whoever repairs the state needs
        // it.
        Err(BackendError::Incomplete(_) | BackendError::State(_)) => {}
        state => note_result(context, state?).await?,
    }
    store.end_own_lock(&run.lock).await?;
    tracing::info!("took over the lock of an earlier run");
    Ok(true)
}

async fn note_result(context: &Context<'_>, left: Option<State>) -> Result<(), CycleError> {
    if let Some(left) = left {
        let result = context.record.get().await?.digest_of_state(&left);
        context.record.advance(Transition::AboutToRecover { result }).await?;
    }
    Ok(())
}

/// Closes the record's open run on behalf of a run that could not do so itself.
async fn close_run(
    context: &Context<'_>,
    opened: &OpenState,
    has_journal: bool,
    memory: &mut Memory,
) -> Result<Vec<ObjectAddress>, CycleError> {
    let record = context.record.get().await?;
    let Some(run) = record.open_run() else { return Ok(Vec::new()) };
    let state = context.unless_stopped(opened.store.read()).await??.unwrap_or_default();

    let mut unknown: BTreeSet<_> = opened.store.unknown_outcomes().await?.into_iter().collect();
    if !has_journal {
        unknown.extend(run.creating.iter().flatten().cloned());
    }
    let absent = unknown.iter().filter(|address| state.object(address).is_none());
    let absent = absent.cloned().collect();

    let seen = seen(opened, &state);
    let digest = Some(record.digest_of_state(&state));
    let is_own_write = run.creating.is_some()
        && (digest == run.result || digest == memory.unrecorded_write)
        && continuity(record.state(), &seen) == Continuity::Written;
    let own_write = is_own_write.then_some(seen);
    context.record.advance(Transition::Recovered { own_write, unknown }).await?;
    memory.unrecorded_write = None;
    Ok(absent)
}
