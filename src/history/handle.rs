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

const USUAL_RETENTION: Duration = Duration::from_secs(90 * 24 * 3600);
/// How long a query, or the daemon's end, waits for the spool to reach the store.
const DELIVERY_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct HistoryOptions {
    /// Without one, the store is a SQLite file in the data directory.
    pub url: Option<PostgresUrl>,
    pub retention: Duration,
}

impl Default for HistoryOptions {
    fn default() -> Self {
        Self { url: None, retention: USUAL_RETENTION }
    }
}

pub struct History {
    shared: Arc<Shared>,
    requests: mpsc::UnboundedSender<Request>,
    /// By stack, the conditions that this process has passed on. They spare the spool a file for
    /// each check. The store compares again, since it also knows those of earlier processes.
    passed_on: Mutex<HashMap<String, Conditions>>,
    /// By stack, the run that was applying when an earlier process died.
    unfinished: Mutex<HashMap<String, Run>>,
}

impl History {
    /// Needs a runtime. A store that cannot be reached is no error here.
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
        shared.show_spooled();
        let (requests, received) = mpsc::unbounded_channel();
        tokio::spawn(writer::run(shared.clone(), received));
        let unfinished = unfinished.into_iter().map(|run| (run.stack.clone(), run)).collect();
        Ok(Self {
            shared,
            requests,
            passed_on: Mutex::default(),
            unfinished: Mutex::new(unfinished),
        })
    }

    /// Returns once the entry is on disk, unless it has nothing new.
    pub fn record(&self, entry: Entry) {
        let spool = &self.shared.spool;
        let is_unchanged = {
            let mut passed_on = lock(&self.passed_on);
            let known = passed_on.entry(entry.stack.clone()).or_default();
            let updated = known.updated(&entry.conditions);
            std::mem::replace(known, updated) == *known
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

    /// Keeps a run whatever came before it, in place of any with its id.
    pub fn put(&self, run: Run) {
        let stack = run.stack.clone();
        let conditions = Conditions::default();
        self.shared.spool.add(Entry { stack, kind: EntryKind::Acted, run: Some(run), conditions });
        self.wake_writer();
    }

    /// Keeps a run as it was when it began to apply. False if it has not begun to.
    pub fn abandon(&self, id: &str) -> bool {
        let was_applying = self.shared.spool.abandon(id);
        if was_applying {
            self.wake_writer();
        }
        was_applying
    }

    /// For a stack that is gone, or that another replica may run for a while.
    pub fn forget_conditions(&self, stack: &str) {
        lock(&self.passed_on).remove(stack);
    }

    pub fn take_unfinished(&self, stack: &str) -> Option<Run> {
        lock(&self.unfinished).remove(stack)
    }

    /// Newest first. While the store works, they include all that has been recorded here.
    pub async fn runs(&self, query: &Query) -> Result<Vec<Run>, HistoryError> {
        self.catch_up().await;
        self.shared.store.runs(query, Timestamp::now()).await
    }

    /// The names of the stacks that have runs.
    pub async fn stacks(&self) -> Result<Vec<String>, HistoryError> {
        self.catch_up().await;
        self.shared.store.stacks().await
    }

    /// Whether other replicas have the same store.
    pub fn is_shared(&self) -> bool {
        self.shared.store.is_shared()
    }

    /// Why the store takes no runs, if it does not.
    pub fn warning(&self) -> Option<String> {
        self.shared.health.warning()
    }

    /// Tries once more to deliver what waits. The rest stays on disk for the next process.
    pub async fn close(&self) {
        self.deliver().await;
        let waiting = self.shared.spool.count_waiting();
        if waiting > 0 {
            tracing::warn!(waiting, "entries for the history stay in the data directory");
        }
        self.shared.store.disconnect();
    }

    async fn catch_up(&self) {
        if self.warning().is_none() {
            self.deliver().await;
        }
    }

    async fn deliver(&self) {
        let (waiter, done) = oneshot::channel();
        if self.shared.spool.count_waiting() > 0 && self.requests.send(Some(waiter)).is_ok() {
            let _ = timeout(DELIVERY_TIME, done).await;
        }
    }

    fn wake_writer(&self) {
        self.shared.show_spooled();
        // The writer is gone only once the runtime ends, and the entry is on disk by now.
        let _ = self.requests.send(None);
    }
}
