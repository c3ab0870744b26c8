//! Previews as the API, the dashboard and comments show them. They hold no sensitive value.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::stack::{Change, ChangeDecision};

/// A plan of unmerged code. Has the fields of a [`PlanView`](crate::reconcile::PlanView), except
/// the approval id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub commit: String,
    /// The commit of the stack's branch that `commit` was merged with.
    pub base_commit: String,
    pub changes: Vec<PreviewChange>,
    /// Every change, as `undrift plan` prints it.
    pub text: String,
    #[serde(rename = "resource_changes")]
    pub resource_changes: Vec<serde_json::Value>,
    /// How this plan differs from the one that the stack would make.
    pub notes: Vec<String>,
    /// Why some objects could not be read. Their changes are then missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_error: Option<String>,
    /// The part of `text` for the changes that are not `existing`.
    #[serde(skip)]
    pub own_text: String,
    /// The [`preview_key`](crate::stack::Proposal::preview_key) of each change that is not
    /// `existing`.
    #[serde(skip)]
    pub own_keys: BTreeSet<String>,
    /// The base commit could not be planned, so `existing` may be missing from some changes.
    #[serde(skip)]
    pub is_base_unknown: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PreviewChange {
    #[serde(flatten)]
    pub change: Change,
    /// Whether the stack has the change without the previewed code: it is drift, or is already
    /// waiting.
    pub existing: bool,
    /// What the policy will do with the change, in words.
    pub outcome: String,
}

impl Preview {
    pub fn own_changes(&self) -> impl Iterator<Item = &PreviewChange> {
        self.changes.iter().filter(|change| !change.existing)
    }

    pub fn existing_changes(&self) -> impl Iterator<Item = &PreviewChange> {
        self.changes.iter().filter(|change| change.existing)
    }

    pub fn count_decided(&self, decision: ChangeDecision) -> usize {
        self.own_changes().filter(|it| it.change.decision == Some(decision)).count()
    }

    /// Whether a merge would leave the stack unable to apply its configuration, or might.
    pub fn is_failure(&self) -> bool {
        self.read_error.is_some() || self.count_decided(ChangeDecision::Deny) > 0
    }

    /// Whether the preview's own changes are known well enough for a merge to approve them.
    pub fn is_approvable(&self) -> bool {
        self.read_error.is_none() && !self.is_base_unknown
    }

    /// Such as "3 changes, 1 to approve".
    pub fn summary(&self) -> String {
        let mut summary = match self.own_changes().count() {
            0 if self.read_error.is_some() => return "some objects could not be read".into(),
            0 => "no changes".to_owned(),
            1 => "1 change".to_owned(),
            count => format!("{count} changes"),
        };
        for (decision, words) in
            [(ChangeDecision::Approve, "to approve"), (ChangeDecision::Deny, "denied")]
        {
            let count = self.count_decided(decision);
            if count > 0 {
                summary += &format!(", {count} {words}");
            }
        }
        if self.read_error.is_some() {
            summary += ", and some objects could not be read";
        }
        summary
    }
}

/// The open pull requests that touch one stack, or that were skipped without finding out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PullPreviews {
    /// Why the list may be outdated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forge_error: Option<String>,
    /// The newest first.
    pub pull_requests: Vec<PullPreview>,
}

impl PullPreviews {
    pub fn is_empty(&self) -> bool {
        self.forge_error.is_none() && self.pull_requests.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullPreview {
    pub number: u64,
    pub url: String,
    pub title: String,
    pub author: String,
    pub commit: String,
    pub stage: PullStage,
    /// The preview in a few words, or why there is none.
    pub message: String,
    /// The preview, with `resource_changes` left empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<Arc<Preview>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PullStage {
    Pending,
    Planned,
    Failed,
    /// The pull request is from a fork, or its author has no write access.
    Skipped,
}
