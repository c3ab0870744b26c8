//! The latest records, kept for a stack that has not read its state yet: after a start, or when the
//! stack has just come from another replica.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::Instant;

use super::record::AuditRecord;
use crate::sync::lock;

const MAX_RECORDS: usize = 1000;
const RETENTION: Duration = Duration::from_secs(10 * 60);

/// A buffer that all stacks of a process share.
#[derive(Default)]
pub struct RecentRecords {
    is_expected: AtomicBool,
    records: Mutex<VecDeque<(Instant, AuditRecord)>>,
}

impl RecentRecords {
    /// Sets whether any feed is configured, and returns the previous value.
    pub fn set_expected(&self, is_expected: bool) -> bool {
        self.is_expected.swap(is_expected, SeqCst)
    }

    /// Whether any feed is configured. If none is, no stack needs an index.
    pub fn is_expected(&self) -> bool {
        self.is_expected.load(SeqCst)
    }

    pub fn add(&self, record: &AuditRecord) {
        let mut records = lock(&self.records);
        if records.len() == MAX_RECORDS {
            records.pop_front();
        }
        records.push_back((Instant::now(), record.clone()));
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&AuditRecord)) {
        for (arrival, record) in lock(&self.records).iter() {
            if arrival.elapsed() < RETENTION {
                visit(record);
            }
        }
    }
}
