//! Brings one open pull request up to date: its previews, its comment and its commit status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::error::PullError;
use super::section::{Outcome, Section};
use super::{LastRun, Preview, PullPreview, PullStage, approves_on_merge, comment, merges, plan};
use crate::forge::{Comment, CommitStatus, Forge, ForgeError, PullRequest, PullState};
use crate::reconcile::records::RecordFailure;
use crate::reconcile::{Definition, Entry, Reconciler, Refusal};
use crate::source::{MergeOutcome, PreviewClone};
use crate::stack::PullTransition;
use crate::sync::lock;

/// How long to wait before asking again whether an author who lacked write access has it now.
const ACCESS_RETRY: Duration = Duration::from_secs(60);
/// How long to wait before repeating a failed plan, whose cause may have been outside the code.
const FAILURE_RETRY: Duration = Duration::from_secs(10 * 60);
/// Another replica may overwrite the comment, so it is read again after delays that double.
const FIRST_RECHECK: Duration = Duration::from_secs(2);
const MAX_RECHECK: Duration = Duration::from_secs(30 * 60);
/// The longest that a comment is assumed to have been visible before the forge answered the request
/// that wrote it.
const MAX_WRITE_LATENCY: Duration = Duration::from_secs(1);

/// What is known about one commit of a pull request. All of it is safe to lose.
#[derive(Default)]
pub struct PullMemory {
    /// When the author was last found to have no write access.
    refused: Option<Instant>,
    results: BTreeMap<String, StackResult>,
    /// When to read the comment again, and the delay that led to that time. `None` while the
    /// comment is outdated.
    recheck: Option<(Instant, Duration)>,
    posted_status: Option<CommitStatus>,
}

struct StackResult {
    definition: Arc<Definition>,
    /// [`LastRun::version`].
    version: u64,
    made: Instant,
    /// None if the pull request does not touch the stack.
    outcome: Option<Outcome>,
}

impl StackResult {
    fn is_current(&self, entry: &Entry) -> bool {
        let is_same_run = self.version == entry.previews.last_run.borrow().version;
        let is_retry_due = self.made.elapsed() >= FAILURE_RETRY;
        Arc::ptr_eq(&self.definition, &entry.definition())
            && match &self.outcome {
                None => true,
                Some(Outcome::Planned(it)) if !it.is_failure() && !it.is_base_unknown => {
                    is_same_run
                }
                Some(Outcome::Planned(_) | Outcome::Failed(_)) => is_same_run && !is_retry_due,
                Some(Outcome::Waiting(_)) => false,
            }
    }
}

/// A stack whose preview is due, as it was before the merge was made.
struct DueStack {
    entry: Arc<Entry>,
    definition: Arc<Definition>,
    last_run: LastRun,
}

pub struct PullUpdate {
    pub reconciler: Reconciler,
    pub forge: Arc<dyn Forge>,
    pub pull: PullRequest,
    /// The stacks that follow the pull request's base branch.
    pub stacks: Vec<Arc<Entry>>,
}

impl PullUpdate {
    pub async fn run(&self, memory: &mut PullMemory) -> Result<(), PullError> {
        memory.results.retain(|name, _| self.stacks.iter().any(|entry| entry.name == *name));
        let is_due = |entry: &&Arc<Entry>| {
            !memory.results.get(&entry.name).is_some_and(|result| result.is_current(entry))
        };
        let due: Vec<_> = self.stacks.iter().filter(is_due).cloned().collect();
        if !due.is_empty() {
            if let Some(why) = self.reason_to_skip(memory).await? {
                due.iter().for_each(|entry| self.show(entry, PullStage::Skipped, why, None));
                return Ok(());
            }
            if !self.plan_all(due, memory).await? {
                return Ok(());
            }
        }
        if memory.recheck.is_none_or(|(time, _)| time <= Instant::now()) {
            self.publish(memory).await?;
        }
        Ok(())
    }

