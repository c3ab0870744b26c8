//! Why a drifted value is not kept. No reason quotes a value or a line of the source.

use serde::{Deserialize, Serialize};

use crate::limits::KEEP_PLANS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Reason {
    #[error("it is sensitive, and a secret is never written into a patch")]
    Sensitive,
    #[error("the line to edit in {0} also holds a sensitive value")]
    SensitiveLine(String),
    #[error("a patch cannot place the edit in {0} without showing a line that may be sensitive")]
    SensitiveContext(String),
    #[error("it is computed by the expression at {0}")]
    Computed(String),
    #[error("it is computed by the provider")]
    ComputedByProvider,
    #[error("it is set in a remote module, {0}")]
    RemoteModule(String),
    #[error("it is set in {0}, which is generated, or outside the stack's source")]
    NotInSource(String),
    #[error("it is set in {0}, which is not saved as UTF-8")]
    NotUtf8(String),
    #[error("var.{0} gets its value from the stack's settings or environment, not from a file")]
    GivenByStack(String),
    #[error("a block would have to be added or removed at {0}, which is JSON")]
    JsonBlock(String),
    #[error("the object was deleted; to keep that, remove its block")]
    Deleted,
    #[error("the object could not be read")]
    Unread,
    #[error("a change of the configuration that is not applied yet also sets it")]
    AlsoEdited,
    #[error("the value is shared with other instances: the edit would also change {0}")]
    Shared(String),
    #[error("the value is shared with another attribute: the edit would also change {0}")]
    SharedWithAttribute(String),
    #[error("the edit would also change output.{0}, and other stacks depend on this one")]
    ChangesOutput(String),
    #[error("the value is shared: the edit would also change {0}")]
    ChangesSetting(String),
    #[error("the value is shared with the stack {0}, which the edit would change")]
    SharedWithStack(String),
    #[error("the file may be shared with the stack {0}, which cannot be planned with the edit")]
    UnprovenInStack(String),
    #[error("the configuration cannot be planned with the edit: {0}")]
    Rejected(String),
    #[error("the plan still undoes it after an edit of the text that sets it")]
    NoEffect,
    #[error("the limit of {KEEP_PLANS} plans was reached; name fewer addresses")]
    TooManyPlans,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NotKept {
    pub address: String,
    /// The attribute's path, such as `tags["Owner"]`. Empty if the reason is about the whole
    /// object.
    pub attribute: String,
    pub reason: String,
}

impl NotKept {
    pub fn new(address: impl ToString, attribute: impl ToString, reason: &Reason) -> Self {
        Self {
            address: address.to_string(),
            attribute: attribute.to_string(),
            reason: reason.to_string(),
        }
    }
}
