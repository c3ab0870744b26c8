//! The field `watch`: the attributes whose change outside of undrift raises an alert.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pattern::UnknownAttribute;
use super::{AttributePath, Pattern};
use crate::address::InstanceAddress;
use crate::engine::Plan;
use crate::value::PathStep;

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

impl Watch {
    /// Fails if the pattern names a resource type in full and lists an attribute that the type
    /// lacks, because a misspelt attribute would never raise an alert.
    pub fn check(&self, plan: &Plan) -> Result<(), UnknownAttribute> {
        for change in plan.changes.iter().filter(|change| !change.before.is_null()) {
            let instance = &change.address.instance;
            let kind = &*instance.resource.type_name;
            let is_named = self.pattern.0.split(['.', '*']).any(|part| part == kind);
            if is_named
                && self.pattern.matches(instance)
                && let Some(name) = self.names().find(|name| change.before.get(name).is_none())
            {
                return Err(UnknownAttribute::new("watch", kind, name));
            }
        }
        Ok(())
    }

    /// The top-level attributes that are watched. A longer path stands for the attribute that it
    /// starts with.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.attributes.iter().filter_map(|path| match path.0.0.first()? {
            PathStep::Attribute(name) => Some(&**name),
            _ => None,
        })
    }
}

pub(super) fn is_watched(watches: &[Watch], address: &InstanceAddress, attribute: &str) -> bool {
    watches.iter().any(|watch| {
        let has_attribute = watch.attributes.is_empty() || watch.names().any(|it| it == attribute);
        has_attribute && watch.pattern.matches(address)
    })
}
