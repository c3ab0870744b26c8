//! Derives a stack's status, and the time of its next run, from a report.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{
    ApplyReport, Ending, Failure, RecordSummary, Remaining, RevisionProblem, RunReport, Trigger,
    hints, messages, policy, watching,
};
use crate::backend::BackendError;
use crate::reconcile::{Definition, PlanView, View};
use crate::stack::{Cause, FailedCheck, Findings, Mode, Phase, Proposal, Reason, Wait};

/// The delay before retrying something that is likely to pass by itself, such as someone's lock.
const RETRY_SOON: Duration = Duration::from_secs(5);

pub enum NextRun {
    /// At the stack's offset in the interval, or after this delay if that is sooner.
    Within(Option<Duration>),
    /// After a delay that grows with each failure.
    BackOff,
    /// Like `BackOff`, but no later than the next check for drift, which still works.
    BackOffWithinInterval,
    /// After a delay that is longer than the interval, and grows while a service refuses calls.
    Throttled,
    /// Like `Within(None)`, after a run that was suspended or interrupted and so counts as neither
    /// a success nor a failure.
    AsIfSkipped,
}

/// A stack's phase, with the explanation that the status gives for it.
struct PhaseDetail {
    phase: Phase,
    reason: Option<Reason>,
    message: String,
    errors: Vec<String>,
}

impl PhaseDetail {
    fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, reason: None, message: message.into(), errors: Vec::new() }
    }

    fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    fn throttled() -> Self {
        Self::new(Phase::Pending, messages::THROTTLED).because(Reason::Throttled)
    }

    fn failed(reason: Reason, failure: &Failure) -> Self {
        let errors = failure.errors.iter().map(|error| error.excerpt.clone()).collect();
        Self { errors, ..Self::new(Phase::Failed, &failure.message).because(reason) }
    }
}

pub fn next_run(report: &RunReport, stack: &Definition) -> NextRun {
    let remaining = match &report.ending {
        Ending::Applying | Ending::Suspended | Ending::Interrupted => return NextRun::AsIfSkipped,
        _ if report.throttling().is_some() => return NextRun::Throttled,
        Ending::Checked(_)
            if has_failed(report)
                && report.problem.is_some()
                && report.apply_failure().is_none() =>
        {
            return NextRun::BackOffWithinInterval;
        }
        _ if has_failed(report) => return NextRun::BackOff,
        Ending::Checked(remaining) => remaining,
        Ending::Blocked(_) if !report.upstreams.is_unchecked => return NextRun::Within(None),
        Ending::NothingToDestroy => return NextRun::Within(None),
        _ => return NextRun::Within(Some(RETRY_SOON)),
    };
    let findings = &remaining.findings;
    let until =
        |time: Timestamp| time.duration_since(report.finished).try_into().unwrap_or(RETRY_SOON);
    let mut waits = vec![findings.decision.first_grace_end().map(until)];
    if findings.decision.has_wait(Wait::Window) {
        waits.push(next_opening(stack, report.finished).map(until));
    }
    if report.upstreams.is_unchecked {
        waits.push(Some(RETRY_SOON));
    }
    let is_left_over = |proposal: &Proposal| {
        matches!(findings.decision.waiting.get(&proposal.subject), None | Some(Wait::Outdated))
    };
    if findings.proposals.iter().any(is_left_over) {
        waits.push(Some(2 * RETRY_SOON));
    }
    NextRun::Within(waits.into_iter().flatten().min())
}

/// The longest that the next run may be delayed, however long the back-off from a broken revision
/// is.
pub fn longest_wait(report: &RunReport) -> Option<Duration> {
    let is_transient = matches!(report.ending, Ending::Locked(_) | Ending::Unsure(_));
    let is_held_up = is_transient && report.apply_failure().is_none();
    let grace_end = report.remaining().and_then(|it| it.findings.decision.first_grace_end());
    let until =
        |time: Timestamp| time.duration_since(report.finished).try_into().unwrap_or(RETRY_SOON);
    let waits =
        [is_held_up.then_some(RETRY_SOON), grace_end.map(until), report.time_to_next_expiry()];
    waits.into_iter().flatten().min()
}

