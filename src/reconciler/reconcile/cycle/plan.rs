//! The plan and decide stages: makes a plan, and applies the policy to it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::Instant;

use super::depth::Depth;
use super::load::LoadedStack;
use super::planned::{PlanPhase, Planned};
use super::state::{recheck, require_repeated_finding, version};
use super::{Context, CycleError, Loader, Memory, audit};
use crate::address::InstanceAddress;
use crate::engine::{
    Action as EngineAction, ByInstance, Control, Engine, Plan, PlanMode, PlanOptions,
};
use crate::reconcile::report::{ApplyReport, Trigger};
use crate::source::DestructiveAction;
use crate::stack::{
    Action, Circumstances, Findings, IgnoredEdit, Proposal, Record, Revision, Subject, Subjects,
    Transition, assess, ignored_edits, to_hold,
};
use crate::state::State;
use crate::value::Path;

/// Makes the first plan of a cycle. Its findings count only if nobody else's run was under way.
pub async fn check(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    stack: &LoadedStack,
    state: &State,
    memory: &mut Memory,
) -> Result<Planned, CycleError> {
    let store = &stack.state.store;
    let mut planned = match plan(context, loader, stack, state, PlanPhase::Unlocked, memory).await {
        Err(error @ CycleError::Configuration(_)) => {
            // Someone's apply in progress can make a plan fail too.
            recheck(context, store, state).await?;
            if let Some(wait) = &stack.dependency_wait
                && !stack.engine.validate(&context.control).await.has_errors()
            {
                return Err(CycleError::FailsUntilDependency(wait.clone()));
            }
            return Err(error);
        }
        planned => planned?,
    };
    if !planned.findings.proposals.is_empty() && !recheck(context, store, state).await? {
        if planned.findings.calls_for_apply() {
            // The plan under the lock will confirm or refute the findings.
            planned.is_reliable = false;
        } else {
            require_repeated_finding(
                context,
                outline_hash(&planned.plan, &planned.findings),
                memory,
            )?;
        }
    }
    let is_partial = audit::is_partial(context, PlanPhase::Unlocked);
    let check = memory.cloud_check.clone();
    let was_read = |subject: &Subject| match (&check, subject.object()) {
        (Some(check), Some(address)) if is_partial => check.named.contains(&address.instance),
        _ => !is_partial,
    };
    memory.convergence.found_among(&planned.findings, was_read);
    Ok(planned)
}

/// Makes the plan that follows an apply, which shows what remains.
pub async fn verify(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    stack: &LoadedStack,
    state: &State,
    apply: &ApplyReport,
    memory: &mut Memory,
) -> Result<Planned, CycleError> {
    let phase = PlanPhase::Verify(&apply.applied.completed);
    let planned = plan(context, loader, stack, state, phase, memory).await?;
    if !planned.findings.proposals.is_empty() && apply.failure.is_none() {
        recheck(context, &stack.state.store, state).await?;
    }
    Ok(planned)
}

pub fn plan<'a>(
    context: &'a Context<'a>,
    loader: &'a mut dyn Loader,
    stack: &'a LoadedStack,
    state: &'a State,
    phase: PlanPhase<'a>,
    memory: &'a mut Memory,
) -> BoxFuture<'a, Result<Planned, CycleError>> {
    Box::pin(async move {
        let is_partial = audit::is_partial(context, phase);
        let depth = Depth::of(context, phase, &stack.engine, memory);
        let mut options = plan_options(context, stack, phase, depth);
        audit::choose_reads(&mut options, is_partial, memory);
        let started = Instant::now();
        let start_time = context.now();
        let plan = run_engine(context, stack, state, &options).await;
        // A requested cycle does not reload the files, so it must not postpone the periodic full
        // plan, which does.
        if depth != Depth::Check
            && phase == PlanPhase::Unlocked
            && !memory.has_full_plan_of(&stack.engine)
        {
            memory.forget_full_plan();
            if let Ok(plan) = &plan {
                memory.note_full_plan(&stack.engine, started);
                memory.log_warnings(&plan.diagnostics);
            }
        }
        let mut plan = plan?;
        let revision = loader.revision(&plan).await?;
        if is_partial && revision.fallback.is_none() {
            memory.needs_full_plan = !memory.has_full_plan_of(&stack.engine);
        }
        let ignored_edits = ignored_edits(&plan, &*context.record.get().await?, &revision);
        if !ignored_edits.is_empty() {
            options.ignore = Some(ignored_paths(context, ignored_edits.clone()));
            plan = run_engine(context, stack, state, &options).await?;
        }
        let assessor = Assessor { context, stack, revision, ignored_edits, memory, phase };
        let findings = assessor.decide(&plan, &Subjects::new()).await?;
        let (plan, findings) = match offered_plan_time(context, &findings).await? {
            Some(time) => Box::pin(assessor.keep_offer(plan, findings, time, &options)).await?,
            None => (plan, findings),
        };
        let (plan, mut findings) = match context.record.get().await?.unfinished_plan_time() {
            Some(time) => Box::pin(assessor.resume(plan, findings, time, &options)).await?,
            None => (plan, findings),
        };
        audit::attribute_drift(context, stack, &plan, phase, start_time, &mut findings, memory)
            .await?;
        let hidden = hidden_outputs(&plan, &stack.engine, &*context.record.get().await?);
        context.record.advance(Transition::OutputsHidden(hidden)).await?;
        Ok(Planned { plan, findings: Arc::new(findings), is_reliable: true })
    })
}

