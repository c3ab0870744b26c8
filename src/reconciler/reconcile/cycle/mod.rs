//! One cycle of one stack, as a pipeline of stages:
//!
//! ```text
//! load ► recover ► plan ► decide ─nothing may go───────────────────────────────► RunReport
//!                           └► lock ► plan ► decide ► apply ► unlock ► verify ──┘
//! ```
//!
//! Each stage is a function that returns a value. Only this file writes those values to the report.

mod apply;
mod audit;
mod context;
mod depth;
mod error;
mod fallback;
mod load;
mod lock;
mod memory;
#[cfg(test)]
mod model;
mod outputs;
mod outside;
mod plan;
mod planned;
mod recover;
mod reencrypt;
mod state;
mod trial;

use std::sync::Arc;

pub(super) use context::{Context, Fleet, Loader, OpenState, SourceState, StartedEngine};
pub(super) use error::CycleError;
pub(super) use memory::Memory;
pub(super) use trial::{TrialPlan, trial};

use futures::future::BoxFuture;

use self::load::LoadedStack;
use self::planned::{PlanPhase, Planned};
use super::calls::read_loads;
use super::report::{
    Ending, RecordSummary, Remaining, RunReport, Scrubber, StateSummary, plan_view, whole_plan_text,
};
use crate::backend::Locked;
use crate::stack::{Transition, failed_checks};
use crate::state::State;

/// How many times a cycle is attempted if the state keeps changing under it.
const ATTEMPTS: usize = 3;

pub(super) async fn run(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    memory: &mut Memory,
) -> RunReport {
    let mut report = RunReport::new(context.run_id, context.trigger, context.now());
    report.actor = context.actor.map(str::to_owned);
    // If the record cannot be saved, the pauses stay, and the next stage reports the error.
    report.expired = load::end_expired(context).await.unwrap_or_default();
    let mut result = attempts(context, loader, memory, &mut report).await;
    match &result {
        Err(CycleError::Suspended) => {
            report.state =
                fallback::read_suspended_state(context, loader, memory).await.ok().flatten();
        }
        Err(CycleError::Source(error)) => {
            report.source_error = Some(scrubber(loader).scrub(&error.to_string()));
        }
        // A broken newest revision does not stop the check for drift, which falls back to the
        // revision last planned.
        Err(error) if report.apply.is_none() => {
            let scrubber = scrubber(loader);
            report.problem = fallback::revision_problem(context, loader, error, &scrubber).await;
            let at_most = fallback::allowed_after(error);
            if report.problem.is_some() && loader.fall_back(at_most).await.unwrap_or(false) {
                result = attempts(context, loader, memory, &mut report).await;
            }
        }
        _ => {}
    }
    let ending = result.unwrap_or_else(|error| error.into_ending(&scrubber(loader)));
    finish(context, loader, report, ending).await
}

async fn attempts(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    memory: &mut Memory,
    report: &mut RunReport,
) -> Result<Ending, CycleError> {
    let mut result = Err(CycleError::StateMoved);
    for _ in 0..ATTEMPTS {
        if matches!(result, Err(CycleError::StateMoved)) && report.apply.is_none() {
            result = attempt(context, loader, memory, report).await;
        }
    }
    result
}

fn attempt<'a>(
    context: &'a Context<'a>,
    loader: &'a mut dyn Loader,
    memory: &'a mut Memory,
    report: &'a mut RunReport,
) -> BoxFuture<'a, Result<Ending, CycleError>> {
    Box::pin(async move {
        load::admit(context).await?;
        let (source, upstreams) = load::read_source(context, loader).await?;
        report.upstreams = upstreams.summary.clone();
        let opened = load::open(context, loader, &upstreams, memory).await?;
        report.is_state_encrypted |= opened.store.cipher().encrypts();
        report.runs_remotely = context.unless_stopped(opened.store.runs_remotely()).await??;
        let context = &context.with_observe_mode_if(report.runs_remotely);

        report.unknown_outcomes.extend(recover::recover(context, &opened, memory).await?);
        let (state, news) = state::read(context, &opened, memory).await?;
        report.state_news.extend(news);
        report.state = Some(adopt_state(context, loader, &state, memory).await?);
        if !load::has_work(context, &state, &upstreams)? {
            return Ok(Ending::NothingToDestroy);
        }
        let stack = load::start(loader, source, opened, &upstreams, &state).await?;

        let mut planned = plan::check(context, loader, &stack, &state, memory).await?;
        if planned.is_reliable {
            report.found = Some(planned.findings.clone());
            outside::note(context, &stack, &planned.plan, None, memory).await?;
        }
        // Wait if the service is throttling heavily, because an apply that is refused halfway does
        // more harm than a late one.
        let waits_for_service = planned.is_reliable && planned.plan.is_throttled_heavily();
        if planned.findings.calls_for_apply()
            && audit::may_take_lock(context, &planned)
            && !waits_for_service
        {
            plan::wait_until_files_settle(loader, &planned.findings).await?;
            let mut lock = lock::take(context, &stack).await?;
            let replanned =
                under_lock(context, loader, &stack, &mut lock, &state, memory, report).await;
            let new_state =
                lock::release(context, &stack, lock, report.apply.as_ref(), memory).await?;
            planned = replanned?;
            if let Some(apply) = &report.apply {
                report.state = Some(adopt_state(context, loader, &new_state, memory).await?);
                planned = plan::verify(context, loader, &stack, &new_state, apply, memory).await?;
                outside::note(context, &stack, &planned.plan, Some(apply), memory).await?;
            }
        }
        if report.apply.is_none() && reencrypt::is_due(context, &stack, &planned.findings) {
            let new_state = reencrypt::reencrypt(context, loader, &stack, &state, memory).await?;
            report.state = Some(adopt_state(context, loader, &new_state, memory).await?);
        }

        conclude(context, loader, &stack, planned, memory, report).await
    })
}

