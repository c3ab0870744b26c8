//! Previews: plans of unmerged code, on request and for each pull request on a forge.
//!
//! Previews run beside the stacks' cycles, which never wait for them. A cycle only leaves its
//! findings behind, in a [`LastRun`].

mod comment;
mod error;
mod markdown;
mod merges;
mod plan;
mod pull;
mod section;
mod watcher;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use prometheus::{IntCounterVec, Opts};
use tokio::sync::{Semaphore, broadcast, watch};
use tokio::time::Instant;

pub(super) use self::markdown::code_span;
use super::preview_view::{Preview, PreviewChange, PullPreview, PullPreviews, PullStage};
use super::report::{Ending, RunReport};
use super::{Definition, Entry, PlanView, Reconciler, Refusal, Shared};
use crate::limits::PREVIEWS_AT_ONCE;
use crate::source::{MergeOutcome, PreviewClone, SourceError};
use crate::stack::Findings;
use crate::sync::lock;

/// Returns the URL of a stack's page on the dashboard.
pub type StackLink = Arc<dyn Fn(&str) -> String + Send + Sync>;
/// Given a login on the forge and a stack's name, returns whether that person may approve in the
/// stack.
pub type MayApprove = Arc<dyn Fn(&str, &str) -> bool + Send + Sync>;

/// What the previews of all stacks share. Previews use no cycle's slot, so they delay no check.
pub(super) struct Previews {
    requested: Semaphore,
    of_pull_requests: Semaphore,
    /// The URLs of repositories to poll now. An empty list means all of them.
    wakes: broadcast::Sender<Arc<[String]>>,
    link: Mutex<Option<StackLink>>,
    may_approve: Mutex<Option<MayApprove>>,
    /// The daemon's settings files, and the files that those name.
    pub private_files: Mutex<Vec<PathBuf>>,
    ended: IntCounterVec,
}

/// One stack's state for previews.
#[derive(Default)]
pub(super) struct StackPreviews {
    last_run: watch::Sender<LastRun>,
    /// Kept here, so that the clone stays open between two previews.
    clone: Mutex<Option<PreviewClone>>,
    /// The previews of open pull requests, keyed by number.
    pulls: Mutex<BTreeMap<u64, PullPreview>>,
    forge_error: Mutex<Option<String>>,
}

#[derive(Clone, Default)]
struct LastRun {
    /// 0 until a cycle has ended. Increases whenever something may have made a preview outdated.
    version: u64,
    /// The findings of the last cycle that ran to its end.
    found: Option<(Arc<Findings>, Arc<PlanView>)>,
}

impl Previews {
    pub fn new(registry: &prometheus::Registry) -> prometheus::Result<Self> {
        let options = Opts::new("undrift_previews_total", "Previews that have ended.");
        let ended = IntCounterVec::new(options, &["result"])?;
        for result in [plan::PLANNED, plan::FAILED] {
            ended.with_label_values(&[result]).reset();
        }
        registry.register(Box::new(ended.clone()))?;
        Ok(Self {
            requested: Semaphore::new(PREVIEWS_AT_ONCE),
            of_pull_requests: Semaphore::new(PREVIEWS_AT_ONCE),
            wakes: broadcast::channel(256).0,
            link: Mutex::default(),
            may_approve: Mutex::default(),
            private_files: Mutex::default(),
            ended,
        })
    }

    fn wake(&self, urls: &[String]) {
        // Sending fails only if no repository is being watched.
        let _ = self.wakes.send(urls.into());
    }
}

impl StackPreviews {
    pub fn is_forge_up(&self) -> bool {
        lock(&self.forge_error).is_none()
    }

    pub fn list(&self) -> PullPreviews {
        let pull_requests = lock(&self.pulls).values().rev().cloned().collect();
        PullPreviews { forge_error: lock(&self.forge_error).clone(), pull_requests }
    }
}

