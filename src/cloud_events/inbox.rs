//! What one stack makes of audit records: reads to make, and authors for the drift that they show.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::attribution::{Attribution, Observation};
use super::index::Index;
use super::read_queue::ReadQueue;
use super::recent::RecentRecords;
use super::record::{AuditRecord, Caller, Outcome};
use crate::address::InstanceAddress;
use crate::stack::ChangedBy;
use crate::state::State;
use crate::sync::lock;

/// Shared by the feeds, which put records in, and the stack's worker.
pub struct Inbox {
    recent: Arc<RecentRecords>,
    contents: Mutex<Contents>,
    arrival: Notify,
}

struct Contents {
    /// None until a plan has been made.
    index: Option<Index>,
    reads: ReadQueue,
    attribution: Attribution,
    last_apply: Option<(RangeInclusive<Timestamp>, BTreeSet<InstanceAddress>)>,
    records_taken: u64,
}

impl Inbox {
    pub fn new(recent: Arc<RecentRecords>) -> Self {
        let contents = Contents {
            index: None,
            reads: ReadQueue::new(Instant::now()),
            attribution: Attribution::default(),
            last_apply: None,
            records_taken: 0,
        };
        Self { recent, contents: Mutex::new(contents), arrival: Notify::new() }
    }

    pub fn is_in_use(&self) -> bool {
        self.recent.is_expected()
    }

    /// Whether it has yet to see a plan.
    pub fn is_new(&self) -> bool {
        lock(&self.contents).index.is_none()
    }

    pub fn offer(&self, record: &AuditRecord) -> Outcome {
        let outcome = lock(&self.contents).take(record);
        if outcome == Outcome::Matched {
            self.arrival.notify_one();
        }
        outcome
    }

    /// Ends when records call for a check, and the budget allows one. Safe to cancel.
    pub async fn due(&self) {
        loop {
            let due = lock(&self.contents).reads.due(Instant::now());
            let Some(due) = due else {
                self.arrival.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                () = sleep_until(due) => return,
                () = self.arrival.notified() => {}
            }
        }
    }

    /// The instances that the cycle which now begins is to read.
    pub fn begin_cycle(&self) -> BTreeSet<InstanceAddress> {
        lock(&self.contents).reads.begin(Instant::now())
    }

    /// `reads` are those that count against the budget.
    pub fn end_cycle(&self, reads: usize) {
        lock(&self.contents).reads.finish(reads, Instant::now());
    }

    /// Takes in a plan of `state`, and gives the author of each drift that has one.
    pub fn observe(
        &self,
        state: &State,
        plan: &Observation<'_>,
    ) -> BTreeMap<InstanceAddress, ChangedBy> {
        self.index(state);
        let mut contents = lock(&self.contents);
        for address in contents.attribution.observe(plan) {
            contents.reads.found_drift(&address);
        }
        let with_author = |address: &InstanceAddress| {
            Some((address.clone(), contents.attribution.author(address)?))
        };
        plan.drifts.keys().filter_map(with_author).collect()
    }

    /// Tells of the stack's own apply, for the records that do not say which program called.
    pub fn note_apply(&self, time: RangeInclusive<Timestamp>, changed: BTreeSet<InstanceAddress>) {
        let mut contents = lock(&self.contents);
        for address in &changed {
            contents.attribution.note_applied(address, *time.end());
        }
        contents.last_apply = Some((time, changed));
    }

    fn index(&self, state: &State) {
        if lock(&self.contents).index.as_ref().is_some_and(|index| index.is_of(state)) {
            return;
        }
        let index = Index::new(state);
        let mut contents = lock(&self.contents);
        contents.reads.set_instance_count(index.instance_count());
        if contents.index.replace(index).is_none() {
            self.recent.for_each(|record| {
                contents.take(record);
            });
        }
    }
}

impl Contents {
    fn take(&mut self, record: &AuditRecord) -> Outcome {
        let Some(index) = &self.index else { return Outcome::Unmatched };
        let matches = index.find(record);
        if matches.is_empty() {
            return Outcome::Unmatched;
        }
        if let (Caller::Unknown, Some(time)) = (record.caller, record.time)
            && let Some((applying, changed)) = &self.last_apply
            && applying.contains(&time)
            && matches.keys().any(|address| changed.contains(*address))
        {
            return Outcome::Own;
        }
        self.records_taken += 1;
        for (address, found) in matches {
            self.reads.add(address, self.records_taken, found.is_direct, Instant::now());
            if found.is_certain {
                self.attribution.add(address, record, Timestamp::now());
            }
        }
        Outcome::Matched
    }
}
