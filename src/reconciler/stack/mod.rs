//! What a stack is: its spec, status, events, record and policy. No I/O.

mod action;
mod assessment;
mod cause;
mod changed_by;
mod checks;
mod continuity;
mod convergence;
mod destination;
mod doubt;
mod event;
mod evidence;
mod external;
mod findings;
mod given_approval;
mod hold;
mod hold_rules;
mod ignored;
mod inherit;
mod origin;
mod outside;
mod overview;
mod pattern;
mod pause;
mod period;
mod plan_reader;
mod policy;
mod previews;
mod proposal;
mod record;
#[cfg(test)]
mod reference;
mod rename;
mod revision;
mod scalar;
mod source;
mod spec;
mod status;
mod tracked;
mod unmanaged;
mod validate;
mod watch;
mod window;

pub use action::{Action, Cause};
pub use assessment::{Circumstances, assess};
pub use cause::Causes;
pub use changed_by::ChangedBy;
pub use checks::{FailedCheck, failed_checks};
pub use continuity::{Continuity, continuity, differing_instances};
pub use convergence::{Convergence, Stuck};
pub use destination::{Doubt, KnownDestination};
pub use event::{Event, EventType, Reason};
pub use external::Reference;
pub use findings::{Applied, Findings};
pub use given_approval::GivenApproval;
use hold::{Hold, HoldKind};
pub use ignored::{IgnoredEdit, ignored_edits};
pub use inherit::inherit;
pub use origin::{branch_digest, origin_digest, tree_digest};
pub use outside::{Noise, by_object, read_attributes};
pub use overview::{Group, groups};
pub use pattern::{AttributePath, Pattern};
pub use pause::{Pause, Suspension};
pub use period::{Delay, Period, PeriodError};
pub use policy::{ApprovalReason, Decision, Offer, Policy, RuleCoverage, Wait, rule_name};
pub use proposal::{Proposal, Subject, Subjects, to_hold};
pub use record::{ApprovalEnd, ApprovalSummary, SPEC_AUTHOR, TOKEN_HOLDER};
pub use record::{
    Expired, Instances, LastKnown, OpenRun, Record, RecordError, Refused, SeenState, StateChange,
    Transition,
};
use record::{PendingChange, UnfinishedChange};
pub use record::{PreviewedPull, PullTransition, ReviewedMerge};
pub use revision::{Fallback, Revision};
pub use source::{FluxKind, GitSource, OciSource, Source};
pub use spec::{ApprovalScope, Approvals, Mode, Rule, StackSpec, Then};
pub use status::{
    ApprovalResult, Approved, Change, ChangeDecision, LastApproval, LastFailure, Output, Outputs,
    OutsideChange, Phase, Status,
};
pub use tracked::ChangedAttribute;
pub use unmanaged::Unmanaged;
pub use validate::{Platform, SpecError, metric_label, validate_name};
pub use window::Window;

/// The Kubernetes namespace in a stack's name. Outside Kubernetes it is empty.
pub fn namespace_of(stack: &str) -> &str {
    stack.split_once('/').map_or("", |(namespace, _)| namespace)
}

/// Returns the full name of the stack that `stack` refers to as `other`. In Kubernetes both are in
/// the same namespace.
pub fn sibling(stack: &str, other: &str) -> String {
    match stack.split_once('/') {
        Some((namespace, _)) => format!("{namespace}/{other}"),
        None => other.to_owned(),
    }
}
