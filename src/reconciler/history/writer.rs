//! The task that moves entries from the spool to the store, and removes old runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::HistoryError;
use super::health::Health;
use super::spool::Spool;
use super::store::Store;

/// How long the store hides a run that is applying, unless the lease is renewed. After that the run
/// shows as never having ended, even if its process and its spool are gone for good.
const APPLY_LEASE: Duration = Duration::from_secs(60);
const LEASE_RENEWAL_PAUSE: Duration = Duration::from_secs(20);
/// The time between rounds while the store works and nothing happens. Such a round only finds out
/// whether the store still works, and costs an idle daemon more CPU than anything else does.
const IDLE_PAUSE: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const SHORTEST_PRUNE_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PRUNE_PAUSE: Duration = Duration::from_secs(3600);

/// Requests a round of writing. The sender, if any, is told when the round has ended.
pub(super) type Request = Option<oneshot::Sender<()>>;

/// The state that the writer shares with the [`History`](super::History).
pub(super) struct Shared {
    pub spool: Spool,
    pub store: Store,
    pub retention: Duration,
    pub health: Health,
}

impl Shared {
    pub fn update_spool_metric(&self) {
        self.health.set_spooled(self.spool.count_waiting());
    }
}

struct Writer {
    shared: Arc<Shared>,
    /// The ids of the applying runs that the store already has.
    begun: BTreeSet<String>,
    prune_due: Instant,
}

/// Runs the writer until every sender of requests is dropped.
pub(super) async fn run(shared: Arc<Shared>, mut requests: mpsc::UnboundedReceiver<Request>) {
    let mut writer = Writer { shared, begun: BTreeSet::new(), prune_due: Instant::now() };
    let mut due = Instant::now();
    loop {
        let mut received = Vec::new();
        tokio::select! {
            count = requests.recv_many(&mut received, usize::MAX) => if count == 0 { return },
            () = sleep_until(due) => {}
        }
        let outcome = writer.round().await;
        due = match outcome {
            Ok(()) if writer.begun.is_empty() => writer.prune_due.min(Instant::now() + IDLE_PAUSE),
            Ok(()) => writer.prune_due.min(Instant::now() + LEASE_RENEWAL_PAUSE),
            Err(_) => Instant::now() + RETRY_PAUSE,
        };
        writer.shared.update_spool_metric();
        writer.shared.health.record_outcome(outcome);
        for waiter in received.into_iter().flatten() {
            let _ = waiter.send(());
        }
    }
}

impl Writer {
    async fn round(&mut self) -> Result<(), HistoryError> {
        let flushed = self.flush().await;
        if flushed.is_err() {
            self.shared.spool.save_unsaved();
        }
        // Prune even after a failure, since a full store may then accept entries again.
        let pruned = self.prune().await;
        flushed.and(pruned)
    }

    async fn flush(&mut self) -> Result<(), HistoryError> {
        let Shared { spool, store, .. } = &*self.shared;
        store.check().await?;
        for number in spool.waiting() {
            if let Some(entry) = spool.get(number)? {
                store.add(&entry).await?;
            }
            spool.remove(number);
            self.shared.update_spool_metric();
        }

        let applying = spool.applying();
        let runs: Vec<_> = applying.iter().filter_map(|entry| entry.run.as_ref()).collect();
        self.begun.retain(|id| runs.iter().any(|run| run.id == *id));
        for run in runs {
            let hidden_until = Timestamp::now() + APPLY_LEASE;
            if self.begun.contains(&run.id) {
                store.hide(&run.id, hidden_until).await?;
            } else {
                store.begin(run, hidden_until).await?;
                self.begun.insert(run.id.clone());
            }
        }
        Ok(())
    }

    /// Removes one batch of old runs, so that new entries never wait for more than one batch.
    async fn prune(&mut self) -> Result<(), HistoryError> {
        if Instant::now() < self.prune_due {
            return Ok(());
        }
        let retention = self.shared.retention;
        let oldest = Timestamp::now().checked_sub(retention).unwrap_or(Timestamp::MIN);
        let has_more = self.shared.store.prune(oldest).await?;
        if !has_more {
            let pause = (retention / 10).clamp(SHORTEST_PRUNE_PAUSE, LONGEST_PRUNE_PAUSE);
            self.prune_due = Instant::now() + pause;
        }
        Ok(())
    }
}
