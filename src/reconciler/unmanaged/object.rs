//! A listed object, as it is shown to people and as it is searched for in states.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::engine::ListedObject;
use crate::stack::Unmanaged;
use crate::value::json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    #[serde(rename = "type")]
    pub type_name: String,
    /// The provider's display name for the object, which need not be unique.
    pub name: String,
    /// The object's identity, as an `import` block takes it.
    pub identity: BTreeMap<String, Json>,
}

/// An object that some state may hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub object: Object,
    /// The attributes of the identity that only say where to look, such as a region.
    pub optional: BTreeSet<String>,
    /// The host and the namespace of the provider that listed the object.
    pub publisher: (String, String),
}

impl Object {
    /// A digest that identifies the object, even if its name changes.
    pub fn digest(&self) -> String {
        let text = serde_json::json!([self.type_name, self.identity]).to_string();
        format!("{:.16}", hex::encode(Sha256::digest(text)))
    }

    /// The identity as `key=value` pairs.
    pub fn identity_text(&self) -> String {
        let pair = |(key, value): (&String, &Json)| format!("{key}={}", text_of(value));
        self.identity.iter().map(pair).collect::<Vec<_>>().join(", ")
    }
}

impl Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} ({})", self.type_name, self.name, self.identity_text())
    }
}

/// A string without its quotes, and any other value as JSON.
pub(super) fn text_of(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Candidate {
    pub fn new(listed: &ListedObject) -> Self {
        let parts = listed.identity.entries().into_iter().flatten();
        let given = parts.filter(|(_, value)| !value.is_null());
        let identity = given.map(|(key, value)| (key.to_string(), json::encode_plain(value)));
        let provider = &listed.provider.provider;
        let mut candidate = Self {
            object: Object {
                type_name: listed.type_name.to_string(),
                name: listed.name.clone(),
                identity: identity.collect(),
            },
            optional: listed.optional_in_identity.iter().map(ToString::to_string).collect(),
            publisher: (provider.host.to_string(), provider.namespace.to_string()),
        };
        if candidate.object.name.is_empty() {
            candidate.object.name = candidate.identifiers().join("/");
        }
        candidate
    }

    /// The values of the identity that an import must give or, if none is required, all of them.
    pub(super) fn identifiers(&self) -> Vec<String> {
        let identity = &self.object.identity;
        let has_required = identity.keys().any(|key| !self.optional.contains(key));
        let required =
            identity.iter().filter(|(key, _)| !has_required || !self.optional.contains(*key));
        required.map(|(_, value)| text_of(value)).collect()
    }

    pub fn is_ignored(&self, field: &Unmanaged) -> bool {
        let identifiers = self.identifiers();
        let names: Vec<&str> =
            identifiers.iter().chain([&self.object.name]).map(String::as_str).collect();
        field.ignores(&self.object.type_name, &names)
    }
}
