//! Deserializes string fields that YAML may have typed as numbers or booleans.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value as Json;

/// Accepts a number or a boolean as a string, because YAML gives those types to unquoted text.
fn text<E: de::Error>(scalar: Json) -> Result<String, E> {
    match scalar {
        Json::String(text) => Ok(text),
        Json::Bool(_) | Json::Number(_) => Ok(scalar.to_string()),
        _ => Err(E::custom("expected a string")),
    }
}

pub(super) fn scalar<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Option::<Json>::deserialize(from)?.map(text).transpose()
}

pub(super) fn scalars<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let entries = BTreeMap::<String, Json>::deserialize(from)?;
    entries.into_iter().map(|(name, value)| Ok((name, text(value)?))).collect()
}
