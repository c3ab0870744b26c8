//! Derives the history's entry from a report.

use std::collections::BTreeSet;

use super::{ApplyReport, Ending, Failure, RevisionProblem, RunReport, StateNews, Trigger};
use super::{hints, messages, watching, without_volatile_words};
use crate::history::{
    self, ChangeResult, Conditions, Entry, EntryKind, Run, RunApproval, RunChange, RunResult, Topic,
};
use crate::limits::HISTORY_PLAN_BYTES;
use crate::reconcile::Definition;
use crate::stack::{Cause, EventType, Findings, GivenApproval, Proposal, Reason, Wait};

const UNFINISHED: &str = "the daemon stopped without warning during this apply, so a change that is \
                          marked as failed may have been made, in whole or in part";
const SETTLED: &str =
    "; those marked as applied were no longer needed in the first plan afterwards";
const STATE_ACCEPTED: &str = "the state was not the known one, and was accepted as it is";

/// A check that finds nothing gives an entry without a run. Returns `None` for the start of an
/// apply that changes nothing.
pub fn history_entry(report: &RunReport, stack: &Definition) -> Option<Entry> {
    let changes = changes(report);
    let notes = notes(report);
    let kind = match report.ending {
        Ending::Applying if changes.is_empty() => return None,
        Ending::Applying => EntryKind::Applying,
        _ if has_acted(report) => EntryKind::Acted,
        _ => EntryKind::Observed,
    };
    let is_quiet = changes.is_empty() && notes.is_empty();
    let run = (!is_quiet).then(|| {
        let trigger = trigger(report.trigger);
        let offered = findings(report).and_then(|it| it.decision.approval.as_ref());
        Run {
            finished: report.finished,
            revision: revision(report),
            state_serial: report.state.as_ref().map(|state| state.serial),
            actor: report.actor.clone(),
            message: hints::for_stack(&notes.join("\n"), stack),
            approval_id: offered.filter(|it| !it.is_granted()).map(|it| it.id.clone()),
            approvals: approvals(report),
            text: plan_text(report),
            changes,
            ..Run::new(&report.id, &stack.name, trigger, result(report), report.started)
        }
    });
    // If the run dies while applying, its findings are not known to hold, so leave them for the
    // next run to report.
    let conditions =
        if kind == EntryKind::Applying { Conditions::default() } else { conditions(report) };
    Some(Entry { stack: stack.name.clone(), kind, run, conditions })
}

/// Updates a run whose process died while applying, marking as applied the changes that the next
/// plan no longer has.
pub fn settle_unfinished(mut run: Run, next: &Findings) -> Run {
    // With another revision, a change may be missing only because it is no longer wanted.
    if !next.is_complete() || run.revision.as_ref() != Some(&next.revision.name) {
        return run;
    }
    let pending: BTreeSet<_> = next.proposals.iter().map(|it| it.subject.to_string()).collect();
    for change in &mut run.changes {
        if change.result == ChangeResult::Failed && !pending.contains(&change.address) {
            change.result = ChangeResult::Applied;
        }
    }
    if run.changes.iter().any(|change| change.result == ChangeResult::Applied) {
        run.message += SETTLED;
        if run.changes.iter().all(|change| change.result != ChangeResult::Failed) {
            run.result = RunResult::Applied;
        }
    }
    run
}

fn trigger(trigger: Trigger) -> history::Trigger {
    match trigger {
        Trigger::Timer => history::Trigger::Timer,
        Trigger::CloudEvent => history::Trigger::CloudEvent,
        Trigger::Dependency => history::Trigger::Dependency,
        Trigger::Source => history::Trigger::Source,
        Trigger::Approval => history::Trigger::Approval,
        Trigger::Request => history::Trigger::Request,
    }
}

/// The run's apply, unless that only wrote the state.
fn apply(report: &RunReport) -> Option<&ApplyReport> {
    report.apply.as_ref().filter(|apply| apply.findings.going().next().is_some())
}

/// The findings of the run's last plan. `None` if someone else's lock or write stopped the run,
/// because the next run must confirm them.
fn findings(report: &RunReport) -> Option<&Findings> {
    match &report.ending {
        Ending::Checked(remaining) => Some(&remaining.findings),
        Ending::Failed(..) if report.apply.is_none() => report.found.as_deref(),
        _ => None,
    }
}

