//! The messages of statuses and events. Each says what has happened, and what to do about it.

use jiff::Timestamp;

use crate::address::{InstanceAddress, ObjectAddress};
use crate::engine::Impurity;
use crate::reconcile::{Definition, LeftState};
use crate::stack::{
    Action, ApprovalReason, Cause, Continuity, Doubt, Fallback, Findings, GivenApproval, Mode,
    Pause, Proposal, Reason, SeenState, Stuck, Subject, Wait, rule_name,
};

pub const DESTROYED: &str = "all of its resources are destroyed";
pub const INTERRUPTED: &str = "its apply was interrupted; all that was done is saved";
pub const RESUMED: &str = "it is checked and changed again";
pub const SUSPENDING: &str = "suspending: what is running may finish, and nothing more starts";
pub const VERIFYING: &str = "its apply has ended; the next cycle checks the result";
pub const RUNS_REMOTELY: &str = "the workspace runs remotely, so it is only observed; to let \
                                 undrift apply, set its execution mode to local";
pub const NO_LOCK: &str =
    "the backend has no lock, so someone else's apply cannot be told from drift while it runs";

pub fn changes(count: usize) -> String {
    format!("{count} change{}", if count == 1 { "" } else { "s" })
}

fn waits(count: usize) -> String {
    format!("{} wait{}", changes(count), if count == 1 { "s" } else { "" })
}

/// Lists attributes in parentheses after a space, or returns an empty string if there are none.
fn attribute_list(attributes: &[String]) -> String {
    if attributes.is_empty() { String::new() } else { format!(" ({})", attributes.join(", ")) }
}

fn quoted_name(stack: &Definition) -> impl std::fmt::Display {
    shell_words::quote(&stack.name)
}

/// Names a rule, as in `rules[2] ("aws_instance.*")`. Its `when` is left out, because that may
/// contain a secret.
pub fn describe_rule(stack: &Definition, index: usize) -> String {
    match stack.spec.rules.get(index).and_then(|rule| rule.pattern.as_ref()) {
        Some(pattern) => format!("{} ({:?})", rule_name(index), pattern.0),
        None => rule_name(index),
    }
}

pub fn how_to_approve(stack: &Definition, id: &str) -> String {
    if stack.resolved.confinement.as_ref().is_some_and(|it| it.ignore_spec_approve) {
        let name = quoted_name(stack);
        return format!("run `undrift approve {name} {id}` (this controller ignores spec.approve)");
    }
    if stack.resolved.platform.approves_in_spec() {
        let also =
            if stack.spec.approve_only.is_empty() { "" } else { " and review spec.approveOnly" };
        return format!("set spec.approve to {id}{also}");
    }
    format!("run `undrift approve {} {id}`", quoted_name(stack))
}

pub fn doubt(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::ManyGone => {
            "most objects of one provider read as gone, which is also how wrong credentials look"
        }
        Doubt::NewDestination => {
            "objects read as gone since their provider's configuration or credentials changed, so \
             it may be looking in another account or region"
        }
    }
}

