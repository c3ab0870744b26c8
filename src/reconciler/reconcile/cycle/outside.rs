//! Writes to the record the outside changes that a plan has found, before an apply stores them in
//! the state.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::depth::Depth;
use super::load::LoadedStack;
use super::plan::{plan_options, run_engine};
use super::planned::PlanPhase;
use super::{Context, CycleError, Memory};
use crate::address::InstanceAddress;
use crate::engine::{Plan, PlanOptions};
use crate::reconcile::report::{ApplyReport, Trigger};
use crate::stack::{Transition, read_attributes};

/// Updates the record's tracked attributes from `plan`. `apply` is the apply that the plan follows,
/// if any.
pub async fn note(
    context: &Context<'_>,
    stack: &LoadedStack,
    plan: &Plan,
    apply: Option<&ApplyReport>,
    memory: &mut Memory,
) -> Result<(), CycleError> {
    let spec = &context.stack.spec;
    for watch in &spec.watch {
        watch.check(plan).map_err(|error| CycleError::Settings(error.to_string()))?;
    }
    let record = context.record.get().await?;
    let applied: Vec<_> = apply.into_iter().flat_map(ApplyReport::completed).collect();
    let mut readings = read_attributes(plan, &record, &spec.watch, &applied);

    let mut unconfirmed = memory.noise.unconfirmed(&readings);
    unconfirmed.retain(|address| !spec.skip_check.iter().any(|it| it.matches(address)));
    let second = Box::pin(read_again(context, stack, plan, unconfirmed)).await?;
    if context.trigger == Trigger::CloudEvent {
        memory.noise.mark_partial(&mut readings, second.as_ref(), &record);
    } else {
        memory.noise.mark(&mut readings, second.as_ref(), &record);
    }
    Ok(context.record.advance(Transition::AttributesRead(&readings)).await?)
}

/// Runs a check that reads only `objects`. Returns `None` if it fails, and their first read then
/// stands.
async fn read_again(
    context: &Context<'_>,
    stack: &LoadedStack,
    plan: &Plan,
    objects: BTreeSet<InstanceAddress>,
) -> Result<Option<Plan>, CycleError> {
    if objects.is_empty() {
        return Ok(None);
    }
    let options = PlanOptions {
        skip_check: Some(Arc::new(move |address: &InstanceAddress| !objects.contains(address))),
        explain: None,
        ..plan_options(context, stack, PlanPhase::Unlocked, Depth::Check)
    };
    match run_engine(context, stack, &plan.stored, &options).await {
        Err(CycleError::Configuration(_) | CycleError::Throttled(_)) => Ok(None),
        second => second.map(Some),
    }
}
