//! Decides whose change a drift was. Time is an argument.
//!
//! A drift has an author only if each change that reads have shown has a record of its own from the
//! time in which it must have been made, and all records since the first are of one principal.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::record::AuditRecord;
use crate::address::InstanceAddress;
use crate::stack::ChangedBy;

/// How long after a change a read may still show the old value.
const STALE_READS: SignedDuration = SignedDuration::from_secs(60);
/// How far a cloud's clock may be from ours. CloudTrail also gives only whole seconds.
const CLOCK_ERROR: SignedDuration = SignedDuration::from_secs(2);
/// How far back records count for drift that the first check after a start finds.
const BEFORE_FIRST_CHECK: SignedDuration = SignedDuration::from_hours(1);
/// For each instance, of records and of changes within one drift.
const MOST_KEPT: usize = 8;

#[derive(Default)]
pub struct Attribution {
    trails: BTreeMap<InstanceAddress, Trail>,
    /// When the last plan that read every instance began.
    last_whole_read: Option<Timestamp>,
}

/// What one plan has seen.
pub struct Observation<'a> {
    pub started: Timestamp,
    pub finished: Timestamp,
    /// The instances that it read, unless it read all.
    pub only_read: Option<&'a BTreeSet<InstanceAddress>>,
    /// Those whose read failed.
    pub unread: BTreeSet<InstanceAddress>,
    pub drifts: BTreeMap<InstanceAddress, SeenDrift>,
}

pub struct SeenDrift {
    /// Differs after each further change.
    pub version: String,
    /// The daemon that ran the stack before this one had seen drift here too.
    pub is_inherited: bool,
    /// Whom that daemon named, if nothing has changed since.
    pub inherited_author: Option<ChangedBy>,
}

/// What is known of one instance.
#[derive(Default)]
struct Trail {
    /// In the order of their arrival.
    calls: VecDeque<Call>,
    /// The time of the latest call that was dropped to make room for another principal's.
    dropped_rival: Option<Timestamp>,
    /// When the last read began that showed no drift.
    last_clean_read: Option<Timestamp>,
    /// Calls before this belong to an earlier drift or apply.
    settled_until: Option<Timestamp>,
    drift: Option<Drift>,
}

#[derive(Clone)]
struct Call {
    id: String,
    /// Its principal is empty if the record does not tell who called, or when.
    by: ChangedBy,
    usage: Usage,
}

#[derive(Clone, Copy, PartialEq)]
enum Usage {
    New,
    /// It was there when the present drift was last judged.
    Weighed,
    /// It belongs to an earlier drift, and is kept only to recognise a repeat.
    Spent,
}

struct Drift {
    version: String,
    /// The earliest time at which it can have been caused.
    since: Timestamp,
    last_seen: Timestamp,
    changes: Vec<Change>,
    /// Once set, the drift has no author for as long as it lasts.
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
        self.trails.entry(address.clone()).or_default().add(call);
    }

    /// Takes in a plan, and gives the instances whose drift is new or has changed.
    pub fn observe(&mut self, plan: &Observation<'_>) -> Vec<InstanceAddress> {
        let mut changed = Vec::new();
        for (address, seen) in &plan.drifts {
            let trail = self.trails.entry(address.clone()).or_default();
            if trail.note_drift(seen, plan, self.last_whole_read) {
                changed.push(address.clone());
            }
        }
        for (address, trail) in &mut self.trails {
            let was_read = plan.only_read.is_none_or(|read| read.contains(address));
            if was_read && !plan.drifts.contains_key(address) && !plan.unread.contains(address) {
                trail.note_clean(plan.started);
            }
        }
        if plan.only_read.is_none() {
            self.last_whole_read = Some(plan.started);
            self.trails.retain(|_, trail| trail.matters_after(plan.started - STALE_READS));
        }
        changed
    }

    /// Whatever was done to the instance before an apply of it ended, that apply has overwritten.
    pub fn note_applied(&mut self, address: &InstanceAddress, finished: Timestamp) {
        let trail = self.trails.entry(address.clone()).or_default();
        trail.settled_until = trail.settled_until.max(Some(whole_second(finished)));
    }

    pub fn author(&mut self, address: &InstanceAddress) -> Option<ChangedBy> {
        self.trails.get_mut(address)?.author()
    }
}

impl Call {
    fn repeats(&self, other: &Self) -> bool {
        self.id == other.id && self.by == other.by
    }
}

impl Trail {
    fn add(&mut self, call: Call) {
        if self.calls.iter().any(|known| known.repeats(&call)) {
            return;
        }
        if self.calls.len() == MOST_KEPT
            && let Some(dropped) = self.calls.pop_front()
            && dropped.usage != Usage::Spent
            && dropped.by.principal != call.by.principal
        {
            self.dropped_rival = self.dropped_rival.max(Some(dropped.by.time));
        }
        self.calls.push_back(call);
    }

    /// True if the drift is new or has changed.
    fn note_drift(
        &mut self,
        seen: &SeenDrift,
        plan: &Observation<'_>,
        last_whole_read: Option<Timestamp>,
    ) -> bool {
        let latest = plan.finished + CLOCK_ERROR;
        if let Some(drift) = &mut self.drift {
            drift.last_seen = plan.started;
            if drift.version == seen.version {
                return false;
            }
            drift.version.clone_from(&seen.version);
            match drift.changes.last() {
                Some(previous) if drift.changes.len() < MOST_KEPT => {
                    let earliest = previous.latest - CLOCK_ERROR - CLOCK_ERROR;
                    drift.changes.push(Change { earliest, latest, call: None });
                }
                _ => drift.is_disputed = true,
            }
            return true;
        }

        let inherited = seen.inherited_author.clone();
        let earliest = match (&inherited, self.last_clean_read.max(last_whole_read)) {
            (Some(author), _) => author.time,
            (None, Some(clean)) => clean - STALE_READS,
            (None, None) => plan.started - BEFORE_FIRST_CHECK,
        };
        let earliest = earliest.max(self.settled_until.unwrap_or(Timestamp::MIN));
        let call = inherited.map(|by| Call { id: String::new(), by, usage: Usage::Weighed });
        self.drift = Some(Drift {
            version: seen.version.clone(),
            since: earliest,
            last_seen: plan.started,
            is_disputed: seen.is_inherited && call.is_none(),
            changes: vec![Change { earliest, latest, call }],
        });
        true
    }

    fn note_clean(&mut self, read: Timestamp) {
        self.last_clean_read = Some(read);
        let Some(drift) = self.drift.take() else { return };
        self.settled_until = self.settled_until.max(Some(whole_second(drift.last_seen)));
        self.dropped_rival = None;
        for call in self.calls.iter_mut().filter(|call| call.usage == Usage::Weighed) {
            call.usage = Usage::Spent;
        }
    }

    fn matters_after(&self, time: Timestamp) -> bool {
        self.drift.is_some()
            || self.settled_until.max(self.dropped_rival) >= Some(time)
            || self.calls.iter().any(|call| call.by.time >= time)
    }

    fn author(&mut self) -> Option<ChangedBy> {
        let drift = self.drift.as_mut()?;
        let mut candidates = Vec::new();
        for call in self.calls.iter_mut().filter(|call| call.usage != Usage::Spent) {
            call.usage = Usage::Weighed;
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
            || self.dropped_rival >= Some(drift.since);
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
