//! Distinguishes a value that someone has changed from noise: a value that differs at every read.

use std::collections::{BTreeMap, BTreeSet};

use super::digest::value_digest;
use super::reading::attribute;
use crate::address::InstanceAddress;
use crate::engine::Plan;
use crate::stack::Record;
use crate::stack::tracked::{Origin, Reading, Readings, ValueDigest};

/// A value that has changed in this many consecutive plans is noise, even if two reads within one
/// second agree on it. This rule does not apply to watched attributes.
const NOISY_AFTER: u8 = 3;

/// The values that recent plans have read. Kept in memory only, and safe to lose.
#[derive(Default)]
pub struct Noise(BTreeMap<(InstanceAddress, String), LastRead>);

#[derive(Clone, Copy)]
struct LastRead {
    value: ValueDigest,
    /// The number of consecutive plans in which the value has changed.
    moves: u8,
    is_noise: bool,
}

impl Noise {
    /// The objects with a new value, which a second read has to confirm.
    pub fn unconfirmed(&self, readings: &Readings) -> BTreeSet<InstanceAddress> {
        let is_unconfirmed = |reading: &&Reading| {
            let moves = self.moves(reading);
            moves > 0 && (reading.is_watched || moves < NOISY_AFTER)
        };
        let outside = readings.0.iter().filter(|reading| reading.origin == Origin::Outside);
        outside.filter(is_unconfirmed).map(|reading| reading.address.clone()).collect()
    }

    /// Marks the readings that are noise. `second` is a plan that has read the unconfirmed objects again.
    pub fn mark(&mut self, readings: &mut Readings, second: Option<&Plan>, record: &Record) {
        let mut last_reads = BTreeMap::new();
        for reading in &mut readings.0 {
            let again = second.and_then(|plan| plan.change(&reading.address.current()));
            let again = again.filter(|change| !change.unread && !change.before.is_null());
            let value = again.map_or(reading.read, |change| {
                value_digest(&attribute(&change.before, &reading.attribute), record)
            });
            let moved_at_once = value != reading.read;
            let moves = if moved_at_once { NOISY_AFTER } else { self.moves(reading) };
            let is_noise = moved_at_once || (moves >= NOISY_AFTER && !reading.is_watched);
            if is_noise && reading.origin == Origin::Outside {
                reading.origin = Origin::Noise;
            }
            last_reads.insert(key(reading), LastRead { value, moves, is_noise });
        }
        self.0 = last_reads;
    }

    /// Like [`Noise::mark`], for a plan that reused earlier reads for most values. A reused value
    /// cannot have changed, so it stays noise if it was noise before.
    pub fn mark_partial(
        &mut self,
        readings: &mut Readings,
        second: Option<&Plan>,
        record: &Record,
    ) {
        let before = self.0.clone();
        self.mark(readings, second, record);
        for reading in &mut readings.0 {
            let key = key(reading);
            if let Some(last) = before.get(&key).filter(|last| last.value == reading.read) {
                if last.is_noise && reading.origin == Origin::Outside {
                    reading.origin = Origin::Noise;
                }
                self.0.insert(key, *last);
            }
        }
    }

    fn moves(&self, reading: &Reading) -> u8 {
        let first = LastRead { value: reading.known, moves: 0, is_noise: false };
        let last = self.0.get(&key(reading)).copied().unwrap_or(first);
        if last.value == reading.read { 0 } else { last.moves.saturating_add(1) }
    }
}

fn key(reading: &Reading) -> (InstanceAddress, String) {
    (reading.address.clone(), reading.attribute.clone())
}
