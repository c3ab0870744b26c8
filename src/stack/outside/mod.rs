//! Changes that were made by hand, and that no plan undoes.
//!
//! The state cannot tell of them for long, since every apply stores what was read. So the record
//! tracks each such attribute, with a digest of the value that it should have.

mod digest;
mod noise;
mod reading;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::digest::ValueDigest;
pub use self::noise::Noise;
use self::reading::Origin;
pub use self::reading::{Readings, read_attributes};
use super::{AttributePath, Pattern};
use crate::address::InstanceAddress;
use crate::engine::Plan;
use crate::value::PathStep;

/// A record must fit in a Secret. Watched attributes are the last to be left out.
const MOST_TRACKED: usize = 2000;

/// Attributes whose change outside of undrift raises an alert, though no plan undoes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    /// A pattern for the address, in which only * is special.
    #[serde(rename = "match")]
    pub pattern: Pattern,
    /// Top-level attributes, such as managed_policy_arns. By default all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<AttributePath>,
}

/// An object that was changed outside of undrift, in a way that no plan undoes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutsideChange {
    /// The resource instance.
    pub address: String,
    /// The names of the attributes that have changed.
    pub attributes: Vec<String>,
}

/// An attribute that has another value than it should.
#[derive(Clone, Debug, PartialEq)]
pub struct ChangedAttribute {
    pub address: String,
    pub name: String,
    pub is_watched: bool,
    /// Differs after each further change, and tells nothing of the value.
    pub version: String,
}

/// The attributes of which the state alone would give a wrong account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TrackedAttributes(Vec<Tracked>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tracked {
    address: InstanceAddress,
    attribute: String,
    /// Of the value that it would have if nobody had changed it by hand.
    expected: ValueDigest,
    /// Of the value that was last read.
    seen: ValueDigest,
    /// Of the value that the state had then.
    stored: ValueDigest,
}

impl Watch {
    /// A pattern that spells a resource's type out may list only attributes of that type, since a
    /// misspelt one would never alert.
    pub fn check(&self, plan: &Plan) -> Result<(), String> {
        for change in plan.changes.iter().filter(|change| !change.before.is_null()) {
            let instance = &change.address.instance;
            let kind = &*instance.resource.type_name;
            let is_named = self.pattern.0.split(['.', '*']).any(|part| part == kind);
            if is_named
                && self.pattern.matches(instance)
                && let Some(name) = self.names().find(|name| change.before.get(name).is_none())
            {
                return Err(format!("watch: {kind} has no attribute {name:?}"));
            }
        }
        Ok(())
    }

    /// A longer path stands for the attribute that it starts with.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.attributes.iter().filter_map(|path| match path.0.0.first()? {
            PathStep::Attribute(name) => Some(&**name),
            _ => None,
        })
    }
}

fn is_watched(watches: &[Watch], address: &InstanceAddress, attribute: &str) -> bool {
    watches.iter().any(|watch| {
        let has_attribute = watch.attributes.is_empty() || watch.names().any(|it| it == attribute);
        has_attribute && watch.pattern.matches(address)
    })
}

impl TrackedAttributes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In the order of their addresses.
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

    /// Makes the values that were last read the ones to compare with.
    pub(super) fn accept(&mut self) {
        for tracked in &mut self.0 {
            tracked.expected = tracked.seen;
        }
    }

    /// Takes in what a plan has read. What it has no reading for belongs to an object that is gone.
    pub(super) fn update(&mut self, readings: &Readings) {
        let known: BTreeMap<_, _> =
            self.0.iter().map(|it| ((&it.address, &*it.attribute), it)).collect();
        let (mut watched, mut others) = (Vec::new(), Vec::new());
        for reading in &readings.0 {
            let address = reading.moved_from.as_ref().unwrap_or(&reading.address);
            let next = track(known.get(&(address, &*reading.attribute)).copied(), reading);
            if reading.is_watched { watched.extend(next) } else { others.extend(next) }
        }
        let mut all: Vec<_> = watched.into_iter().chain(others).take(MOST_TRACKED).collect();
        all.sort_by(|a, b| (&a.address, &a.attribute).cmp(&(&b.address, &b.attribute)));
        self.0 = all;
    }
}

/// What to remember of an attribute after a reading, if anything.
fn track(known: Option<&Tracked>, reading: &reading::Reading) -> Option<Tracked> {
    let (stored, read) = (reading.stored, reading.read);
    let expected = known.map_or(stored, |tracked| tracked.expected);
    let seen = known.map_or(stored, |tracked| tracked.seen);
    // Only a watched change outlasts the storing of its value.
    let is_alerting = reading.is_watched && seen != expected;
    // A value may also go back to what an unrefreshed state has, which is a change like any other.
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
    let (address, attribute) = (reading.address.clone(), reading.attribute.clone());
    Some(Tracked { address, attribute, expected, seen, stored })
}

/// One for each object. `attributes` are in the order of their addresses.
pub fn by_object<'a>(attributes: impl Iterator<Item = &'a ChangedAttribute>) -> Vec<OutsideChange> {
    let mut changes: Vec<OutsideChange> = Vec::new();
    for ChangedAttribute { address, name, .. } in attributes {
        match changes.last_mut() {
            Some(last) if last.address == *address => last.attributes.push(name.clone()),
            _ => changes
                .push(OutsideChange { address: address.clone(), attributes: vec![name.clone()] }),
        }
    }
    changes
}
