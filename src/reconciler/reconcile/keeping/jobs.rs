//! The work for `keep` that a stack's own task does between two cycles.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::JobContext;
use super::proposal::{self, Proposal, ProposalRequest};
use super::sharing::{self, Objection, SharedEdits};
use crate::reconcile::cycle::{CycleError, Loader};
use crate::reconcile::loader::{FilesRead, SourceLoader};
use crate::reconcile::report::Trigger;
use crate::reconcile::{Entry, Refusal};
use crate::sync::lock;

type Done<T> = oneshot::Sender<Result<T, Refusal>>;

pub enum Job {
    Propose(ProposalRequest, Done<Proposal>),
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

impl JobContext<'_> {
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