/// The approval id that the stack waits for, if any, with the message that explains it.
pub fn approval(stack: &Definition, mode: Mode, findings: &Findings) -> Option<(String, String)> {
    let decision = &findings.decision;
    let approval = decision.approval.as_ref().filter(|approval| !approval.is_granted())?;
    let reasons = decision.waiting.iter().filter_map(|(subject, wait)| match wait {
        Wait::Approval(reason) => Some((*reason, subject)),
        _ => None,
    });
    let (reason, subject) = reasons.min()?;
    let rule = || {
        decision.rulings.get(subject).map_or("a rule".into(), |it| describe_rule(stack, it.index))
    };
    let why = match reason {
        ApprovalReason::OutcomeUnknown => {
            format!("{subject} may exist already, as the outcome of its create is unknown")
        }
        ApprovalReason::RepeatedAction => format!(
            "the replacement of {subject} was interrupted, and finishing it would invoke its before_create actions again"
        ),
        ApprovalReason::InvokesAction => {
            format!("safe mode does not invoke the actions of {subject} unasked")
        }
        ApprovalReason::ManyGone => doubt(Doubt::ManyGone).to_owned(),
        ApprovalReason::NewDestination => doubt(Doubt::NewDestination).to_owned(),
        ApprovalReason::Forgotten => {
            format!(
                "the state went back to an earlier one, so {subject} may exist already, under this address or another; import it if it does"
            )
        }
        ApprovalReason::AfterRollback => {
            "the state was rolled back, so it may no longer describe the objects".to_owned()
        }
        ApprovalReason::FirstPlan => {
            "this is the first plan of a stack that has state or a backend block, \
            so it may show old drift or the wrong workspace"
                .to_owned()
        }
        ApprovalReason::Unreviewed => {
            "this is the first plan of a stack that is new or has moved, so its objects may \
            exist already, under another state"
                .to_owned()
        }
        ApprovalReason::Overwritten => {
            format!("changing {subject} would undo what someone else's apply wrote")
        }
        ApprovalReason::IgnoredEdit => {
            format!(
                "an attribute of {subject} that is under ignoreDrift has been edited, and applying that would overwrite its present value"
            )
        }
        ApprovalReason::TooMany => {
            format!("the plan is larger than maxChanges ({})", stack.spec.max_changes?)
        }
        ApprovalReason::Vanished => format!(
            "{subject} has prevent_destroy and is gone, and a new one would be empty; restore and import it if you can"
        ),
        ApprovalReason::RuleInDoubt => format!(
            "{} cannot be decided for {subject}: a value is not known yet, or its `when` fails",
            rule()
        ),
        ApprovalReason::Rule => format!("a rule asks for it for {subject}, namely {}", rule()),
        ApprovalReason::LeftOut => format!("{subject} was left out of an earlier approval"),
        ApprovalReason::MaxMode => {
            format!("the daemon's --max-mode does not let the change to {subject} go")
        }
        ApprovalReason::Mode if mode == Mode::Safe => {
            format!("safe mode does not replace or delete {subject} unasked")
        }
        ApprovalReason::Mode | ApprovalReason::Tied => {
            format!("{mode} mode does not change {subject} unasked")
        }
    };
    let count = waits(approval.subjects.len());
    let how = how_to_approve(stack, &approval.id);
    let message = format!(
        "{count} for approval: {why}; see `undrift diff {}`, then {how}",
        quoted_name(stack)
    );
    Some((approval.id.clone(), message))
}

/// The message for a state that does not follow from the known one. `how` says how to accept it.
pub fn loss(loss: Continuity, last: &SeenState, now: &SeenState, how: &str) -> String {
    let place = &now.identity;
    let known = format!("lineage {}, serial {}", last.lineage, last.serial);
    match loss {
        Continuity::LeftBehind => format!(
            "the backend or workspace has changed from {} to {place}, and the state ({known}) has not \
             come along. Change it back, or move the state with `undrift init -migrate-state`. To leave \
             it behind, as `-reconfigure` does, {how}",
            last.identity
        ),
        Continuity::OtherLineage => format!(
            "the state at {place} is another one, of lineage {}. Restore the known one ({known}), for \
             example with `undrift state push`. To go on from the new one, {how}",
            now.lineage
        ),
        _ if last.identity.is_empty() => format!(
            "the stack had resources, but its record has vanished and there is no state at {place}. \
             Restore the state. To start from nothing, which creates everything again, {how}"
        ),
        _ => format!(
            "the state at {place} has vanished. Restore it ({known}), for example with `undrift state \
             push`. To start from nothing, which creates everything again, {how}"
        ),
    }
}