/// Whether the run counts as failed. A correction that does not last does not count, so that other
/// corrections are still made on time.
fn has_failed(report: &RunReport) -> bool {
    report.apply_failure().is_some()
        || matches!(report.problem, Some(RevisionProblem::Failed(_)))
        || report.remaining().is_some_and(|remaining| remaining.read_failure.is_some())
        || matches!(report.ending, Ending::Failed(..) | Ending::StateLost { .. })
}

fn next_opening(stack: &Definition, now: Timestamp) -> Option<Timestamp> {
    stack.spec.windows.iter().filter_map(|window| window.next_opening(now)).min()
}

pub fn next_view(previous: &View, report: &RunReport, stack: &Definition, mode: Mode) -> View {
    let mut view = previous.clone();
    let mode = if report.runs_remotely { Mode::Observe } else { mode };
    view.status.mode = mode;
    view.status.path = stack.path();
    view.upstream.depends_on = stack.dependencies();
    if report.revision.is_some() {
        view.status.revision.clone_from(&report.revision);
    }
    if report.revision.is_some() || report.source_error.is_some() {
        view.status.source_error.clone_from(&report.source_error);
    }
    if let Some(record) = &report.record {
        show_record(&mut view, record);
    }
    view.status.checked = report.apply.is_some()
        || matches!(report.ending, Ending::Checked(_) | Ending::NothingToDestroy);
    if let Some(state) = &report.state {
        view.status.resources = state.resources.len();
        view.resources = state.resources.clone();
        view.upstream.outputs = Some(state.outputs.clone());
        view.shown_outputs = state.shown_outputs.clone().unwrap_or(view.shown_outputs);
    }
    watching::show(&mut view.status, report);
    view.status.throttled = messages::throttled(report);
    if let Some(warnings) = &report.quota_warnings {
        view.status.quota_warnings = warnings.iter().map(|it| it.message.clone()).collect();
    }
    if let Some(apply) = &report.apply {
        show_apply(&mut view, apply);
    }
    match &report.ending {
        Ending::Suspended => view.suspend(),
        Ending::Interrupted if view.status.phase == Phase::Applying => {
            view.set(Phase::Pending, None, messages::INTERRUPTED.into());
        }
        Ending::Applying | Ending::Interrupted => {}
        _ => show_ending(&mut view, report, stack, mode),
    }
    if let Some(approvals) = &report.approvals {
        view.show_approvals(approvals);
    }
    if let Some(record) = &report.record {
        view.show_pauses(&record.pauses);
        if record.suspension.is_some() {
            view.suspend();
        }
    }
    if view.status.phase != Phase::Pending {
        view.generation = stack.resolved.generation;
    }
    view
}

fn show_record(view: &mut View, record: &RecordSummary) {
    let status = &mut view.status;
    status.applied_revision.clone_from(&record.applied_revision);
    status.last_failure.clone_from(&record.last_failure);
    status.suspension.clone_from(&record.suspension);
    // Until its first check, a process shows what its predecessor found.
    if let Some(known) = &record.last_known
        && status.checked_revision.is_none()
    {
        status.checked_revision = Some(known.revision.clone());
        status.revision.get_or_insert_with(|| known.revision.clone());
        status.resources = known.resources;
        status.changes.clone_from(&known.changes);
        let failed = |address: &String| FailedCheck {
            address: address.clone(),
            message: "it failed when it was last evaluated".into(),
        };
        status.failed_checks = known.failed_checks.iter().map(failed).collect();
    }
}

/// Notes to append to the status message, whatever the phase.
fn caveats(
    view: &View,
    report: &RunReport,
    stack: &Definition,
    detail: &PhaseDetail,
) -> Vec<String> {
    let mut caveats = policy::approval_notes(report, stack);
    if let Some(remaining) = report.remaining() {
        let findings = &remaining.findings;
        caveats.extend(
            findings.revision.fallback.map(|it| messages::fallback(it, &findings.revision.name)),
        );
        if detail.reason != Some(Reason::ChangeDenied) {
            caveats.extend(policy::denied(stack, findings));
        }
        caveats.extend(paused(report, findings).filter(|it| *it != detail.message));
        if detail.reason != Some(Reason::NotConverging) {
            caveats.extend(remaining.stuck.first().map(messages::stuck));
        }
        let mut recurring = findings.proposals.iter().filter(|it| it.cause != Cause::Config);
        let impure = |it: &Proposal| Some(messages::impure(&it.subject, it.impurity.as_ref()?));
        if remaining.stuck.is_empty() {
            caveats.extend(recurring.find_map(impure));
        }
        if !remaining.has_lock {
            caveats.push(messages::NO_LOCK.to_owned());
        }
    }
    if report.runs_remotely {
        caveats.push(messages::RUNS_REMOTELY.to_owned());
    }
    if let Some(failure) = &view.status.last_failure
        && !matches!(detail.phase, Phase::Failed | Phase::InSync)
    {
        caveats.push(format!("the last apply failed: {}", failure.message));
    }
    if let (Some(error), Some(_)) = (&report.source_error, &report.revision) {
        caveats.push(format!("using the last good commit, since {error}"));
    }
    caveats
}

