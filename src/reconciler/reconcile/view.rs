//! Everything about one stack that is visible outside the reconciler.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Upstream;
use crate::render::{Links, StyledText};
use crate::stack::{
    ApprovalSummary, Approvals, Change, Mode, Offer, Pause, Phase, Reason, RuleCoverage, Status,
};
use crate::unmanaged::Summary;

#[derive(Clone, Debug, Default)]
pub struct View {
    pub status: Status,
    /// The generation of the definition that the status describes. 0 until a cycle has got far
    /// enough to report one.
    pub generation: i64,
    /// The event that explains a phase of `Failed`, `Blocked` or `AwaitingApproval`, if one does.
    pub reason: Option<Reason>,
    /// The stack's outputs and readiness, for its dependants.
    pub upstream: Upstream,
    /// The earliest of the last checks of this stack and of the stacks that it depends on.
    pub checked_at: Option<Instant>,
    pub plan: Arc<PlanView>,
    /// The addresses of the managed instances in the state.
    pub resources: Arc<[String]>,
    /// Whether the stack is being destroyed and no resource is left.
    pub destroyed: bool,
    /// The errors behind a phase of `Failed`, each with its source line if it has one.
    pub errors: Arc<[String]>,
    /// The outputs as of the last plan, because only a plan finds all the secrets that an output
    /// may have copied.
    pub shown_outputs: Arc<ShownOutputs>,
    /// The addresses that each rule matched in the last plan.
    pub rules: Arc<[RuleCoverage]>,
}

/// Each output's value as an HCL expression, or `None` if it is sensitive.
pub type ShownOutputs = BTreeMap<String, Option<String>>;

/// Everything that a person may see of one stack. Unlike a [`View`], it holds nothing sensitive.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    pub status: Status,
    /// What the status's approval id asks to approve, if that is something other than changes.
    pub question: Option<String>,
    pub diffs: Arc<Diffs>,
    pub errors: Arc<[String]>,
    pub resources: Arc<[String]>,
    pub outputs: Arc<ShownOutputs>,
    /// The resource blocks of the configuration last loaded.
    pub graph: Links,
    /// The rules that `changes[].rule` refers to.
    pub policy: PolicyView,
    /// None if the stack does not look for unmanaged objects.
    pub unmanaged: Option<Summary>,
    /// Whether the stack's source names a forge, so that drift can be kept by a pull request.
    pub has_forge: bool,
    pub previews: super::PullPreviews,
}

/// A stack's policy, and the addresses that each of its rules matches.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PolicyView {
    /// The mode in force, which decides the changes that no rule matches.
    pub mode: Mode,
    pub approvals: Approvals,
    pub rules: Vec<RuleCoverage>,
}

/// A plan split into its changes, for a web page to lay out.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Diffs {
    pub changes: Vec<ChangeDiff>,
    /// The drift that is relevant to those changes.
    pub drift: StyledText,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChangeDiff {
    pub change: Change,
    /// Whether the change is to an object, and not to an output.
    pub of_object: bool,
    /// Whether the change needs approval.
    pub asked: bool,
    pub page: StyledText,
}

impl View {
    pub(super) fn set(&mut self, phase: Phase, reason: Option<Reason>, message: String) {
        self.status.phase = phase;
        self.reason = reason;
        self.status.message = message;
        self.errors = Arc::default();
    }

    pub(super) fn suspend(&mut self) {
        // A suspended stack may miss a commit that its dependants see, so it is not ready.
        self.upstream.ready = false;
        self.status.checked = false;
        let terms = self.status.suspension.clone().unwrap_or_default();
        self.set(Phase::Suspended, None, terms.to_string());
    }

    pub(super) fn resume(&mut self) {
        self.status.suspension = None;
        if self.status.phase == Phase::Suspended {
            self.set(Phase::Pending, None, "resumed".into());
        }
    }

    pub(super) fn show_pauses(&mut self, pauses: &[Pause]) {
        let changing = self.status.changes.iter().map(|change| &change.address);
        let addresses = self.resources.iter().chain(changing);
        let shown = pauses.iter().map(|pause| Pause {
            unused: !self.resources.is_empty()
                && !addresses.clone().any(|it| pause.fits_address(it)),
            ..pause.clone()
        });
        self.status.pauses = shown.collect();
    }

    pub(super) fn show_approvals(&mut self, approvals: &ApprovalSummary) {
        self.status.approved.clone_from(&approvals.approved);
        self.status.last_approval = approvals.last();
        // Remove an id whose approval has ended, because a suspended or failing stack makes no plan
        // that would replace it.
        if self.status.approval_id.take_if(|id| approvals.end_of(id).is_some()).is_some() {
            self.plan = Arc::new(PlanView { approval_id: None, ..PlanView::clone(&self.plan) });
        }
    }

    pub(super) fn show(&mut self, plan: Arc<PlanView>) {
        self.status.changes.clone_from(&plan.changes);
        self.status.approval_id.clone_from(&plan.approval_id);
        self.plan = plan;
    }
}

/// The changes that remain, without sensitive values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanView {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    pub changes: Vec<Change>,
    /// The changes as `undrift plan` prints them, without colour. Empty if there are none. While
    /// there is an approval id, exactly the changes that it covers.
    pub text: String,
    /// The changes to resources, in the format of `show -json`.
    #[serde(rename = "resource_changes")]
    pub resource_changes: Vec<serde_json::Value>,
    #[serde(skip)]
    pub diffs: Arc<Diffs>,
    /// The approval id and the changes that it covers. Kept after the approval has been given.
    #[serde(skip)]
    pub offer: Option<(String, Arc<Offer>)>,
}
