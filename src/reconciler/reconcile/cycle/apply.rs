//! The apply stage: applies the changes that the policy allows.

use std::sync::Arc;

use super::load::LoadedStack;
use super::lock::HeldLock;
use super::{Context, CycleError};
use crate::backend::{Intent, Operation};
use crate::engine::{Activity, Control, Event, Observer, Outcome, Plan};
use crate::reconcile::report::{ApplyReport, Failure, Scrubber, hints};
use crate::stack::{
    Action, Applied, Findings, LastFailure, Subject, Subjects, Transition, to_hold,
};

/// How much of a failure's message the record keeps.
const FAILURE_CHARACTERS: usize = 2000;

/// Writes to the record that an apply is about to start, which uses up the approval.
pub async fn begin(
    context: &Context<'_>,
    lock: &HeldLock,
    findings: &Arc<Findings>,
) -> Result<ApplyReport, CycleError> {
    context.check_running()?;
    let approved_in_spec = context.stack.spec.approve.as_deref();
    let transition = Transition::AboutToApply { lock: &lock.id, findings, approved_in_spec };
    context.record.advance(transition).await?;
    Ok(ApplyReport::new(findings.clone()))
}

pub async fn apply(
    context: &Context<'_>,
    stack: &LoadedStack,
    lock: &HeldLock,
    plan: &Plan,
    begun: ApplyReport,
    scrubber: &Scrubber,
) -> ApplyReport {
    let findings = &begun.findings;
    let hold = to_hold(findings.decision.waiting.keys());
    let control = Control {
        observer: Some(Arc::new(LogProgress)),
        stop: context.control.stop.child_token(),
        ..context.control.clone()
    };
    let work = stack.engine.apply(plan, &hold, &lock.guard, &control);
    let outcome = with_hooks(context, stack, work).await;

    let mut completed: Subjects = outcome.completed.into_iter().map(Subject::Object).collect();
    if !outcome.diagnostics.has_errors() {
        let outputs = findings.going().filter(|proposal| proposal.subject.object().is_none());
        completed.extend(outputs.map(|proposal| proposal.subject.clone()));
    }
    let failure = scrubber.failure_if_any(&outcome.diagnostics);
    let last_failure = |failure: &Failure| LastFailure {
        time: context.now(),
        message: hints::for_stack(&failure.message, context.stack)
            .chars()
            .take(FAILURE_CHARACTERS)
            .collect(),
    };
    let applied = Applied {
        partial: outcome.partial.into_iter().map(operation).collect(),
        failure: if outcome.interrupted { None } else { failure.as_ref().map(last_failure) },
        completed,
        begun: outcome.begun.into_iter().map(Subject::Object).collect(),
        unknown: lock.guard.unknown_outcomes(),
        interrupted: outcome.interrupted,
        finished: context.now(),
    };
    ApplyReport { applied, failure, warnings: outcome.diagnostics, ..begun }
}

/// Runs `work` between the hooks of a Terragrunt unit. The hooks are part of the apply, so a failed
/// hook fails the apply.
async fn with_hooks(
    context: &Context<'_>,
    stack: &LoadedStack,
    work: impl Future<Output = Outcome>,
) -> Outcome {
    let Some(unit) = &stack.unit else { return work.await };
    let command = if context.policy.destroying { "destroy" } else { "apply" };
    let abort = &context.control.abort;
    let mut outcome = match unit.run_hooks_before(command, abort).await {
        diagnostics if diagnostics.has_errors() => Outcome { diagnostics, ..Outcome::default() },
        _ => work.await,
    };
    let errors = unit.run_hooks_after(command, &outcome.diagnostics, abort).await;
    outcome.diagnostics.extend(errors);
    outcome
}

fn operation(intent: Intent) -> (Subject, Action) {
    let action = match intent.operation {
        Operation::Create => Action::Create,
        Operation::Update => Action::Update,
        Operation::Delete => Action::Delete,
    };
    (Subject::Object(intent.address.instance.current()), action)
}

struct LogProgress;

impl Observer for LogProgress {
    fn notice(&self, event: Event<'_>) {
        let (address, text) = match event {
            Event::Started { address, activity: Activity::Create, .. } => (address, "creating"),
            Event::Started { address, activity: Activity::Update, .. } => (address, "updating"),
            Event::Started { address, activity: Activity::Delete, .. } => (address, "deleting"),
            Event::Started { address, activity: Activity::Invoke, .. } => (address, "invoking"),
            Event::Output { address, line, .. } | Event::ActionOutput { address, line } => {
                (address, line)
            }
            _ => return,
        };
        tracing::info!(%address, "{text}");
    }
}
