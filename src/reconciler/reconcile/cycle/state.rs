//! Reads the state, and continues only if it follows from the one that the record knows.

use sha2::{Digest, Sha256};

use super::{Context, CycleError, Memory, OpenState};
use crate::address::Mode;
use crate::backend::{BackendError, Holder, Store};
use crate::reconcile::report::{StateNews, messages};
use crate::stack::{
    Continuity, Record, SeenState, StateChange, Transition, continuity, differing_instances,
};
use crate::state::State;

pub fn version(state: &State) -> (&str, u64) {
    (&state.lineage, state.serial)
}

pub fn seen(opened: &OpenState, state: &State) -> SeenState {
    SeenState {
        identity: opened.store.identity().to_owned(),
        directory: opened.directory.clone(),
        lineage: state.lineage.clone(),
        serial: state.serial,
        objects: digest_of_objects(state),
        origin: opened.origin.clone(),
        rollback: state.last_rollback().map(str::to_owned),
    }
}

fn digest_of_objects(state: &State) -> Option<String> {
    let mut managed =
        state.objects().filter(|(at, ..)| at.instance.resource.mode == Mode::Managed).peekable();
    managed.peek()?;
    let mut digest = Sha256::new();
    for (address, _, object) in managed {
        digest.update(format!("{address} {}\n", object.id().unwrap_or_default()));
    }
    Some(format!("{:.12}", hex::encode(digest.finalize())))
}

pub async fn read(
    context: &Context<'_>,
    opened: &OpenState,
    memory: &mut Memory,
) -> Result<(State, Option<StateNews>), CycleError> {
    memory.opened_store = Some(opened.store.clone());
    let state = context.unless_stopped(opened.store.read()).await??.unwrap_or_default();
    let record = context.record.get().await?;
    let last = record.state().cloned().unwrap_or_default();
    let seen = seen(opened, &state);
    let id = || record.approval_id_for(&("state", &seen.identity, &seen.lineage));
    let how_to_approve = || messages::how_to_approve(context.stack, &id());

    let continuity = continuity(record.state(), &seen);
    let is_rollback = seen.rollback.is_some() && seen.rollback != last.rollback;
    let loss = match continuity {
        Continuity::Written | Continuity::WentBack => None,
        Continuity::Unbroken | Continuity::AnotherStack => match &seen.origin {
            Some(origin) if seen.lineage.is_empty() && seen.origin != last.origin => {
                let left = context.fleet.state_under_former_name(origin).await?;
                left.map(|left| messages::renamed(&left, &seen, &how_to_approve()))
            }
            _ => None,
        },
        Continuity::LeftBehind if let Some(dir) = &opened.init_dir => {
            Some(messages::left_behind_by_init(&last, &seen, dir, &how_to_approve()))
        }
        Continuity::LeftBehind if memory.known_store.is_none() => {
            Some(messages::left_behind_unseen(&last, &seen, &how_to_approve()))
        }
        loss => Some(messages::loss(loss, &last, &seen, &how_to_approve())),
    };
    let (change, news) = match (loss, continuity) {
        (Some(message), _) => {
            if !recheck(context, &opened.store, &state).await? {
                require_repeated_finding(context, format!("{seen:?}"), memory)?;
            }
            let given = record.approvals_of(&id(), &context.stack.spec, context.now());
            require_approval(context, &record, id(), message).await?;
            (StateChange::Replaced, Some(StateNews::Accepted { id: id(), given }))
        }
        (None, Continuity::Written | Continuity::WentBack) => {
            let went_back = continuity == Continuity::WentBack;
            let known = memory.state().filter(|it| version(it) == (&last.lineage, last.serial));
            let instances = differing_instances(known, &state);
            let change = if is_rollback {
                StateChange::RolledBack(instances)
            } else {
                let restarts_grace = !opened.store.has_lock();
                StateChange::Written { instances, went_back, restarts_grace }
            };
            (change, Some(StateNews::Written { from: last.serial, to: seen.serial, went_back }))
        }
        (None, Continuity::AnotherStack) => (StateChange::Replaced, None),
        (None, _) => (StateChange::None, None),
    };
    context.record.advance(Transition::StateRead { seen, change }).await?;
    memory.known_store = Some(opened.store.clone());
    Ok((state, news))
}

async fn require_approval(
    context: &Context<'_>,
    record: &Record,
    id: String,
    message: String,
) -> Result<(), CycleError> {
    let now = context.now();
    if record.grants(&id, &context.stack.spec, now) {
        return Ok(context.record.advance(Transition::StateAccepted { id: &id, now }).await?);
    }
    context.record.advance(Transition::StateDoubted { id: &id, now }).await?;
    Err(CycleError::StateLost { message, id })
}

/// Fails if the state is locked or has changed, because the findings may then be due to someone's
/// run in progress. Returns false if the backend cannot report its lock.
pub async fn recheck(
    context: &Context<'_>,
    store: &Store,
    state: &State,
) -> Result<bool, CycleError> {
    let holder = context.unless_stopped(store.holder()).await??;
    if let Holder::Somebody(holder) = holder {
        return Err(BackendError::Locked(holder).into());
    }
    let again = context.unless_stopped(store.read()).await??.unwrap_or_default();
    if version(&again) != version(state) {
        return Err(CycleError::StateMoved);
    }
    Ok(holder == Holder::Nobody)
}

/// Fails unless the previous cycle made the same finding.
pub fn require_repeated_finding(
    context: &Context<'_>,
    finding: String,
    memory: &mut Memory,
) -> Result<(), CycleError> {
    let is_repeated = memory.last_finding.as_ref() == Some(&finding);
    memory.last_finding = Some(finding);
    if is_repeated || context.once { Ok(()) } else { Err(CycleError::Unconfirmed) }
}
