//! The `keep` command: turns a stack's drift into a patch of its source and, on request, a pull
//! request.
//!
//! Each stack plans its part in its own task, between two cycles. No stack's task waits for
//! another's.

mod context;
mod git;
mod jobs;
mod pauses;
mod planner;
mod proposal;
mod pull_request;
mod sharing;
mod watcher;

use std::sync::Arc;

use futures::future::try_join_all;
use prometheus::{IntCounterVec, Opts};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

pub(super) use self::context::JobContext;
pub(super) use self::jobs::{Job, Keeping};
use self::proposal::{Proposal, ProposalRequest};
use self::pull_request::PullRequestDraft;
pub use self::sharing::{EditReview, Objection, OtherReplicas, SharedEdits};
pub(super) use self::watcher::watch_pull_requests;
use super::{Entry, Reconciler, Refusal};
use crate::keep::NotKept;
use crate::limits::KEEP_TIME;
use crate::stack::Pattern;

/// How many proposals are tried. Each round rules out at least one candidate edit, and a value has
/// only a few.
const MAX_ROUNDS: usize = 5;

pub(super) fn requests_metric() -> prometheus::Result<IntCounterVec> {
    let help = "Requests to keep drift, by how much of it could be kept.";
    let metric = IntCounterVec::new(Opts::new("undrift_keep_requests_total", help), &["result"])?;
    for result in ["all", "some", "none", "error"] {
        metric.with_label_values(&[result]);
    }
    Ok(metric)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct KeepRequest {
    /// If not empty, only the drift of the resources that match these patterns is kept.
    pub addresses: Vec<Pattern>,
    pub pull_request: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kept {
    /// A patch for `git apply` at the top of the source. Empty if nothing can be kept.
    pub patch: String,
    /// The URL of the pull request.
    pub url: Option<String>,
    pub kept: Vec<KeptValue>,
    pub not_kept: Vec<NotKept>,
    /// The outputs that depend on a kept value, and so change with the patch.
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptValue {
    pub address: String,
    pub attribute: String,
}

fn failed(error: impl std::fmt::Display) -> Refusal {
    Refusal::Failed(format!("no pull request was opened or updated: {error}"))
}

impl Reconciler {
    /// Makes a patch that keeps the stack's drift, from a fresh read of its objects. This starts no
    /// cycle, so it causes no correction.
    pub async fn keep(
        &self,
        name: &str,
        request: KeepRequest,
        actor: &str,
        others: Option<&dyn OtherReplicas>,
    ) -> Result<Kept, Refusal> {
        let entry = self.active(name)?;
        let work = async {
            let _guard = entry.keeping.turn.lock().await;
            let kept = self.keep_exclusively(&entry, request, actor, others).await;
            pauses::end_provisional_pauses(&self.0, &entry).await;
            kept
        };
        let kept = timeout(KEEP_TIME, Box::pin(work)).await.unwrap_or_else(|_| {
            let minutes = KEEP_TIME.as_secs() / 60;
            Err(Refusal::Unavailable(format!("keep has not ended within {minutes} minutes")))
        });
        let result = match &kept {
            Ok(kept) if !kept.not_kept.is_empty() && kept.patch.is_empty() => "none",
            Ok(kept) if !kept.not_kept.is_empty() => "some",
            Ok(_) => "all",
            Err(_) => "error",
        };
        self.0.metrics.keeps.with_label_values(&[result]).inc();
        kept
    }

    async fn keep_exclusively(
        &self,
        entry: &Entry,
        request: KeepRequest,
        actor: &str,
        others: Option<&dyn OtherReplicas>,
    ) -> Result<Kept, Refusal> {
        let mut draft = None;
        if request.pull_request {
            draft = Some(PullRequestDraft::begin(self, entry).await?);
        }
        let has_dependants =
            |other: &Arc<Entry>| other.definition().dependencies().contains(&entry.name);
        let wanted = ProposalRequest {
            addresses: request.addresses,
            also: draft.as_ref().map(|it| it.paused.clone()).unwrap_or_default(),
            outputs_may_change: !self.0.entries().iter().any(has_dependants)
                && !others.is_some_and(|it| it.have_dependants(&entry.name)),
            ruled_out: Vec::new(),
            paused_by: request.pull_request.then(|| actor.to_owned()),
        };
        let proposal = self.agreed_proposal(entry, wanted, others).await?;
        let url = match draft {
            Some(draft) => draft.publish(&proposal, actor).await?,
            None => None,
        };
        let choice = proposal.choice;
        let kept = choice
            .kept
            .into_iter()
            .map(|(address, attribute)| KeptValue { address: address.to_string(), attribute });
        Ok(Kept {
            patch: choice.patch,
            url,
            kept: kept.collect(),
            not_kept: choice.not_kept,
            outputs: choice.outputs.iter().map(ToString::to_string).collect(),
        })
    }

    /// Asks each of this daemon's stacks that may read an edited file to plan with the edits, and
    /// collects their objections.
    pub async fn review_edits(&self, edits: &SharedEdits) -> Result<EditReview, Refusal> {
        let edits = Arc::new(edits.clone());
        let all = self.0.entries();
        let stacks = all.iter().map(|entry| entry.name.clone()).collect();
        let mut entries = Vec::new();
        for other in all {
            if edits.may_affect(self, &other).await {
                entries.push(other);
            }
        }
        let ask = |done| Job::Review(edits.clone(), done);
        let answers = try_join_all(entries.iter().map(|other| other.ask_between_cycles(ask)));
        let objections = answers.await?.into_iter().flatten().collect();
        Ok(EditReview { stacks, objections })
    }

    /// Makes proposals until no other stack objects to one.
    async fn agreed_proposal(
        &self,
        entry: &Entry,
        mut wanted: ProposalRequest,
        others: Option<&dyn OtherReplicas>,
    ) -> Result<Proposal, Refusal> {
        for _ in 0..MAX_ROUNDS {
            let proposal =
                entry.ask_between_cycles(|done| Job::Propose(wanted.clone(), done)).await?;
            if proposal.choice.files.is_empty() {
                return Ok(proposal);
            }
            let edits = SharedEdits::of(&entry.definition(), &proposal);
            let review = self.review_edits(&edits).await?;
            let objections = match others {
                Some(others) => others.all_objections(&edits, review).await?,
                None => review.objections,
            };
            if objections.is_empty() {
                return Ok(proposal);
            }
            for Objection { candidate, reason } in objections {
                let candidate = proposal.choice.candidates.get(candidate);
                wanted.ruled_out.extend(candidate.map(|candidate| (candidate.clone(), reason)));
            }
        }
        Err(Refusal::Failed("every patch that was tried changes another stack".into()))
    }
}
