//! Decides who caused a drift. Does not read the clock: time is an argument.
//!
//! A drift has an author only if two things hold. Each change that reads have shown has its own
//! audit record, from the period in which that change must have been made. And all records since
//! the first change name the same principal.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::record::AuditRecord;
use crate::address::InstanceAddress;
use crate::stack::ChangedBy;

/// How long after a change a read may still show the old value.
const STALE_READS: SignedDuration = SignedDuration::from_secs(60);
/// How far a cloud's clock may be from ours. This also covers CloudTrail's rounding to whole
/// seconds.
const CLOCK_ERROR: SignedDuration = SignedDuration::from_secs(2);
/// How far back records count for drift that the first check after a start finds.
const BEFORE_FIRST_CHECK: SignedDuration = SignedDuration::from_hours(1);
/// The most calls kept for one instance, and the most changes tracked within one drift.
const MAX_TRACKED: usize = 8;

#[derive(Default)]
pub struct Attribution {
    histories: BTreeMap<InstanceAddress, InstanceHistory>,
    /// When the last plan that read every instance began.
    last_full_read: Option<Timestamp>,
}

/// What one plan has seen of the instances.
pub struct Observation<'a> {
    pub started: Timestamp,
    pub finished: Timestamp,
    /// The instances that the plan read, or `None` if it read all of them.
    pub only_read: Option<&'a BTreeSet<InstanceAddress>>,
    /// The instances whose read failed.
    pub unread: BTreeSet<InstanceAddress>,
    pub drifts: BTreeMap<InstanceAddress, SeenDrift>,
}

pub struct SeenDrift {
    /// Identifies the drifted values, and so differs after each further change.
    pub version: String,
    /// Whether the daemon that ran the stack before this daemon had also seen drift here.
    pub is_inherited: bool,
    /// The author that the earlier daemon named, if nothing has changed since.
    pub inherited_author: Option<ChangedBy>,
}

/// The recent API calls and the drift of one instance.
#[derive(Default)]
struct InstanceHistory {
    /// The calls, in the order in which their records arrived.
    calls: VecDeque<Call>,
    /// The time of the latest call that was dropped to make room for another principal's.
    dropped_conflicting_call: Option<Timestamp>,
    /// The start of the last read that showed no drift.
    last_clean_read: Option<Timestamp>,
    /// Calls before this time belong to an earlier drift or apply.
    settled_until: Option<Timestamp>,
    drift: Option<Drift>,
}

#[derive(Clone)]
struct Call {
    id: String,
    /// The principal is empty if the record does not tell who called, or when.
    by: ChangedBy,
    usage: Usage,
}

#[derive(Clone, Copy, PartialEq)]
enum Usage {
    New,
    /// The call was considered when the current drift's author was last decided.
    Considered,
    /// The call belongs to an earlier drift, and is kept only to recognize a repeated delivery.
    Consumed,
}

struct Drift {
    version: String,
    /// The earliest time at which the drift can have been caused.
    since: Timestamp,
    last_seen: Timestamp,
    changes: Vec<Change>,
    /// Once this is set, the drift has no author for as long as it lasts.
    is_disputed: bool,
}

/// One change that reads have shown, and the times between which it was made.
struct Change {
    earliest: Timestamp,
    latest: Timestamp,
    call: Option<Call>,
}

impl Attribution {
    pub fn add(&mut self, address: &InstanceAddress, record: &AuditRecord, now: Timestamp) {
        let time = record.time.filter(|time| *time <= now + STALE_READS);
        let by = ChangedBy {
            principal: if time.is_some() { record.principal.clone() } else { String::new() },
            operation: record.operation.clone(),
            time: time.unwrap_or(now),
        };
        let call = Call { id: record.id.clone(), by, usage: Usage::New };
        self.histories.entry(address.clone()).or_default().add(call);
    }

    /// Records what a plan saw, and returns the instances whose drift is new or has changed.
    pub fn observe(&mut self, plan: &Observation<'_>) -> Vec<InstanceAddress> {
        let mut changed = Vec::new();
        for (address, seen) in &plan.drifts {
            let history = self.histories.entry(address.clone()).or_default();
            if history.record_drift(seen, plan, self.last_full_read) {
                changed.push(address.clone());
            }
        }
        for (address, history) in &mut self.histories {
            let was_read = plan.only_read.is_none_or(|read| read.contains(address));
            if was_read && !plan.drifts.contains_key(address) && !plan.unread.contains(address) {
                history.record_clean_read(plan.started);
            }
        }
        if plan.only_read.is_none() {
            self.last_full_read = Some(plan.started);
            self.histories.retain(|_, history| history.matters_after(plan.started - STALE_READS));
        }
        changed
    }

