//! Extracts from a plan the value of each attribute that differs from the state or is tracked, and
//! works out what changed it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value as Json;

use super::digest::{normalised, value_digest};
use crate::address::{InstanceAddress, Mode};
use crate::engine::{Change, Drift, Plan};
use crate::stack::tracked::{Origin, Reading, Readings, ValueDigest};
use crate::stack::watch::{Watch, is_watched};
use crate::stack::{Action, Proposal, Record};
use crate::value::Value;
use crate::value::json::encode_plain;

/// The attributes by which one resource names another.
const IDENTIFIERS: [&str; 4] = ["id", "arn", "name", "self_link"];

/// Returns a reading for each attribute that has drifted or is tracked. If `plan` follows an apply,
/// `applied` are that apply's changes.
pub fn read_attributes(
    plan: &Plan,
    record: &Record,
    watches: &[Watch],
    applied: &[&Proposal],
) -> Readings {
    let mut tracked: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for it in &record.outside().0 {
        tracked.entry(&it.address).or_default().insert(it.attribute.clone(), it.seen);
    }
    if tracked.is_empty() && plan.drift.is_empty() {
        return Readings::default();
    }
    let reader = Reader::new(plan, record, watches, applied);
    let mut readings = Vec::new();
    for change in plan.changes.iter().filter(|change| is_existing_object(change)) {
        let address = change.previous_address.as_ref().unwrap_or(&change.address.instance);
        readings.extend(reader.read_object(change, &tracked.remove(address).unwrap_or_default()));
    }
    Readings(readings)
}

fn is_existing_object(change: &Change) -> bool {
    change.address.instance.resource.mode == Mode::Managed
        && change.address.deposed.is_none()
        && !change.before.is_null()
}

struct Reader<'a> {
    record: &'a Record,
    plan: &'a Plan,
    watches: &'a [Watch],
    drift: HashMap<&'a InstanceAddress, &'a Drift>,
    applied: HashMap<&'a InstanceAddress, &'a Proposal>,
    /// For each string, the objects that have it in a top-level attribute.
    objects_by_string: HashMap<&'a str, Vec<&'a Change>>,
}