/// The message for a state left behind by a stack that follows the choices in `dir`, where anyone
/// may have run a command.
pub fn left_behind_by_init(
    last: &SeenState,
    now: &SeenState,
    dir: &std::path::Path,
    how: &str,
) -> String {
    format!(
        "the backend or workspace has changed from {} to {}, and the state (lineage {}, serial {}) has \
         not come along. The stack follows what `init` and `workspace select` have chosen in {}, \
         unless its fields workspace and backendConfig say otherwise. Change it back, set those \
         fields, or move the state with `undrift init -migrate-state`. To leave it behind, as \
         `-reconfigure` does, {how}",
        last.identity,
        now.identity,
        last.lineage,
        last.serial,
        dir.display()
    )
}

/// The message for a state left behind before the daemon started, so that the daemon cannot reach
/// the earlier backend.
pub fn left_behind_unseen(last: &SeenState, now: &SeenState, how: &str) -> String {
    format!(
        "the backend or workspace has changed from {} to {}, and the state (lineage {}, serial {}) has \
         not come along. Change it back. To move the state, wait for a cycle after that, make the \
         change again, and run `undrift init -migrate-state`. To leave it behind, as `-reconfigure` \
         does, {how}",
        last.identity, now.identity, last.lineage, last.serial
    )
}

pub fn renamed(left: &LeftState, now: &SeenState, how: &str) -> String {
    let LeftState { stack, place, .. } = left;
    format!(
        "the stack {stack} has the same source and path, and a state at {place}, but this one has none \
         at {}. If it was renamed, give it its old name back, or move the state. To start from \
         nothing, which creates everything again, {how}",
        now.identity
    )
}

pub fn state_written(from: u64, to: u64, went_back: bool) -> String {
    if went_back {
        return format!("someone has put back an earlier state (serial {from} to {to})");
    }
    format!("someone else has written the state (serial {from} to {to})")
}

pub fn fallback(fallback: Fallback, revision: &str) -> String {
    let what = match fallback {
        Fallback::Corrects => "checked and corrected",
        Fallback::OnlyReports => "reported, but not corrected,",
    };
    format!("meanwhile drift is {what} against the earlier revision {revision:.12}")
}

pub fn grace(count: usize, end: Timestamp) -> String {
    format!("{} for driftGrace to end, at {end:.0}", waits(count))
}

/// The text to append to a drift's event if the drift will be corrected when its grace period ends.
pub fn grace_notice(stack: &Definition, findings: &Findings, subject: &Subject) -> Option<String> {
    let end = findings.decision.grace_ends.get(subject)?;
    if findings.decision.waiting.get(subject) != Some(&Wait::Grace) {
        return None;
    }
    let name = quoted_name(stack);
    let address = subject.object()?.instance.to_string();
    let address = shell_words::quote(&address);
    Some(format!(
        "; it will be corrected at {end:.0}. To stop that, run \
         `undrift pause {name} {address} --for 2h --reason WHY`, and to put it into the \
         configuration, `undrift keep {name} {address}`"
    ))
}

/// The status message if any change waits for a pause.
pub fn paused(findings: &Findings, pauses: &[Pause]) -> Option<String> {
    let count = findings.decision.waiting.values().filter(|wait| **wait == Wait::Paused).count();
    let is_in_effect = |pause: &&Pause| findings.proposals.iter().any(|it| pause.covers(it));
    let pause =
        pauses.iter().find(is_in_effect).map_or("a resource is paused".into(), Pause::to_string);
    (count > 0).then(|| format!("{}, since {pause}", waits(count)))
}

pub fn unpaused(pause: &Pause, why: &str) -> String {
    format!("the pause of {} has ended: {why}", pause.pattern.0)
}

pub fn approval_given(id: &str, given: &GivenApproval) -> String {
    let mut message = format!("{} has approved {id}", given.by);
    if !given.only.is_empty() {
        let patterns: Vec<_> = given.only.iter().map(|pattern| pattern.0.as_str()).collect();
        message += &format!(", but only {}", patterns.join(", "));
    }
    if !given.comment.is_empty() {
        message += &format!(": {}", given.comment);
    }
    message
}

pub fn observed(proposals: &[Proposal]) -> String {
    let drifted = proposals.iter().filter(|proposal| proposal.drifted).count();
    format!("{} not made in observe mode; {drifted} drifted", changes(proposals.len()))
}

