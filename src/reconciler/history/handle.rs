//! The history as the rest of the daemon uses it.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use prometheus::Registry;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::health::Health;
use super::spool::Spool;
use super::store::{Location, Store};
use super::writer::{self, Request, Shared};
use super::{Conditions, Entry, EntryKind, HistoryError, PostgresUrl, Query, Run};
use crate::sync::lock;

const DEFAULT_RETENTION: Duration = Duration::from_secs(90 * 24 * 3600);
/// How long a query, or the daemon's shutdown, waits for the spool to be written to the store.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct HistoryOptions {
    /// Without a URL, the store is a SQLite file in the data directory.
    pub url: Option<PostgresUrl>,
    pub retention: Duration,
}

impl Default for HistoryOptions {
    fn default() -> Self {
        Self { url: None, retention: DEFAULT_RETENTION }
    }
}

pub struct History {
    shared: Arc<Shared>,
    requests: mpsc::UnboundedSender<Request>,
    /// The conditions last sent to the spool, by stack, so that an unchanged check writes no file.
    /// The store compares again, since it also knows the conditions from earlier processes.
    spooled_conditions: Mutex<HashMap<String, Conditions>>,
    /// By stack, the run that was applying when an earlier process died.
    unfinished: Mutex<HashMap<String, Run>>,
}

impl History {
    /// Starts the writer task, within a Tokio runtime. An unreachable store is not an error here.
    pub fn start(
        options: &HistoryOptions,
        data_dir: &Path,
        metrics: &Registry,
    ) -> io::Result<Self> {
        let (spool, unfinished) = Spool::open(data_dir.join("history-spool"))?;
        let location = match &options.url {
            Some(url) => Location::Postgres(Box::new(url.clone())),
            None => Location::Sqlite(data_dir.join("history.db")),
        };
        let shared = Arc::new(Shared {
            spool,
            store: Store::new(location),
            retention: options.retention,
            health: Health::new(metrics).map_err(io::Error::other)?,
        });
        shared.update_spool_metric();
        let (requests, received) = mpsc::unbounded_channel();
        tokio::spawn(writer::run(shared.clone(), received));
        let unfinished = unfinished.into_iter().map(|run| (run.stack.clone(), run)).collect();
        Ok(Self {
            shared,
            requests,
            spooled_conditions: Mutex::default(),
            unfinished: Mutex::new(unfinished),
        })
    }

    /// Records an entry, unless it has nothing new. An entry with a run is on disk when this
    /// returns.
    pub fn record(&self, entry: Entry) {
        let spool = &self.shared.spool;
        let is_unchanged = {
            let mut spooled_conditions = lock(&self.spooled_conditions);
            let known = spooled_conditions.entry(entry.stack.clone()).or_default();
            let updated = known.updated(&entry.conditions);
            let previous = std::mem::replace(known, updated);
            previous == *known
        };
        let ends_an_apply = entry.run.as_ref().is_some_and(|run| spool.is_applying(&run.id));
        if is_unchanged && entry.kind == EntryKind::Observed && !ends_an_apply {
            return;
        }
        if entry.run.is_some() {
            spool.add(entry);
        } else {
            spool.add_in_memory(entry);
        }
        self.wake_writer();
    }

    /// Stores a run unconditionally, replacing any run with the same id.
    pub fn put(&self, run: Run) {
        let stack = run.stack.clone();
        let conditions = Conditions::default();
        self.shared.spool.add(Entry { stack, kind: EntryKind::Acted, run: Some(run), conditions });
        self.wake_writer();
    }

    /// Stores the run `id` as it was when it began to apply. Returns false if it has not begun to
    /// apply.
    pub fn abandon(&self, id: &str) -> bool {
        let was_applying = self.shared.spool.abandon(id);
        if was_applying {
            self.wake_writer();
        }
        was_applying
    }

    /// Forgets the conditions of a stack that is gone, or that another replica may run for a while.
    pub fn forget_conditions(&self, stack: &str) {
        lock(&self.spooled_conditions).remove(stack);
    }

    pub fn take_unfinished(&self, stack: &str) -> Option<Run> {
        lock(&self.unfinished).remove(stack)
    }

    /// The matching runs, newest first. While the store works, every run recorded by this process
    /// is included.
    pub async fn runs(&self, query: &Query) -> Result<Vec<Run>, HistoryError> {
        self.flush_if_healthy().await;
        self.shared.store.runs(query, Timestamp::now()).await
    }

    /// The names of the stacks that have runs.
    pub async fn stacks(&self) -> Result<Vec<String>, HistoryError> {
        self.flush_if_healthy().await;
        self.shared.store.stacks().await
    }

    /// Whether other replicas have the same store.
    pub fn is_shared(&self) -> bool {
        self.shared.store.is_shared()
    }

    /// Why the store is not accepting runs, if it is failing.
    pub fn warning(&self) -> Option<String> {
        self.shared.health.warning()
    }

    /// Tries once more to write the spool to the store. What remains stays on disk for the next
    /// process.
    pub async fn close(&self) {
        self.flush().await;
        let waiting = self.shared.spool.count_waiting();
        if waiting > 0 {
            tracing::warn!(waiting, "entries for the history stay in the data directory");
        }
        self.shared.store.disconnect();
    }

    async fn flush_if_healthy(&self) {
        if self.warning().is_none() {
            self.flush().await;
        }
    }

    async fn flush(&self) {
        let (waiter, done) = oneshot::channel();
        if self.shared.spool.count_waiting() > 0 && self.requests.send(Some(waiter)).is_ok() {
            let _ = timeout(FLUSH_TIMEOUT, done).await;
        }
    }

    fn wake_writer(&self) {
        self.shared.update_spool_metric();
        // The writer is gone only once the runtime ends, and the entry is on disk by now.
        let _ = self.requests.send(None);
    }
}