fn paused(report: &RunReport, findings: &Findings) -> Option<String> {
    messages::paused(findings, report.record.as_ref().map_or(&[], |record| &record.pauses))
}

fn show_apply(view: &mut View, apply: &ApplyReport) {
    let going = messages::changes(apply.findings.going().count());
    view.set(Phase::Applying, None, format!("applying {going}"));
    if apply.findings.decision.used_approval().is_some() {
        view.show(Arc::default());
        view.status.approved = None;
    }
    view.status.changes = apply.left().map(|it| apply.findings.change(it)).collect();
    view.upstream.ready &= apply.findings.is_ready();
}

fn show_ending(view: &mut View, report: &RunReport, stack: &Definition, mode: Mode) {
    view.destroyed = false;
    let mut detail = match &report.ending {
        Ending::Checked(remaining) => {
            show_remaining(view, report, remaining, stack);
            phase_detail_of(remaining, report, stack, mode)
        }
        Ending::NothingToDestroy => {
            view.show(Arc::default());
            view.upstream.ready = false;
            PhaseDetail::new(Phase::InSync, messages::DESTROYED)
        }
        Ending::Failed(reason, failure) => PhaseDetail::failed(*reason, failure),
        Ending::StateLost { message, id } => {
            let approval_id = Some(id.clone());
            let text = hints::for_stack(message, stack) + "\n";
            let question = PlanView { approval_id, text, ..PlanView::default() };
            view.show(Arc::new(question));
            PhaseDetail::new(Phase::Failed, message).because(Reason::StateLost)
        }
        Ending::Locked(holder) => {
            view.show(Arc::default());
            let message = BackendError::Locked(holder.clone()).to_string();
            PhaseDetail::new(Phase::Blocked, message).because(Reason::StateLocked)
        }
        Ending::Blocked(message) => {
            view.upstream.ready = false;
            PhaseDetail::new(Phase::Blocked, message)
        }
        Ending::Unsure(message) => PhaseDetail::new(Phase::Pending, message),
        Ending::Throttled(_) => PhaseDetail::throttled(),
        _ if report.apply.is_some() => PhaseDetail::new(Phase::Pending, messages::VERIFYING),
        _ => PhaseDetail::new(Phase::Blocked, "someone else keeps writing the state"),
    };
    match &report.problem {
        Some(RevisionProblem::Failed(failure)) if detail.reason != Some(Reason::StateLost) => {
            let lock = (detail.reason == Some(Reason::StateLocked)).then_some(detail.message);
            detail = PhaseDetail::failed(Reason::PlanFailed, failure);
            detail.message.extend(lock.map(|lock| format!("; drift is not checked: {lock}")));
        }
        Some(RevisionProblem::AwaitsDependency(wait)) if detail.phase != Phase::Failed => {
            detail = PhaseDetail::new(Phase::Blocked, wait);
        }
        _ => {}
    }
    let is_unsaved = detail.reason == Some(Reason::ApplyFailed);
    if let Some(failure) = report.apply_failure()
        && !is_unsaved
    {
        detail = PhaseDetail::failed(Reason::ApplyFailed, failure);
    }

    let is_checked = matches!(report.ending, Ending::Checked(_) | Ending::NothingToDestroy);
    // A check of only some instances says nothing about the rest. The plan before an apply reads
    // all of them.
    let is_partial = report.trigger == Trigger::CloudEvent && report.apply.is_none();
    if !is_partial {
        view.status.last_check = Some(report.finished);
    }
    if has_failed(report) || report.throttling().is_some() {
        view.upstream.ready = false;
    } else if is_checked && !is_partial {
        view.status.last_success = Some(report.finished);
        view.destroyed = stack.resolved.destroying && detail.phase == Phase::InSync;
    }
    for caveat in caveats(view, report, stack, &detail) {
        detail.message += &format!("; {caveat}");
    }
    view.set(detail.phase, detail.reason, hints::for_stack(&detail.message, stack));
    view.errors = detail.errors.iter().map(|error| hints::for_stack(error, stack)).collect();
}