    /// Records an apply of the instance. Calls made before the apply ended no longer count, since
    /// the apply overwrote their effects.
    pub fn note_applied(&mut self, address: &InstanceAddress, finished: Timestamp) {
        let history = self.histories.entry(address.clone()).or_default();
        history.settled_until = history.settled_until.max(Some(whole_second(finished)));
    }

    pub fn author(&mut self, address: &InstanceAddress) -> Option<ChangedBy> {
        self.histories.get_mut(address)?.author()
    }
}

impl Call {
    fn repeats(&self, other: &Self) -> bool {
        self.id == other.id && self.by == other.by
    }
}

impl InstanceHistory {
    fn add(&mut self, call: Call) {
        if self.calls.iter().any(|known| known.repeats(&call)) {
            return;
        }
        if self.calls.len() == MAX_TRACKED
            && let Some(dropped) = self.calls.pop_front()
            && dropped.usage != Usage::Consumed
            && dropped.by.principal != call.by.principal
        {
            self.dropped_conflicting_call =
                self.dropped_conflicting_call.max(Some(dropped.by.time));
        }
        self.calls.push_back(call);
    }

    /// Records drift that a plan saw. Returns true if the drift is new or has changed.
    fn record_drift(
        &mut self,
        seen: &SeenDrift,
        plan: &Observation<'_>,
        last_full_read: Option<Timestamp>,
    ) -> bool {
        let latest = plan.finished + CLOCK_ERROR;
        if let Some(drift) = &mut self.drift {
            drift.last_seen = plan.started;
            if drift.version == seen.version {
                return false;
            }
            drift.version.clone_from(&seen.version);
            match drift.changes.last() {
                Some(previous) if drift.changes.len() < MAX_TRACKED => {
                    let earliest = previous.latest - CLOCK_ERROR - CLOCK_ERROR;
                    drift.changes.push(Change { earliest, latest, call: None });
                }
                _ => drift.is_disputed = true,
            }
            return true;
        }

        let inherited = seen.inherited_author.clone();
        let earliest = match (&inherited, self.last_clean_read.max(last_full_read)) {
            (Some(author), _) => author.time,
            (None, Some(clean)) => clean - STALE_READS,
            (None, None) => plan.started - BEFORE_FIRST_CHECK,
        };
        let earliest = earliest.max(self.settled_until.unwrap_or(Timestamp::MIN));
        let call = inherited.map(|by| Call { id: String::new(), by, usage: Usage::Considered });
        self.drift = Some(Drift {
            version: seen.version.clone(),
            since: earliest,
            last_seen: plan.started,
            is_disputed: seen.is_inherited && call.is_none(),
            changes: vec![Change { earliest, latest, call }],
        });
        true
    }

    fn record_clean_read(&mut self, read: Timestamp) {
        self.last_clean_read = Some(read);
        let Some(drift) = self.drift.take() else { return };
        self.settled_until = self.settled_until.max(Some(whole_second(drift.last_seen)));
        self.dropped_conflicting_call = None;
        for call in self.calls.iter_mut().filter(|call| call.usage == Usage::Considered) {
            call.usage = Usage::Consumed;
        }
    }

    fn matters_after(&self, time: Timestamp) -> bool {
        self.drift.is_some()
            || self.settled_until.max(self.dropped_conflicting_call) >= Some(time)
            || self.calls.iter().any(|call| call.by.time >= time)
    }

    fn author(&mut self) -> Option<ChangedBy> {
        let drift = self.drift.as_mut()?;
        let mut candidates = Vec::new();
        for call in self.calls.iter_mut().filter(|call| call.usage != Usage::Consumed) {
            call.usage = Usage::Considered;
            if call.by.time >= drift.since {
                candidates.push(call.clone());
            }
        }
        candidates.sort_by_key(|call| call.by.time);

        let assigned: Vec<Call> = drift.changes.iter().filter_map(|it| it.call.clone()).collect();
        let principals: BTreeSet<&str> =
            candidates.iter().chain(&assigned).map(|call| call.by.principal.as_str()).collect();
        drift.is_disputed |= principals.len() > 1
            || principals.contains("")
            || self.dropped_conflicting_call >= Some(drift.since);
        if drift.is_disputed {
            return None;
        }

        candidates.retain(|call| !assigned.iter().any(|other| other.repeats(call)));
        for change in drift.changes.iter_mut().filter(|change| change.call.is_none()) {
            let fits = |call: &Call| (change.earliest..=change.latest).contains(&call.by.time);
            let position = candidates.iter().rposition(fits)?;
            change.call = Some(candidates.remove(position));
        }
        Some(drift.changes.last()?.call.as_ref()?.by.clone())
    }
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
