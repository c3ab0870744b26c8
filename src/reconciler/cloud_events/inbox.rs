//! One stack's use of audit records: the reads that they call for, and the authors of the drift
//! that those reads show.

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

/// Shared between the feeds, which add records, and the stack's worker.
pub struct Inbox {
    recent: Arc<RecentRecords>,
    contents: Mutex<Contents>,
    arrival: Notify,
}

struct Contents {
    /// `None` until a plan has been made.
    index: Option<Index>,
    reads: ReadQueue,
    attribution: Attribution,
    last_apply: Option<(RangeInclusive<Timestamp>, BTreeSet<InstanceAddress>)>,
    records_accepted: u64,
}

impl Inbox {
    pub fn new(recent: Arc<RecentRecords>) -> Self {
        let contents = Contents {
            index: None,
            reads: ReadQueue::new(Instant::now()),
            attribution: Attribution::default(),
            last_apply: None,
            records_accepted: 0,
        };
        Self { recent, contents: Mutex::new(contents), arrival: Notify::new() }
    }

    pub fn is_in_use(&self) -> bool {
        self.recent.is_expected()
    }

    /// Whether the inbox has not seen a plan yet.
    pub fn is_new(&self) -> bool {
        lock(&self.contents).index.is_none()
    }

    pub fn offer(&self, record: &AuditRecord) -> Outcome {
        let outcome = lock(&self.contents).accept(record);
        if outcome == Outcome::Matched {
            self.arrival.notify_one();
        }
        outcome
    }

    /// Returns once records call for a check and the read budget allows it. Cancel safe.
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

    /// The instances that the cycle now beginning should read.
    pub fn begin_cycle(&self) -> BTreeSet<InstanceAddress> {
        lock(&self.contents).reads.begin(Instant::now())
    }

    /// Ends a cycle. `reads` is the number of its reads that count against the budget.
    pub fn end_cycle(&self, reads: usize) {
        lock(&self.contents).reads.finish(reads, Instant::now());
    }

    /// Records a plan of `state`, and returns the author of each drift whose author is known.
    pub fn observe(
        &self,
        state: &State,
        plan: &Observation<'_>,
    ) -> BTreeMap<InstanceAddress, ChangedBy> {
        self.update_index(state);
        let mut contents = lock(&self.contents);
        for address in contents.attribution.observe(plan) {
            contents.reads.found_drift(&address);
        }
        let with_author = |address: &InstanceAddress| {
            Some((address.clone(), contents.attribution.author(address)?))
        };
        plan.drifts.keys().filter_map(with_author).collect()
    }

    /// Records the stack's own apply, so that it is recognized in records that do not say which
    /// program called.
    pub fn record_apply(
        &self,
        time: RangeInclusive<Timestamp>,
        changed: BTreeSet<InstanceAddress>,
    ) {
        let mut contents = lock(&self.contents);
        for address in &changed {
            contents.attribution.note_applied(address, *time.end());
        }
        contents.last_apply = Some((time, changed));
    }

    fn update_index(&self, state: &State) {
        if lock(&self.contents).index.as_ref().is_some_and(|index| index.is_of(state)) {
            return;
        }
        let index = Index::new(state);
        let mut contents = lock(&self.contents);
        contents.reads.set_instance_count(index.instance_count());
        if contents.index.replace(index).is_none() {
            self.recent.for_each(|record| {
                contents.accept(record);
            });
        }
    }
}

impl Contents {
    fn accept(&mut self, record: &AuditRecord) -> Outcome {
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
        self.records_accepted += 1;
        for (address, found) in matches {
            self.reads.add(address, self.records_accepted, found.is_direct, Instant::now());
            if found.is_certain {
                self.attribution.add(address, record, Timestamp::now());
            }
        }
        Outcome::Matched
    }
}
