//! The latest records, for a stack that has yet to read its state: after a start, or when it has
//! just come from another replica.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::Instant;

use super::record::AuditRecord;
use crate::sync::lock;

const MOST_KEPT: usize = 1000;
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);

/// One for all the stacks of a process.
#[derive(Default)]
pub struct RecentRecords {
    is_expected: AtomicBool,
    records: Mutex<VecDeque<(Instant, AuditRecord)>>,
}

impl RecentRecords {
    /// Says whether any feed is configured, and gives what was said before.
    pub fn set_expected(&self, is_expected: bool) -> bool {
        self.is_expected.swap(is_expected, SeqCst)
    }

    /// While it is false, no stack needs an index.
    pub fn is_expected(&self) -> bool {
        self.is_expected.load(SeqCst)
    }

    pub fn add(&self, record: &AuditRecord) {
        let mut records = lock(&self.records);
        if records.len() == MOST_KEPT {
            records.pop_front();
        }
        records.push_back((Instant::now(), record.clone()));
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&AuditRecord)) {
        for (arrival, record) in lock(&self.records).iter() {
            if arrival.elapsed() < KEPT_FOR {
                visit(record);
            }
        }
    }
}
