//! Which changes need approval in their own right, and why.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::ruling;
use super::{Policy, Ruling, Situation};
use crate::stack::{Cause, Doubt, HoldKind, Mode, Proposal, Subject, Subjects, Then};

/// Why a change needs approval. When several reasons apply, the one declared first is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApprovalReason {
    OutcomeUnknown,
    /// The change would invoke an action that an earlier apply may already have invoked.
    RepeatedAction,
    ManyGone,
    NewDestination,
    Forgotten,
    /// The change is in the first plan after `state rollback`.
    AfterRollback,
    Vanished,
    FirstPlan,
    /// The spec asks for a review of the first plan.
    Unreviewed,
    Overwritten,
    IgnoredEdit,
    TooMany,
    /// It is not known whether a rule matches the change.
    RuleInDoubt,
    Rule,
    MaxMode,
    Mode,
    /// In `safe` mode, the change would invoke an action although nobody has made an edit.
    InvokesAction,
    /// An approval of other changes has left this one out.
    LeftOut,
    /// The change depends on one that needs approval, or is part of the same edit.
    Tied,
}

impl ApprovalReason {
    /// Whether the reason comes from the rules or the mode, so that every plan finds it again.
    pub(super) fn is_from_settings(self) -> bool {
        matches!(
            self,
            Self::RuleInDoubt | Self::Rule | Self::MaxMode | Self::Mode | Self::InvokesAction
        )
    }
}

/// Returns the deciding rule of each change that has one. If a change has several causes, the
/// strictest of their rules decides.
pub(super) fn rulings(
    proposals: &[Proposal],
    resumed: &Subjects,
    policy: &Policy,
) -> BTreeMap<Subject, Ruling> {
    let rules = &policy.spec.rules;
    let object_causes = object_causes(proposals);
    let mut rulings = BTreeMap::new();
    for proposal in proposals {
        let of_causes = proposal.causes.iter().filter_map(|cause| ruling(rules, proposal, cause));
        let Some(strictest) = of_causes.max_by_key(|ruling| ruling.then) else { continue };
        let denies = strictest.then == Then::Deny;
        let decides = if follows_objects(proposal, &object_causes) {
            denies && rules.get(strictest.index).is_some_and(|rule| rule.names_outputs())
        } else if policy.destroying || resumed.contains(&proposal.subject) {
            denies
        } else {
            let is_left_to_mode = |cause| {
                matches!(
                    reason_from_rules(proposal, cause, policy),
                    Some(ApprovalReason::Mode | ApprovalReason::InvokesAction)
                )
            };
            strictest.then != Then::Apply || !proposal.causes.iter().any(is_left_to_mode)
        };
        if decides {
            rulings.insert(proposal.subject.clone(), strictest);
        }
    }
    rulings
}

fn object_causes(proposals: &[Proposal]) -> BTreeSet<Cause> {
    proposals.iter().filter(|it| it.subject.object().is_some()).map(|it| it.cause).collect()
}

/// Whether the proposal is an output that takes its decision from the resource changes that it
/// comes with.
fn follows_objects(proposal: &Proposal, object_causes: &BTreeSet<Cause>) -> bool {
    proposal.subject.object().is_none()
        && (proposal.cause == Cause::Drift || object_causes.contains(&proposal.cause))
}

pub(super) fn approval_reasons(
    proposals: &[Proposal],
    resumed: &Subjects,
    policy: &Policy,
    situation: &Situation,
) -> BTreeMap<Subject, ApprovalReason> {
    let objects = || proposals.iter().filter(|it| it.subject.object().is_some());
    let object_causes = object_causes(proposals);
    let for_whole_plan = reason_for_whole_plan(objects().count(), policy, situation);
    let mut reasons = BTreeMap::new();
    for proposal in proposals {
        let mut found = vec![reason_from_doubt(proposal, situation)];
        if !resumed.contains(&proposal.subject) {
            found.extend([for_whole_plan, reason_from_hold(proposal, policy)]);
            found.push(proposal.edits_ignored.then_some(ApprovalReason::IgnoredEdit));
            if proposal.left_out && !policy.destroying {
                found.push(Some(ApprovalReason::LeftOut));
            }
            if !follows_objects(proposal, &object_causes) {
                found.extend(
                    proposal.causes.iter().map(|it| reason_from_rules(proposal, it, policy)),
                );
            }
        }
        if let Some(reason) = found.into_iter().flatten().min() {
            reasons.insert(proposal.subject.clone(), reason);
        }
    }
    reasons
}