pub fn window(count: usize, opening: Option<Timestamp>) -> String {
    let when = opening.map(|at| format!(", which opens at {at}")).unwrap_or_default();
    format!("{} for the next window{when}", waits(count))
}

pub fn drift(Proposal { subject, action, drifted_attributes, .. }: &Proposal) -> String {
    match action {
        Action::Create => format!("{subject} is gone"),
        _ => format!(
            "{subject} was changed outside of undrift{}",
            attribute_list(drifted_attributes)
        ),
    }
}

/// The event for one operation of a change that was not completed.
pub fn partly_applied(proposal: &Proposal, operation: Action) -> (Reason, String) {
    let Proposal { subject, action, cause, .. } = proposal;
    let (reason, participle) = match operation {
        Action::Create => (Reason::Created, "created"),
        Action::Delete => (Reason::Deleted, "deleted"),
        _ => (Reason::Updated, "updated"),
    };
    (
        reason,
        format!("{subject} was {participle}, but its {action} was not completed; cause: {cause}"),
    )
}

pub fn impure(subject: &Subject, Impurity { attribute, function }: &Impurity) -> String {
    format!(
        "{attribute} of {subject} holds {function}(), which differs in every plan; use a fixed value, \
         or list the attribute under ignore_changes or ignoreDrift"
    )
}

/// The events for a completed change. A change that both follows an edit and undoes drift has two.
pub fn applied(proposal: &Proposal) -> Vec<(Reason, String)> {
    let Proposal { subject, action, cause, drifted, attributes, .. } = proposal;
    let (reason, participle) = match action {
        Action::Create => (Reason::Created, "created"),
        Action::Update => (Reason::Updated, "updated"),
        Action::Import => (Reason::Updated, "imported"),
        Action::Move => (Reason::Updated, "moved"),
        Action::Replace => (Reason::Replaced, "replaced"),
        Action::Delete => (Reason::Deleted, "deleted"),
        Action::Forget => (Reason::Deleted, "removed from the state, but not destroyed"),
    };
    let what = format!("{subject} was {participle}{}", attribute_list(attributes));
    let plain =
        (!drifted || *cause != Cause::Drift).then(|| (reason, format!("{what}; cause: {cause}")));
    let corrected = drifted.then(|| (Reason::DriftCorrected, format!("{what} to undo drift")));
    plain.into_iter().chain(corrected).collect()
}

pub fn stuck(stuck: &Stuck) -> String {
    let Stuck { subject, action, attributes, impurity, is_constant } = stuck;
    let pace = if *is_constant { ", and is now retried with growing pauses" } else { "" };
    let advice = match impurity {
        Some(impurity) => impure(subject, impurity),
        None => "stop whatever reverts it, or list the attribute under ignoreDrift".to_owned(),
    };
    format!(
        "{subject} needs the same {action}{} again and again{pace}; {advice}",
        attribute_list(attributes)
    )
}

pub fn rename(old: &InstanceAddress, new: &InstanceAddress) -> String {
    format!(
        "{old} is to be deleted, and {new} created with the same arguments. If that is a rename, add:\n\
         moved {{\n  from = {old}\n  to   = {new}\n}}"
    )
}

pub fn outcome_unknown(address: &ObjectAddress) -> String {
    format!(
        "a run ended while {address} may have been in the making, so it may exist outside the state; \
         import it if it does, or else approve its creation"
    )
}

pub const THROTTLED: &str = "the service asks for fewer calls, so the check is incomplete, and the \
                             next one comes later";

/// How a service or a budget has slowed a run, if one has.
pub fn throttled(report: &super::RunReport) -> Option<String> {
    match report.throttling().and_then(|failure| failure.errors.first()) {
        Some(error) => Some(format!("{THROTTLED}: {}", error.message)),
        None => report.awaited_budget.as_ref().map(budget_used_up),
    }
}

pub fn budget_used_up(budget: &crate::reconcile::CallBudget) -> String {
    format!("the call budget {budget} is used up, so reads wait their turn")
}
