//! Splits a plan's changes into those that may be applied now and those that must wait.

mod attributes;
mod condition;
mod coverage;
mod order;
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
use order::Order;
pub use part::{Offer, PartRefused};
pub use reasons::ApprovalReason;
pub use rules::rule_name;
pub(super) use rules::{Ruling, ValueTests};

use super::proposal::{Fit, Leftover};
use super::{
    ApprovalScope, Cause, ChangeDecision, Doubt, Fallback, GivenApproval, Mode, Proposal,
    StackSpec, Subject, Subjects, Then,
};
use crate::address::ObjectAddress;

/// The default grace period for drift on a backend without a lock. Such a backend gives no sign
/// that someone's apply is running, and this is long enough for most applies to finish.
const GRACE_WITHOUT_LOCK: Duration = Duration::from_secs(15 * 60);

/// The settings that decide what a stack may apply.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub spec: &'a StackSpec,
    /// The mode in force, which is not above `max_mode`.
    pub mode: Mode,
    pub max_mode: Mode,
    /// Whether the stack's owner has asked for it to be destroyed. Only a rule that denies can
    /// prevent that.
    pub destroying: bool,
}

/// The facts about a stack and its plan that [`decide`] needs besides the changes themselves.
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
    /// Whether any read has failed.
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
    /// Changes that were planned with an earlier `plantimestamp()`, and would differ with the
    /// current time.
    pub outdated: Subjects,
    /// [`Revision::files`](super::Revision::files).
    pub files: String,
    pub fallback: Option<Fallback>,
}

/// What [`decide`] asks of the stack's record when changes need approval.
pub(super) trait ApprovalLedger {
    /// One keyed digest of the [`Proposal::covers`] of all the changes.
    fn covers_digest(&self, covers: &[&str]) -> String;

    /// The approval id for the changes with these `fingerprints`.
    fn id_to_offer(&self, fingerprints: &[&str], covers: &str, files: &str) -> String;

    /// The approvals of `id` that count now, one for each person.
    fn given_approvals(&self, id: &str, spec: &StackSpec, now: Timestamp) -> Vec<GivenApproval>;
}

/// Why a change is not applied now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Observed,
    Denied,
    /// The change depends on a denied change, or is part of the same edit.
    BehindDenied,
    /// The change is a correction that would carry out part of an edit that is waiting.
    BehindEdit,
    Approval(ApprovalReason),
    Unread,
    /// The newest revision does not work.
    Revision,
    Dependency,
    Window,
    Grace,
    /// Someone has paused the change's resource, or a resource that the change depends on.
    Paused,
    /// The correction does not last, and its back-off has not ended.
    BackedOff,
    Outdated,
}

/// The policy's decision on every change of a plan.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// The changes that wait, and why. Every other change may be applied.
    pub waiting: BTreeMap<Subject, Wait>,
    /// The approval that the waiting changes need. `None` while a read has failed, because the
    /// changes that it would cover are not fully known.
    pub approval: Option<Approval>,
    /// The changes that finish the replacements of an apply that stopped halfway. They need no new
    /// approval.
    pub resumed: Subjects,
    /// For each drift that is within its grace period, when that period ends.
    pub grace_ends: BTreeMap<Subject, Timestamp>,
    /// The deciding rule of each change that has one.
    pub rulings: BTreeMap<Subject, Ruling>,
    /// The changes that a denial or a pause keeps out of an approval which the plan as a whole
    /// needs.
    pub unoffered: Subjects,
}

#[derive(Clone, Debug, Default)]
pub struct Approval {
    pub id: String,
    /// A digest of everything that the id covers.
    pub covers: String,
    pub subjects: Subjects,
    /// Those of `subjects` that enough people have approved.
    pub approved: Subjects,
    pub given: Vec<GivenApproval>,
    /// Why one of the approvals in `given` does not count, if one does not.
    pub refused: Option<PartRefused>,
}

impl Approval {
    /// Whether enough people have approved at least some of the changes.
    pub fn is_granted(&self) -> bool {
        !self.approved.is_empty()
    }
}

impl Decision {
    /// Whether the change may be applied now.
    pub fn goes(&self, proposal: &Proposal) -> bool {
        !self.waiting.contains_key(&proposal.subject)
    }

    pub fn has_wait(&self, wait: Wait) -> bool {
        self.waiting.values().any(|it| *it == wait)
    }

    pub fn first_grace_end(&self) -> Option<Timestamp> {
        self.grace_ends.values().min().copied()
    }

    /// Whether the approval id covers this change.
    pub fn asks_for(&self, subject: &Subject) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.subjects.contains(subject))
    }

    /// The approval that an apply would now use up.
    pub fn used_approval(&self) -> Option<&Approval> {
        let goes = |subject| !self.waiting.contains_key(subject);
        self.approval.as_ref().filter(|it| it.is_granted() && it.approved.iter().all(goes))
    }

    /// The changes that must still need approval after an apply, although that apply may remove the
    /// reason: the rest of an edit, of a first plan, or of a plan that was too large.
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
    /// Whether the stack's windows allow unapproved changes at `now`.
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