/// Writes the last plan's findings to the record, and reports them as the changes that remain.
async fn conclude(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    stack: &LoadedStack,
    planned: Planned,
    memory: &mut Memory,
    report: &mut RunReport,
) -> Result<Ending, CycleError> {
    context.record.advance(Transition::Finished(&planned.findings)).await?;
    if planned.findings.revision.fallback.is_none() {
        loader.note_planned();
    }
    let record = context.record.get().await?;
    let before = report.state.take();
    report.state =
        Some(StateSummary::of_plan(&planned.plan, &stack.engine, record.hidden_outputs(), before));
    Ok(Ending::Checked(Box::new(remaining(context, loader, stack, planned, memory).await)))
}

/// Plans afresh under the lock, and applies whatever the policy still allows.
async fn under_lock(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    stack: &LoadedStack,
    lock: &mut lock::HeldLock,
    checked_state: &State,
    memory: &mut Memory,
    report: &mut RunReport,
) -> Result<Planned, CycleError> {
    let state = unchanged_state(&lock.guard, checked_state)?;
    let planned = plan::plan(context, loader, stack, &state, PlanPhase::Locked, memory).await?;
    memory.convergence.found(&planned.findings);
    outside::note(context, stack, &planned.plan, None, memory).await?;
    report.found = Some(planned.findings.clone());
    if planned.findings.calls_for_apply() && !planned.plan.is_throttled_heavily() {
        let text = whole_plan_text(&planned.plan, &planned.findings, &stack.engine).await;
        plan::wait_until_files_settle(loader, &planned.findings).await?;
        let mut begun = apply::begin(context, lock, &planned.findings).await?;
        begun.text = text;
        report.apply = Some(begun.clone());
        context.fleet.applying(&with_source(report.clone(), loader));
        let done =
            apply::apply(context, stack, lock, &planned.plan, begun, &scrubber(loader)).await;
        memory.note_apply(&done, context.interval, context.now());
        report.apply = Some(done);
    }
    Ok(planned)
}

fn unchanged_state(lock: &Locked, checked: &State) -> Result<State, CycleError> {
    let state = lock.state();
    if state::version(&state) != state::version(checked) {
        return Err(CycleError::StateMoved);
    }
    Ok(state)
}

/// Makes `state` the one that is shown, that dependants get, and that the next state is compared
/// with.
async fn adopt_state(
    context: &Context<'_>,
    loader: &dyn Loader,
    state: &State,
    memory: &mut Memory,
) -> Result<StateSummary, CycleError> {
    let resources = memory.remember_state(state);
    outputs::write_to_file(context.stack, state)?;
    let record = context.record.get().await?;
    let engine = loader.engine();
    Ok(StateSummary::new(
        state,
        resources,
        engine.as_deref(),
        &loader.secrets(),
        record.hidden_outputs(),
    ))
}

async fn remaining(
    context: &Context<'_>,
    loader: &dyn Loader,
    stack: &LoadedStack,
    planned: Planned,
    memory: &mut Memory,
) -> Remaining {
    let Planned { plan, findings, .. } = planned;
    memory.last_finding = Some(plan::outline_hash(&plan, &findings));
    let (throttled_reads, other_diagnostics) = plan.diagnostics.split_off_throttling();
    Remaining {
        plan: Arc::new(plan_view(&plan, &findings, &stack.engine).await),
        read_failure: scrubber(loader).failure_if_any(&other_diagnostics),
        throttled_reads: scrubber(loader).failure_if_any(&throttled_reads),
        read_loads: read_loads(&plan, &stack.engine, &context.stack.spec.skip_check),
        stuck: memory.convergence.stuck(),
        failed_checks: failed_checks(&plan, |text| scrubber(loader).scrub(text)),
        has_lock: stack.state.store.has_lock(),
        findings,
    }
}

async fn finish(
    context: &Context<'_>,
    loader: &dyn Loader,
    report: RunReport,
    ending: Ending,
) -> RunReport {
    let mut report = with_source(report, loader);
    if let Ok(record) = context.record.get().await {
        report.record = Some(RecordSummary::of(&record));
        report.approvals = Some(record.approval_summary(&context.stack.spec));
        report.changed_outside = Some(record.outside().changed(&context.stack.spec.watch));
    }
    report.finished = context.now();
    report.ending = match &report.problem {
        Some(problem) if !fallback::is_worth_reporting(&ending) => problem.to_ending(),
        _ => ending,
    };
    report
}

fn with_source(mut report: RunReport, loader: &dyn Loader) -> RunReport {
    if let Some(source) = loader.source() {
        report.revision = Some(source.revision);
        let stale = source.error.map(|error| scrubber(loader).scrub(&error));
        report.source_error = report.source_error.or(stale);
    }
    report
}

fn scrubber(loader: &dyn Loader) -> Scrubber {
    Scrubber { of_inputs: loader.secrets(), engine: loader.engine() }
}
