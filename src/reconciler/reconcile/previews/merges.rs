//! `previews.approveOnMerge`: turns the reviews of merged pull requests into a stack's approvals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::error::PullError;
use super::{approves_on_merge, plan};
use crate::forge::{Forge, ForgeError, PullRequest, PullState};
use crate::reconcile::records::RecordFailure;
use crate::reconcile::report::messages;
use crate::reconcile::{Entry, PlanView, Reconciler};
use crate::stack::{Findings, PreviewedPull, PullTransition, Reason, ReviewedMerge, Transition};
use crate::sync::lock;

/// One pass over a repository's merged pull requests. Caches the forge's answers, so that it is
/// asked once for all stacks.
pub struct Merges<'a> {
    reconciler: &'a Reconciler,
    forge: &'a dyn Forge,
    open: BTreeSet<u64>,
    started: Instant,
    /// The pull requests that are no longer open. `None` for one that the forge no longer has.
    ended: BTreeMap<u64, Option<PullRequest>>,
    /// The reviewers with write access, and when each approved.
    reviews: BTreeMap<u64, Vec<(String, Timestamp)>>,
}

/// Whether a pull request that was previewed approves a stack's changes.
enum MergeEffect {
    NotYet,
    Never(&'static str),
    Approves(ReviewedMerge),
}

/// Applies a transition to the record. The save runs in its own task, because a save that is
/// dropped halfway could land after a later one.
pub async fn advance(
    reconciler: &Reconciler,
    entry: &Arc<Entry>,
    transition: PullTransition,
) -> Result<(), RecordFailure> {
    if reconciler.active(&entry.name).is_err() || entry.removed.is_cancelled() {
        return Err(RecordFailure::NoLongerRunHere);
    }
    let entry = entry.clone();
    let save = async move { entry.record.advance(Transition::Pull(transition)).await };
    let saved = reconciler.0.workers.spawn(save).await;
    saved.unwrap_or_else(|error| Err(RecordFailure::Save(error.into())))
}

impl<'a> Merges<'a> {
    pub fn new(reconciler: &'a Reconciler, forge: &'a dyn Forge, open: &[PullRequest]) -> Self {
        Self {
            reconciler,
            forge,
            open: open.iter().map(|pull| pull.number).collect(),
            started: Instant::now(),
            ended: BTreeMap::new(),
            reviews: BTreeMap::new(),
        }
    }

    /// Gives the approvals that merges have earned for the stack, and forgets the pull requests
    /// that can approve nothing more.
    pub async fn settle(&mut self, entry: &Arc<Entry>) -> Result<(), PullError> {
        let record = entry.record.get().await?;
        let found = entry.previews.last_run.borrow().found.clone();
        let findings = found.as_ref().map(|(findings, _)| &**findings);
        let mut merges = Vec::new();
        for (number, previewed) in record.previewed() {
            let effect = if record.has_spent_merge(previewed) {
                MergeEffect::Never("its approval has ended")
            } else {
                self.effect_of(entry, *number, previewed, findings).await?
            };
            match effect {
                MergeEffect::NotYet => {}
                MergeEffect::Approves(merge) => merges.push(merge),
                MergeEffect::Never(why) => {
                    tracing::info!(
                        stack = entry.name,
                        "pull request #{number} approves nothing more: {why}"
                    );
                    advance(self.reconciler, entry, PullTransition::Forgotten { number: *number })
                        .await?;
                }
            }
        }
        if merges.is_empty() {
            return Ok(());
        }
        let Some((findings, view)) = found else { return Ok(()) };
        let approval = approve(self.reconciler.clone(), entry.clone(), merges, findings, view);
        // Approve in a task of its own, so that no approval is saved without its event.
        self.reconciler.0.workers.spawn(approval).await.unwrap_or(Ok(()))
    }

