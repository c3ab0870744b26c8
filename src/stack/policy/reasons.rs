//! Which changes need approval in their own right, and why.

use std::collections::{BTreeMap, BTreeSet};

use super::{Policy, Situation};
use crate::stack::{Action, Cause, Doubt, HoldKind, Mode, Proposal, Rule, Subject, Subjects, Then};

/// Why a change needs approval. The most telling comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApprovalReason {
    OutcomeUnknown,
    ManyGone,
    NewDestination,
    Forgotten,
    FirstPlan,
    Overwritten,
    IgnoredEdit,
    TooMany,
    Rule,
    MaxMode,
    Mode,
    /// It depends on one that needs approval, or is part of the same edit.
    Tied,
}

pub(super) fn approval_reasons(
    proposals: &[Proposal],
    resumed: &Subjects,
    policy: &Policy,
    situation: &Situation,
) -> BTreeMap<Subject, ApprovalReason> {
    let objects = || proposals.iter().filter(|it| it.subject.object().is_some());
    let object_causes: BTreeSet<Cause> = objects().map(|it| it.cause).collect();
    let for_whole_plan = reason_for_whole_plan(objects().count(), policy, situation);
    let mut reasons = BTreeMap::new();
    for proposal in proposals {
        let mut found = vec![reason_from_doubt(proposal, situation)];
        if !resumed.contains(&proposal.subject) {
            found.extend([for_whole_plan, reason_from_hold(proposal, policy)]);
            found.push(proposal.edits_ignored.then_some(ApprovalReason::IgnoredEdit));
            // Outputs share the fate of the resources that they come with.
            let follows = proposal.subject.object().is_none()
                && (proposal.cause == Cause::Drift || object_causes.contains(&proposal.cause));
            if !follows {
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

/// What may make a second copy of an object waits in every mode.
fn reason_from_doubt(proposal: &Proposal, situation: &Situation) -> Option<ApprovalReason> {
    if proposal.creates().is_some_and(|address| situation.unknown.contains(address)) {
        return Some(ApprovalReason::OutcomeUnknown);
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
    if situation.is_first_plan && policy.mode <= Mode::Safe {
        return Some(ApprovalReason::FirstPlan);
    }
    let is_too_many = policy.spec.max_changes.is_some_and(|most| changed_objects > most as usize);
    (is_too_many && !policy.destroying).then_some(ApprovalReason::TooMany)
}

fn reason_from_hold(proposal: &Proposal, policy: &Policy) -> Option<ApprovalReason> {
    match proposal.hold.as_ref()?.kind {
        HoldKind::Forgotten => Some(ApprovalReason::Forgotten),
        HoldKind::Overwritten => {
            let guards = policy.mode <= Mode::Safe && !policy.destroying;
            // Correcting drift restores what the other apply wrote.
            (guards && !proposal.only_drift).then_some(ApprovalReason::Overwritten)
        }
    }
}

/// What the rules and the mode say of the change, taking `cause` for its only one.
fn reason_from_rules(proposal: &Proposal, cause: Cause, policy: &Policy) -> Option<ApprovalReason> {
    let allows = |mode| mode == Mode::Auto || (mode == Mode::Safe && !proposal.destroys());
    let rule = policy.spec.rules.iter().find(|rule| fits(rule, proposal, cause));
    let then = if policy.destroying { Some(Then::Apply) } else { rule.map(|rule| rule.then) };
    match then {
        Some(Then::Approve) => Some(ApprovalReason::Rule),
        Some(Then::Apply) => (!allows(policy.max_mode)).then_some(ApprovalReason::MaxMode),
        None => (!allows(policy.mode)).then_some(ApprovalReason::Mode),
    }
}

fn fits(rule: &Rule, proposal: &Proposal, cause: Cause) -> bool {
    let action = proposal.subject.object().map_or(Action::Update, |_| proposal.action);
    let fits_address = rule.pattern.as_ref().is_none_or(|pattern| match &proposal.subject {
        Subject::Object(address) => {
            // A guard must hold for an object that is moved from under it and changed in one go.
            let guarded_before = rule.then == Then::Approve
                && proposal.moved_from.as_ref().is_some_and(|old| pattern.matches(old));
            pattern.matches(&address.instance) || guarded_before
        }
        Subject::Output(_) => pattern.fits(&proposal.subject),
    });
    let is_listed = |all: &Vec<Action>| all.contains(&action) || all.contains(&action.class());
    fits_address
        && rule.actions.as_ref().is_none_or(is_listed)
        && rule.cause.is_none_or(|it| it == cause)
}