/// The revision of the run's changes. While the newest revision is broken, this is an earlier one.
fn revision(report: &RunReport) -> Option<String> {
    let applied = apply(report).map(|apply| apply.findings.revision.name.clone());
    applied.or_else(|| report.revision.clone())
}

fn has_acted(report: &RunReport) -> bool {
    let has_changed = apply(report).is_some_and(|ApplyReport { applied, .. }| {
        !(applied.completed.is_empty() && applied.partial.is_empty() && applied.unknown.is_empty())
    });
    has_changed || has_accepted_state(report) || !approvals(report).is_empty()
}

fn has_accepted_state(report: &RunReport) -> bool {
    report.state_news.iter().any(|news| matches!(news, StateNews::Accepted { .. }))
}

fn result(report: &RunReport) -> RunResult {
    let is_unsaved = matches!(report.ending, Ending::Failed(Reason::ApplyFailed, _));
    if is_unsaved || apply_failure(report).is_some() || matches!(report.ending, Ending::Applying) {
        return RunResult::Failed;
    }
    if apply(report).is_some_and(|apply| apply.completed().next().is_some()) {
        return RunResult::Applied;
    }
    if report.source_error.is_some() || !plan_errors(report).is_empty() {
        return RunResult::Failed;
    }
    let is_only_reported =
        |wait: &Wait| matches!(wait, Wait::Observed | Wait::Grace | Wait::Paused | Wait::BackedOff);
    match findings(report).filter(|findings| !findings.proposals.is_empty()) {
        Some(findings) if findings.decision.waiting.values().all(is_only_reported) => {
            RunResult::Drifted
        }
        Some(_) => RunResult::Waiting,
        None if apply(report).is_some() => RunResult::Waiting,
        None if has_accepted_state(report) => RunResult::Applied,
        None => RunResult::Drifted,
    }
}

fn changes(report: &RunReport) -> Vec<RunChange> {
    let mut changes = Vec::new();
    let mut listed = BTreeSet::new();
    if let Some(apply) = apply(report) {
        for proposal in &apply.findings.proposals {
            listed.insert(&proposal.subject);
            changes.push(change(&apply.findings, proposal, outcome(report, apply, proposal)));
        }
    }
    if let Some(findings) = findings(report) {
        let rest = findings.proposals.iter().filter(|it| !listed.contains(&it.subject));
        changes.extend(rest.map(|proposal| change(findings, proposal, ChangeResult::Waiting)));
    }
    changes
}

fn outcome(report: &RunReport, apply: &ApplyReport, proposal: &Proposal) -> ChangeResult {
    let applied = &apply.applied;
    if applied.completed.contains(&proposal.subject) {
        return ChangeResult::Applied;
    }
    let is_half_done = applied.begun.contains(&proposal.subject)
        || proposal.subject.object().is_some_and(|address| applied.unknown.contains(address));
    let has_failed = apply_failure(report).is_some() || matches!(report.ending, Ending::Applying);
    if is_half_done || (has_failed && apply.findings.decision.goes(proposal)) {
        return ChangeResult::Failed;
    }
    ChangeResult::Waiting
}

fn change(findings: &Findings, proposal: &Proposal, result: ChangeResult) -> RunChange {
    let change = findings.change(proposal);
    RunChange {
        address: change.address,
        action: change.action,
        cause: change.cause,
        drifted: change.drifted,
        attributes: change.attributes,
        decision: change.decision,
        changed_by: change.changed_by,
        result,
    }
}

/// The approvals that the run used: for its apply, and for accepting an unexpected state.
fn approvals(report: &RunReport) -> Vec<RunApproval> {
    let mut approvals = Vec::new();
    for news in &report.state_news {
        if let StateNews::Accepted { id, given } = news {
            approvals.extend(given.iter().map(|given| approval(id, given)));
        }
    }
    if let Some(used) = report.apply.as_ref().and_then(|it| it.findings.decision.used_approval()) {
        approvals.extend(used.given.iter().map(|given| approval(&used.id, given)));
    }
    approvals
}

fn approval(id: &str, given: &GivenApproval) -> RunApproval {
    let GivenApproval { by, time, only, comment } = given.clone();
    RunApproval { id: id.to_owned(), by, time, comment, only }
}

