//! Asks every stack's state which of the listed objects it holds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use crate::backend::{Holder, Store};
use crate::engine::ListedObject;
use crate::reconcile::{Entry, Reconciler, Shared};
use crate::stack::{Phase, Reason};
use crate::state::State;
use crate::sync::lock;
use crate::unmanaged::{Candidate, Freshness, Gap, Holdings, HoldingsQuery, Matcher};

/// How long to wait for a stack's first cycle, or for the end of a run that holds its lock.
const RUN_WAIT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_secs(1);
/// The time allowed for reading all of this replica's states.
const READ_TIME: Duration = Duration::from_secs(30);
const CONCURRENT_READS: usize = 16;

/// Why a stack's state cannot be relied on. Each message completes "the state of STACK". A
/// backend's own error is in that stack's status.
#[derive(Debug, thiserror::Error)]
enum StateProblem {
    #[error("cannot be read")]
    Unreadable,
    #[error("is being changed by a run")]
    InUse,
    #[error("awaits that stack's first cycle")]
    NoCycleYet,
    #[error("is not the one that was known")]
    Unexpected,
    #[error("lacks the results of a run that was cut short")]
    NeedsRecovery,
    #[error("is missing")]
    Missing,
}

/// The states of all stacks, wherever they run.
#[async_trait]
pub trait AllStates: Send + Sync {
    async fn holdings(&self, query: &HoldingsQuery) -> Holdings;
}

impl Reconciler {
    /// Which candidates the states of this replica's stacks hold.
    pub async fn holdings(&self, query: &HoldingsQuery) -> Holdings {
        self.0.holdings(query).await
    }
}

impl Shared {
    /// Removes the objects that any state holds, and returns the states that could not be checked.
    pub(super) async fn subtract_states(
        &self,
        stack: &str,
        objects: &mut Vec<ListedObject>,
        freshness: Freshness,
    ) -> BTreeSet<Gap> {
        let candidates = objects.iter().map(Candidate::new).collect();
        let query = HoldingsQuery { stack: stack.to_owned(), candidates, freshness };
        let holdings = match self.all_states.get().and_then(|states| states.upgrade()) {
            Some(states) => states.holdings(&query).await,
            None => self.holdings(&query).await,
        };
        remove_held(objects, &holdings.held);
        holdings.gaps
    }

    async fn holdings(&self, query: &HoldingsQuery) -> Holdings {
        let matcher = Matcher::new(&query.candidates);
        let reader = StateReader {
            freshness: query.freshness,
            started: Instant::now(),
            turns: Semaphore::new(CONCURRENT_READS),
        };
        let entries = self.entries();
        let mut all = Holdings::default();
        let asked: Vec<_> = entries.iter().map(|it| reader.ask(it, query, &matcher)).collect();
        for holdings in join_all(asked).await {
            all.add(holdings);
        }
        if self.metrics.discovery_errors.get() > 0 || self.has_unscanned_sets.load(SeqCst) {
            all.gaps.insert(Gap::of_discovery());
        }
        all
    }
}

pub(super) fn remove_held(objects: &mut Vec<ListedObject>, held: &BTreeSet<usize>) {
    let numbered = std::mem::take(objects).into_iter().enumerate();
    objects.extend(numbered.filter(|(position, _)| !held.contains(position)).map(|(_, it)| it));
}

struct StateReader {
    freshness: Freshness,
    started: Instant,
    turns: Semaphore,
}

impl StateReader {
    /// Which candidates one stack's state holds. If the state cannot be read, its last known
    /// version is used.
    async fn ask(&self, entry: &Entry, query: &HoldingsQuery, matcher: &Matcher<'_>) -> Holdings {
        let mut holdings = Holdings { stacks: [entry.name.clone()].into(), ..Holdings::default() };
        let state = timeout_at(self.started + READ_TIME, self.state(entry)).await;
        let state = match state.unwrap_or(Err(StateProblem::Unreadable)) {
            Ok(state) => state,
            Err(problem) => {
                holdings.gaps.insert(query.gap(&entry.name, &problem.to_string()));
                entry.listings.last_cycle().state.unwrap_or_default()
            }
        };
        holdings.held = matcher.held_by(&state, query.is_other_tenant(&entry.name));
        holdings
    }

    async fn state(&self, entry: &Entry) -> Result<Arc<State>, StateProblem> {
        let mut cycles = entry.listings.last_cycle.subscribe();
        if timeout_at(self.started + RUN_WAIT, cycles.wait_for(Option::is_some)).await.is_err() {
            return Err(StateProblem::NoCycleYet);
        }
        if entry.peek(|view| view.reason == Some(Reason::StateLost)) {
            return Err(StateProblem::Unexpected);
        }
        let last = entry.listings.last_cycle();
        if let Some(state) = &last.state
            && last.has_read_state
            && self.freshness == Freshness::LastCycle
        {
            return Ok(state.clone());
        }
        let store = lock(&entry.store).clone().ok_or(StateProblem::Unreadable)?;
        while self.is_in_use(entry, &store).await? {
            if self.started.elapsed() >= RUN_WAIT {
                return Err(StateProblem::InUse);
            }
            sleep(LOCK_POLL).await;
        }
        let _turn = self.turns.acquire().await;
        let record = entry.record.get().await.map_err(|_| StateProblem::Unreadable)?;
        // The results of a run that died may be only in its journal.
        if store.needs_recovery().await.map_err(|_| StateProblem::Unreadable)? {
            return Err(StateProblem::NeedsRecovery);
        }
        let state = store.read().await.map_err(|_| StateProblem::Unreadable)?.unwrap_or_default();
        if let Some(known) = record.state().filter(|known| !known.lineage.is_empty()) {
            if state.lineage.is_empty() {
                return Err(StateProblem::Missing);
            }
            if state.lineage != known.lineage || state.serial < known.serial {
                return Err(StateProblem::Unexpected);
            }
        }
        Ok(Arc::new(state))
    }

    /// Whether a run is in progress. The state is then incomplete, because a run creates objects
    /// before it stores them.
    async fn is_in_use(&self, entry: &Entry, store: &Store) -> Result<bool, StateProblem> {
        if entry.peek(|view| view.status.phase == Phase::Applying) {
            return Ok(true);
        }
        let _turn = self.turns.acquire().await;
        Ok(matches!(
            store.holder().await.map_err(|_| StateProblem::Unreadable)?,
            Holder::Somebody(_)
        ))
    }
}