fn show_remaining(view: &mut View, report: &RunReport, remaining: &Remaining, stack: &Definition) {
    let findings = &remaining.findings;
    let upstreams = &report.upstreams;
    view.show(remaining.plan.clone());
    view.rules = findings.rules.clone();
    view.status.checked_revision = Some(findings.revision.name.clone());
    view.status.unknown = findings.unread.iter().map(ToString::to_string).collect();
    view.upstream.ready =
        findings.is_ready() && upstreams.wait.is_none() && !stack.resolved.destroying;
    view.upstream.commits.clone_from(&upstreams.commits);
    view.checked_at = upstreams.checked_at;
}

fn phase_detail_of(
    remaining: &Remaining,
    report: &RunReport,
    stack: &Definition,
    mode: Mode,
) -> PhaseDetail {
    let findings = &remaining.findings;
    let decision = &findings.decision;
    let count = findings.proposals.len();
    if let Some(failure) = &remaining.read_failure {
        let message = format!("a read failed: {}", failure.message);
        return PhaseDetail { message, ..PhaseDetail::failed(Reason::PlanFailed, failure) };
    }
    if decision.has_wait(Wait::Observed) {
        return PhaseDetail::new(Phase::Drifted, messages::observed(&findings.proposals));
    }
    if let Some(wait) = &report.upstreams.wait
        && (count == 0 || findings.proposals.iter().any(|proposal| !proposal.only_drift))
    {
        return PhaseDetail::new(Phase::Blocked, wait);
    }
    if let Some((_, message)) = messages::approval(stack, mode, findings) {
        return PhaseDetail::new(Phase::AwaitingApproval, message)
            .because(Reason::ApprovalRequired);
    }
    // Report drift that keeps returning before a change caused by an impure function, which the
    // configuration itself asks for.
    let backed_off = remaining
        .stuck
        .iter()
        .filter(|it| decision.waiting.get(&it.subject) == Some(&Wait::BackedOff));
    if let Some(stuck) = backed_off.min_by_key(|stuck| stuck.impurity.is_some()) {
        let phase = if stuck.impurity.is_some() { Phase::Drifted } else { Phase::Failed };
        return PhaseDetail::new(phase, messages::stuck(stuck)).because(Reason::NotConverging);
    }
    if let Some(message) = policy::denied(stack, findings) {
        return PhaseDetail::new(Phase::Blocked, message).because(Reason::ChangeDenied);
    }
    if decision.has_wait(Wait::Window) {
        let message = messages::window(count, next_opening(stack, report.finished));
        return PhaseDetail::new(Phase::Blocked, message);
    }
    let is_paused = |it: &&Proposal| decision.waiting.get(&it.subject) == Some(&Wait::Paused);
    let is_in_grace = decision.has_wait(Wait::Grace);
    if !is_in_grace && let Some(message) = paused(report, findings) {
        let has_drift = findings.proposals.iter().filter(is_paused).any(|it| it.drifted);
        return PhaseDetail::new(if has_drift { Phase::Drifted } else { Phase::Blocked }, message);
    }
    if let Some(end) = decision.first_grace_end() {
        return PhaseDetail::new(Phase::Drifted, messages::grace(count, end));
    }
    if remaining.throttled_reads.is_some() {
        return PhaseDetail::throttled();
    }
    if count > 0 {
        let message = format!("{} left for the next cycle", messages::changes(count));
        return PhaseDetail::new(Phase::Pending, message);
    }
    match (stack.resolved.destroying, findings.doubt) {
        (true, Some(doubt)) => PhaseDetail::new(Phase::Blocked, messages::doubt(doubt)),
        (true, None) => PhaseDetail::new(Phase::InSync, messages::DESTROYED),
        (false, _) => PhaseDetail::new(Phase::InSync, "matches its configuration"),
    }
}
