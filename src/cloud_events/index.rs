//! Finds the instances of a state that a record names, without knowing any type of resource.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;

use super::identifier::{Arn, AwsScope, Key, Kind, LONGEST_IDENTIFIER, key_of, resource_path};
use super::record::AuditRecord;
use crate::address::{InstanceAddress, Mode};
use crate::state::{Attributes, State};

/// The attributes by which providers name the object itself. Any other may refer to its parent.
const OWN_ATTRIBUTES: [&str; 4] = ["id", "arn", "name", "self_link"];
/// A value that more instances refer to, such as a region or a network, singles none of them out.
const MOST_REFERRERS: usize = 12;

pub struct Index {
    /// The lineage and serial of the state that it was made from.
    version: (String, u64),
    instances: Vec<(InstanceAddress, Place)>,
    /// Positions in `instances`.
    owners: HashMap<Key, Vec<usize>>,
    referrers: HashMap<Key, Vec<usize>>,
}

/// What an object's own identifiers say of where it is.
enum Place {
    Aws(AwsScope),
    /// It has a whole resource path.
    Path,
    /// It has no qualified identifier. Mostly it is a part of another object, such as a rule.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Match {
    /// The record has one of the instance's own identifiers, and not only one that it refers to.
    pub is_direct: bool,
    /// The record is about this object, and not about another of the same name.
    pub is_certain: bool,
}

impl Index {
    pub fn new(state: &State) -> Self {
        let mut index = Self {
            version: (state.lineage.clone(), state.serial),
            instances: Vec::new(),
            owners: HashMap::new(),
            referrers: HashMap::new(),
        };
        for (address, _, object) in state.objects() {
            if address.deposed.is_none() && address.instance.resource.mode == Mode::Managed {
                index.add(address.instance, &texts(&object.attributes));
            }
        }
        index.referrers.retain(|_, positions| positions.len() <= MOST_REFERRERS);
        index
    }

    pub fn is_of(&self, state: &State) -> bool {
        self.version.0 == state.lineage && self.version.1 == state.serial
    }

    pub fn instance_count(&self) -> usize {
        self.instances.len()
    }

    fn add(&mut self, address: InstanceAddress, texts: &[(String, String)]) {
        let position = self.instances.len();
        let insert = |table: &mut HashMap<Key, Vec<usize>>, text: &str| {
            let positions = table.entry(key_of(text)).or_default();
            if positions.last() != Some(&position) {
                positions.push(position);
            }
        };
        let mut place = Place::Unknown;
        for (attribute, text) in texts {
            if !OWN_ATTRIBUTES.contains(&attribute.as_str()) {
                insert(&mut self.referrers, text);
                continue;
            }
            insert(&mut self.owners, text);
            if let Some(arn) = Arn::parse(text) {
                insert(&mut self.owners, arn.name);
                place = Place::Aws(arn.scope);
            } else if resource_path(text).is_some() {
                place = Place::Path;
            }
        }
        self.instances.push((address, place));
    }

    pub fn find(&self, record: &AuditRecord) -> BTreeMap<&InstanceAddress, Match> {
        let mut matches = BTreeMap::<_, Match>::new();
        for identifier in &record.identifiers {
            let is_meant = |place: &Place| match identifier.kind {
                Kind::Qualified => !place.is_of_another_service_than(record),
                Kind::Name => place.is_reached_by(record),
                Kind::Text => false,
            };
            // The parts of an object have no place of their own, so they share in its doubt.
            let owners = || self.listed(&self.owners, identifier.key);
            let placed = || owners().map(|(_, place)| place).filter(|place| place.is_known());
            let parts_are_meant = placed().next().is_none() || placed().any(is_meant);

            for (address, place) in owners() {
                let found = matches.entry(address).or_default();
                found.is_direct = true;
                found.is_certain |= is_meant(place) && (place.is_known() || parts_are_meant);
            }
            if identifier.kind != Kind::Text {
                for (address, place) in self.listed(&self.referrers, identifier.key) {
                    let found = matches.entry(address).or_default();
                    found.is_certain |= !place.is_known() && parts_are_meant;
                }
            }
        }
        matches
    }

    fn listed<'a>(
        &'a self,
        table: &'a HashMap<Key, Vec<usize>>,
        key: Key,
    ) -> impl Iterator<Item = &'a (InstanceAddress, Place)> {
        table.get(&key).into_iter().flatten().filter_map(|position| self.instances.get(*position))
    }
}

impl Place {
    fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown)
    }

    /// Such a call only mentions the object, as `CreateFunction` does a role.
    fn is_of_another_service_than(&self, record: &AuditRecord) -> bool {
        match (self, &record.scope) {
            // The tagging API acts on the objects of every service.
            (Self::Aws(own), Some(called)) => {
                called.service != "tagging" && !called.has_service_of(own)
            }
            _ => false,
        }
    }

    /// Whether a bare name in the record can only mean the object here that has this name.
    fn is_reached_by(&self, record: &AuditRecord) -> bool {
        match self {
            Self::Aws(scope) => record.scope.as_ref().is_some_and(|it| it.agrees_with(scope)),
            Self::Path => false,
            Self::Unknown => true,
        }
    }
}

/// The attributes that are text or a list of texts, each text with its attribute's name.
fn texts(attributes: &Attributes) -> Vec<(String, String)> {
    let mut texts = Vec::new();
    match attributes {
        Attributes::Flat(flat) => texts.extend(flat.clone()),
        Attributes::Json(raw) => {
            let fields: BTreeMap<String, &RawValue> =
                serde_json::from_str(raw.get()).unwrap_or_default();
            for (name, value) in fields {
                let values: Vec<String> = match value.get().as_bytes().first() {
                    Some(b'"') => serde_json::from_str(value.get()).into_iter().collect(),
                    Some(b'[') => serde_json::from_str(value.get()).unwrap_or_default(),
                    _ => continue,
                };
                texts.extend(values.into_iter().map(|text| (name.clone(), text)));
            }
        }
    }
    texts.retain(|(_, text)| !text.is_empty() && text.len() <= LONGEST_IDENTIFIER);
    texts
}
