//! Plans a stack on files that are not merged: `load ► plan ► decide`, with nothing stored.
//!
//! A trial runs beside the stack's cycles. It has a copy of the record, confined providers of its
//! own, and the state as the stack's own store reads it. It takes no lock, and applies nothing.

mod managed_files;
mod private_files;
mod scratch;
mod unmerged;

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::FutureExt;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::scratch::{EmptyFleet, RecordCopy};
pub use self::scratch::{ScratchDir, remove_leftovers};
use super::cycle::{self, Context, CycleError, Loader, TrialPlan};
use super::loader::{Baseline, LoadCache, TrialLoader};
use super::records::RecordCell;
use super::report::{Ending, Scrubber, Trigger};
use super::{Entry, Reconciler, Refusal, Shared};
use crate::engine::Control;
use crate::limits::PREVIEW_TIME;
use crate::provider::{Pool, PoolOptions};
use crate::stack::{Policy, Record};
use crate::state::State;
use crate::sync::lock;

pub struct Trial {
    /// The top of the repository's files.
    pub top: PathBuf,
    pub commit: String,
    /// The directory that `top` is in. The trial keeps its own files there too.
    pub scratch: Arc<ScratchDir>,
}

impl Reconciler {
    /// Sets the files that unmerged code must not read, in addition to those that the stacks name.
    pub fn set_private_files(&self, files: Vec<PathBuf>) {
        *lock(&self.0.previews.private_files) = files;
    }

    /// Returns the plan that the stack would make from the trial's files. Dropping the future stops
    /// the trial. A configuration that cannot be planned is [`Refusal::Failed`].
    pub(super) async fn plan_trial(
        &self,
        entry: Arc<Entry>,
        trial: Trial,
    ) -> Result<TrialPlan, Refusal> {
        let stop = entry.removed.child_token();
        let _stopped_on_drop = stop.clone().drop_guard();
        let span = tracing::error_span!("preview", stack = entry.name);
        let shared = self.0.clone();
        // Run in a task of its own, so that the trial's providers are stopped even if the caller is
        // dropped.
        let work = async move { run(&shared, &entry, &trial, stop).await };
        let task = self.0.workers.spawn(work.instrument(span));
        task.await.unwrap_or_else(|_| Err(Refusal::Failed(CycleError::Internal.to_string())))
    }
}

async fn run(
    shared: &Shared,
    entry: &Entry,
    trial: &Trial,
    stop: CancellationToken,
) -> Result<TrialPlan, Refusal> {
    let pool = Pool::new(PoolOptions {
        observer: None,
        cache_dir: Some(shared.options.data_dir.join("cache")),
        ..shared.options.pool.clone()
    });
    let work = Box::pin(plan(shared, entry, trial, &pool, stop.clone()));
    let work = tokio::time::timeout(PREVIEW_TIME, AssertUnwindSafe(work).catch_unwind());
    let result = match stop.run_until_cancelled(work).await {
        Some(Ok(Ok(result))) => result,
        Some(Ok(Err(_))) => Err(Refusal::Failed(CycleError::Internal.to_string())),
        Some(Err(_)) => Err(Refusal::Failed(format!(
            "the plan took longer than the limit of {} minutes",
            PREVIEW_TIME.as_secs() / 60
        ))),
        None => Err(stopped()),
    };
    stop.cancel();
    pool.shutdown().await;
    result
}

async fn plan(
    shared: &Shared,
    entry: &Entry,
    trial: &Trial,
    pool: &Pool,
    stop: CancellationToken,
) -> Result<TrialPlan, Refusal> {
    let own = entry.definition();
    own.spec.validate(own.resolved.platform).map_err(|it| Refusal::Failed(it.to_string()))?;
    let own_record = entry.record.get().await?;
    let record = RecordCell::new(&entry.name, Arc::new(RecordCopy::of(&own_record)));
    let baseline = lock(&entry.baseline).clone();
    let state = read_state(&baseline, &own_record).await?;
    let setting = unmerged::setting(shared, &own, trial, &baseline, pool)?;
    managed_files::copy(&state, &baseline, &trial.top);

    let stack = setting.stack.clone();
    let options = &shared.options;
    let context = Context {
        run_id: "preview",
        trigger: Trigger::Request,
        actor: None,
        stack: &stack,
        policy: Policy {
            spec: &stack.spec,
            mode: options.mode_of(&stack.spec),
            max_mode: options.max_mode,
            destroying: false,
        },
        interval: options.interval_of(&stack.spec),
        record: &record,
        fleet: &EmptyFleet,
        disk: &shared.disk,
        once: true,
        control: Control {
            parallelism: stack.spec.parallelism as usize,
            stop: stop.clone(),
            abort: stop.clone(),
            ..Control::default()
        },
        clock: &Timestamp::now,
    };
    let mut cache = LoadCache::default();
    let mut loader = TrialLoader::new(shared, setting, &baseline, &record, &mut cache, stop);
    let planned = cycle::trial(&context, &mut loader, &state).await;
    let scrubber = Scrubber { of_inputs: loader.secrets(), engine: loader.engine() };
    let planned = planned.map_err(|error| refusal(error, &scrubber, &trial.top))?;
    Ok(TrialPlan { notes: loader.notes(), ..planned })
}

async fn read_state(baseline: &Baseline, record: &Record) -> Result<State, Refusal> {
    match &baseline.store {
        Some(store) => match store.read().await {
            Ok(state) => Ok(state.unwrap_or_default()),
            Err(error) => Err(Refusal::Unavailable(baseline.secrets.scrub(&error.to_string()))),
        },
        // The stack's configuration has never loaded, and this may be the commit that fixes it.
        None if record.state().is_none() && baseline.has_run => Ok(State::default()),
        None => Err(Refusal::Unavailable(
            "the stack has not opened its state since the daemon started; see `undrift status`"
                .into(),
        )),
    }
}

fn stopped() -> Refusal {
    Refusal::Unavailable("the stack stopped before the plan was made".into())
}

/// Turns an error into a refusal. File names are made relative to the top of the repository, so
/// that they are the same in every trial.
fn refusal(error: CycleError, scrubber: &Scrubber, top: &Path) -> Refusal {
    match error.into_ending(scrubber) {
        Ending::Failed(_, failure) | Ending::Throttled(failure) => {
            let excerpts: Vec<_> = failure.errors.into_iter().map(|it| it.excerpt).collect();
            Refusal::Failed(excerpts.join("\n\n").replace(&format!("{}/", top.display()), ""))
        }
        Ending::Blocked(message) | Ending::Unsure(message) => {
            Refusal::Failed(scrubber.scrub(&message))
        }
        _ => stopped(),
    }
}
