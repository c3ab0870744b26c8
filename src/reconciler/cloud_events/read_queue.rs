//! Schedules the reads that audit records call for. An instance is read once for any number of
//! records, and again while no drift shows, within a budget of reads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::address::InstanceAddress;
use crate::limits::CLOUD_READS_PER_MINUTE;

/// A short delay, so that the records of one action share a check.
const BATCH_DELAY: Duration = Duration::from_millis(100);
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The pauses before each further read, since a cloud may not show a change at once.
const RETRY_DELAYS: [Duration; 4] = [
    Duration::from_secs(2),
    Duration::from_secs(5),
    Duration::from_secs(15),
    Duration::from_secs(40),
];
/// Once the budget is spent, a check waits until it can make this many reads.
const SMALLEST_BATCH: usize = 25;
/// The share of the budget that one read uses, as time.
const READ_COST: Duration = Duration::from_millis(60_000 / CLOUD_READS_PER_MINUTE as u64);

/// The pending reads. There is at most one for each instance, however many records come.
pub struct ReadQueue {
    waiting: BTreeMap<InstanceAddress, Read>,
    /// The reads of the running cycle.
    running: BTreeMap<InstanceAddress, Read>,
    /// How many reads may be made at once after an idle period.
    capacity: usize,
    /// When the reads made so far will have been paid for, at `READ_COST` each.
    paid_until: Instant,
    next_check: Instant,
}

#[derive(Clone, Copy)]
struct Read {
    due: Instant,
    retries: usize,
    /// The number of the record that calls for this read, or `None` if several records do.
    record: Option<u64>,
    /// Whether a record named the instance itself, and not only something that it refers to.
    is_direct: bool,
}

impl ReadQueue {
    pub fn new(now: Instant) -> Self {
        Self {
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            capacity: CLOUD_READS_PER_MINUTE,
            paid_until: now,
            next_check: now,
        }
    }

    /// Sizes the budget so that a burst may read each of the stack's instances once.
    pub fn set_instance_count(&mut self, count: usize) {
        self.capacity = count.max(CLOUD_READS_PER_MINUTE);
    }

    pub fn add(&mut self, address: &InstanceAddress, record: u64, is_direct: bool, now: Instant) {
        let mut read = Read { due: now + BATCH_DELAY, retries: 0, record: Some(record), is_direct };
        if let Some(earlier) = self.waiting.get(address) {
            read.due = read.due.min(earlier.due);
            read.is_direct |= earlier.is_direct;
            read.record = None;
        }
        self.waiting.insert(address.clone(), read);
    }

    /// When the next check should begin, if any read is pending.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let first = self.waiting.values().map(|read| read.due).min()?;
        // The budget is a token bucket kept as a time: wait until it has room for the batch. The
        // capacity is never below `SMALLEST_BATCH`.
        let batch = self.waiting.len().min(SMALLEST_BATCH);
        let debt = self.paid_until.saturating_duration_since(now);
        let affordable = now + debt.saturating_sub(cost(self.capacity - batch));
        Some(first.max(affordable).max(self.next_check))
    }

    /// Returns the instances that a cycle should read. If the budget is short, first reads go
    /// before retries, and older reads before newer.
    pub fn begin(&mut self, now: Instant) -> BTreeSet<InstanceAddress> {
        // A first read joins any cycle. A retry joins only when it is nearly due.
        let may_join = |read: &Read| read.retries == 0 || read.due <= now + BATCH_DELAY;
        let mut due: Vec<_> = self.waiting.iter().filter(|(_, read)| may_join(read)).collect();
        due.sort_by_key(|(_, read)| (read.retries, read.due));
        let debt = self.paid_until.saturating_duration_since(now);
        let allowed = cost(self.capacity).saturating_sub(debt).as_millis() / READ_COST.as_millis();
        let chosen = due.into_iter().take(usize::try_from(allowed).unwrap_or(usize::MAX));
        self.running = chosen.map(|(address, read)| (address.clone(), *read)).collect();
        self.waiting.retain(|address, _| !self.running.contains_key(address));
        self.running.keys().cloned().collect()
    }

    /// Ends the retries of an instance that has shown new drift, and of the instances that the same
    /// record matched only indirectly.
    pub fn found_drift(&mut self, address: &InstanceAddress) {
        if let Some(Read { record: Some(record), .. }) = self.running.remove(address) {
            self.running.retain(|_, read| read.is_direct || read.record != Some(record));
        }
    }

    /// Ends a cycle that made this many reads because of records, and schedules the retries.
    pub fn finish(&mut self, reads: usize, now: Instant) {
        if reads > 0 {
            self.paid_until = self.paid_until.max(now) + cost(reads);
            self.next_check = now + MIN_CHECK_INTERVAL;
        }
        for (address, read) in std::mem::take(&mut self.running) {
            if let Some(pause) = RETRY_DELAYS.get(read.retries) {
                let retry = Read { due: now + *pause, retries: read.retries + 1, ..read };
                self.waiting.entry(address).or_insert(retry);
            }
        }
    }
}

fn cost(reads: usize) -> Duration {
    READ_COST.saturating_mul(u32::try_from(reads).unwrap_or(u32::MAX))
}
