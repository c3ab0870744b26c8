//! How a spec names resources and their attributes.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::address::{InstanceAddress, InstanceKey};
use crate::value::{Path, PathStep};

// Text in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Pattern(pub String);

impl Pattern {
    /// Whether the pattern matches an instance. A pattern that matches a resource matches each of
    /// its instances.
    pub fn matches(&self, address: &InstanceAddress) -> bool {
        self.fits(address)
            || (address.key != InstanceKey::None && self.fits(address.resource_address()))
    }

    /// Whether the pattern matches the whole of `text`.
    pub fn fits(&self, text: impl Display) -> bool {
        let text = text.to_string();
        let Some((head, rest)) = self.0.split_once('*') else { return self.0 == text };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = text.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
        let find_all = |text| {
            middle.split('*').try_fold(text, |text: &str, part| Some(text.split_once(part)?.1))
        };
        between.and_then(find_all).is_some()
    }
}

// `tags.Owner`, `tags["kubernetes.io/name"]` or `rule[0].port`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub struct AttributePath(#[schemars(with = "String")] pub Path);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an attribute such as size, tags.Owner or rule[0].port")]
pub struct InvalidAttributePath {
    text: String,
}

impl TryFrom<String> for AttributePath {
    type Error = InvalidAttributePath;

    fn try_from(text: String) -> Result<Self, InvalidAttributePath> {
        let mut steps = Vec::new();
        let dotted = format!(".{text}");
        let mut rest = dotted.as_str();
        while !rest.is_empty() {
            let Some((step, after)) = first_step(rest) else {
                return Err(InvalidAttributePath { text });
            };
            steps.push(step);
            rest = after;
        }
        Ok(Self(Path(steps)))
    }
}

fn first_step(text: &str) -> Option<(PathStep, &str)> {
    if let Some(text) = text.strip_prefix("[\"") {
        let (key, rest) = text.split_once("\"]")?;
        return Some((PathStep::Key(key.into()), rest));
    }
    if let Some(text) = text.strip_prefix('[') {
        let (index, rest) = text.split_once(']')?;
        return Some((PathStep::Index(index.parse().ok()?), rest));
    }
    let text = text.strip_prefix('.')?;
    let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    let step = name.parse().map_or_else(|_| PathStep::Attribute(name.into()), PathStep::Index);
    (!name.is_empty() && !name.contains(['*', ']', '"'])).then_some((step, rest))
}

impl From<AttributePath> for String {
    fn from(path: AttributePath) -> Self {
        path.0.to_string()
    }
}

/// A field of the spec lists an attribute that a resource type lacks.
#[derive(Debug, thiserror::Error)]
#[error("{field}: {type_name} has no attribute {attribute:?}")]
pub struct UnknownAttribute {
    field: &'static str,
    type_name: String,
    attribute: String,
}

impl UnknownAttribute {
    pub(super) fn new(field: &'static str, type_name: &str, attribute: &str) -> Self {
        Self { field, type_name: type_name.to_owned(), attribute: attribute.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_special() {
        for (pattern, address, expected) in [
            ("aws_db_instance.*", "aws_db_instance.main", true),
            ("aws_db_instance.*", "module.db.aws_db_instance.main", false),
            ("*aws_db_instance.*", "module.db.aws_db_instance.main", true),
            ("a.b[0]", "a.b[0]", true),
            ("a.b[0]", "a.b0", false),
            ("a.b[0]", "a.b[1]", false),
            ("a.b", "a.b[\"x\"]", true),
            ("a.?", "a.b", false),
            ("a.b*b", "a.b", false),
            ("module.*.a.*[1]", "module.m[\"k\"].a.b[1]", true),
        ] {
            let found = Pattern(pattern.into()).matches(&address.parse().unwrap());
            assert_eq!(found, expected, "{pattern} on {address}");
        }
    }

    #[test]
    fn an_attribute_path_takes_dots_keys_and_indexes() {
        let parse = |text: &str| AttributePath::try_from(text.to_owned()).map(String::from);
        for good in ["size", "tags.Owner", "tags[\"a.b/c\"]", "rule[0].port"] {
            assert_eq!(parse(good).as_deref(), Ok(good));
        }
        for bad in ["", "a..b", "a[", "a[x]", "tags.*", "a[0]b"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
