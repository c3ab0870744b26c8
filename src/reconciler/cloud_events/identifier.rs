//! The identifiers by which states and audit records name an object, normalized for comparison.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::limits::CLOUD_RECORD_IDENTIFIERS;

/// The maximum length of an ARN.
pub const MAX_IDENTIFIER_BYTES: usize = 2048;
/// Suffixes, in the singular, of the names of API parameters that identify an object.
const NAMING_SUFFIXES: [&str; 7] = ["id", "name", "arn", "identifier", "url", "bucket", "resource"];

/// A digest of an identifier, which takes little room and keeps a call's arguments from being
/// stored or passed on.
pub type Key = u64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identifier {
    pub key: Key,
    pub kind: Kind,
}

/// How reliably an identifier names one object, most reliable first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// An ARN or a full resource path, which only one object has.
    Qualified,
    /// A name or an id, which an object of another service or region may have too.
    Name,
    /// Any other text, which may equal an object's name by chance.
    Text,
}

/// Where an AWS object is, or where a call went. A field is empty if it is not known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwsScope {
    pub service: String,
    pub region: String,
    pub account: String,
}

pub struct Arn<'a> {
    pub scope: AwsScope,
    /// The resource's name without its type: `web` for `role/web`.
    pub name: &'a str,
}

impl<'a> Arn<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let parts: Vec<&str> = text.strip_prefix("arn:")?.splitn(5, ':').collect();
        let [_partition, service, region, account, resource] = parts[..] else { return None };
        let scope =
            AwsScope { service: service.into(), region: region.into(), account: account.into() };
        let name = resource.split_once(['/', ':']).map_or(resource, |(_, name)| name);
        Some(Self { scope, name })
    }
}

impl AwsScope {
    pub fn has_service_of(&self, other: &Self) -> bool {
        self.service.is_empty() || other.service.is_empty() || self.service == other.service
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        let agree = |a: &str, b: &str| a.is_empty() || b.is_empty() || a == b;
        self.has_service_of(other)
            && agree(&self.region, &other.region)
            && agree(&self.account, &other.account)
    }
}

/// The normalized path of a Google Cloud or Azure resource, if `text` is such a path.
pub fn resource_path(text: &str) -> Option<String> {
    if text.get(..15).is_some_and(|start| start.eq_ignore_ascii_case("/subscriptions/")) {
        return Some(text.to_lowercase());
    }
    if text.starts_with("projects/") {
        return Some(text.to_owned());
    }
    let (service, _) = text.split_once("/projects/")?;
    service.contains(".googleapis.com").then(|| text[service.len() + 1..].to_owned())
}

pub fn key_of(text: &str) -> Key {
    let path = resource_path(text);
    // A log group's ARN appears both with and without the suffix `:*`.
    let text = path.as_deref().unwrap_or(text.strip_suffix(":*").unwrap_or(text));
    let digest = Sha256::digest(text);
    digest.iter().take(8).fold(0, |key, byte| (key << 8) | Key::from(*byte))
}

/// Gathers the identifiers of one record.
#[derive(Default)]
pub struct Identifiers(BTreeMap<Key, Kind>);

impl Identifiers {
    pub fn add(&mut self, text: &str, kind: Kind) {
        if !text.is_empty() && text.len() <= MAX_IDENTIFIER_BYTES {
            let known = self.0.entry(key_of(text)).or_insert(kind);
            *known = kind.min(*known);
        }
    }

    /// Adds every string in an AWS call's request or response. `field` is the key whose value
    /// `json` is.
    pub fn add_all(&mut self, field: &str, json: &Json) {
        match json {
            Json::String(text) => match Arn::parse(text) {
                Some(arn) => {
                    self.add(text, Kind::Qualified);
                    self.add(arn.name, Kind::Text);
                }
                None if names_an_object(field) => self.add(text, Kind::Name),
                None => self.add(text, Kind::Text),
            },
            Json::Array(items) => items.iter().for_each(|item| self.add_all(field, item)),
            Json::Object(fields) => fields.iter().for_each(|(name, it)| self.add_all(name, it)),
            _ => {}
        }
    }

    /// Returns the identifiers. If there are too many, only the most reliable are kept.
    pub fn finish(self) -> Vec<Identifier> {
        let mut all: Vec<_> =
            self.0.into_iter().map(|(key, kind)| Identifier { key, kind }).collect();
        all.sort_by_key(|identifier| identifier.kind);
        all.truncate(CLOUD_RECORD_IDENTIFIERS);
        all.shrink_to_fit();
        all
    }
}

fn names_an_object(field: &str) -> bool {
    let field = field.to_ascii_lowercase();
    let singular = field.strip_suffix('s').unwrap_or(&field);
    NAMING_SUFFIXES.iter().any(|suffix| singular.ends_with(suffix))
}
