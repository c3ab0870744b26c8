//! How a record describes a version of the state, and the instances in which two versions differ.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::address::InstanceAddress;

/// What identifies a version of a stack's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenState {
    /// Where the state is stored. Empty if all that is known about the state is that it had
    /// resources.
    pub identity: String,
    /// The stack's directory, for a stack in `auto` mode that is named after its directory.
    pub directory: Option<String>,
    /// Empty if nothing is stored.
    pub lineage: String,
    pub serial: u64,
    /// A digest of the addresses and ids of the state's objects, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects: Option<String>,
    /// For a state that is found by the stack's name: a digest of the source that it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The id of the last `state rollback`, if the state records one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<String>,
}

/// Some of a state's instances.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Instances {
    #[default]
    Nothing,
    #[serde(rename = "instances")]
    These(BTreeSet<InstanceAddress>),
    /// Any instance may be included, because the previous state is not available to compare with.
    Anything,
}

impl Instances {
    pub fn is_nothing(&self) -> bool {
        *self == Self::Nothing
    }

    pub fn covers(&self, instance: &InstanceAddress) -> bool {
        match self {
            Self::Nothing => false,
            Self::These(instances) => instances.contains(instance),
            Self::Anything => true,
        }
    }

    pub(super) fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::Anything, _) | (_, Self::Nothing) => {}
            (Self::These(instances), Self::These(more)) => instances.extend(more),
            (_, more) => *self = more,
        }
    }
}