/// Whether merges approve changes in this stack. Whoever edits a Stack chooses its forge, and so
/// could invent reviewers. Where editors may not approve, a merge therefore cannot either.
fn approves_on_merge(stack: &Definition) -> bool {
    let confinement = stack.resolved.confinement.as_ref();
    stack.spec.previews.approve_on_merge && !confinement.is_some_and(|it| it.ignore_spec_approve)
}

/// Whether two plans have the same inputs and the same changes, under the same approval id.
fn have_same_changes(a: &Findings, b: &Findings) -> bool {
    let keys =
        |it: &Findings| it.proposals.iter().map(|it| it.preview_key.clone()).collect::<Vec<_>>();
    let id = |it: &Findings| it.decision.approval.as_ref().map(|approval| approval.id.clone());
    a.revision.inputs == b.revision.inputs && keys(a) == keys(b) && id(a) == id(b)
}

impl Shared {
    /// Keeps a cycle's findings, and triggers a poll of the stack's pull requests if they have
    /// changed.
    pub fn note_run_for_previews(&self, entry: &Entry, stack: &Definition, report: &RunReport) {
        let (true, Some(git)) = (stack.spec.previews.enabled, &stack.spec.source.git) else {
            entry.previews.last_run.send_modify(|last| last.found = None);
            return;
        };
        let mut has_changed = report.apply.is_some() || !report.state_news.is_empty();
        entry.previews.last_run.send_modify(|last| {
            if let Ending::Checked(remaining) = &report.ending {
                let findings = &remaining.findings;
                has_changed |=
                    !last.found.as_ref().is_some_and(|(it, _)| have_same_changes(it, findings));
                last.found = Some((findings.clone(), remaining.plan.clone()));
            }
            has_changed |= last.version == 0;
            last.version += u64::from(has_changed);
        });
        if has_changed {
            self.previews.wake(std::slice::from_ref(&git.url));
        }
    }
}

impl Reconciler {
    /// Plans what the stack would do once `reference` is merged into the branch that it follows.
    pub async fn preview(&self, name: &str, reference: &str) -> Result<Preview, Refusal> {
        let entry = self.active(name)?;
        let stack = entry.definition();
        let Some(git) = &stack.spec.source.git else {
            return Err(Refusal::Invalid("only a stack whose source is git has previews".into()));
        };
        if !stack.spec.previews.enabled {
            let problem = "a preview runs code that is not merged, so it needs previews.enabled";
            return Err(Refusal::Failed(problem.into()));
        }
        let asked = Instant::now();
        let _turn = self.0.previews.requested.acquire().await;
        let last_run = plan::last_run(&entry, asked).await;
        let clone = plan::clone_of(self, &entry).map_err(refusal)?;
        let merge = clone.merge(git.reference.clone(), reference.to_owned(), asked).await;
        let merge = merge.map_err(refusal)?;
        let mut preview = plan::preview(self, &entry, &last_run, &clone, &merge).await?;
        if merge.outcome == MergeOutcome::AlreadyMerged {
            preview.notes.push(
                "The stack's branch has this commit already. This is a plan of its own files."
                    .into(),
            );
        }
        Ok(preview)
    }

    /// Previews the pull requests of every stack that asks for it, until the daemon stops.
    pub fn watch_pull_requests(&self, link: Option<StackLink>) {
        *lock(&self.0.previews.link) = link;
        let closing = self.0.closing.clone();
        tokio::spawn(closing.run_until_cancelled_owned(watcher::supervise(self.clone())));
    }

    /// Polls the forges now for the repositories that a webhook names.
    pub fn poll_pull_requests(&self, urls: &[String]) {
        self.0.previews.wake(urls);
    }

    /// Sets who may approve through a merge. Until this is called, a merge approves nothing.
    pub fn set_merge_approvers(&self, may_approve: MayApprove) {
        *lock(&self.0.previews.may_approve) = Some(may_approve);
    }
}

fn refusal(error: SourceError) -> Refusal {
    match error {
        SourceError::Refused(problem) => Refusal::Failed(problem),
        error => Refusal::Unavailable(error.to_string()),
    }
}
