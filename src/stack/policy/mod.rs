//! Splits a plan's changes into those that may be applied now and those that must wait.

mod attributes;
mod condition;
mod coverage;
mod part;
mod reasons;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

pub(super) use condition::Condition;
pub use coverage::RuleCoverage;
pub(super) use coverage::coverage;
pub use part::{Offer, PartRefused};
pub use reasons::ApprovalReason;
pub use rules::rule_name;
pub(super) use rules::{Fit, Ruling, ValueFits, ValueTests};

use super::proposal::{Leftover, Order};
use super::{
    ApprovalScope, Cause, ChangeDecision, Doubt, Fallback, GivenApproval, Mode, Proposal, Record,
    StackSpec, Subject, Subjects, Then,
};
use crate::address::ObjectAddress;

/// Long enough for most applies, which a backend without a lock gives no other sign of.
const GRACE_WITHOUT_LOCK: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub spec: &'a StackSpec,
    /// The mode in force, which is not above `max_mode`.
    pub mode: Mode,
    pub max_mode: Mode,
    /// Its owner has asked for it to be destroyed, which only a rule that denies can prevent.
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
    /// The spec's `reviewFirstPlan` holds this plan.
    pub needs_review: bool,
    /// The state was rolled back, and no whole plan has been approved or empty since.
    pub follows_rollback: bool,
    pub doubt: Option<Doubt>,
    /// Some read has failed.
    pub has_unread: bool,
    pub awaits_dependency: bool,
    /// The next write of the state gives it another encryption method.
    pub changes_encryption: bool,
    /// The creates whose earlier outcome is unknown.
    pub unknown: BTreeSet<ObjectAddress>,
    /// Corrections that do not last, and are not due again yet.
    pub backed_off: Subjects,
    /// The changes to resources that someone has paused.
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
    Denied,
    /// It depends on a denied change, or is part of the same edit.
    BehindDenied,
    /// It is a correction that would carry out a part of an edit which waits.
    BehindEdit,
    Approval(ApprovalReason),
    Unread,
    /// The newest revision does not work.
    Revision,
    Dependency,
    Window,
    Grace,
    /// Someone has paused its resource, or one that it cannot go without.
    Paused,
    /// Its corrections do not last, and the next is not due yet.
    BackedOff,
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
    /// When each drift that is within its grace period is due.
    pub grace_ends: BTreeMap<Subject, Timestamp>,
    /// For the changes that a rule has decided.
    pub rulings: BTreeMap<Subject, Ruling>,
    /// What a denial or a pause keeps out of an approval that the plan as a whole needs.
    pub unoffered: Subjects,
}

#[derive(Clone, Debug, Default)]
pub struct Approval {
    pub id: String,
    /// A digest of all that the id stands for.
    pub covers: String,
    pub subjects: Subjects,
    /// Those of `subjects` that enough people have approved.
    pub approved: Subjects,
    pub given: Vec<GivenApproval>,
    /// Why one of `given` does not count.
    pub refused: Option<PartRefused>,
}

impl Approval {
    /// In whole or in part.
    pub fn is_granted(&self) -> bool {
        !self.approved.is_empty()
    }
}

impl Decision {
    pub fn goes(&self, proposal: &Proposal) -> bool {
        !self.waiting.contains_key(&proposal.subject)
    }

    pub fn has_wait(&self, wait: Wait) -> bool {
        self.waiting.values().any(|it| *it == wait)
    }

    pub fn first_grace_end(&self) -> Option<Timestamp> {
        self.grace_ends.values().min().copied()
    }

