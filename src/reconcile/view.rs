//! All that can be seen of one stack from outside.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Upstream;
use crate::render::{Links, Page};
use crate::stack::{
    ApprovalSummary, Approvals, Change, Mode, Offer, Pause, Phase, Reason, RuleCoverage, Status,
};
use crate::unmanaged::Summary;

#[derive(Clone, Debug, Default)]
pub struct View {
    pub status: Status,
    /// Of the definition that the status is about; 0 until a cycle has got far enough to say.
    pub generation: i64,
    /// The event that explains a phase of `Failed`, `Blocked` or `AwaitingApproval`, if one does.
    pub reason: Option<Reason>,
    /// Its outputs and readiness.
    pub upstream: Upstream,
    /// Neither it nor any stack that it depends on was last checked before this.
    pub checked_at: Option<Instant>,
    pub plan: Arc<PlanView>,
    /// The addresses of the managed instances in the state.
    pub resources: Arc<[String]>,
    /// Whether it is being destroyed, and nothing is left.
    pub destroyed: bool,
    /// What is behind a phase of `Failed`, each with its source line if it has one.
    pub errors: Arc<[String]>,
    /// As of the last plan, since only a plan finds all the secrets that one may have copied.
    pub shown_outputs: Arc<ShownOutputs>,
    /// What each rule fitted in the last plan.
    pub rules: Arc<[RuleCoverage]>,
}

/// Each as an expression; none if it is sensitive.
pub type ShownOutputs = BTreeMap<String, Option<String>>;

/// All that a person may see of one stack. Unlike a [`View`], it holds nothing sensitive.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    pub status: Status,
    /// What the status's approval id stands for, if that is not some changes.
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
    /// Whether its source names a forge, so that drift can be kept by a pull request.
    pub has_forge: bool,
    pub previews: super::PullPreviews,
}

/// A stack's policy, and what each of its rules fits.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PolicyView {
    /// The mode in force, which decides what no rule does.
    pub mode: Mode,
    pub approvals: Approvals,
    pub rules: Vec<RuleCoverage>,
}

/// A plan taken apart, for a page to arrange.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Diffs {
    pub changes: Vec<ChangeDiff>,
    /// What has changed outside, and bears on them.
    pub drift: Page,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChangeDiff {
    pub change: Change,
    /// Whether it is to an object, and not to an output.
    pub of_object: bool,
    /// Whether it is one of those that need approval.
    pub asked: bool,
    pub page: Page,
}

impl View {
    pub(super) fn set(&mut self, phase: Phase, reason: Option<Reason>, message: String) {
        (self.status.phase, self.reason, self.status.message) = (phase, reason, message);
        self.errors = Arc::default();
    }

    pub(super) fn suspend(&mut self) {
        // It may miss a commit that its dependants see.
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
        // A stack that is suspended or failing makes no plan that would replace an id that has ended.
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
    /// As `undrift plan` prints them, without colour. Empty if there are none. While there is an
    /// approval id, exactly those that it stands for.
    pub text: String,
    /// Those of `changes` that are to resources, as `show -json` gives them.
    #[serde(rename = "resource_changes")]
    pub resource_changes: Vec<serde_json::Value>,
    #[serde(skip)]
    pub diffs: Arc<Diffs>,
    /// The changes that need approval, with their id, also once it has been given.
    #[serde(skip)]
    pub offer: Option<(String, Arc<Offer>)>,
}
