//! Asks every stack's state which of some objects it holds.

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
use crate::reconcile::Reconciler;
use crate::reconcile::entry::Entry;
use crate::reconcile::reconciler::Shared;
use crate::stack::{Phase, Reason};
use crate::state::State;
use crate::sync::lock;
use crate::unmanaged::{Candidate, Freshness, Gap, Holdings, HoldingsQuery, Matcher};

/// How long to wait for a stack's first cycle, or for the end of a run that holds its lock.
const RUN_WAIT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_secs(1);
/// For all of this replica's states together.
const READ_TIME: Duration = Duration::from_secs(30);
const CONCURRENT_READS: usize = 16;

const UNREADABLE: &str = "cannot be read";
const IN_USE: &str = "is being changed by a run";

/// The states of all stacks, wherever they run.
#[async_trait]
pub trait AllStates: Send + Sync {
    async fn holdings(&self, query: &HoldingsQuery) -> Holdings;
}

impl Reconciler {
    /// For the stacks that run here.
    pub async fn holdings(&self, query: &HoldingsQuery) -> Holdings {
        self.0.holdings(query).await
    }
}

impl Shared {
    /// Removes the objects that a state holds, and gives the states that may hold more.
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
    /// If the state cannot be had, what it held when it was last read is still subtracted.
    async fn ask(&self, entry: &Entry, query: &HoldingsQuery, matcher: &Matcher<'_>) -> Holdings {
        let mut holdings = Holdings { stacks: [entry.name.clone()].into(), ..Holdings::default() };
        let state = timeout_at(self.started + READ_TIME, self.state(entry)).await;
        let state = match state.unwrap_or(Err(UNREADABLE)) {
            Ok(state) => state,
            Err(problem) => {
                holdings.gaps.insert(query.gap(&entry.name, problem));
                entry.listings.last_cycle().state.unwrap_or_default()
            }
        };
        holdings.held = matcher.held_by(&state, query.is_other_tenant(&entry.name));
        holdings
    }

    /// The error completes "the state of STACK". The backend's own is in that stack's status.
    async fn state(&self, entry: &Entry) -> Result<Arc<State>, &'static str> {
        let mut cycles = entry.listings.last_cycle.subscribe();
        if timeout_at(self.started + RUN_WAIT, cycles.wait_for(Option::is_some)).await.is_err() {
            return Err("awaits that stack's first cycle");
        }
        if entry.peek(|view| view.reason == Some(Reason::StateLost)) {
            return Err("is not the one that was known");
        }
        let last = entry.listings.last_cycle();
        if let Some(state) = &last.state
            && last.has_read_state
            && self.freshness == Freshness::LastCycle
        {
            return Ok(state.clone());
        }
        let store = lock(&entry.store).clone().ok_or(UNREADABLE)?;
        while self.is_in_use(entry, &store).await? {
            if self.started.elapsed() >= RUN_WAIT {
                return Err(IN_USE);
            }
            sleep(LOCK_POLL).await;
        }
        let _turn = self.turns.acquire().await;
        let record = entry.record.get().await.map_err(|_| UNREADABLE)?;
        // The results of a run that died may be only in its journal.
        if store.needs_recovery().await.map_err(|_| UNREADABLE)? {
            return Err("lacks the results of a run that was cut short");
        }
        let state = store.read().await.map_err(|_| UNREADABLE)?.unwrap_or_default();
        if let Some(known) = record.state().filter(|known| !known.lineage.is_empty()) {
            if state.lineage.is_empty() {
                return Err("is missing");
            }
            if state.lineage != known.lineage || state.serial < known.serial {
                return Err("is not the one that was known");
            }
        }
        Ok(Arc::new(state))
    }

    /// A run creates objects before it stores them.
    async fn is_in_use(&self, entry: &Entry, store: &Store) -> Result<bool, &'static str> {
        if entry.peek(|view| view.status.phase == Phase::Applying) {
            return Ok(true);
        }
        let _turn = self.turns.acquire().await;
        Ok(matches!(store.holder().await.map_err(|_| UNREADABLE)?, Holder::Somebody(_)))
    }
}
