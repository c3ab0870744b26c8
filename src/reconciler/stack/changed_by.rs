//! Who made a change outside of undrift, according to a cloud's audit record.

use std::fmt::{self, Display};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedBy {
    /// The user or role, as the cloud names it.
    pub principal: String,
    /// The call that they made, such as PutBucketAcl.
    pub operation: String,
    /// When they made it.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
}

impl Display for ChangedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} at {:.0})", self.principal, self.operation, self.time)
    }
}