pub async fn run_engine(
    context: &Context<'_>,
    stack: &LoadedStack,
    state: &State,
    options: &PlanOptions,
) -> Result<Plan, CycleError> {
    // A plan only reads, so it is aborted as soon as it is stopped, without a grace period.
    let stop = context.control.stop.child_token();
    let control = Control { abort: stop.clone(), stop, ..context.control.clone() };
    let planned = stack.engine.plan(state, options, &control).await;
    context.check_running()?;
    let plan = planned.map_err(|errors| {
        // Report throttling first, because the other errors may be caused by a throttled read's
        // missing answer.
        let (throttling, _) = errors.split_off_throttling();
        if throttling.has_errors() {
            CycleError::Throttled(throttling)
        } else {
            CycleError::Configuration(errors)
        }
    })?;
    for rule in &context.stack.spec.ignore_drift {
        rule.check(&plan).map_err(|error| CycleError::Settings(error.to_string()))?;
    }
    Ok(plan)
}

pub fn plan_options(
    context: &Context<'_>,
    stack: &LoadedStack,
    phase: PlanPhase<'_>,
    depth: Depth,
) -> PlanOptions {
    let patterns = context.stack.spec.skip_check.clone();
    let just_changed = match phase {
        PlanPhase::Verify(changed) => changed.clone(),
        _ => Subjects::new(),
    };
    let skip_check = move |address: &InstanceAddress| {
        patterns.iter().any(|pattern| pattern.matches(address))
            && !just_changed.contains(&Subject::Object(address.current()))
    };
    PlanOptions {
        mode: if context.policy.destroying { PlanMode::Destroy } else { PlanMode::Normal },
        ignore: Some(ignored_paths(context, Vec::new())),
        tolerate_failed_reads: true,
        memo: stack.memo.clone(),
        check: depth == Depth::Check,
        reuse_answers_within: depth.reuse_answers_within(),
        share_reads: phase == PlanPhase::Unlocked
            && context.trigger == Trigger::Timer
            && depth != Depth::Fresh,
        skip_check: Some(Arc::new(skip_check)),
        explain: Some(stack.explain.clone()),
        time: Some(context.now()),
        ..PlanOptions::default()
    }
}

/// The `ignoreDrift` paths of each instance, except those that a revision has edited.
fn ignored_paths(context: &Context<'_>, edits: Vec<IgnoredEdit>) -> ByInstance<Vec<Path>> {
    let rules = context.stack.spec.ignore_drift.clone();
    let edits: BTreeSet<_> = edits.into_iter().collect();
    Arc::new(move |address: &InstanceAddress| {
        let rules = rules.iter().filter(|rule| rule.pattern.matches(address));
        let paths = rules.flat_map(|rule| &rule.attributes).map(|path| path.0.clone());
        paths.filter(|path| !edits.contains(&(address.clone(), path.clone()))).collect()
    })
}

/// The outputs that hold a sensitive value without being declared sensitive. For an output that
/// this plan has not evaluated, the record's answer is kept.
fn hidden_outputs(plan: &Plan, engine: &Engine, record: &Record) -> BTreeSet<String> {
    let names = plan.outputs.keys().chain(plan.stored.outputs.keys()).map(ToString::to_string);
    let is_hidden = |name: &String| {
        let is_declared = plan.stored.outputs.get(name.as_str()).is_some_and(|it| it.sensitive);
        let evaluated = engine.output_holds_sensitive_value(name);
        !is_declared && evaluated.unwrap_or_else(|| record.hidden_outputs().contains(name))
    };
    names.filter(is_hidden).collect()
}

/// Returns the plan time for which the id on offer was made, if the passage of time may be the only
/// reason that these findings have a different id.
async fn offered_plan_time(
    context: &Context<'_>,
    findings: &Findings,
) -> Result<Option<Timestamp>, CycleError> {
    let (Some(approval), Some(_)) = (&findings.decision.approval, findings.plan_time) else {
        return Ok(None);
    };
    let record = context.record.get().await?;
    if record.approval_id() == Some(&approval.id) {
        return Ok(None);
    }
    Ok(record.approval_plan_time())
}

/// Applies the policy to the plans of one revision.
struct Assessor<'a> {
    context: &'a Context<'a>,
    stack: &'a LoadedStack,
    revision: Revision,
    ignored_edits: Vec<IgnoredEdit>,
    memory: &'a Memory,
    phase: PlanPhase<'a>,
}

