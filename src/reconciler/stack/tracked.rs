//! What the record keeps about attributes that were changed outside of undrift, and how the
//! readings from a plan update that.
//!
//! The state does not show such a change for long, because every apply stores what was read. So the
//! record tracks each changed attribute, with a digest of the value that it should have.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::watch::{Watch, is_watched};
use crate::address::InstanceAddress;

/// The most attributes that a record tracks, because it must fit in a Secret. Watched attributes
/// are the last to be left out.
const MAX_TRACKED: usize = 2000;

/// An attribute whose value differs from the expected one.
#[derive(Clone, Debug, PartialEq)]
pub struct ChangedAttribute {
    pub address: String,
    pub name: String,
    pub is_watched: bool,
    /// Changes with each further change of the value, and reveals nothing about it.
    pub version: String,
}

/// The attributes whose outside changes cannot be worked out from the state alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TrackedAttributes(pub(super) Vec<Tracked>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tracked {
    pub address: InstanceAddress,
    pub attribute: String,
    /// The value that the attribute would have if nobody had changed it by hand.
    expected: ValueDigest,
    /// The value that was last read.
    pub seen: ValueDigest,
    /// The value that the state had at that read.
    stored: ValueDigest,
}

#[derive(Clone, Debug, Default)]
pub struct Readings(pub(super) Vec<Reading>);

#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub address: InstanceAddress,
    pub moved_from: Option<InstanceAddress>,
    pub attribute: String,
    pub stored: ValueDigest,
    pub read: ValueDigest,
    /// The value that the record last saw, or `stored` if the attribute is not tracked.
    pub known: ValueDigest,
    pub is_watched: bool,
    pub origin: Origin,
}

/// What accounts for the value that was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The read failed.
    Unread,
    /// The value differs at every read.
    Noise,
    /// The plan has a change for the attribute, and so already reports it.
    PlannedChange,
    /// The value changed during the apply that this plan follows.
    OwnApply,
    /// Every element that the value gained is declared by a resource that refers to this object,
    /// such as an attachment.
    OtherResource,
    /// Nothing else explains the value, so someone changed it outside of undrift.
    Outside,
}

impl TrackedAttributes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the attributes that differ from their expected values, sorted by address.
    pub fn changed(&self, watches: &[Watch]) -> Vec<ChangedAttribute> {
        let changed = self.0.iter().filter(|tracked| tracked.seen != tracked.expected);
        let describe = |tracked: &Tracked| ChangedAttribute {
            address: tracked.address.to_string(),
            name: tracked.attribute.clone(),
            is_watched: is_watched(watches, &tracked.address, &tracked.attribute),
            version: tracked.seen.to_string(),
        };
        changed.map(describe).collect()
    }

    /// Accepts the values that were last read as the expected ones.
    pub(super) fn accept(&mut self) {
        for tracked in &mut self.0 {
            tracked.expected = tracked.seen;
        }
    }

    /// Updates the tracked attributes from a plan's readings. An attribute without a reading
    /// belongs to an object that is gone, and is dropped.
    pub(super) fn update(&mut self, readings: &Readings) {
        let known: BTreeMap<_, _> =
            self.0.iter().map(|it| ((&it.address, &*it.attribute), it)).collect();
        let mut watched = Vec::new();
        let mut others = Vec::new();
        for reading in &readings.0 {
            let address = reading.moved_from.as_ref().unwrap_or(&reading.address);
            let next = track(known.get(&(address, &*reading.attribute)).copied(), reading);
            if reading.is_watched { watched.extend(next) } else { others.extend(next) }
        }
        let mut all: Vec<_> = watched.into_iter().chain(others).take(MAX_TRACKED).collect();
        all.sort_by(|a, b| (&a.address, &a.attribute).cmp(&(&b.address, &b.attribute)));
        self.0 = all;
    }
}

/// Returns what to remember about an attribute after a reading, or `None` to stop tracking it.
fn track(known: Option<&Tracked>, reading: &Reading) -> Option<Tracked> {
    let stored = reading.stored;
    let read = reading.read;
    let expected = known.map_or(stored, |tracked| tracked.expected);
    let seen = known.map_or(stored, |tracked| tracked.seen);
    // Only a change to a watched attribute is still reported once the state has stored its value.
    let is_alerting = reading.is_watched && seen != expected;
    // A value may also return to the one in an unrefreshed state. That counts as a change like any
    // other.
    let is_newly_stored = read == stored && known.is_none_or(|tracked| tracked.stored != stored);
    let (expected, seen) = match reading.origin {
        Origin::Unread => known.map(|_| (expected, seen))?,
        Origin::Noise if is_alerting => (expected, seen),
        Origin::Noise => return None,
        Origin::PlannedChange if seen == expected => known.map(|_| (expected, seen))?,
        _ if is_newly_stored && !is_alerting => return None,
        _ if read == stored && !reading.is_watched => return None,
        Origin::OwnApply if read == expected => (read, read),
        Origin::OwnApply => (expected.moved_like(seen, read), read),
        Origin::OtherResource if seen == expected || expected == stored => (read, read),
        Origin::OtherResource | Origin::PlannedChange | Origin::Outside => (expected, read),
    };
    if seen == expected && seen == stored && reading.origin != Origin::Unread {
        return None;
    }
    Some(Tracked {
        address: reading.address.clone(),
        attribute: reading.attribute.clone(),
        expected,
        seen,
        stored,
    })
}

/// The sum of the digests of a collection's elements, so that adding one and taking another away
/// give the same result in either order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ValueDigest(u64);

impl ValueDigest {
    pub fn sum_of(element_digests: impl Iterator<Item = u64>) -> Self {
        Self(element_digests.fold(0, u64::wrapping_add))
    }

    /// Returns the digest that this value would have after gaining and losing the same elements
    /// that turned `from` into `to`.
    pub fn moved_like(self, from: Self, to: Self) -> Self {
        Self(self.0.wrapping_sub(from.0).wrapping_add(to.0))
    }
}

impl Display for ValueDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