/// A change that may create a second copy of an object, or invoke an action twice, needs approval
/// in every mode.
fn reason_from_doubt(proposal: &Proposal, situation: &Situation) -> Option<ApprovalReason> {
    if proposal.creates().is_some_and(|address| situation.unknown.contains(address)) {
        return Some(ApprovalReason::OutcomeUnknown);
    }
    if proposal.may_repeat_action {
        return Some(ApprovalReason::RepeatedAction);
    }
    match situation.doubt? {
        Doubt::ManyGone => Some(ApprovalReason::ManyGone),
        Doubt::NewDestination => Some(ApprovalReason::NewDestination),
    }
}

fn reason_for_whole_plan(
    changed_objects: usize,
    policy: &Policy,
    situation: &Situation,
) -> Option<ApprovalReason> {
    if situation.follows_rollback {
        return Some(ApprovalReason::AfterRollback);
    }
    if situation.is_first_plan && policy.mode <= Mode::Safe {
        return Some(ApprovalReason::FirstPlan);
    }
    if situation.needs_review {
        return Some(ApprovalReason::Unreviewed);
    }
    let is_too_many = policy.spec.max_changes.is_some_and(|most| changed_objects > most as usize);
    (is_too_many && !policy.destroying).then_some(ApprovalReason::TooMany)
}

fn reason_from_hold(proposal: &Proposal, policy: &Policy) -> Option<ApprovalReason> {
    if proposal.hold_is_lifted {
        return None;
    }
    match proposal.hold.as_ref()?.kind {
        HoldKind::Forgotten | HoldKind::RolledBack => Some(ApprovalReason::Forgotten),
        HoldKind::LeftBehind => Some(ApprovalReason::NewDestination),
        HoldKind::Vanished => (policy.mode <= Mode::Safe).then_some(ApprovalReason::Vanished),
        HoldKind::Overwritten => {
            let guards = policy.mode <= Mode::Safe && !policy.destroying;
            // Correcting drift restores what the other apply wrote.
            (guards && !proposal.only_drift).then_some(ApprovalReason::Overwritten)
        }
    }
}

/// Applies the rules and the mode to a change, as if `cause` were its only cause.
fn reason_from_rules(proposal: &Proposal, cause: Cause, policy: &Policy) -> Option<ApprovalReason> {
    let invokes_without_edit = proposal.invokes_actions && cause != Cause::Config;
    let is_safe = !proposal.destroys() && !invokes_without_edit;
    let allows = |mode| mode == Mode::Auto || (mode == Mode::Safe && is_safe);
    let rule = ruling(&policy.spec.rules, proposal, cause);
    let then = if policy.destroying { Some(Then::Apply) } else { rule.map(|rule| rule.then) };
    match then {
        Some(Then::Approve) if rule.is_some_and(|rule| rule.in_doubt) => {
            Some(ApprovalReason::RuleInDoubt)
        }
        Some(Then::Approve | Then::Deny) => Some(ApprovalReason::Rule),
        Some(Then::Apply) => (!allows(policy.max_mode)).then_some(ApprovalReason::MaxMode),
        None if policy.mode == Mode::Safe && invokes_without_edit && !proposal.destroys() => {
            Some(ApprovalReason::InvokesAction)
        }
        None => (!allows(policy.mode)).then_some(ApprovalReason::Mode),
    }
}
