//! Delivers the clouds' audit records to the stacks, and accounts for the reads of a cycle that
//! acts on them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::report::{RunReport, Trigger};
use super::{Reconciler, Refusal};
use crate::address::InstanceAddress;
use crate::cloud_events::{AuditRecord, Inbox, Outcome};
use crate::engine::{Activity, Event, Observer};

impl Reconciler {
    /// Sets whether any feed of audit records is configured. A stack indexes its state only during
    /// a cycle, so the first feed starts a cycle of every stack.
    pub fn expect_cloud_records(&self, is_expected: bool) {
        let was_expected = self.0.recent_records.set_expected(is_expected);
        if is_expected && !was_expected {
            self.0.entries().iter().for_each(|entry| entry.wake(Trigger::Timer));
        }
    }

    /// Offers each record to the stacks, and returns its outcome. Does not wait for the reads that
    /// the records trigger.
    pub fn take_cloud_records(&self, records: &[AuditRecord]) -> Result<Vec<Outcome>, Refusal> {
        if self.is_shutting_down() {
            return Err(Refusal::Unavailable("the daemon is stopping".into()));
        }
        // Add the records to the recent ones before listing the stacks, so that a stack which is
        // added meanwhile still finds them.
        for record in records.iter().filter(|record| !record.is_own()) {
            self.0.recent_records.add(record);
        }
        let entries = self.0.entries();
        let offer = |record: &AuditRecord| {
            if record.is_own() {
                return Outcome::Own;
            }
            let outcomes = entries.iter().map(|entry| entry.inbox.offer(record));
            outcomes.max().unwrap_or(Outcome::Unmatched)
        };
        Ok(records.iter().map(offer).collect())
    }

    pub fn count_cloud_records(&self, outcome: Outcome, count: usize) {
        self.0.metrics.cloud_events.with_label_values(&[outcome.as_str()]).inc_by(count as u64);
    }
}

/// The audit records that one cycle acts on, and the reads that it makes for them.
pub(super) struct CloudCheck {
    pub inbox: Arc<Inbox>,
    /// The instances that records have named, which the cycle must read.
    pub named: BTreeSet<InstanceAddress>,
    reads: AtomicUsize,
}

impl CloudCheck {
    pub fn begin(inbox: &Arc<Inbox>) -> Arc<Self> {
        let named = inbox.begin_cycle();
        Arc::new(Self { inbox: inbox.clone(), named, reads: AtomicUsize::new(0) })
    }

    /// Charges the cycle's reads to the budget for audit records. The plans around an apply are not
    /// charged, because real drift caused them.
    pub fn end(&self, report: &RunReport) {
        let reads = match (report.trigger, &report.apply) {
            (Trigger::CloudEvent, None) => self.reads.load(Relaxed).max(self.named.len()).max(1),
            (Trigger::CloudEvent, Some(_)) => self.named.len(),
            _ => 0,
        };
        self.inbox.end_cycle(reads);
        if let Some(apply) = &report.apply
            && self.inbox.is_in_use()
        {
            let objects = apply.completed().filter_map(|proposal| proposal.subject.object());
            let changed = objects.map(|address| address.instance.clone()).collect();
            self.inbox.record_apply(apply.findings.time..=apply.applied.finished, changed);
        }
    }
}

/// Counts reads as they happen, because a check also reads unnamed objects for which it has no
/// earlier answer.
impl Observer for CloudCheck {
    fn notice(&self, event: Event<'_>) {
        if let Event::Started { activity: Activity::Refresh | Activity::Read, .. } = event {
            self.reads.fetch_add(1, Relaxed);
        }
    }
}
