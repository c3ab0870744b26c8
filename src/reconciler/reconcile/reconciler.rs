//! The handle on all stacks: adding and removing them, leadership, and the reconciler's start and
//! shutdown.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::broadcast;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::calls::Calls;
use super::events::EventLog;
use super::metrics::Metrics;
use super::records::{self, RecordFiles};
use super::report::Trigger;
use super::schedule::Spreader;
use super::slots::Slots;
use super::{Definition, Entry, Notice, Options, Reconciler, Shared, Upstream, worker};
use crate::disk::create_private_dir;
use crate::history::History;
use crate::provider::Pool;
use crate::source::Sources;
use crate::stack::Status;
use crate::sync::lock;

/// How long providers have to return the results of running operations once they are asked to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

impl Reconciler {
    /// Starts the reconciler. Needs a multi-threaded runtime whose threads have stacks of
    /// `limits::THREAD_STACK_BYTES`. Fails if the data directory cannot be used.
    pub fn start(options: Options) -> std::io::Result<Self> {
        let data_dir = &options.data_dir;
        create_private_dir(data_dir)?;
        let metrics = Arc::new(Metrics::new().map_err(std::io::Error::other)?);
        let previews =
            super::previews::Previews::new(&metrics.registry).map_err(std::io::Error::other)?;
        super::trial::remove_leftovers(data_dir);
        let mut pool = options.pool.clone();
        pool.observer = Some(metrics.clone());
        pool.cache_dir.get_or_insert_with(|| data_dir.join("cache"));
        let files = || Arc::new(RecordFiles { data_dir: data_dir.clone() }) as _;
        Ok(Self(Arc::new(Shared {
            stacks: Mutex::default(),
            leaving: Mutex::default(),
            elsewhere: Mutex::default(),
            all_states: OnceLock::new(),
            claims: Mutex::default(),
            recent_records: Arc::default(),
            disk: records::disk_id(data_dir)?,
            slots: Slots::new(options.concurrency),
            pool: Pool::new(pool),
            calls: Calls::new(&options.call_budgets),
            sources: Sources::new(data_dir, &options.env),
            forges: Default::default(),
            previews,
            records: options.records.clone().unwrap_or_else(files),
            events: EventLog::open(data_dir.join("events.jsonl"))?,
            history: History::start(&options.history, data_dir, &metrics.registry)?,
            notices: broadcast::channel(4096).0,
            metrics,
            leading: AtomicBool::new(true),
            has_unscanned_sets: AtomicBool::new(false),
            leadership_lost: Mutex::default(),
            closing: CancellationToken::new(),
            abort: CancellationToken::new(),
            workers: TaskTracker::new(),
            spreader: Mutex::new(Spreader::new()),
            options,
        })))
    }

    /// Adds or updates a stack, which then runs at once. An unchanged definition does nothing.
    pub fn put(&self, definition: Definition) {
        self.put_all(vec![definition]);
    }

    /// Replaces the set of stacks. No new stack starts until all have been added.
    pub fn set_all(&self, definitions: Vec<Definition>) {
        let wanted: BTreeSet<&str> = definitions.iter().map(|it| it.name.as_str()).collect();
        let entries = self.0.entries();
        for entry in entries.iter().filter(|entry| !wanted.contains(entry.name.as_str())) {
            self.begin_removal(&entry.name);
        }
        self.put_all(definitions);
    }

    fn put_all(&self, definitions: Vec<Definition>) {
        let mut stacks = lock(&self.0.stacks);
        for definition in definitions {
            if let Some(entry) = stacks.get(&definition.name) {
                if entry.definition().spec.suspend != definition.spec.suspend {
                    self.0.announce_suspend_field(&entry.name, definition.spec.suspend);
                }
                entry.redefine(definition);
                continue;
            }
            let schedule =
                lock(&self.0.spreader).admit(self.0.options.interval_of(&definition.spec));
            let entry = Arc::new(Entry::new(&self.0, definition));
            let predecessor = lock(&self.0.leaving).get(&entry.name).cloned();
            stacks.insert(entry.name.clone(), entry.clone());
            self.0.notify(Notice::Changed(entry.name.clone()));
            self.0.workers.spawn(worker::run(self.0.clone(), entry, predecessor, schedule));
        }
    }

    /// Removes a stack without destroying anything. Nothing new starts in it, and this returns once
    /// its running operations have ended, its lock is released and its providers have exited. Safe
    /// to cancel.
    pub async fn remove(&self, name: &str) {
        self.begin_removal(name);
        let leaving = lock(&self.0.leaving).get(name).cloned();
        if let Some(entry) = leaving {
            entry.gone.cancelled().await;
        }
    }