fn plan_text(report: &RunReport) -> Option<String> {
    if report.is_state_encrypted {
        return Some("The plan is not kept, since the state is encrypted.\n".to_owned());
    }
    let text: &str = match apply(report) {
        Some(apply) => &apply.text,
        None => &report.remaining()?.plan.text,
    };
    if text.len() <= HISTORY_PLAN_BYTES {
        return Some(text.to_owned());
    }
    let kept = &text[..text.floor_char_boundary(HISTORY_PLAN_BYTES)];
    Some(format!("{kept}\n\n(The plan is cut after {HISTORY_PLAN_BYTES} bytes.)\n"))
}

/// The apply's failure. Errors caused by telling the apply to stop do not count.
fn apply_failure(report: &RunReport) -> Option<&Failure> {
    report.apply.as_ref().filter(|apply| !apply.applied.interrupted)?.failure.as_ref()
}

/// What kept the run from planning, or from reading everything.
fn plan_errors(report: &RunReport) -> Vec<&str> {
    let mut errors = Vec::new();
    if let Some(RevisionProblem::Failed(failure)) = &report.problem {
        errors.push(failure.message.as_str());
    }
    match &report.ending {
        Ending::Failed(_, failure) => errors.push(&failure.message),
        Ending::StateLost { message, .. } => errors.push(message),
        Ending::Checked(remaining) => {
            errors.extend(remaining.read_failure.as_ref().map(|it| it.message.as_str()));
        }
        _ => {}
    }
    errors
}

fn warnings(report: &RunReport) -> Vec<watching::Condition> {
    let mut conditions = watching::conditions(report);
    conditions.retain(|it| it.kind == EventType::Warning && report.remaining().is_some());
    conditions
}

/// Messages about the run that its list of changes does not convey.
fn notes(report: &RunReport) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(apply) = apply(report) {
        if matches!(report.ending, Ending::Applying) {
            return vec![UNFINISHED.to_owned()];
        }
        notes.extend(apply.applied.interrupted.then(|| messages::INTERRUPTED.to_owned()));
        notes.extend(apply.partial().map(|(it, action)| messages::partly_applied(it, action).1));
    }
    notes.extend(has_accepted_state(report).then(|| STATE_ACCEPTED.to_owned()));
    notes.extend(apply_failure(report).map(|failure| failure.message.clone()));
    notes.extend(plan_errors(report).into_iter().map(str::to_owned));
    notes.extend(report.source_error.clone());
    notes.extend(warnings(report).into_iter().map(|warning| warning.message));
    notes.dedup();
    notes
}

fn conditions(report: &RunReport) -> Conditions {
    let mut conditions = Conditions::default();
    if report.revision.is_some() || report.source_error.is_some() {
        conditions.set(Topic::Source, report.source_error.as_deref().map(without_volatile_words));
    }
    let of_revision =
        |error: &str| format!("{:?} {}", report.revision, without_volatile_words(error));
    let errors = plan_errors(report);
    if !errors.is_empty() || report.remaining().is_some() {
        conditions.set(Topic::PlanErrors, errors.into_iter().map(of_revision));
    }
    let is_in_sync = report.remaining().is_some_and(|it| it.findings.proposals.is_empty());
    if report.apply.is_some() || is_in_sync {
        let error = apply_failure(report).map(|failure| of_revision(&failure.message));
        conditions.set(Topic::ApplyErrors, error);
    }
    if let Some(findings) = findings(report) {
        let keys = findings.proposals.iter().map(|proposal| change_key(findings, proposal));
        conditions.set(Topic::Changes, keys);
    }
    if report.remaining().is_some() {
        conditions.set(Topic::Warnings, warnings(report).into_iter().flat_map(|it| it.keys));
    }
    conditions
}

/// The key of a change's condition. Drift whose values keep changing stays one condition, but each
/// further edit is a new one.
fn change_key(findings: &Findings, proposal: &Proposal) -> String {
    let Proposal { subject, action, cause, attributes, drifted, fingerprint, .. } = proposal;
    let edit = if *cause == Cause::Config && !drifted { fingerprint.as_str() } else { "" };
    let needs_approval = findings.decision.asks_for(subject);
    let mut key =
        format!("{subject} {action} {cause} {attributes:?} {drifted} {edit} {needs_approval}");
    key.extend(proposal.changed_by.as_ref().map(|author| format!(" {}", author.principal)));
    key
}