impl Assessor<'_> {
    async fn decide(&self, plan: &Plan, outdated: &Subjects) -> Result<Findings, CycleError> {
        let Self { context, stack, .. } = self;
        let store = &stack.state.store;
        let creates = |action: EngineAction| action == EngineAction::Create || action.is_replace();
        let mut unsettled_creates = Vec::new();
        if plan.changes.iter().any(|change| creates(change.action)) {
            unsettled_creates = store.unknown_outcomes().await?;
        }
        let circumstances = Circumstances {
            now: context.now(),
            inherited: !plan.stored.resources.is_empty()
                || stack.engine.config().backend.is_some()
                || stack.has_other_workspace,
            has_lock: store.has_lock(),
            changes_encryption: store.needs_reencryption(),
            awaits_dependency: stack.dependency_wait.is_some(),
            unsettled_creates: &unsettled_creates,
            convergence: &self.memory.convergence,
            outdated,
            ignored_edits: &self.ignored_edits,
            has_other_credentials: self.phase == PlanPhase::Preview,
        };
        let record = context.record.get().await?;
        Ok(assess(plan, self.revision.clone(), &record, &context.policy, &circumstances))
    }

    /// Plans again for the `time` at which unfinished replacements were begun, so that those which
    /// use `plantimestamp()` can be finished.
    async fn resume(
        &self,
        plan: Plan,
        findings: Findings,
        time: Timestamp,
        options: &PlanOptions,
    ) -> Result<(Plan, Findings), CycleError> {
        let options = PlanOptions { time: Some(time), ..options.clone() };
        let earlier_plan = match run_engine(self.context, self.stack, &plan.stored, &options).await
        {
            Err(CycleError::Configuration(_)) => return Ok((plan, findings)),
            earlier_plan => earlier_plan?,
        };
        let earlier = self.decide(&earlier_plan, &Subjects::new()).await?;
        let earlier = self.decide(&earlier_plan, &changes_only_in(&earlier, &findings)).await?;
        if earlier.going().any(|proposal| earlier.decision.resumed.contains(&proposal.subject)) {
            return Ok((earlier_plan, earlier));
        }
        Ok((plan, findings))
    }

    /// Keeps an approval id valid for changes that use `plantimestamp()`, by planning them for the
    /// `time` at which the id was offered. What was shown is then what is applied. All other
    /// changes use the current time.
    async fn keep_offer(
        &self,
        mut plan: Plan,
        findings: Findings,
        time: Timestamp,
        options: &PlanOptions,
    ) -> Result<(Plan, Findings), CycleError> {
        let options = PlanOptions { time: Some(time), ..options.clone() };
        let earlier_plan = match run_engine(self.context, self.stack, &plan.stored, &options).await
        {
            Err(CycleError::Configuration(_)) => return Ok((plan, findings)),
            earlier_plan => earlier_plan?,
        };
        let earlier = self.decide(&earlier_plan, &Subjects::new()).await?;
        let record = self.context.record.get().await?;
        let Some(approval) = &earlier.decision.approval else { return Ok((plan, findings)) };
        if record.approval_id() != Some(&approval.id) || asked_for(&earlier) != asked_for(&findings)
        {
            return Ok((plan, findings));
        }
        if approval.is_granted() {
            let outdated = changes_only_in(&earlier, &findings);
            let earlier = self.decide(&earlier_plan, &outdated).await?;
            if earlier.decision.used_approval().is_some() {
                return Ok((earlier_plan, earlier));
            }
        }
        plan.copy_from(&earlier_plan, &to_hold(&approval.subjects));
        let findings = self.decide(&plan, &Subjects::new()).await?;
        Ok((plan, findings))
    }
}

fn asked_for(findings: &Findings) -> Vec<(&Subject, Action)> {
    let asked = findings.proposals.iter().filter(|it| findings.decision.asks_for(&it.subject));
    asked.map(|proposal| (&proposal.subject, proposal.action)).collect()
}

fn changes_only_in(findings: &Findings, other: &Findings) -> Subjects {
    let others: BTreeMap<_, _> =
        other.proposals.iter().map(|it| (&it.subject, &it.covers)).collect();
    let own = findings.proposals.iter().filter(|it| others.get(&it.subject) != Some(&&it.covers));
    own.map(|proposal| proposal.subject.clone()).collect()
}

/// A hash that is equal for two plans that make the same kinds of change to the same state.
pub fn outline_hash(plan: &Plan, findings: &Findings) -> String {
    let mut hasher = DefaultHasher::new();
    version(&plan.stored).hash(&mut hasher);
    for Proposal { key, action, attributes, .. } in &findings.proposals {
        (key, *action as u8, attributes).hash(&mut hasher);
    }
    hasher.finish().to_string()
}

/// Before destroying anything because of an edit, waits until the files have stopped changing. A
/// half-written file or an unfinished checkout looks like removed blocks.
pub async fn wait_until_files_settle(
    loader: &dyn Loader,
    findings: &Findings,
) -> Result<(), CycleError> {
    let destroying = || findings.going().filter(|it| it.destroys() && !it.only_drift);
    if destroying().next().is_none() {
        return Ok(());
    }
    let only_replaces = destroying().all(|proposal| proposal.action == Action::Replace);
    let stake =
        if only_replaces { DestructiveAction::Replacement } else { DestructiveAction::Removal };
    loader.wait_until_files_settle(stake).await
}
