//! Takes the state's lock and releases it, keeping the record in step.

use super::load::LoadedStack;
use super::state::seen;
use super::{Context, CycleError, Memory};
use crate::backend::{BackendError, LockRequest, Locked};
use crate::reconcile::report::ApplyReport;
use crate::stack::Transition;
use crate::state::State;

pub struct HeldLock {
    pub id: String,
    pub guard: Locked,
}

pub async fn take(context: &Context<'_>, stack: &LoadedStack) -> Result<HeldLock, CycleError> {
    context.check_running()?;
    let id = uuid::Uuid::new_v4().to_string();
    context.record.advance(Transition::AboutToLock { lock: &id, disk: context.disk }).await?;
    let request = LockRequest { id: Some(id.clone()), ..LockRequest::new("OperationTypeApply") };
    let locked = stack.state.store.lock(&request).await;
    // After any other error the lock may have been granted, so the next cycle looks for it.
    if let Err(BackendError::Locked(_)) = locked {
        context.record.advance(Transition::Unlocked { lock: &id }).await?;
    }
    Ok(HeldLock { id, guard: locked? })
}

/// Stores the apply's results, releases the lock, and returns the stored state. After an error the
/// record still has the open run, so the next cycle begins by storing its results and ending its
/// lock.
pub async fn release(
    context: &Context<'_>,
    stack: &LoadedStack,
    lock: HeldLock,
    apply: Option<&ApplyReport>,
    memory: &mut Memory,
) -> Result<State, CycleError> {
    let HeldLock { id, guard } = lock;
    let Some(apply) = apply else {
        let state = guard.state();
        guard.unlock().await?;
        context.record.advance(Transition::Unlocked { lock: &id }).await?;
        return Ok(state);
    };
    let is_stored = guard.flush().await.is_ok();
    let state = guard.state();
    let applied = Transition::Applied {
        lock: &id,
        findings: &apply.findings,
        applied: &apply.applied,
        stored: is_stored.then(|| seen(&stack.state, &state)),
    };
    let before = context.record.get().await;
    let recorded = context.record.advance(applied).await;
    // The unlock tries once more to store the results and then discards the journal, so remember
    // the digest by which the next cycle can recognise this write as the stack's own.
    if let Ok(record) = before
        && !(is_stored && recorded.is_ok())
    {
        memory.unrecorded_write = Some(record.digest_of_state(&state));
    }
    guard.unlock().await?;
    recorded?;
    if !is_stored {
        return Err(CycleError::StateMoved);
    }
    context.record.advance(Transition::Unlocked { lock: &id }).await?;
    Ok(state)
}
