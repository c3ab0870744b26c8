//! Every way in which a record changes. Each is a pure function of the record before it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    ApprovalEnd, GivenApproval, Instances, LastKnown, OpenRun, PendingChange, Record, SeenState,
    UnfinishedChange,
};
use crate::address::ObjectAddress;
use crate::limits::PAUSES;
use crate::stack::outside::Readings;
use crate::stack::{
    Action, Applied, Cause, Findings, Hold, HoldKind, Pause, Proposal, Revision, StackSpec,
    Subject, Subjects, Suspension,
};

/// Of the changes that remain, those that a record lists.
const MOST_LISTED: usize = 200;
/// How many earlier states a record can recognise.
const EARLIER_STATES: usize = 50;

/// In the order in which a run meets them, after those that people ask for.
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
    /// Comes before every run and command: drops an approval that has expired, and takes in the
    /// spec's field `approve`.
    ApprovalsReviewed {
        spec: &'a StackSpec,
        now: Timestamp,
    },
    Pull(super::PullTransition),
    OutsideChangesAccepted,
    ProvidersPinned(Option<String>),
    ModulesPinned(Option<String>),
    /// Written ahead of storing them, so that they stay hidden while no plan can tell.
    OutputsHidden(BTreeSet<String>),
    /// Written ahead of cleaning up after a dead run, which erases the proof of what it wrote.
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
    /// Uses up the approval of such a state.
    StateAccepted {
        id: &'a str,
        now: Timestamp,
    },
    StateRead {
        seen: SeenState,
        change: StateChange,
    },
    /// Written after each plan, and so ahead of an apply that stores what was changed outside.
    AttributesRead(&'a Readings),
    /// Written ahead, so that a successor can tell this lock from anyone else's.
    AboutToLock {
        lock: &'a str,
        disk: &'a str,
    },
    /// Written ahead of the first change. It uses up the approval, and keeps the causes of what
    /// waits, which the state will no longer show once it is refreshed.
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
        /// None if the backend has not taken the results yet.
        stored: Option<SeenState>,
    },
    Unlocked {
        lock: &'a str,
    },
    /// The run ends with this plan. Its approval id goes on offer.
    Finished(&'a Findings),
}

/// How the stored state relates to the one that the record knew.
#[derive(Clone, Debug, PartialEq)]
pub enum StateChange {
    None,
    /// Someone else has written it.
    Written {
        instances: Instances,
        /// It is an earlier state.
        went_back: bool,
        /// Without a lock, a write is the only sign that someone's apply is under way.
        restarts_grace: bool,
    },
    /// Someone has written it with `state rollback`.
    RolledBack(Instances),
    /// It has nothing to do with the known one, and the stack starts over.
    Replaced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("that is not the approval id on offer")]
    NotOnOffer,
    #[error("the approval has been used")]
    Used,
    #[error("no approval has been given")]
    NotApproved,
    #[error("the approval has been withdrawn")]
    Withdrawn,
    #[error("the stack has been suspended")]
    Suspended,
    #[error("a stack may have at most {PAUSES} pauses")]
    TooManyPauses,
    #[error("a successor has taken the run over")]
    TakenOver,
}

impl Record {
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
                own_write.into_iter().for_each(|seen| self.state_seen(seen));
                self.unknown.extend(unknown);
                self.run = None;
            }
            Transition::StateDoubted { id, now } => self.offer_state(id, now),
            Transition::StateAccepted { id, now } => self.state_accepted(id, now)?,
            Transition::StateRead { seen, change } => self.state_read(seen, change),
            Transition::AboutToLock { lock, disk } => {
                let (lock, disk) = (lock.to_owned(), disk.to_owned());
                self.run = Some(OpenRun { lock, disk, creating: None, result: None });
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
                } else if self.has_been_past(&seen) {
                    self.rolled_back.add(instances.clone());
                }
                self.overwritten.add(instances);
                // Whoever wrote may have dealt with the half-done replacements in their own way.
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
            self.earlier_states.drain(..self.earlier_states.len().saturating_sub(EARLIER_STATES));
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
            self.reviews_rollback &=
                !(findings.is_complete() && findings.decision.waiting.is_empty());
        }
        self.planned(findings, &findings.decision.left_out());
        self.note_unfinished(findings);
        if findings.doubt.is_some() {
            self.hold_left_behind(findings);
        }
        self.adopted = true;
        if findings.unread.is_empty() {
            self.trust_destinations(findings);
        }
        // Should this apply stop halfway, going back to the last revision is an edit too.
        if findings.going().any(|proposal| proposal.cause == Cause::Config) {
            self.applied_inputs.iter_mut().for_each(String::clear);
        }
        Ok(())
    }

    /// The apply stores a state without the objects that read as gone. Should it stop before it has
    /// made one again, nothing else would tell that it may exist.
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
                // An approval outlasts an interruption, but not a failure.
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
        // Until the results are stored, a successor without the journal must doubt every create.
        let Some(stored) = stored else { return Ok(()) };
        self.own_run(lock)?.creating = None;
        self.state_seen(stored);
        let mut edits = findings.proposals.iter().filter(|it| it.cause == Cause::Config);
        if findings.is_complete() && edits.all(|it| applied.completed.contains(&it.subject)) {
            self.revision_applied(&findings.revision);
        }
        Ok(())
    }

    /// A correction of something else is no sign that what failed would now succeed.
    fn note_failure(&mut self, findings: &Findings, applied: &Applied) {
        let is_left = |proposal: &&Proposal| !applied.completed.contains(&proposal.subject);
        let mut left = findings.proposals.iter().filter(is_left);
        if applied.failure.is_some() {
            let failed = findings.going().filter(is_left).take(MOST_LISTED);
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
                .take(MOST_LISTED)
                .map(|it| findings.change(it))
                .collect(),
            failed_checks: findings.failed_checks.iter().take(MOST_LISTED).cloned().collect(),
        });
        if findings.is_complete() {
            self.conclude(findings);
        } else if findings.decision.approval.is_none() {
            return;
        }
        self.offer_changes(findings);
    }

    /// What follows only from a plan that has seen every change.
    fn conclude(&mut self, findings: &Findings) {
        if findings.doubt.is_none() {
            self.trust_destinations(findings);
            self.adopted |= findings.proposals.is_empty();
            self.reviews_rollback &= !findings.proposals.is_empty();
        }
        if findings.is_applied() {
            self.revision_applied(&findings.revision);
        }
    }

    /// Keeps what later plans must know of this one. If it has not seen every change, nothing is
    /// dropped.
    fn planned(&mut self, findings: &Findings, left_out: &Subjects) {
        let decision = &findings.decision;
        let mut pending = BTreeMap::new();
        for proposal in &findings.proposals {
            let goes_unasked = decision.goes(proposal) && !decision.asks_for(&proposal.subject);
            let left_out = proposal.left_out || left_out.contains(&proposal.subject);
            if let Some(change) = PendingChange::of(proposal, goes_unasked, left_out) {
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

    fn trust_destinations(&mut self, findings: &Findings) {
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

    fn own_run(&mut self, lock: &str) -> Result<&mut OpenRun, Refused> {
        self.run.as_mut().filter(|run| run.lock == lock).ok_or(Refused::TakenOver)
    }
}
