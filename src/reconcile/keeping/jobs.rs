//! The work for `keep` that a stack's own task does between two cycles.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::proposal::{self, Proposal, Wanted};
use super::sharing::{self, Objection, SharedEdits};
use crate::engine::Control;
use crate::reconcile::cycle::{CycleError, Loader};
use crate::reconcile::entry::Entry;
use crate::reconcile::loader::{FilesRead, LoadCache, SourceLoader};
use crate::reconcile::reconciler::Shared;
use crate::reconcile::report::Trigger;
use crate::reconcile::{Definition, Refusal};
use crate::sync::lock;

type Done<T> = oneshot::Sender<Result<T, Refusal>>;

pub enum Job {
    Propose(Wanted, Done<Proposal>),
    /// Plans the edits that another stack proposes.
    Review(Arc<SharedEdits>, Done<Vec<Objection>>),
}

/// What a stack's entry holds for `keep`.
#[derive(Default)]
pub struct Keeping {
    /// Two requests at once would each push the stack's one branch.
    pub(super) turn: tokio::sync::Mutex<()>,
    pub(super) files_read: Mutex<FilesRead>,
    pub(super) cycle_ended: Notify,
    jobs: Mutex<VecDeque<Job>>,
    job_added: Notify,
}

impl Keeping {
    /// Safe to cancel.
    pub async fn next_job(&self) -> Job {
        loop {
            if let Some(job) = lock(&self.jobs).pop_front() {
                return job;
            }
            self.job_added.notified().await;
        }
    }

    pub fn note_files(&self, loader: &SourceLoader<'_>) {
        match loader.files_read() {
            Some(files) => *lock(&self.files_read) = files,
            None => lock(&self.files_read).is_complete = false,
        }
    }

    pub fn note_cycle_ended(&self) {
        self.cycle_ended.notify_one();
    }
}

impl Entry {
    pub(super) async fn ask_between_cycles<T>(
        &self,
        job: impl FnOnce(Done<T>) -> Job,
    ) -> Result<T, Refusal> {
        let (done, result) = oneshot::channel();
        lock(&self.keeping.jobs).push_back(job(done));
        self.keeping.job_added.notify_one();
        match self.gone.run_until_cancelled(result).await {
            Some(Ok(result)) => result,
            _ => Err(Refusal::Unavailable("the stack stopped before it got to this".into())),
        }
    }
}

/// What a job works with.
pub struct Workbench<'a> {
    pub(super) shared: &'a Shared,
    pub(super) entry: &'a Entry,
    pub(super) stack: Arc<Definition>,
    pub(super) loader: SourceLoader<'a>,
    pub(super) control: Control,
}

impl<'a> Workbench<'a> {
    pub fn new(shared: &'a Shared, entry: &'a Entry, cache: &'a mut LoadCache) -> Self {
        let stack = entry.definition();
        let stop = entry.removed.child_token();
        let control = Control {
            parallelism: stack.spec.parallelism as usize,
            stop: stop.clone(),
            abort: stop.clone(),
            ..Control::default()
        };
        let loader = SourceLoader::new(shared, stack.clone(), &entry.record, cache, stop);
        Self { shared, entry, stack, loader, control }
    }

    pub async fn run(mut self, job: Job) {
        let started = Instant::now();
        let stop = self.control.stop.clone();
        match job {
            Job::Propose(wanted, done) => {
                answer(done, &stop, Box::pin(proposal::propose(&mut self, &wanted))).await;
            }
            Job::Review(edits, done) => {
                answer(done, &stop, Box::pin(sharing::review(&mut self, &edits))).await;
            }
        }
        // Reading the source has used up the notice of its change, which must still start a cycle.
        if self.loader.source().is_some_and(|source| source.first_seen >= started) {
            self.entry.wake(Trigger::Source);
        }
    }
}

/// Cancels `stop` if the caller stops waiting, and lets the work wind up.
async fn answer<T>(
    mut done: Done<T>,
    stop: &tokio_util::sync::CancellationToken,
    work: impl Future<Output = Result<T, Refusal>>,
) {
    let stop_if_abandoned = async {
        done.closed().await;
        stop.cancel();
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        never = stop_if_abandoned => never,
        result = AssertUnwindSafe(work).catch_unwind() => result,
    };
    let result = match result {
        // Plans that were cut short prove nothing.
        _ if stop.is_cancelled() => Err(Refusal::Unavailable("the stack is stopping".into())),
        Ok(result) => result,
        Err(_) => Err(Refusal::Failed(CycleError::Internal.to_string())),
    };
    let _ = done.send(result);
}