impl<'a> Reader<'a> {
    fn new(
        plan: &'a Plan,
        record: &'a Record,
        watches: &'a [Watch],
        applied: &[&'a Proposal],
    ) -> Self {
        let mut objects_by_string: HashMap<_, Vec<_>> = HashMap::new();
        for change in plan.changes.iter().filter(|change| is_existing_object(change)) {
            let attributes = change.before.parts();
            let listed = attributes.flat_map(|it| std::iter::once(it).chain(it.parts()));
            for text in listed.filter_map(Value::as_str).filter(|text| !text.is_empty()) {
                objects_by_string.entry(text).or_default().push(change);
            }
        }
        let by_instance = |it: &&'a Proposal| Some((&it.subject.object()?.instance, *it));
        Self {
            record,
            plan,
            watches,
            drift: plan.drift.iter().map(|drift| (&drift.address, drift)).collect(),
            applied: applied.iter().filter_map(by_instance).collect(),
            objects_by_string,
        }
    }

    fn read_object(
        &self,
        change: &Change,
        tracked: &BTreeMap<String, ValueDigest>,
    ) -> Vec<Reading> {
        let address = &change.address.instance;
        let drift = self.drift.get(address);
        let drifted = drift.map(|drift| drift.changed_attributes()).unwrap_or_default();
        let mut names: BTreeSet<&str> = drifted.iter().map(|name| &**name).collect();
        names.extend(tracked.keys().map(String::as_str));

        let mut readings = Vec::new();
        for name in names {
            let read = attribute(&change.before, name);
            let stored = match drift {
                Some(drift) if drifted.iter().any(|it| &**it == name) => {
                    attribute(&drift.before, name)
                }
                _ => read.clone(),
            };
            let known = tracked.get(name).copied();
            if known.is_none() && normalised(&stored) == normalised(&read) {
                continue;
            }
            let is_watched = is_watched(self.watches, address, name);
            let read_digest = value_digest(&read, self.record);
            let stored_digest = value_digest(&stored, self.record);
            let origin = if change.unread {
                Origin::Unread
            } else if self.has_just_set(address, name) {
                // The apply has set the attribute, so any earlier outside change is over.
                continue;
            } else if is_planned(change, name, is_watched) {
                Origin::PlannedChange
            } else if self.may_be_side_effect(change, is_watched) {
                Origin::OwnApply
            } else if self.is_declared_elsewhere(change, &stored, &read) {
                Origin::OtherResource
            } else {
                Origin::Outside
            };
            readings.push(Reading {
                address: address.clone(),
                moved_from: change.previous_address.clone(),
                attribute: name.to_owned(),
                stored: stored_digest,
                read: read_digest,
                known: known.unwrap_or(stored_digest),
                is_watched,
                origin,
            });
        }
        readings
    }

    /// Whether the apply has created the object, or has set the attribute and stored the result.
    fn has_just_set(&self, address: &InstanceAddress, name: &str) -> bool {
        let Some(proposal) = self.applied.get(address) else { return false };
        let is_set = matches!(proposal.action, Action::Create | Action::Replace)
            || proposal.attributes.iter().any(|it| it == name);
        let drifted = self.drift.get(address).map(|drift| drift.changed_attributes());
        is_set && !drifted.unwrap_or_default().iter().any(|it| &**it == name)
    }

    /// Whether the apply may have changed the attribute as a side effect. Someone else may change
    /// an object while an apply runs, so a watched attribute is attributed to the apply only if the
    /// apply changed this object, changed an object that refers to it, or deleted anything.
    fn may_be_side_effect(&self, change: &Change, is_watched: bool) -> bool {
        if self.applied.is_empty() {
            return false;
        }
        let was_applied = |it: &Change| self.applied.contains_key(&it.address.instance);
        !is_watched
            || was_applied(change)
            || self.referring_to(change).any(was_applied)
            || self.applied.values().any(|proposal| proposal.action.is_destructive())
    }

    /// The other objects that hold an identifier of this one.
    fn referring_to<'s>(&'s self, change: &'s Change) -> impl Iterator<Item = &'s Change> {
        let identifiers = IDENTIFIERS.iter().filter_map(|name| change.before.get(name)?.as_str());
        let objects_by_string =
            identifiers.filter_map(|text| self.objects_by_string.get(text)).flatten();
        objects_by_string.copied().filter(|other| other.address != change.address)
    }

    /// Whether other resources declare every element that the attribute gained. This recognises
    /// values that an earlier apply left unrefreshed in the state, whoever ran it.
    fn is_declared_elsewhere(&self, change: &Change, stored: &Json, read: &Json) -> bool {
        let (stored, read) = (elements(stored), elements(read));
        if !stored.iter().all(|element| read.contains(element)) {
            return false;
        }
        let block = change.address.instance.config();
        let mut declared = BTreeSet::new();
        for other in self.referring_to(change).filter(|other| !other.is_effective()) {
            let object = self.plan.prior.object(&other.address);
            if object.is_some_and(|object| object.dependencies.contains(&block)) {
                // Use the other object's stored value: what was changed by hand is not declared.
                let drift = self.drift.get(&other.address.instance);
                let value = drift.map_or(&other.before, |drift| &drift.before);
                collect_texts(&plain(value), &mut declared);
            }
        }
        let is_declared = |element: &Json| {
            let mut texts = BTreeSet::new();
            collect_texts(element, &mut texts);
            !texts.is_empty() && texts.is_subset(&declared)
        };
        let gained: Vec<_> = read.iter().filter(|element| !stored.contains(element)).collect();
        !gained.is_empty() && gained.into_iter().all(is_declared)
    }
}

/// Whether the plan's change accounts for the attribute. A change that undoes drift also accounts
/// for unwatched attributes that moved with the drift, such as a version number.
fn is_planned(change: &Change, name: &str, is_watched: bool) -> bool {
    let is_set = change.after.get(name).is_some_and(|after| {
        after.is_wholly_known() && plain(after) != attribute(&change.before, name)
    });
    change.is_effective() && (is_set || (change.drifted && !is_watched))
}

fn plain(value: &Value) -> Json {
    encode_plain(&value.unmarked_deep())
}

pub(super) fn attribute(object: &Value, name: &str) -> Json {
    object.get(name).map(plain).unwrap_or_default()
}

fn elements(value: &Json) -> Vec<Json> {
    match normalised(value) {
        Some(Json::Array(items)) => items,
        other => other.into_iter().collect(),
    }
}

fn collect_texts(value: &Json, texts: &mut BTreeSet<String>) {
    match value {
        Json::String(_) => texts.extend(normalised(value).map(|text| text.to_string())),
        Json::Array(items) => items.iter().for_each(|item| collect_texts(item, texts)),
        Json::Object(entries) => entries.values().for_each(|item| collect_texts(item, texts)),
        _ => {}
    }
}