    async fn reason_to_skip(
        &self,
        memory: &mut PullMemory,
    ) -> Result<Option<&'static str>, PullError> {
        if self.pull.is_from_fork {
            return Ok(Some("not planned, since it is from a fork"));
        }
        if memory.refused.is_none_or(|time| time.elapsed() > ACCESS_RETRY) {
            let can_write = self.forge.can_write(&self.pull.author).await?;
            memory.refused = (!can_write).then(Instant::now);
        }
        Ok(memory.refused.map(|_| "not planned, since its author has no write access"))
    }

    /// Previews the pull request for each stack in `due`. Returns false if it turns out to be
    /// merged.
    async fn plan_all(
        &self,
        due: Vec<Arc<Entry>>,
        memory: &mut PullMemory,
    ) -> Result<bool, PullError> {
        let asked = Instant::now();
        let mut by_clone: Vec<(PreviewClone, Vec<DueStack>)> = Vec::new();
        for entry in due {
            let last_run = plan::last_run(&entry, asked).await;
            let clone = plan::clone_of(&self.reconciler, &entry)?;
            let stack = DueStack { definition: entry.definition(), last_run, entry };
            match by_clone.iter_mut().find(|(known, _)| *known == clone) {
                Some((_, stacks)) => stacks.push(stack),
                None => by_clone.push((clone, vec![stack])),
            }
        }
        let since = Instant::now();
        for (clone, stacks) in by_clone {
            let base = format!("refs/heads/{}", self.pull.base_branch);
            let merge = clone.merge(Some(base), self.pull.head_commit.clone(), since).await?;
            if merge.outcome == MergeOutcome::AlreadyMerged {
                return Ok(false);
            }
            let footprints = stacks.iter().map(|stack| plan::footprint(&stack.entry)).collect();
            let touched = clone.touches(&merge, footprints).await?;
            if touched.contains(&true) {
                self.post_pending(memory).await;
            }
            for (DueStack { entry, definition, last_run }, is_touched) in
                stacks.into_iter().zip(touched)
            {
                let mut outcome = None;
                if is_touched {
                    if !memory.results.contains_key(&entry.name) {
                        self.show(&entry, PullStage::Pending, "being planned", None);
                    }
                    let _turn = self.reconciler.0.previews.of_pull_requests.acquire().await;
                    let planned =
                        plan::preview(&self.reconciler, &entry, &last_run, &clone, &merge).await;
                    outcome = Some(outcome_of(planned));
                }
                self.show_outcome(&entry, outcome.as_ref());
                let result = StackResult {
                    definition,
                    version: last_run.version,
                    made: Instant::now(),
                    outcome,
                };
                memory.results.insert(entry.name.clone(), result);
                memory.recheck = None;
            }
        }
        Ok(true)
    }

    /// Posts a pending status, but only for a commit that has no result yet, so that a restart does
    /// not turn a finished status back to pending.
    async fn post_pending(&self, memory: &mut PullMemory) {
        if memory.posted_status.is_some() {
            return;
        }
        // A failure here will recur when the result is published, and is reported then.
        let Ok(comments) = self.comments().await else { return };
        let commit = &self.pull.head_commit;
        let status = comment::pending_status();
        if !comments.iter().any(|it| comment::is_about(&it.body, commit))
            && self.forge.set_status(commit, &status).await.is_ok()
        {
            memory.posted_status = Some(status);
        }
    }

    async fn comments(&self) -> Result<Vec<Comment>, ForgeError> {
        let mut comments = self.forge.own_comments(self.pull.number).await?;
        comments.retain(|it| comment::is_preview(&it.body));
        Ok(comments)
    }

    async fn publish(&self, memory: &mut PullMemory) -> Result<(), PullError> {
        let PullRequest { number, head_commit: commit, .. } = &self.pull;
        let comments = self.comments().await?;
        let earlier = comments.first();
        let stacks: Vec<_> = memory.results.keys().map(String::as_str).collect();
        let sections = self.sections(memory);
        let earlier_body = earlier.map_or("", |it| it.body.as_str());
        let publication =
            comment::compose(earlier_body, commit, &stacks, &sections, self.forge.text_limit());
        let is_outdated = match earlier {
            Some(earlier) => earlier.body.replace("\r\n", "\n").trim() != publication.body,
            None => !publication.is_empty,
        };
        if is_outdated && !self.is_still_wanted().await? {
            return Ok(());
        }
        let write_started = Instant::now();
        match earlier {
            Some(earlier) if is_outdated => {
                self.forge.edit_comment(*number, earlier.id, &publication.body).await?;
            }
            None if is_outdated => self.forge.create_comment(*number, &publication.body).await?,
            _ => {}
        }
        let shown_at = Timestamp::now() - write_started.elapsed().min(MAX_WRITE_LATENCY);
        for entry in &self.stacks {
            if let Some(result) = memory.results.get(&entry.name) {
                let is_listed = publication.shown.contains(&entry.name);
                self.note_shown(entry, result, is_listed, shown_at).await?;
            }
        }
        if memory.posted_status.as_ref() != Some(&publication.status) {
            self.forge.set_status(commit, &publication.status).await?;
            memory.posted_status = Some(publication.status);
        }
        // Two replicas may each have created the first comment.
        for extra in comments.iter().skip(1) {
            self.forge.delete_comment(*number, extra.id).await?;
        }
        let delay = memory.recheck.map_or(FIRST_RECHECK, |(_, last)| (last * 2).min(MAX_RECHECK));
        memory.recheck = Some((Instant::now() + delay, delay));
        Ok(())
    }

    /// Whether the pull request is still open at the same commit, after a plan that may have taken
    /// long. A comment that was reviewed must stay as it was at the merge.
    async fn is_still_wanted(&self) -> Result<bool, ForgeError> {
        let now = self.forge.pull_request(self.pull.number).await?;
        let is_same = now.state == PullState::Open && now.head_commit == self.pull.head_commit;
        Ok(is_same && self.reconciler.0.leading.load(SeqCst))
    }

    fn sections(&self, memory: &PullMemory) -> Vec<Section> {
        let link = lock(&self.reconciler.0.previews.link).clone();
        let section = |(stack, result): (&String, &StackResult)| {
            Some(Section {
                stack: stack.clone(),
                outcome: result.outcome.clone()?,
                link: link
                    .as_ref()
                    .map(|link| format!("{}?pull={}#pull-requests", link(stack), self.pull.number)),
                approves_on_merge: approves_on_merge(&result.definition),
            })
        };
        memory.results.iter().filter_map(section).collect()
    }

    /// Saves what the reviewers can now see, for the merge to approve. A change that they can no
    /// longer see is forgotten, so that it needs a new review if it comes back.
    async fn note_shown(
        &self,
        entry: &Arc<Entry>,
        result: &StackResult,
        is_listed: bool,
        now: Timestamp,
    ) -> Result<(), RecordFailure> {
        if !approves_on_merge(&result.definition) {
            return Ok(());
        }
        let number = self.pull.number;
        let changes = match &result.outcome {
            Some(Outcome::Planned(preview)) if is_listed && preview.is_approvable() => {
                preview.own_keys.clone()
            }
            // A restart, or a backend that is down for a moment, must not undo a review.
            Some(Outcome::Waiting(_)) => return Ok(()),
            Some(_) => BTreeSet::new(),
            None => {
                // The unreadable record of a stack that is not touched must not hold up the status.
                let record = entry.record.get().await;
                if !record.is_ok_and(|it| it.previewed().contains_key(&number)) {
                    return Ok(());
                }
                BTreeSet::new()
            }
        };
        let commit = self.pull.head_commit.clone();
        let previewed = PullTransition::Previewed { number, commit, changes, now };
        merges::advance(&self.reconciler, entry, previewed).await
    }

    fn show_outcome(&self, entry: &Entry, outcome: Option<&Outcome>) {
        match outcome {
            None => drop(lock(&entry.previews.pulls).remove(&self.pull.number)),
            Some(outcome @ Outcome::Planned(preview)) => {
                self.show(entry, outcome.stage(), &preview.summary(), Some(preview.clone()));
            }
            Some(outcome @ (Outcome::Failed(why) | Outcome::Waiting(why))) => {
                self.show(entry, outcome.stage(), why, None);
            }
        }
    }

    fn show(&self, entry: &Entry, stage: PullStage, message: &str, preview: Option<Arc<Preview>>) {
        let PullRequest { number, url, title, author, head_commit, .. } = self.pull.clone();
        let message = message.to_owned();
        let shown = PullPreview {
            number,
            url,
            title,
            author: author.login,
            commit: head_commit,
            stage,
            message,
            preview,
        };
        lock(&entry.previews.pulls).insert(number, shown);
    }
}

fn outcome_of(planned: Result<Preview, Refusal>) -> Outcome {
    match planned {
        Ok(mut preview) => {
            preview.resource_changes = Vec::new();
            Outcome::Planned(Arc::new(preview))
        }
        Err(Refusal::Failed(why)) => Outcome::Failed(why),
        Err(refusal) => Outcome::Waiting(refusal.to_string()),
    }
}