/// Decides for each proposal whether it is applied now, and if not, what it waits for.
pub(super) fn decide(
    proposals: &[Proposal],
    order: &dyn Order,
    policy: &Policy,
    ledger: &dyn ApprovalLedger,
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
    let blocked =
        with_dependents(select(proposals, |it| is_denied(&it.subject)), &[&together], order);
    let frozen = with_dependents(frozen(proposals, situation), &[], order);
    let paused = with_dependents(situation.paused.clone(), &[&together], order);
    let unapprovable = &blocked | &paused;
    let mut reasons = reasons::approval_reasons(proposals, &resumed, policy, situation);
    reasons.retain(|subject, _| !frozen.contains(subject));
    let needs_approval = reasons.keys().filter(|it| !unapprovable.contains(it)).cloned().collect();
    let asked = &(&with_dependents(needs_approval, &[&together], order) - &unapprovable) - &frozen;
    let mut approval = None;
    if !asked.is_empty() && !situation.has_unread {
        approval = Some(approval_of(proposals, asked.clone(), order, policy, ledger, situation));
    }
    let approved = approval.as_ref().map(|it| it.approved.clone()).unwrap_or_default();
    // A person who approves part of an edit has chosen to split it.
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
        for subject in with_dependents(held, &[&together, &approved], order) {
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
    let is_unapproved =
        |it: &Proposal| !approved.contains(&it.subject) && !resumed.contains(&it.subject);
    let unapproved = select(proposals, is_unapproved);
    hold(&unapproved & &situation.backed_off, Wait::BackedOff);
    // A change to an output only reflects other changes, so windows and grace periods do not hold
    // it unless it is part of an edit.
    let has_own_effect = |subject: &Subject| subject.object().is_some() || edit.contains(subject);
    if !policy.is_open(situation.now) {
        hold(
            unapproved.iter().filter(|subject| has_own_effect(subject)).cloned().collect(),
            Wait::Window,
        );
    }
    let grace_end = |proposal: &Proposal| {
        let end = proposal.drift_since?.checked_add(situation.grace).ok()?;
        let waits =
            end > situation.now && is_unapproved(proposal) && has_own_effect(&proposal.subject);
        waits.then_some(end)
    };
    let grace_ends: BTreeMap<_, _> =
        proposals.iter().filter_map(|it| Some((it.subject.clone(), grace_end(it)?))).collect();
    hold(grace_ends.keys().cloned().collect(), Wait::Grace);
    // A correction would use the provisioners, actions and encryption method of the newest
    // revision, so it must wait while that revision's edit waits.
    if edit.iter().any(|subject| waiting.contains_key(subject)) {
        let uses_edit = |it: &Proposal| {
            let has_effects = it.runs_provisioners || it.invokes_actions;
            it.only_drift && is_unapproved(it) && (has_effects || situation.changes_encryption)
        };
        for subject in with_dependents(select(proposals, uses_edit), &[&together, &approved], order)
        {
            waiting.entry(subject).or_insert(Wait::BehindEdit);
        }
    }
    Decision { waiting, approval, resumed, grace_ends, rulings, unoffered }
}

fn select(proposals: &[Proposal], test: impl Fn(&Proposal) -> bool) -> Subjects {
    proposals.iter().filter(|it| test(it)).map(|it| it.subject.clone()).collect()
}

/// The changes that can be neither applied nor approved while an earlier revision stands in for the
/// newest. Nothing may be destroyed, because the newest revision may have added `prevent_destroy`.
fn frozen(proposals: &[Proposal], situation: &Situation) -> Subjects {
    match situation.fallback {
        None => Subjects::new(),
        Some(Fallback::Corrects) => select(proposals, |it| !it.only_drift || it.destroys()),
        Some(Fallback::OnlyReports) => select(proposals, |_| true),
    }
}

/// The replacements that have begun, plus the changes approved along with them that they depend on.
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
    ledger: &dyn ApprovalLedger,
    situation: &Situation,
) -> Approval {
    let changes = || proposals.iter().filter(|it| subjects.contains(&it.subject));
    let fingerprints: Vec<&str> = changes().map(|it| it.fingerprint.as_str()).collect();
    let covers = ledger.covers_digest(&changes().map(|it| it.covers.as_str()).collect::<Vec<_>>());
    let id = ledger.id_to_offer(&fingerprints, &covers, &situation.files);
    let given = ledger.given_approvals(&id, policy.spec, situation.now);
    let count = policy.spec.approvals.count;
    let (approved, refused) = part::approved_by_enough(&subjects, &given, count, order);
    Approval { id, covers, subjects, approved, given, refused }
}

/// Extends `held` with the changes that depend on it, and with the whole of each group that it
/// overlaps, until nothing more is added.
fn with_dependents(mut held: Subjects, groups: &[&Subjects], order: &dyn Order) -> Subjects {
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
