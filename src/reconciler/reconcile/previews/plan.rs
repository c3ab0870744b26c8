//! One preview of one stack: from a merge to its changes, and what the policy will do with each.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{LastRun, Preview, PreviewChange, approves_on_merge, refusal};
use crate::reconcile::cycle::TrialPlan;
use crate::reconcile::trial::{ScratchDir, Trial};
use crate::reconcile::{Entry, loader};
use crate::reconcile::{Reconciler, Refusal};
use crate::source::{Footprint, Merge, MergeOutcome, Origin, PreviewClone, SourceError};
use crate::stack::{ChangeDecision, Findings, Proposal, Wait};
use crate::sync::lock;

/// The values of the metric's label `result`.
pub const PLANNED: &str = "planned";
pub const FAILED: &str = "failed";
/// How long a preview waits for a stack's first cycle, which opens its state.
const FIRST_CYCLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The stack's last run, after waiting a while for its first. Call this before making the merge, so
/// that the run cannot include the changes of a later commit.
pub async fn last_run(entry: &Entry, asked: Instant) -> LastRun {
    let mut runs = entry.previews.last_run.subscribe();
    let first_cycle = async { runs.wait_for(|run| run.version > 0).await.map(drop) };
    // If the first cycle does not end in time, the preview reports that the state is not open.
    let _ = timeout_at(asked + FIRST_CYCLE_TIMEOUT, first_cycle).await;
    entry.previews.last_run.borrow().clone()
}

pub fn clone_of(reconciler: &Reconciler, entry: &Entry) -> Result<PreviewClone, SourceError> {
    let stack = entry.definition();
    let Origin::Git(origin) = loader::origin(&stack) else {
        return Err(SourceError::Refused("the stack's source is not git".into()));
    };
    let env = loader::git_environment(&stack, &reconciler.0.options.env);
    let is_confined = stack.resolved.confinement.is_some();
    let clone = reconciler.sources().preview_clone(&origin, &env, is_confined)?;
    *lock(&entry.previews.clone) = Some(clone.clone());
    Ok(clone)
}

pub fn footprint(entry: &Entry) -> Footprint {
    loader::footprint(&entry.definition(), &lock(&entry.baseline))
}

/// Makes a preview and counts it. [`Refusal::Failed`] means that the code is at fault. Any other
/// refusal may be temporary.
pub async fn preview(
    reconciler: &Reconciler,
    entry: &Arc<Entry>,
    last_run: &LastRun,
    clone: &PreviewClone,
    merge: &Merge,
) -> Result<Preview, Refusal> {
    let preview = compare_with_base(reconciler, entry, last_run, clone, merge).await;
    let result = if preview.is_ok() { PLANNED } else { FAILED };
    reconciler.0.previews.ended.with_label_values(&[result]).inc();
    preview
}

/// Plans the merge, and separates its own changes from those that its base commit has anyway.
async fn compare_with_base(
    reconciler: &Reconciler,
    entry: &Arc<Entry>,
    last_run: &LastRun,
    clone: &PreviewClone,
    merge: &Merge,
) -> Result<Preview, Refusal> {
    if merge.outcome == MergeOutcome::Conflict {
        let problem = "it conflicts with the branch that the stack follows; merge that into it";
        return Err(Refusal::Failed(problem.into()));
    }
    let planned = plan(reconciler, entry, clone, &merge.commit).await?;
    let last_findings = last_run.found.as_ref().map(|(findings, _)| &**findings);
    let is_only_drift = planned.findings.proposals.iter().all(|proposal| proposal.only_drift);
    // Even a check of the base commit may be older than the objects, the variables or other
    // stacks' outputs. That is good enough to show, but not to approve by.
    let can_use_last_run = !approves_on_merge(&entry.definition())
        && last_findings.is_some_and(|findings| is_whole_plan_of(findings, &merge.base));
    if is_only_drift || can_use_last_run {
        return Ok(describe(planned, last_findings, merge));
    }
    let problem = match plan(reconciler, entry, clone, &merge.base).await {
        Ok(TrialPlan { read_error: Some(problem), .. }) | Err(Refusal::Failed(problem)) => problem,
        Ok(base) => return Ok(describe(planned, Some(&base.findings), merge)),
        Err(refusal) => return Err(refusal),
    };
    let mut preview = describe(planned, last_findings, merge);
    preview.is_base_unknown = true;
    preview.notes.push(format!(
        "The stack's branch cannot be planned without this merge, so some of the changes may come \
         from that branch:\n\n{problem}"
    ));
    Ok(preview)
}

fn is_whole_plan_of(findings: &Findings, commit: &str) -> bool {
    findings.revision.tree.as_deref() == Some(commit) && findings.is_complete()
}

async fn plan(
    reconciler: &Reconciler,
    entry: &Arc<Entry>,
    clone: &PreviewClone,
    commit: &str,
) -> Result<TrialPlan, Refusal> {
    let scratch = Arc::new(ScratchDir::new(&reconciler.0.options.data_dir)?);
    let top = clone.export(commit, footprint(entry), scratch.clone()).await.map_err(refusal)?;
    let trial = Trial { top, commit: commit.to_owned(), scratch };
    reconciler.plan_trial(entry.clone(), trial).await
}

fn describe(planned: TrialPlan, base_findings: Option<&Findings>, merge: &Merge) -> Preview {
    let TrialPlan { findings, view, notes, read_error } = planned;
    let waiting = base_findings.iter().flat_map(|findings| &findings.proposals);
    let waiting: BTreeSet<&String> = waiting.map(|proposal| &proposal.preview_key).collect();
    let mut preview = Preview {
        commit: merge.head.clone(),
        base_commit: merge.base.clone(),
        text: view.text,
        resource_changes: view.resource_changes,
        notes,
        read_error,
        ..Preview::default()
    };
    for (proposal, diff) in findings.proposals.iter().zip(&view.diffs.changes) {
        let existing = proposal.only_drift || waiting.contains(&proposal.preview_key);
        if !existing {
            preview.own_text += diff.page.text(false).trim_end();
            preview.own_text += "\n\n";
            preview.own_keys.insert(proposal.preview_key.clone());
        }
        preview.changes.push(describe_change(&findings, proposal, existing));
    }
    preview
}

fn describe_change(findings: &Findings, proposal: &Proposal, existing: bool) -> PreviewChange {
    let mut change = findings.change(proposal);
    let by_rule = change.rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
    let outcome = match (change.decision, findings.decision.waiting.get(&proposal.subject)) {
        (Some(ChangeDecision::Deny), _) => format!("denied{by_rule}"),
        (_, Some(Wait::BehindDenied)) => {
            change.decision = Some(ChangeDecision::Deny);
            "held back, since it cannot go without a change that is denied".into()
        }
        (_, Some(Wait::BehindEdit)) => {
            change.decision = Some(ChangeDecision::Approve);
            "held back until the other changes are applied".into()
        }
        (Some(ChangeDecision::Approve), _) => format!("needs approval{by_rule}"),
        (_, Some(Wait::Observed)) => "only reported, since the stack is in observe mode".into(),
        (_, Some(Wait::Paused)) => "held back by a pause".into(),
        (_, Some(Wait::Window)) => "will be applied in the next window".into(),
        (_, Some(Wait::Grace)) => "will be applied after the grace period".into(),
        _ => "will be applied".into(),
    };
    PreviewChange { change, existing, outcome }
}
