//! A keyed digest of an attribute's value, which ignores the different ways in which providers
//! spell an empty value.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::stack::Record;
use crate::stack::tracked::ValueDigest;

pub fn value_digest(value: &Json, record: &Record) -> ValueDigest {
    let elements = match normalised(value) {
        None => Vec::new(),
        Some(Json::Array(items)) => items,
        Some(Json::Object(entries)) => {
            entries.into_iter().map(|(key, value)| vec![key.into(), value].into()).collect()
        }
        Some(scalar) => vec![scalar],
    };
    let digest = |element: &Json| {
        let hex = format!("{:.16}", record.digest(element));
        u64::from_str_radix(&hex, 16).unwrap_or_default()
    };
    ValueDigest::sum_of(elements.iter().map(digest))
}

/// Puts a value in a canonical form. Returns `None` for null, and for the zero values that
/// providers read back in its place.
pub fn normalised(value: &Json) -> Option<Json> {
    match value {
        Json::Null | Json::Bool(false) => None,
        Json::Number(number) if number.as_f64() == Some(0.0) => None,
        Json::String(text) if text.is_empty() => None,
        // Providers reformat a JSON document when they read it.
        Json::String(text) if let Ok(mut document @ Json::Object(_)) = text.parse::<Json>() => {
            document.sort_all_objects();
            Some(document.to_string().into())
        }
        Json::Array(items) => {
            let mut items: Vec<_> = items.iter().filter_map(normalised).collect();
            items.sort_by_cached_key(Json::to_string);
            (!items.is_empty()).then(|| items.into())
        }
        Json::Object(entries) => {
            let set = entries.iter().filter_map(|(key, it)| Some((key.clone(), normalised(it)?)));
            let sorted: BTreeMap<_, _> = set.collect();
            (!sorted.is_empty()).then(|| Json::Object(sorted.into_iter().collect()))
        }
        other => Some(other.clone()),
    }
}
