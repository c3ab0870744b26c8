//! The messages about denied changes and approvals, for statuses and events.

use jiff::Timestamp;

use super::{RunReport, messages};
use crate::reconcile::Definition;
use crate::stack::{ApprovalEnd, Findings, Subject, Wait};

/// Each denied change, with its message.
pub fn denials<'a>(stack: &Definition, findings: &'a Findings) -> Vec<(&'a Subject, String)> {
    let mut denials = Vec::new();
    for proposal in &findings.proposals {
        if let Some(index) = findings.decision.denying_rule(&proposal.subject) {
            let rule = messages::describe_rule(stack, index);
            let message = format!("{rule} denies the {} of {}", proposal.action, proposal.subject);
            denials.push((&proposal.subject, message));
        }
    }
    denials
}

/// The status message if any change is denied.
pub fn denied(stack: &Definition, findings: &Findings) -> Option<String> {
    let denials = denials(stack, findings);
    let mut message = denials.first()?.1.clone();
    if denials.len() > 1 {
        message += &format!(" ({} are denied)", messages::changes(denials.len()));
    }
    let waiting =
        findings.decision.waiting.values().filter(|it| **it == Wait::BehindDenied).count();
    if waiting > 0 {
        message += &format!(", which holds up {}", messages::changes(waiting));
    }
    Some(message + "; it cannot be approved, so change the configuration or the rule")
}

/// Notes to append to the message of a stack that has an id on offer.
pub fn approval_notes(report: &RunReport, stack: &Definition) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(approved) = report.approvals.as_ref().and_then(|it| it.approved.as_ref())
        && approved.missing > 0
    {
        let count = stack.spec.approvals.count;
        notes.push(format!("it needs {count} people, and has the approval of {}", approved.by));
    }
    let approval = report.remaining().and_then(|it| it.findings.decision.approval.as_ref());
    if let Some(refused) = approval.and_then(|approval| approval.refused.as_ref()) {
        notes.push(format!("the approval of a part is refused: {refused}"));
    }
    notes.extend(stale_field(report, stack).map(|(_, message)| message));
    notes
}

/// The id and message of each approval that was dropped after `since`, and of a field `approve`
/// that was never used.
pub fn stale_approvals(
    report: &RunReport,
    stack: &Definition,
    since: Timestamp,
) -> Vec<(String, String)> {
    let Some(approvals) = &report.approvals else { return Vec::new() };
    let mut stale = Vec::new();
    for ended in approvals.ended.iter().filter(|ended| ended.time >= since) {
        let why = match ended.end {
            ApprovalEnd::Expired => format!("it expired after {}", stack.spec.approvals.expiry),
            ApprovalEnd::PlanChanged => "the plan has changed".to_owned(),
            _ => continue,
        };
        let message = format!("the approval {} was dropped unused, since {why}", ended.id);
        stale.push((ended.id.clone(), message));
    }
    let is_unused = |id: &str| !approvals.end_of(id).is_some_and(ApprovalEnd::is_used);
    stale.extend(stale_field(report, stack).filter(|(id, _)| is_unused(id)));
    stale
}

/// The id in the field `approve`, with a message, if a different id is on offer.
fn stale_field(report: &RunReport, stack: &Definition) -> Option<(String, String)> {
    let approvals = report.approvals.as_ref()?;
    let offered = approvals.offered.as_ref()?;
    let id = stack.spec.approve.as_ref().filter(|id| *id != offered && !id.is_empty())?;
    let why = match approvals.end_of(id) {
        Some(ApprovalEnd::Applied | ApprovalEnd::Failed) => "was used",
        Some(ApprovalEnd::Expired) => "has expired",
        Some(ApprovalEnd::Withdrawn) => "was withdrawn",
        Some(ApprovalEnd::PlanChanged) | None => "is not the id of what waits now",
    };
    Some((id.clone(), format!("the field `approve` is stale: {id:?} {why}")))
}