    fn begin_removal(&self, name: &str) {
        {
            let mut stacks = lock(&self.0.stacks);
            let Some(entry) = stacks.remove(name) else { return };
            lock(&self.0.leaving).insert(name.to_owned(), entry.clone());
            entry.removed.cancel();
        }
        self.0.notify(Notice::Removed(name.to_owned()));
        self.0.wake_dependants(name);
    }

    /// Records the state of a stack that another replica runs, or with `None` that it is gone, and
    /// wakes its dependants on this replica.
    pub fn set_elsewhere(&self, name: &str, upstream: Option<Upstream>) {
        let before = match upstream.clone() {
            Some(upstream) => lock(&self.0.elsewhere).insert(name.to_owned(), upstream),
            None => lock(&self.0.elsewhere).remove(name),
        };
        if before != upstream {
            self.0.wake_dependants(name);
        }
    }

    /// Sets whether this replica is the leader, which it is at the start. While it is not, no cycle
    /// starts, and a running cycle starts no further change.
    pub fn set_leading(&self, leading: bool) {
        if self.0.leading.swap(leading, SeqCst) != leading {
            std::mem::take(&mut *lock(&self.0.leadership_lost)).cancel();
            for entry in self.0.entries() {
                // Another replica has written the record, or is about to.
                entry.record.forget();
                self.0.history.forget_conditions(&entry.name);
                if leading { entry.wake(Trigger::Timer) } else { entry.interrupt() }
            }
        }
    }

    /// Runs one cycle of each stack, dependencies first.
    pub async fn run_once(&self) -> Vec<Status> {
        let mut waiting = self.0.entries();
        while !waiting.is_empty() {
            let names: BTreeSet<String> = waiting.iter().map(|it| it.name.clone()).collect();
            let (mut now, mut later): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|entry| {
                !entry.definition().dependencies().iter().any(|name| names.contains(name))
            });
            // The remaining stacks form a dependency cycle. Run them anyway, so that each reports
            // it.
            if now.is_empty() {
                now.append(&mut later);
            }
            join_all(now.iter().map(|entry| entry.ask(Trigger::Timer, None))).await;
            waiting = later;
        }
        self.statuses()
    }

    /// Shuts down. Nothing new starts, and running operations get the grace period before they are
    /// asked to stop. Returns once state is saved, locks are released and every provider has
    /// exited.
    pub async fn shutdown(&self) {
        let Shared { closing, workers, abort, pool, options, .. } = &*self.0;
        closing.cancel();
        workers.close();
        let _ = timeout(options.grace, abort.run_until_cancelled(workers.wait())).await;
        abort.cancel();
        let _ = timeout(STOP_TIMEOUT, workers.wait()).await;
        pool.shutdown().await;
        let _ = timeout(STOP_TIMEOUT, workers.wait()).await;
        self.0.history.close().await;
    }

    /// Cuts the grace period of a shutdown short, as a second signal should.
    pub fn abort(&self) {
        self.0.closing.cancel();
        self.0.abort.cancel();
    }

    pub fn is_shutting_down(&self) -> bool {
        self.0.closing.is_cancelled()
    }

    /// For a watchdog: whether the runtime still runs tasks and every stack still has its worker. A
    /// stack that fails or hangs does not make this false.
    pub async fn is_alive(&self) -> bool {
        let shared = self.0.clone();
        let probe = tokio::spawn(async move {
            shared.entries().iter().all(|it| it.removed.is_cancelled() || !it.gone.is_cancelled())
        });
        matches!(timeout(Duration::from_secs(10), probe).await, Ok(Ok(true)))
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Notice> {
        self.0.notices.subscribe()
    }

    /// The sources, for delivering git webhooks and for watching the daemon's own files.
    pub fn sources(&self) -> &Sources {
        &self.0.sources
    }
}

impl Shared {
    pub fn entry(&self, name: &str) -> Option<Arc<Entry>> {
        lock(&self.stacks).get(name).cloned()
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        lock(&self.stacks).values().cloned().collect()
    }

    pub fn leadership_lost(&self) -> CancellationToken {
        lock(&self.leadership_lost).clone()
    }

    pub fn notify(&self, notice: Notice) {
        // Sending fails only if there is no subscriber.
        let _ = self.notices.send(notice);
    }
}
