//! The load stage: decides whether the stack runs, and loads its files.

use std::sync::Arc;

use super::{Context, CycleError, Loader, Memory, OpenState, SourceState, StartedEngine};
use crate::engine::{Engine, ExplainOptions, Memo};
use crate::reconcile::Problem;
use crate::reconcile::report::Trigger;
use crate::reconcile::upstreams::Upstreams;
use crate::stack::{Expired, Transition};
use crate::state::State;

/// What planning and applying need.
pub struct LoadedStack {
    pub engine: Arc<Engine>,
    pub memo: Arc<Memo>,
    pub explain: ExplainOptions,
    pub state: OpenState,
    /// The Terragrunt unit, whose hooks run around an apply.
    pub unit: Option<Arc<crate::terragrunt::Unit>>,
    pub has_other_workspace: bool,
    /// The message that says what the stack's new changes wait for, if a dependency must go first.
    pub dependency_wait: Option<String>,
}

/// Ends the pauses and the suspension that have expired, and returns them.
pub async fn end_expired(context: &Context<'_>) -> Result<Expired, CycleError> {
    let now = context.now();
    let expired = context.record.get().await?.expired(now);
    if expired.suspension || !expired.pauses.is_empty() {
        context.record.advance(Transition::TimePassed { now }).await?;
    }
    Ok(expired)
}

/// Fails if the stack is suspended, has an invalid spec, or is part of a dependency cycle.
pub async fn admit(context: &Context<'_>) -> Result<(), CycleError> {
    let stack = context.stack;
    let review = Transition::ApprovalsReviewed { spec: &stack.spec, now: context.now() };
    let reviewed = context.record.advance(review).await;
    if stack.spec.suspend || context.record.get().await?.is_suspended() {
        return Err(CycleError::Suspended);
    }
    reviewed?;
    validate(context)?;
    if !stack.resolved.destroying
        && let Some(cycle) = context.fleet.dependency_cycle()
    {
        return Err(CycleError::DependencyCycle(cycle));
    }
    Ok(())
}

pub fn validate(context: &Context<'_>) -> Result<(), CycleError> {
    let stack = context.stack;
    stack.spec.validate(stack.resolved.platform)?;
    match &stack.resolved.problem {
        Some(Problem::Failed(message)) => Err(CycleError::Inputs(message.clone())),
        _ => Ok(()),
    }
}

/// Reads the source and the state of the dependencies. One commit may change both a stack and its
/// dependencies, so those are checked first.
pub async fn read_source(
    context: &Context<'_>,
    loader: &mut dyn Loader,
) -> Result<(SourceState, Upstreams), CycleError> {
    let mut source = loader.read_source(context.trigger == Trigger::Request).await?;
    let mut upstreams = context.fleet.upstreams(&source).map_err(CycleError::Dependency)?;
    if upstreams.summary.is_unchecked {
        context.unless_stopped(context.fleet.check_dependencies(&source)).await?;
        source = loader.read_source(false).await?;
        upstreams = context.fleet.upstreams(&source).map_err(CycleError::Dependency)?;
    }
    Ok((source, upstreams))
}

/// Loads the configuration. When a full plan is due the files are loaded afresh, so that nothing
/// cached can stay stale for long.
pub async fn open(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    upstreams: &Upstreams,
    memory: &mut Memory,
) -> Result<OpenState, CycleError> {
    let afresh =
        context.trigger != Trigger::CloudEvent && memory.is_full_plan_due(context.interval);
    loader.open(&upstreams.outputs, afresh).await
}

/// Returns false if the stack is to be destroyed and its state is empty, and fails if the stack is
/// blocked. Called after the state is read, so that dependants get the outputs of a blocked stack
/// too.
pub fn has_work(
    context: &Context<'_>,
    state: &State,
    upstreams: &Upstreams,
) -> Result<bool, CycleError> {
    if let Some(Problem::Blocked(message)) = &context.stack.resolved.problem {
        return Err(CycleError::Blocked(message.clone()));
    }
    let is_empty = state.managed_instances().next().is_none();
    // An empty state cannot drift, so there is nothing to do until the dependency has been applied.
    if is_empty && let Some(wait) = &upstreams.summary.wait {
        return Err(CycleError::Blocked(wait.clone()));
    }
    Ok(!(is_empty && context.stack.resolved.destroying))
}

pub async fn start(
    loader: &mut dyn Loader,
    source: SourceState,
    opened: OpenState,
    upstreams: &Upstreams,
    state: &State,
) -> Result<LoadedStack, CycleError> {
    let StartedEngine { engine, memo, explain } = loader.start(state).await?;
    Ok(LoadedStack {
        engine,
        memo,
        explain,
        state: opened,
        unit: loader.unit(),
        has_other_workspace: source.has_other_workspace,
        dependency_wait: upstreams.summary.wait.clone(),
    })
}
