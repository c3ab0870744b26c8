//! Derives events from a report. A lasting condition raises one event, not one for each run.

use std::collections::BTreeSet;

use super::{
    ApplyReport, Ending, Failure, Remaining, RevisionProblem, RunReport, StateNews, hints,
    messages, policy, watching,
};
use crate::address::ObjectAddress;
use crate::backend::BackendError;
use crate::reconcile::Definition;
use crate::stack::{Event, Findings, GivenApproval, Mode, Reason, Subjects};

/// The conditions of a stack that have been announced and still hold.
#[derive(Clone, Default)]
pub struct Announced {
    /// Each condition's reason, with a key that distinguishes it from others with that reason.
    conditions: BTreeSet<(Reason, String)>,
    drifted: Subjects,
    /// When the last run ended. A command may have dropped an approval since.
    last_finished: Option<jiff::Timestamp>,
    source_is_down: bool,
}

impl Announced {
    /// Returns the conditions that hold after `report`, and the events that are new in it. A run
    /// may be reported twice: when it begins to apply, and at its end.
    pub fn next(&self, report: &RunReport, stack: &Definition, mode: Mode) -> (Self, Vec<Event>) {
        let mut collector = Collector {
            report,
            stack,
            before: &self.conditions,
            raised: BTreeSet::new(),
            drifted: self.drifted.clone(),
            events: Vec::new(),
        };
        collector.of_expired();
        collector.of_source_and_state();
        let source_is_down = match (&report.source_error, &report.revision) {
            (Some(_), _) => true,
            (None, Some(_)) => false,
            (None, None) => self.source_is_down,
        };
        if self.source_is_down && !source_is_down {
            collector.announce(
                Reason::SourceRecovered,
                None,
                "the source can be read again".into(),
            );
        }
        if let Some(found) = &report.found {
            collector.of_findings(found);
        }
        if let Some(apply) = &report.apply {
            collector.of_apply(apply);
        }
        let since = self.last_finished.unwrap_or(report.started);
        for (id, message) in policy::stale_approvals(report, stack, since) {
            collector.raise(Reason::ApprovalStale, id, None, message);
        }
        collector.of_ending(mode);
        collector.of_watching();
        collector.of_calls();

        let Collector { mut raised, drifted, events, .. } = collector;
        raised.extend(
            self.conditions.iter().filter(|it| may_still_hold(it.0, &report.ending)).cloned(),
        );
        let last_finished = Some(if report.approvals.is_some() { report.finished } else { since });
        (Self { conditions: raised, drifted, source_is_down, last_finished }, events)
    }
}

/// Whether a condition may still hold although a run with this ending has not raised it again.
fn may_still_hold(reason: Reason, ending: &Ending) -> bool {
    use Reason::*;
    match ending {
        Ending::Applying | Ending::Suspended | Ending::Interrupted => true,
        Ending::Checked(remaining) if remaining.findings.is_complete() => false,
        _ if matches!(reason, ChangedOutside | CheckFailed) => true,
        // Only a complete plan can show that one of these conditions has ended.
        _ if matches!(reason, ChangeDenied | RuleUnused | QuotaAtRisk) => true,
        _ => matches!(reason, ApprovalRequired | RenameSuspected | NotConverging | OutcomeUnknown),
    }
}

/// An error's text without the request ids, ports and times that differ each time it recurs.
pub fn without_volatile_words(message: &str) -> String {
    message.split_whitespace().filter(|word| !word.contains(char::is_numeric)).collect()
}

struct Collector<'a> {
    report: &'a RunReport,
    stack: &'a Definition,
    before: &'a BTreeSet<(Reason, String)>,
    raised: BTreeSet<(Reason, String)>,
    drifted: Subjects,
    events: Vec<Event>,
}

