//! Finds the instances of a state that an audit record names, without knowledge of any resource
//! type.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;

use super::identifier::{Arn, AwsScope, Key, Kind, MAX_IDENTIFIER_BYTES, key_of, resource_path};
use super::record::AuditRecord;
use crate::address::{InstanceAddress, Mode};
use crate::state::{Attributes, State};

/// The attributes by which providers identify the object itself. Other attributes may refer to its
/// parent.
const OWN_ATTRIBUTES: [&str; 4] = ["id", "arn", "name", "self_link"];
/// A value that more instances than this refer to, such as a region or a network, is not indexed,
/// since it singles out none of them.
const MAX_REFERRERS: usize = 12;

pub struct Index {
    /// The lineage and serial of the state that the index was built from.
    version: (String, u64),
    instances: Vec<(InstanceAddress, Location)>,
    /// For each identifier, the positions in `instances` of the objects that it identifies.
    owners: HashMap<Key, Vec<usize>>,
    /// For each identifier, the positions in `instances` of the objects that refer to it.
    referrers: HashMap<Key, Vec<usize>>,
}

/// Where an object is, according to its own identifiers.
enum Location {
    Aws(AwsScope),
    /// The object has a full resource path.
    Path,
    /// The object has no qualified identifier. Usually it is a part of another object, such as a
    /// rule.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Match {
    /// Whether the record has one of the instance's own identifiers, and not only an identifier
    /// that the instance refers to.
    pub is_direct: bool,
    /// Whether the record is certainly about this object, and not about another of the same name.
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
                index.add(address.instance, &string_attributes(&object.attributes));
            }
        }
        index.referrers.retain(|_, positions| positions.len() <= MAX_REFERRERS);
        index
    }

    pub fn is_of(&self, state: &State) -> bool {
        self.version.0 == state.lineage && self.version.1 == state.serial
    }

    pub fn instance_count(&self) -> usize {
        self.instances.len()
    }

    fn add(&mut self, address: InstanceAddress, strings: &[(String, String)]) {
        let position = self.instances.len();
        let insert = |table: &mut HashMap<Key, Vec<usize>>, text: &str| {
            let positions = table.entry(key_of(text)).or_default();
            if positions.last() != Some(&position) {
                positions.push(position);
            }
        };
        let mut location = Location::Unknown;
        for (attribute, text) in strings {
            if !OWN_ATTRIBUTES.contains(&attribute.as_str()) {
                insert(&mut self.referrers, text);
                continue;
            }
            insert(&mut self.owners, text);
            if let Some(arn) = Arn::parse(text) {
                insert(&mut self.owners, arn.name);
                location = Location::Aws(arn.scope);
            } else if resource_path(text).is_some() {
                location = Location::Path;
            }
        }
        self.instances.push((address, location));
    }

    pub fn find(&self, record: &AuditRecord) -> BTreeMap<&InstanceAddress, Match> {
        let mut matches = BTreeMap::<_, Match>::new();
        for identifier in &record.identifiers {
            let is_certain_at = |location: &Location| match identifier.kind {
                Kind::Qualified => !location.is_in_other_service(record),
                Kind::Name => location.is_in_scope_of(record),
                Kind::Text => false,
            };
            // A part of an object has no location of its own, so its match is only as certain as
            // the match of the object.
            let owners = || self.lookup(&self.owners, identifier.key);
            let located =
                || owners().map(|(_, location)| location).filter(|location| location.is_known());
            let parts_are_certain = located().next().is_none() || located().any(is_certain_at);

            for (address, location) in owners() {
                let found = matches.entry(address).or_default();
                found.is_direct = true;
                found.is_certain |=
                    is_certain_at(location) && (location.is_known() || parts_are_certain);
            }
            if identifier.kind != Kind::Text {
                for (address, location) in self.lookup(&self.referrers, identifier.key) {
                    let found = matches.entry(address).or_default();
                    found.is_certain |= !location.is_known() && parts_are_certain;
                }
            }
        }
        matches
    }

    fn lookup<'a>(
        &'a self,
        table: &'a HashMap<Key, Vec<usize>>,
        key: Key,
    ) -> impl Iterator<Item = &'a (InstanceAddress, Location)> {
        table.get(&key).into_iter().flatten().filter_map(|position| self.instances.get(*position))
    }
}

impl Location {
    fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown)
    }

    /// Whether the call went to another service. Such a call only mentions the object, as
    /// `CreateFunction` mentions a role.
    fn is_in_other_service(&self, record: &AuditRecord) -> bool {
        match (self, &record.scope) {
            // The tagging API acts on the objects of every service.
            (Self::Aws(own), Some(called)) => {
                called.service != "tagging" && !called.has_service_of(own)
            }
            _ => false,
        }
    }

    /// Whether a bare name in the record can only mean the object of that name at this location.
    fn is_in_scope_of(&self, record: &AuditRecord) -> bool {
        match self {
            Self::Aws(scope) => record.scope.as_ref().is_some_and(|it| it.agrees_with(scope)),
            Self::Path => false,
            Self::Unknown => true,
        }
    }
}

/// The strings in the attributes that are a string or a list of strings, each with its attribute's
/// name.
fn string_attributes(attributes: &Attributes) -> Vec<(String, String)> {
    let mut strings = Vec::new();
    match attributes {
        Attributes::Flat(flat) => strings.extend(flat.clone()),
        Attributes::Json(raw) => {
            let fields: BTreeMap<String, &RawValue> =
                serde_json::from_str(raw.get()).unwrap_or_default();
            for (name, value) in fields {
                let values: Vec<String> = match value.get().as_bytes().first() {
                    Some(b'"') => serde_json::from_str(value.get()).into_iter().collect(),
                    Some(b'[') => serde_json::from_str(value.get()).unwrap_or_default(),
                    _ => continue,
                };
                strings.extend(values.into_iter().map(|text| (name.clone(), text)));
            }
        }
    }
    strings.retain(|(_, text)| !text.is_empty() && text.len() <= MAX_IDENTIFIER_BYTES);
    strings
}
