//! The field `unmanaged`, which makes a stack look for objects that no state holds.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Pattern, Period};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unmanaged {
    /// The resource types to list, such as aws_s3_bucket.
    #[schemars(length(min = 1))]
    pub types: Vec<String>,
    /// The time between listings.
    #[serde(default = "default_interval")]
    pub interval: Period,
    /// Patterns for the names or identifiers of objects to leave out, in which only * is special.
    /// One that starts with a type and a dot is for that type only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<Pattern>,
}

fn default_interval() -> Period {
    Period(Duration::from_secs(3600))
}

impl Unmanaged {
    /// The types to list: sorted, without duplicates, and in lower case as providers spell them.
    pub fn distinct_types(&self) -> Vec<String> {
        let mut types: Vec<_> = self.types.iter().map(|name| name.trim().to_lowercase()).collect();
        types.sort();
        types.dedup();
        types
    }

    /// Whether an `ignore` pattern matches one of an object's `names`.
    pub fn ignores(&self, type_name: &str, names: &[&str]) -> bool {
        self.ignore.iter().any(|pattern| {
            let for_type = pattern.0.strip_prefix(type_name).and_then(|it| it.strip_prefix('.'));
            let pattern = for_type.map_or_else(|| pattern.clone(), |it| Pattern(it.to_owned()));
            names.iter().any(|name| pattern.fits(name))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_fits_a_name_and_never_just_the_type() {
        let yaml = "{types: [a], ignore: ['AWSServiceRole*', 'aws-*', aws_security_group.default]}";
        let field: Unmanaged = serde_yaml::from_str(yaml).unwrap();
        assert!(field.ignores("aws_iam_role", &["AWSServiceRoleForECS"]));
        assert!(field.ignores("aws_security_group", &["sg-1", "default"]));
        assert!(!field.ignores("aws_iam_role", &["default"]));
        assert!(!field.ignores("aws_iam_role", &["deploy"]));
    }
}