impl Collector<'_> {
    fn of_expired(&mut self) {
        let expired = &self.report.expired;
        if expired.suspension && !self.stack.spec.suspend {
            self.announce_once(Reason::Resumed, messages::RESUMED.into(), &[]);
        }
        for pause in &expired.pauses {
            self.announce_once(Reason::Unpaused, messages::unpaused(pause, "its time is up"), &[]);
        }
    }

    fn of_source_and_state(&mut self) {
        let report = self.report;
        if let Some(error) = &report.source_error {
            self.raise_error(Reason::SourceFailed, None, error);
        }
        if let Some(RevisionProblem::Failed(failure)) = &report.problem {
            self.raise_error(Reason::PlanFailed, None, &failure.message);
        }
        for address in &report.unknown_outcomes {
            self.raise_unknown(address);
        }
        for news in &report.state_news {
            match news {
                StateNews::Written { from, to, went_back } => {
                    let message = messages::state_written(*from, *to, *went_back);
                    self.announce_once(Reason::StateChanged, message, &[]);
                }
                StateNews::Accepted { id, given } => {
                    let message = format!("{id}: going on from the state as it is now");
                    self.announce_once(Reason::Approved, message, given);
                }
            }
        }
    }

    fn of_findings(&mut self, findings: &Findings) {
        let mut drifted = Subjects::new();
        for proposal in findings.proposals.iter().filter(|proposal| proposal.drifted) {
            if !self.drifted.contains(&proposal.subject) {
                let address = Some(proposal.subject.to_string());
                let mut message = messages::drift(proposal);
                message.extend(messages::grace_notice(self.stack, findings, &proposal.subject));
                // Rewrite hints before adding the author's name, which is outside text and must
                // stay as it is.
                let mut message = hints::for_stack(&message, self.stack);
                let changed_by = proposal.changed_by.clone();
                message.extend(changed_by.as_ref().map(|author| format!("; changed by {author}")));
                let event = self.event(Reason::DriftDetected, address, message);
                self.events.push(Event { changed_by, ..event });
            }
            drifted.insert(proposal.subject.clone());
        }
        self.drifted.retain(|subject| findings.is_unread(subject));
        self.drifted.append(&mut drifted);
        for (old, new) in &findings.suspected_renames {
            let key = format!("{old} {new}");
            let message = messages::rename(old, new);
            self.raise(Reason::RenameSuspected, key, Some(new.to_string()), message);
        }
        for address in &findings.unknown {
            self.raise_unknown(address);
        }
    }

    fn of_apply(&mut self, apply: &ApplyReport) {
        if let Some(approval) = apply.findings.decision.used_approval() {
            let changes = messages::changes(approval.approved.len());
            let message = format!("{}: applying {changes}", approval.id);
            self.announce_once(Reason::Approved, message, &approval.given);
        }
        for proposal in apply.completed() {
            self.drifted.remove(&proposal.subject);
            if let Some(address) = proposal.subject.object() {
                for (reason, message) in messages::applied(proposal) {
                    self.announce(reason, Some(address.to_string()), message);
                }
            }
        }
        for (proposal, action) in apply.partial() {
            let (reason, message) = messages::partly_applied(proposal, action);
            self.announce(reason, Some(proposal.subject.to_string()), message);
        }
        if let Some(failure) = &apply.failure {
            self.raise_errors(Reason::ApplyFailed, failure);
        }
        for address in &apply.applied.unknown {
            self.raise_unknown(address);
        }
    }

    fn of_ending(&mut self, mode: Mode) {
        match &self.report.ending {
            Ending::Checked(remaining) => self.of_remaining(remaining, mode),
            // An error after a failed apply is usually a consequence of it, so it raises no event.
            Ending::Failed(reason, failure) if self.report.apply_failure().is_none() => {
                self.raise_error(*reason, None, &failure.message);
            }
            Ending::StateLost { message, id } => {
                self.raise(Reason::StateLost, id.clone(), None, message.clone());
            }
            Ending::Locked(holder) => {
                let key = holder.as_ref().map(|it| it.id.clone()).unwrap_or_default();
                let message = BackendError::Locked(holder.clone()).to_string();
                self.raise(Reason::StateLocked, key, None, message);
            }
            _ => {}
        }
    }

    fn of_remaining(&mut self, remaining: &Remaining, mode: Mode) {
        self.of_findings(&remaining.findings);
        for (subject, message) in policy::denials(self.stack, &remaining.findings) {
            self.raise(Reason::ChangeDenied, message.clone(), Some(subject.to_string()), message);
        }
        if !self.stack.resolved.destroying {
            for warning in remaining.findings.rules.iter().filter_map(|it| it.warning.clone()) {
                self.raise(Reason::RuleUnused, warning.clone(), None, warning);
            }
        }
        for stuck in &remaining.stuck {
            let address = stuck.subject.to_string();
            let message = messages::stuck(stuck);
            self.raise(Reason::NotConverging, address.clone(), Some(address), message);
        }
        if let Some((id, message)) = messages::approval(self.stack, mode, &remaining.findings) {
            self.raise(Reason::ApprovalRequired, id, None, message);
        }
        if let Some(failure) = &remaining.read_failure {
            self.raise_errors(Reason::PlanFailed, failure);
        }
    }

    fn of_calls(&mut self) {
        let report = self.report;
        if let Some(message) = messages::throttled(report) {
            let is_by_service = report.throttling().is_some();
            self.raise(Reason::Throttled, is_by_service.to_string(), None, message);
        }
        for warning in report.quota_warnings.iter().flatten() {
            self.raise(
                Reason::QuotaAtRisk,
                warning.provider.clone(),
                None,
                warning.message.clone(),
            );
        }
    }

    fn of_watching(&mut self) {
        for condition in watching::conditions(self.report) {
            let watching::Condition { reason, kind, keys, address, message } = condition;
            let keys: Vec<_> = keys.into_iter().map(|key| (reason, key)).collect();
            if !keys.iter().all(|key| self.before.contains(key)) {
                self.events.push(Event { kind, ..self.event(reason, Some(address), message) });
            }
            self.raised.extend(keys);
        }
    }

    fn event(&self, reason: Reason, address: Option<String>, message: String) -> Event {
        Event {
            address,
            actor: self.report.actor.clone(),
            run: Some(self.report.id.clone()),
            ..Event::new(self.report.finished, &self.stack.name, reason, message)
        }
    }

    fn announce(&mut self, reason: Reason, address: Option<String>, message: String) {
        self.events.push(self.event(reason, address, hints::for_stack(&message, self.stack)));
    }

    /// Announces something that both reports of one run contain, only once. The event's actors are
    /// the `approvers`, and nobody else.
    fn announce_once(&mut self, reason: Reason, message: String, approvers: &[GivenApproval]) {
        let condition = (reason, format!("{} {message}", self.report.id));
        let held_before = self.before.contains(&condition);
        if self.raised.insert(condition) && !held_before {
            let names: Vec<_> = approvers.iter().map(|given| given.by.as_str()).collect();
            let actor = (!names.is_empty()).then(|| names.join(", "));
            self.events.push(Event { actor, ..self.event(reason, None, message) });
        }
    }

    /// Announces a condition, unless one with the same key already holds.
    fn raise(&mut self, reason: Reason, key: String, address: Option<String>, message: String) {
        let condition = (reason, key);
        let held_before = self.before.contains(&condition);
        if self.raised.insert(condition) && !held_before {
            self.announce(reason, address, message);
        }
    }

    fn raise_unknown(&mut self, address: &ObjectAddress) {
        let message = messages::outcome_unknown(address);
        self.raise(Reason::OutcomeUnknown, address.to_string(), Some(address.to_string()), message);
    }

    fn raise_error(&mut self, reason: Reason, address: Option<String>, message: &str) {
        let key =
            format!("{:?} {address:?} {}", self.report.revision, without_volatile_words(message));
        self.raise(reason, key, address, message.to_owned());
    }

    fn raise_errors(&mut self, reason: Reason, failure: &Failure) {
        for error in &failure.errors {
            self.raise_error(reason, error.address.clone(), &error.message);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::reconcile::report::Trigger;
    use crate::stack::{Source, StackSpec};

    fn checked(unknown: &[&str]) -> Ending {
        let address = |it: &&str| it.parse::<crate::address::InstanceAddress>().unwrap().current();
        let unknown = unknown.iter().map(address).collect();
        Ending::Checked(Box::new(Remaining {
            findings: Arc::new(Findings { unknown, ..Findings::default() }),
            plan: Arc::default(),
            read_failure: None,
            throttled_reads: None,
            read_loads: Vec::new(),
            stuck: Vec::new(),
            failed_checks: Vec::new(),
            has_lock: true,
        }))
    }

    fn failed(message: &str) -> Ending {
        Ending::Failed(Reason::PlanFailed, Failure { message: message.into(), errors: Vec::new() })
    }

    #[test]
    fn a_condition_is_news_again_only_after_a_run_has_seen_it_end() {
        let stack = Definition::new("web", StackSpec::new(Source::default()), "/".into());
        let mut announced = Announced::default();
        let mut raises_event = |ending| {
            let report = RunReport::new("", Trigger::Timer, jiff::Timestamp::UNIX_EPOCH);
            let (next, events) =
                announced.next(&RunReport { ending, ..report }, &stack, Mode::Safe);
            announced = next;
            !events.is_empty()
        };
        assert!(raises_event(checked(&["a.b"])));
        assert!(raises_event(failed("denied, request 1a")));
        assert!(!raises_event(failed("denied, request 2b")));
        assert!(raises_event(failed("timed out")));
        assert!(!raises_event(checked(&["a.b"])));
        assert!(raises_event(failed("timed out")));
        assert!(!raises_event(checked(&[])));
        assert!(raises_event(checked(&["a.b"])));
    }
}
