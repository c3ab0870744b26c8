//! Every way in which a record changes. Each is a pure function of the record before it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    ApprovalEnd, GivenApproval, Instances, LastKnown, OpenRun, PendingChange, Record, Refused,
    SeenState, UnfinishedChange,
};
use crate::address::ObjectAddress;
use crate::stack::tracked::Readings;
use crate::stack::{
    Action, Applied, Cause, Findings, Hold, HoldKind, Pause, Proposal, Revision, StackSpec,
    Subject, Subjects, Suspension,
};

/// The most changes that a record lists in `last_known` and `failed_changes`.
const MAX_LISTED: usize = 200;
/// How many earlier states a record can recognise.
const MAX_EARLIER_STATES: usize = 50;

/// A change to a record. The transitions that commands cause come first, then those of a run, in
/// the order in which it makes them.
#[derive(Clone)]
pub enum Transition<'a> {
    Suspended(Suspension),
    Resumed,
    Paused(&'a [Pause]),
    Unpaused(&'a [Pause]),
    /// Ends the pauses and the suspension that have run out.
    TimePassed {
        now: Timestamp,
    },
    /// The stack's directory has moved, and the record with it. The next plan is a first plan.
    Moved,
    ApprovalGiven {
        id: &'a str,
        given: GivenApproval,
    },
    ApprovalWithdrawn {
        now: Timestamp,
    },
    /// Comes before every run and command. Drops an approval that has expired, and records the
    /// spec's field `approve`.
    ApprovalsReviewed {
        spec: &'a StackSpec,
        now: Timestamp,
    },
    Pull(super::PullTransition),
    OutsideChangesAccepted,
    ProvidersPinned(Option<String>),
    ModulesPinned(Option<String>),
    /// Written before the outputs are stored, so that they stay hidden even while no plan is
    /// available to show that they are sensitive.
    OutputsHidden(BTreeSet<String>),
    /// Written before cleaning up after a dead run, because the cleanup erases the proof of what
    /// that run wrote.
    AboutToRecover {
        /// [`Record::digest_of_state`] of the state that the run left.
        result: String,
    },
    /// Closes a dead run.
    Recovered {
        /// The stored state, if that run wrote it.
        own_write: Option<SeenState>,
        unknown: BTreeSet<ObjectAddress>,
    },
    /// The stored state is not the known one. Approving `id` accepts it.
    StateDoubted {
        id: &'a str,
        now: Timestamp,
    },
    /// Uses up the approval that `StateDoubted` offered.
    StateAccepted {
        id: &'a str,
        now: Timestamp,
    },
    StateRead {
        seen: SeenState,
        change: StateChange,
    },
    /// Written after each plan, and therefore before an apply stores the values that were changed
    /// outside.
    AttributesRead(&'a Readings),
    /// Written before taking the lock, so that a successor can tell this lock from anyone else's.
    AboutToLock {
        lock: &'a str,
        disk: &'a str,
    },
    /// Written before the first change. Uses up the approval, and saves the causes of the waiting
    /// changes, which the state no longer shows once it is refreshed.
    AboutToApply {
        lock: &'a str,
        findings: &'a Findings,
        approved_in_spec: Option<&'a str>,
    },
    /// Written while the lock is still held, so that the new state is known as ours whatever
    /// becomes of the unlock.
    Applied {
        lock: &'a str,
        findings: &'a Findings,
        applied: &'a Applied,
        /// The state that was stored. `None` if the backend has not accepted the results yet.
        stored: Option<SeenState>,
    },
    Unlocked {
        lock: &'a str,
    },
    /// The run ends with this plan, whose approval id goes on offer.
    Finished(&'a Findings),
}

/// How the stored state relates to the one that the record knew.
#[derive(Clone, Debug, PartialEq)]
pub enum StateChange {
    None,
    /// Someone else has written the state.
    Written {
        instances: Instances,
        /// Whether the write restored an earlier state.
        went_back: bool,
        /// Whether to restart the grace period of all drift. Without a lock, a write is the only
        /// sign that someone's apply is under way.
        restarts_grace: bool,
    },
    /// Someone has written the state with `state rollback`.
    RolledBack(Instances),
    /// The state is unrelated to the known one, and the stack starts over.
    Replaced,
}

impl Record {
    /// Returns the record as it is after `transition`.
    pub fn after(mut self, transition: Transition<'_>) -> Result<Self, Refused> {
        match transition {
            Transition::Suspended(terms) => self.suspend(terms),
            Transition::Resumed => self.resume(),
            Transition::Paused(pauses) => self.add_pauses(pauses)?,
            Transition::Unpaused(pauses) => self.pauses.retain(|it| !pauses.contains(it)),
            Transition::TimePassed { now } => self.end_expired(now),
            Transition::Moved => self.adopted = false,
            Transition::ApprovalGiven { id, given } => self.approval_given(id, given)?,
            Transition::ApprovalWithdrawn { now } => self.approval_withdrawn(now)?,
            Transition::ApprovalsReviewed { spec, now } => self.approvals_reviewed(spec, now),
            Transition::Pull(transition) => self.pull_changed(transition)?,
            Transition::OutsideChangesAccepted => self.outside.accept(),
            Transition::AttributesRead(readings) => self.outside.update(readings),
            Transition::ProvidersPinned(pins) => self.pins = pins,
            Transition::ModulesPinned(pins) => self.module_pins = pins,
            Transition::OutputsHidden(names) => self.hidden_outputs = names,
            Transition::AboutToRecover { result } => {
                self.run = self.run.map(|run| OpenRun { result: Some(result), ..run });
            }
            Transition::Recovered { own_write, unknown } => {
                if let Some(seen) = own_write {
                    self.state_seen(seen);
                }
                self.unknown.extend(unknown);
                self.run = None;
            }
            Transition::StateDoubted { id, now } => self.offer_state(id, now),
            Transition::StateAccepted { id, now } => self.state_accepted(id, now)?,
            Transition::StateRead { seen, change } => self.state_read(seen, change),
            Transition::AboutToLock { lock, disk } => {
                self.run = Some(OpenRun {
                    lock: lock.to_owned(),
                    disk: disk.to_owned(),
                    creating: None,
                    result: None,
                });
            }
            Transition::AboutToApply { lock, findings, approved_in_spec } => {
                self.about_to_apply(lock, findings, approved_in_spec)?;
            }
            Transition::Applied { lock, findings, applied, stored } => {
                self.applied(lock, findings, applied, stored)?;
            }
            Transition::Unlocked { lock } => drop(self.run.take_if(|run| run.lock == lock)),
            Transition::Finished(findings) => self.finished(findings),
        }
        Ok(self)
    }

    fn state_read(&mut self, seen: SeenState, change: StateChange) {
        match change {
            StateChange::None => {}
            StateChange::Written { instances, went_back, restarts_grace } => {
                if went_back {
                    self.forgotten.add(instances.clone());
                } else if self.matches_earlier_state(&seen) {
                    self.rolled_back.add(instances.clone());
                }
                self.overwritten.add(instances);
                // Whoever wrote the state may have dealt with the unfinished replacements in their
                // own way.
                self.unfinished.clear();
                if restarts_grace {
                    self.pending.values_mut().for_each(|pending| pending.drift_since = None);
                }
            }
            StateChange::RolledBack(instances) => {
                self.forgotten.add(instances.clone());
                self.overwritten.add(instances);
                self.unfinished.clear();
                self.reviews_rollback = true;
            }
            StateChange::Replaced => {
                let Self { key, suspended, nonce, unknown, pins, ended_approvals, .. } =
                    self.clone();
                *self = Self {
                    suspended,
                    suspension: self.suspension.take(),
                    pauses: std::mem::take(&mut self.pauses),
                    nonce: nonce + 1,
                    unknown,
                    pins,
                    module_pins: self.module_pins.take(),
                    ended_approvals,
                    ..Self::with_key(key)
                };
            }
        }
        self.state_seen(seen);
    }

    fn state_seen(&mut self, seen: SeenState) {
        let before = self.state.take().and_then(|state| state.objects);
        if before != seen.objects {
            self.earlier_states.extend(before);
            self.earlier_states
                .drain(..self.earlier_states.len().saturating_sub(MAX_EARLIER_STATES));
        }
        self.state = Some(seen);
    }

    fn about_to_apply(
        &mut self,
        lock: &str,
        findings: &Findings,
        approved_in_spec: Option<&str>,
    ) -> Result<(), Refused> {
        if self.suspended {
            return Err(Refused::Suspended);
        }
        let creating = findings.going().filter_map(|proposal| proposal.creates()).cloned();
        self.own_run(lock)?.creating = Some(creating.collect());
        if let Some(approval) = findings.decision.used_approval() {
            self.use_approval(approval, approved_in_spec)?;
            if findings.is_complete() && findings.decision.waiting.is_empty() {
                self.reviews_rollback = false;
            }
        }
        self.planned(findings, &findings.decision.left_out());
        self.note_unfinished(findings);
        if findings.doubt.is_some() {
            self.hold_left_behind(findings);
        }
        self.adopted = true;
        if findings.unread.is_empty() {
            self.remember_destinations(findings);
        }
        // Clear the applied inputs, so that if this apply stops halfway, going back to the last
        // revision counts as an edit too.
        if findings.going().any(|proposal| proposal.cause == Cause::Config) {
            self.applied_inputs.iter_mut().for_each(String::clear);
        }
        Ok(())
    }

    /// Puts a hold on creating the objects that read as gone. The apply stores a state without
    /// them, so if it stops before creating one again, nothing else would show that the object may
    /// still exist.
    fn hold_left_behind(&mut self, findings: &Findings) {
        for proposal in
            findings.proposals.iter().filter(|it| it.action == Action::Create && it.drifted)
        {
            let hold = Some(Hold { kind: HoldKind::LeftBehind, arguments: Default::default() });
            let held = Proposal { hold, ..proposal.clone() };
            self.pending
                .extend(PendingChange::of(&held, false, false).map(|it| (held.key.clone(), it)));
        }
    }

    fn note_unfinished(&mut self, findings: &Findings) {
        if findings.going().all(|proposal| proposal.action != Action::Replace) {
            return;
        }
        let approval = findings.decision.used_approval();
        for proposal in findings.going().filter(|proposal| proposal.subject.object().is_some()) {
            let approved = approval.is_some_and(|it| it.subjects.contains(&proposal.subject));
            let is_new = !findings.decision.resumed.contains(&proposal.subject);
            if is_new && (approved || proposal.action == Action::Replace) {
                let unfinished = UnfinishedChange::of(proposal, approved, findings);
                self.unfinished.insert(proposal.key.clone(), unfinished);
            }
        }
    }

    fn applied(
        &mut self,
        lock: &str,
        findings: &Findings,
        applied: &Applied,
        stored: Option<SeenState>,
    ) -> Result<(), Refused> {
        self.own_run(lock)?;
        if let Some(approval) = findings.decision.used_approval() {
            let is_done = stored.is_some() && approval.approved.is_subset(&applied.completed);
            let end = if is_done { ApprovalEnd::Applied } else { ApprovalEnd::Failed };
            self.finish_approval(end, applied.finished);
        }
        for proposal in findings.going() {
            let subject = &proposal.subject;
            if applied.completed.contains(subject) {
                self.pending.remove(&proposal.key);
                if let Some(old) = &proposal.moved_from {
                    self.pending.remove(&self.key_of(&Subject::Object(old.current())));
                }
                self.unfinished.remove(&proposal.key);
                self.unknown.retain(|address| Some(address) != subject.object());
            } else if let Some(unfinished) = self.unfinished.get_mut(&proposal.key) {
                let begun_earlier = unfinished.begun && findings.decision.resumed.contains(subject);
                unfinished.begun = begun_earlier || applied.begun.contains(subject);
                // An approval survives an interruption, but not a failure.
                if !applied.interrupted {
                    unfinished.approved = None;
                }
            }
        }
        if !self.unfinished.values().any(|unfinished| unfinished.begun) {
            self.unfinished.clear();
        }
        self.unknown.extend(applied.unknown.iter().cloned());
        self.note_failure(findings, applied);
        // Until the results are stored, a successor without the journal must treat the outcome of
        // every create as unknown.
        let Some(stored) = stored else { return Ok(()) };
        self.own_run(lock)?.creating = None;
        self.state_seen(stored);
        let mut edits = findings.proposals.iter().filter(|it| it.cause == Cause::Config);
        if findings.is_complete() && edits.all(|it| applied.completed.contains(&it.subject)) {
            self.revision_applied(&findings.revision);
        }
        Ok(())
    }

    /// Records an apply's failure, or clears the last failure once none of its changes remain.
    /// Correcting something else does not show that the failed changes would now succeed.
    fn note_failure(&mut self, findings: &Findings, applied: &Applied) {
        let is_left = |proposal: &&Proposal| !applied.completed.contains(&proposal.subject);
        let mut left = findings.proposals.iter().filter(is_left);
        if applied.failure.is_some() {
            let failed = findings.going().filter(is_left).take(MAX_LISTED);
            self.last_failure.clone_from(&applied.failure);
            self.failed_changes = failed.map(|proposal| proposal.key.clone()).collect();
        } else if !applied.interrupted && !left.any(|it| self.failed_changes.contains(&it.key)) {
            self.last_failure = None;
            self.failed_changes.clear();
        }
    }

    fn finished(&mut self, findings: &Findings) {
        self.planned(findings, &Subjects::new());
        self.last_known = Some(LastKnown {
            revision: findings.revision.name.clone(),
            resources: findings.resources,
            changes: findings
                .proposals
                .iter()
                .take(MAX_LISTED)
                .map(|it| findings.change(it))
                .collect(),
            failed_checks: findings.failed_checks.iter().take(MAX_LISTED).cloned().collect(),
        });
        if findings.is_complete() {
            self.complete_plan_finished(findings);
        } else if findings.decision.approval.is_none() {
            return;
        }
        self.offer_changes(findings);
    }

    /// Makes the updates that are valid only after a plan that has seen every change.
    fn complete_plan_finished(&mut self, findings: &Findings) {
        if findings.doubt.is_none() {
            self.remember_destinations(findings);
            if findings.proposals.is_empty() {
                self.adopted = true;
                self.reviews_rollback = false;
            }
        }
        if findings.is_applied() {
            self.revision_applied(&findings.revision);
        }
    }

    /// Stores what later plans must know about this one. If the plan has not seen every change,
    /// nothing is dropped from the record.
    fn planned(&mut self, findings: &Findings, left_out: &Subjects) {
        let decision = &findings.decision;
        let mut pending = BTreeMap::new();
        for proposal in &findings.proposals {
            let needs_no_approval =
                decision.goes(proposal) && !decision.asks_for(&proposal.subject);
            let left_out = proposal.left_out || left_out.contains(&proposal.subject);
            if let Some(change) = PendingChange::of(proposal, needs_no_approval, left_out) {
                pending.insert(proposal.key.clone(), change);
            }
        }
        if findings.revision.fallback.is_none() {
            self.planned_revision = Some(findings.revision.name.clone());
        }
        if !findings.is_complete() {
            self.pending.append(&mut pending);
            self.unknown.extend(findings.unknown.iter().cloned());
            return;
        }
        self.pending.retain(|key, _| findings.dormant.contains(key));
        self.pending.append(&mut pending);
        self.unknown.clone_from(&findings.unknown);
        self.ignored_values.clone_from(&findings.ignored_values);
        self.caused_by_data.clear();
        self.overwritten = Instances::Nothing;
        self.forgotten = Instances::Nothing;
        self.rolled_back = Instances::Nothing;
        self.planned_files = Some(findings.revision.files.clone());
        let resumed: BTreeSet<_> =
            decision.resumed.iter().map(|subject: &Subject| self.key_of(subject)).collect();
        self.unfinished.retain(|key, _| resumed.contains(key));
    }

    fn remember_destinations(&mut self, findings: &Findings) {
        for (provider, destination) in &findings.destinations {
            let destination = destination.clone().completed_by(self.destinations.get(provider));
            self.destinations.insert(provider.clone(), destination);
        }
    }

    fn revision_applied(&mut self, revision: &Revision) {
        self.applied_revision = Some(revision.name.clone());
        self.applied_inputs = Some(revision.inputs.clone());
        self.applied_tree.clone_from(&revision.tree);
    }

    /// The open run, provided that it is the one with this lock.
    fn own_run(&mut self, lock: &str) -> Result<&mut OpenRun, Refused> {
        self.run.as_mut().filter(|run| run.lock == lock).ok_or(Refused::TakenOver)
    }
}
