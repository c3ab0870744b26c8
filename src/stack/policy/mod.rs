//! Splits a plan's changes into those that may be applied now and those that must wait.

mod reasons;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

pub use reasons::ApprovalReason;

use super::proposal::{Leftover, Order};
use super::{Cause, Doubt, Fallback, Mode, Proposal, Record, StackSpec, Subject, Subjects};
use crate::address::ObjectAddress;

/// Long enough for most applies, which a backend without a lock gives no other sign of.
const GRACE_WITHOUT_LOCK: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub spec: &'a StackSpec,
    /// The mode in force, which is not above `max_mode`.
    pub mode: Mode,
    pub max_mode: Mode,
    /// Its owner has asked for it to be destroyed, which rules, windows and limits do not question.
    pub destroying: bool,
}

/// What is known beside the changes themselves.
#[derive(Clone, Default)]
pub(super) struct Situation {
    pub now: Timestamp,
    /// How long drift is left alone.
    pub grace: Duration,
    /// This is the first plan of a stack that has state or a backend block.
    pub is_first_plan: bool,
    pub doubt: Option<Doubt>,
    /// Some read has failed.
    pub has_unread: bool,
    pub awaits_dependency: bool,
    /// The creates whose earlier outcome is unknown.
    pub unknown: BTreeSet<ObjectAddress>,
    /// Corrections that do not last, and are not due again yet.
    pub paused: Subjects,
    /// Changes that were planned for an earlier time, and would be otherwise now.
    pub outdated: Subjects,
    /// [`Revision::files`](super::Revision::files).
    pub files: String,
    pub fallback: Option<Fallback>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Observed,
    Approval(ApprovalReason),
    Unread,
    /// The newest revision does not work.
    Revision,
    Dependency,
    Window,
    Grace,
    Paused,
    Outdated,
}

#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// All else may go.
    pub waiting: BTreeMap<Subject, Wait>,
    /// None while a read has failed, since what it would stand for is not fully known.
    pub approval: Option<Approval>,
    /// What finishes the replacements of an apply that stopped halfway. It needs no new approval.
    pub resumed: Subjects,
    /// When the first drift that waits for its grace period is due.
    pub grace_ends: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub id: String,
    /// A digest of all that the id stands for.
    pub covers: String,
    pub subjects: Subjects,
    pub granted: bool,
}

impl Decision {
    pub fn goes(&self, proposal: &Proposal) -> bool {
        !self.waiting.contains_key(&proposal.subject)
    }

    pub fn has_wait(&self, wait: Wait) -> bool {
        self.waiting.values().any(|it| *it == wait)
    }

    /// Whether the approval id stands for this change.
    pub fn asks_for(&self, subject: &Subject) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.subjects.contains(subject))
    }

    /// The approval that an apply would now use up.
    pub fn used_approval(&self) -> Option<&Approval> {
        let goes = |subject| !self.waiting.contains_key(subject);
        self.approval.as_ref().filter(|it| it.granted && it.subjects.iter().all(goes))
    }
}

impl Policy<'_> {
    pub fn is_open(&self, now: Timestamp) -> bool {
        let windows = &self.spec.windows;
        self.destroying || windows.is_empty() || windows.iter().any(|window| window.is_open(now))
    }

    /// How long drift is only reported before it is corrected.
    pub fn drift_grace(&self, has_lock: bool) -> Duration {
        match self.spec.drift_grace {
            _ if self.destroying => Duration::ZERO,
            Some(grace) => grace.0,
            None if self.mode == Mode::Safe && !has_lock => GRACE_WITHOUT_LOCK,
            None => Duration::ZERO,
        }
    }
}

