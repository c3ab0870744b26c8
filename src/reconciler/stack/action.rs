//! The action and the cause of a change, as rules match them and statuses show them.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
    Import,
    Move,
    Forget,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Drift,
    Config,
    Data,
}

impl Action {
    pub const ALL: [Self; 7] = [
        Self::Create,
        Self::Update,
        Self::Replace,
        Self::Delete,
        Self::Import,
        Self::Move,
        Self::Forget,
    ];

    /// The basic action that this one counts as: create, update, replace or delete.
    pub fn class(self) -> Self {
        match self {
            Self::Import | Self::Move => Self::Update,
            Self::Forget => Self::Delete,
            other => other,
        }
    }

    pub fn is_destructive(self) -> bool {
        matches!(self.class(), Self::Replace | Self::Delete)
    }
}

impl Cause {
    pub const ALL: [Self; 3] = [Self::Drift, Self::Config, Self::Data];
}

impl Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
