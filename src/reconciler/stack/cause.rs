//! The set of causes that contributed to a change.

use serde::{Deserialize, Serialize};

use super::Cause;

/// A set of causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Cause>", into = "Vec<Cause>")]
pub struct Causes(u8);

impl Causes {
    pub fn contains(self, cause: Cause) -> bool {
        self.0 & bit(cause) != 0
    }

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn with(self, cause: Cause) -> Self {
        Self(self.0 | bit(cause))
    }

    pub fn without(self, cause: Cause) -> Self {
        Self(self.0 & !bit(cause))
    }

    pub fn iter(self) -> impl Iterator<Item = Cause> {
        Cause::ALL.into_iter().filter(move |cause| self.contains(*cause))
    }
}

fn bit(cause: Cause) -> u8 {
    1 << cause as u8
}

impl From<Vec<Cause>> for Causes {
    fn from(causes: Vec<Cause>) -> Self {
        causes.into_iter().fold(Self::default(), Self::with)
    }
}

impl From<Causes> for Vec<Cause> {
    fn from(causes: Causes) -> Self {
        causes.iter().collect()
    }
}