    /// Whether the approval id stands for this change.
    pub fn asks_for(&self, subject: &Subject) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.subjects.contains(subject))
    }

    /// The approval that an apply would now use up.
    pub fn used_approval(&self) -> Option<&Approval> {
        let goes = |subject| !self.waiting.contains_key(subject);
        self.approval.as_ref().filter(|it| it.is_granted() && it.approved.iter().all(goes))
    }

    /// What must go on needing approval after an apply, although its reason may end with that apply:
    /// the rest of an edit, of a first plan or of a plan that was too large.
    pub(super) fn left_out(&self) -> Subjects {
        let rest = self.used_approval().map(|it| &it.subjects - &it.approved);
        &rest.unwrap_or_default() | &self.unoffered
    }

    /// The index of the rule that denies this change.
    pub fn denying_rule(&self, subject: &Subject) -> Option<usize> {
        self.rulings.get(subject).filter(|it| it.then == Then::Deny).map(|it| it.index)
    }

    pub(super) fn of_change(&self, subject: &Subject) -> Option<ChangeDecision> {
        match self.waiting.get(subject) {
            _ if self.denying_rule(subject).is_some() => Some(ChangeDecision::Deny),
            Some(Wait::Observed) => None,
            Some(Wait::BehindDenied | Wait::BehindEdit | Wait::Revision | Wait::Paused) => {
                Some(ChangeDecision::Wait)
            }
            Some(Wait::Approval(_)) => Some(ChangeDecision::Approve),
            _ if self.asks_for(subject) => Some(ChangeDecision::Approve),
            _ => Some(ChangeDecision::Apply),
        }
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
    let rulings = reasons::rulings(proposals, &resumed, policy);
    if policy.mode == Mode::Observe || proposals.is_empty() {
        let waiting = proposals.iter().map(|it| (it.subject.clone(), Wait::Observed)).collect();
        return Decision { waiting, resumed, rulings, ..Decision::default() };
    }
    let edit = &select(proposals, |it| it.cause == Cause::Config) - &resumed;
    let together = match policy.spec.approvals.scope {
        ApprovalScope::Commit => edit.clone(),
        ApprovalScope::Change => Subjects::new(),
    };
    let is_denied = |it: &Subject| rulings.get(it).is_some_and(|ruling| ruling.then == Then::Deny);
    let blocked = close(select(proposals, |it| is_denied(&it.subject)), &[&together], order);
    let frozen = close(frozen(proposals, situation), &[], order);
    let paused = close(situation.paused.clone(), &[&together], order);
    let unapprovable = &blocked | &paused;
    let mut reasons = reasons::approval_reasons(proposals, &resumed, policy, situation);
    reasons.retain(|subject, _| !frozen.contains(subject));
    let needs_approval = reasons.keys().filter(|it| !unapprovable.contains(it)).cloned().collect();
    let asked = &(&close(needs_approval, &[&together], order) - &unapprovable) - &frozen;
    let mut approval = None;
    if !asked.is_empty() && !situation.has_unread {
        approval = Some(approval_of(proposals, asked.clone(), order, policy, record, situation));
    }
    let approved = approval.as_ref().map(|it| it.approved.clone()).unwrap_or_default();
    // Whoever approves a part of an edit has chosen to split it.
    let together = &together - &approved;

    let mut waiting = BTreeMap::new();
    let mut unoffered = Subjects::new();
    for subject in unapprovable {
        if reasons.get(&subject).is_some_and(|reason| !reason.is_from_settings()) {
            unoffered.insert(subject.clone());
        }
        let wait = if is_denied(&subject) {
            Wait::Denied
        } else if blocked.contains(&subject) {
            Wait::BehindDenied
        } else {
            Wait::Paused
        };
        waiting.insert(subject, wait);
    }
    let mut hold = |held: Subjects, wait: Wait| {
        for subject in close(held, &[&together, &approved], order) {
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
        let needed = &order.prerequisites(&(&approved | &resumed)) | &approved;
        hold(&situation.outdated - &needed, Wait::Outdated);
    }
    let is_unasked =
        |it: &Proposal| !approved.contains(&it.subject) && !resumed.contains(&it.subject);
    let unasked = select(proposals, is_unasked);
    hold(&unasked & &situation.backed_off, Wait::BackedOff);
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
    let grace_ends: BTreeMap<_, _> =
        proposals.iter().filter_map(|it| Some((it.subject.clone(), grace_end(it)?))).collect();
    hold(grace_ends.keys().cloned().collect(), Wait::Grace);
    // A provisioner, an action and an encryption method are those of the newest revision.
    if edit.iter().any(|subject| waiting.contains_key(subject)) {
        let uses_edit = |it: &Proposal| {
            let has_effects = it.runs_provisioners || it.invokes_actions;
            it.only_drift && is_unasked(it) && (has_effects || situation.changes_encryption)
        };
        for subject in close(select(proposals, uses_edit), &[&together, &approved], order) {
            waiting.entry(subject).or_insert(Wait::BehindEdit);
        }
    }
    Decision { waiting, approval, resumed, grace_ends, rulings, unoffered }
}

fn select(proposals: &[Proposal], test: impl Fn(&Proposal) -> bool) -> Subjects {
    proposals.iter().filter(|it| test(it)).map(|it| it.subject.clone()).collect()
}

/// What may not go, and cannot be approved, while an earlier revision stands in for the newest.
/// Nothing is destroyed, since the newest may have added `prevent_destroy`.
fn frozen(proposals: &[Proposal], situation: &Situation) -> Subjects {
    match situation.fallback {
        None => Subjects::new(),
        Some(Fallback::Corrects) => select(proposals, |it| !it.only_drift || it.destroys()),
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
    order: &dyn Order,
    policy: &Policy,
    record: &Record,
    situation: &Situation,
) -> Approval {
    let changes = || proposals.iter().filter(|it| subjects.contains(&it.subject));
    let fingerprints: Vec<&str> = changes().map(|it| it.fingerprint.as_str()).collect();
    let covers = record.digest(&changes().map(|it| &it.covers).collect::<Vec<_>>());
    let id = record.approval_id_for_changes(&fingerprints, &covers, &situation.files);
    let given = record.approvals_of(&id, policy.spec, situation.now);
    let count = policy.spec.approvals.count;
    let (approved, refused) = part::approved_by_enough(&subjects, &given, count, order);
    Approval { id, covers, subjects, approved, given, refused }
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