pub(super) fn decide(
    proposals: &[Proposal],
    order: &dyn Order,
    policy: &Policy,
    record: &Record,
    situation: &Situation,
) -> Decision {
    let resumed = resumed(proposals, order);
    if policy.mode == Mode::Observe || proposals.is_empty() {
        let waiting = proposals.iter().map(|it| (it.subject.clone(), Wait::Observed)).collect();
        return Decision { waiting, resumed, ..Decision::default() };
    }
    let edit = &select(proposals, |it| it.cause == Cause::Config) - &resumed;
    let frozen = close(frozen(proposals, situation), &[], order);
    let mut reasons = reasons::approval_reasons(proposals, &resumed, policy, situation);
    reasons.retain(|subject, _| !frozen.contains(subject));
    let asked = &close(reasons.keys().cloned().collect(), &[&edit], order) - &frozen;
    let mut approval = None;
    if !asked.is_empty() && !situation.has_unread {
        approval = Some(approval_of(proposals, asked.clone(), policy, record, situation));
    }
    let approved = match &approval {
        Some(Approval { granted: true, .. }) => asked.clone(),
        _ => Subjects::new(),
    };

    let mut waiting = BTreeMap::new();
    let mut hold = |held: Subjects, wait: Wait| {
        for subject in close(held, &[&edit, &approved], order) {
            let wait = match reasons.get(&subject) {
                Some(reason) if !approved.contains(&subject) => Wait::Approval(*reason),
                _ => wait,
            };
            waiting.entry(subject).or_insert(wait);
        }
    };
    hold(frozen, Wait::Revision);
    let new_changes = select(proposals, |it| !it.only_drift);
    if situation.has_unread {
        hold(&new_changes | &order.blocked_dependents(&Subjects::new()), Wait::Unread);
    }
    hold(&asked - &approved, Wait::Approval(ApprovalReason::Tied));
    if situation.awaits_dependency {
        hold(&new_changes - &resumed, Wait::Dependency);
    }
    if !situation.outdated.is_empty() {
        hold(&(&situation.outdated - &approved) - &order.prerequisites(&approved), Wait::Outdated);
    }
    let is_unasked =
        |it: &Proposal| !approved.contains(&it.subject) && !resumed.contains(&it.subject);
    let unasked = select(proposals, is_unasked);
    hold(&unasked & &situation.paused, Wait::Paused);
    // An output only follows what was done.
    let acts = |subject: &Subject| subject.object().is_some() || edit.contains(subject);
    if !policy.is_open(situation.now) {
        hold(unasked.iter().filter(|subject| acts(subject)).cloned().collect(), Wait::Window);
    }
    let grace_end = |proposal: &Proposal| {
        let end = proposal.drift_since?.checked_add(situation.grace).ok()?;
        let waits = end > situation.now && is_unasked(proposal) && acts(&proposal.subject);
        waits.then_some(end)
    };
    hold(select(proposals, |it| grace_end(it).is_some()), Wait::Grace);
    let grace_ends = proposals.iter().filter_map(grace_end).min();
    Decision { waiting, approval, resumed, grace_ends }
}

fn select(proposals: &[Proposal], test: impl Fn(&Proposal) -> bool) -> Subjects {
    proposals.iter().filter(|it| test(it)).map(|it| it.subject.clone()).collect()
}

/// What may not go, and cannot be approved, while the applied revision stands in for the newest.
fn frozen(proposals: &[Proposal], situation: &Situation) -> Subjects {
    match situation.fallback {
        None => Subjects::new(),
        Some(Fallback::Corrects) => select(proposals, |it| !it.only_drift),
        Some(Fallback::OnlyReports) => select(proposals, |_| true),
    }
}

/// The replacements that have begun, and those approved with them that they cannot do without.
fn resumed(proposals: &[Proposal], order: &dyn Order) -> Subjects {
    let begun = select(proposals, |it| it.leftover == Some(Leftover::Begun));
    if begun.is_empty() {
        return begun;
    }
    let approved = select(proposals, |it| it.leftover == Some(Leftover::Approved));
    &begun | &(&approved & &order.prerequisites(&begun))
}

fn approval_of(
    proposals: &[Proposal],
    subjects: Subjects,
    policy: &Policy,
    record: &Record,
    situation: &Situation,
) -> Approval {
    let changes = || proposals.iter().filter(|it| subjects.contains(&it.subject));
    let fingerprints: Vec<&str> = changes().map(|it| it.fingerprint.as_str()).collect();
    let covers = record.digest(&changes().map(|it| &it.covers).collect::<Vec<_>>());
    let id = record.approval_id_for_changes(&fingerprints, &covers, &situation.files);
    let granted = record.grants(&id, policy.spec.approve.as_deref());
    Approval { id, covers, subjects, granted }
}

/// Adds what depends on `held`, and the whole of each group that it touches.
fn close(mut held: Subjects, groups: &[&Subjects], order: &dyn Order) -> Subjects {
    while !held.is_empty() {
        held.extend(order.blocked_dependents(&held));
        let before = held.len();
        for group in groups {
            if !group.is_disjoint(&held) {
                held.extend(group.iter().cloned());
            }
        }
        if held.len() == before {
            break;
        }
    }
    held
}