    async fn effect_of(
        &mut self,
        entry: &Entry,
        number: u64,
        previewed: &PreviewedPull,
        findings: Option<&Findings>,
    ) -> Result<MergeEffect, PullError> {
        let stack = entry.definition();
        if !approves_on_merge(&stack) {
            return Ok(MergeEffect::Never("approveOnMerge is off"));
        }
        if self.open.contains(&number) {
            return Ok(MergeEffect::NotYet);
        }
        let pull = match self.pull_request(number).await? {
            Some(pull) if pull.state == PullState::Open => return Ok(MergeEffect::NotYet),
            Some(pull) if pull.state == PullState::Merged => pull,
            _ => return Ok(MergeEffect::Never("it was closed")),
        };
        if pull.head_commit != previewed.commit {
            return Ok(MergeEffect::Never("its last commit was not previewed"));
        }
        let expiry =
            pull.merged_at.and_then(|it| it.checked_add(stack.spec.approvals.expiry.0).ok());
        if expiry.is_none_or(|expiry| expiry <= Timestamp::now()) {
            return Ok(MergeEffect::Never("it was merged longer ago than approvals.expiry"));
        }
        let Some(findings) = findings.filter(|findings| findings.is_complete()) else {
            return Ok(MergeEffect::NotYet);
        };
        if !self.has_merge(entry, findings, &pull).await? {
            return Ok(MergeEffect::NotYet);
        }
        if !previewed.has_change_in(findings) {
            return Ok(MergeEffect::Never("none of its previewed changes waits"));
        }
        let mut reviews = self.reviews(&pull).await?;
        let may_approve = lock(&self.reconciler.0.previews.may_approve).clone();
        let Some(may_approve) = may_approve else { return Ok(MergeEffect::NotYet) };
        reviews.retain(|(login, _)| may_approve(login, &entry.name));
        if reviews.is_empty() {
            return Ok(MergeEffect::Never("nobody who may approve has approved its last commit"));
        }
        reviews.retain(|(_, time)| previewed.has_reviewed_change_in(findings, *time));
        if reviews.is_empty() {
            return Ok(MergeEffect::Never(
                "the changes that wait were first shown after its reviews",
            ));
        }
        Ok(MergeEffect::Approves(ReviewedMerge { number, reviews }))
    }

    async fn pull_request(&mut self, number: u64) -> Result<Option<PullRequest>, ForgeError> {
        if let Some(known) = self.ended.get(&number) {
            return Ok(known.clone());
        }
        let pull = match self.forge.pull_request(number).await {
            Err(ForgeError::Refused { status: 404, .. }) => None,
            answer => Some(answer?),
        };
        self.ended.insert(number, pull.clone());
        Ok(pull)
    }

    /// Whether the stack's plan is of a commit that contains the merge.
    async fn has_merge(
        &self,
        entry: &Entry,
        findings: &Findings,
        pull: &PullRequest,
    ) -> Result<bool, PullError> {
        let Some(planned) = findings.revision.tree.clone() else { return Ok(false) };
        let merged = pull.merge_commit.clone().unwrap_or_else(|| pull.head_commit.clone());
        if planned == merged {
            return Ok(true);
        }
        let clone = plan::clone_of(self.reconciler, entry)?;
        Ok(clone.has_in_history(planned, merged, self.started).await?)
    }

    /// The approving reviews by people with write access. The author's own approval does not count,
    /// nor does one given after the merge.
    async fn reviews(
        &mut self,
        pull: &PullRequest,
    ) -> Result<Vec<(String, Timestamp)>, ForgeError> {
        if let Some(known) = self.reviews.get(&pull.number) {
            return Ok(known.clone());
        }
        let mut reviews = Vec::new();
        for review in self.forge.approvals(pull).await? {
            let is_own = review.by.login.eq_ignore_ascii_case(&pull.author.login);
            let is_in_time =
                pull.merged_at.is_some_and(|merged| review.time.as_second() <= merged.as_second());
            if !is_own && is_in_time && self.forge.can_write(&review.by).await? {
                reviews.push((review.by.login, review.time));
            }
        }
        self.reviews.insert(pull.number, reviews.clone());
        Ok(reviews)
    }
}

async fn approve(
    reconciler: Reconciler,
    entry: Arc<Entry>,
    merges: Vec<ReviewedMerge>,
    findings: Arc<Findings>,
    view: Arc<PlanView>,
) -> Result<(), PullError> {
    let Some((id, offer)) = &view.offer else { return Ok(()) };
    if reconciler.active(&entry.name).is_err() {
        return Ok(());
    }
    let Ok(now) = reconciler.review_approvals(&entry).await else { return Ok(()) };
    // An approval may have been withdrawn while the forge was asked.
    let record = entry.record.get().await?;
    let is_unspent = |merge: &&ReviewedMerge| {
        record.previewed().get(&merge.number).is_some_and(|pull| !record.has_spent_merge(pull))
    };
    let merges: Vec<_> = merges.iter().filter(is_unspent).cloned().collect();
    let approvals = record.merge_approvals(&merges, &findings, offer, now);
    let Some(first) = approvals.first() else { return Ok(()) };
    let approved = PullTransition::Approved { id: id.clone(), approvals: approvals.clone() };
    match advance(&reconciler, &entry, approved).await {
        // The plan has changed meanwhile. The cycle that found the change triggers another pass.
        Err(RecordFailure::Refused(_)) => return Ok(()),
        saved => saved?,
    }
    for approval in &approvals {
        let message = messages::approval_given(id, &approval.given);
        reconciler.0.announce_command(
            &entry.name,
            Reason::ApprovalGiven,
            message,
            Some(&approval.given.by),
        );
    }
    // The approval is saved, so the next cycle acts on it even if it cannot be shown now.
    let _ = reconciler.show_approvals(&entry, &first.given.by).await;
    Ok(())
}
