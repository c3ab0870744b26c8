//! Identifies the configuration that a stack plans and applies.

use sha2::{Digest, Sha256};

/// Identifies the configuration that a plan was made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    /// The name that the status shows: the commit, or a digest of the files.
    pub name: String,
    /// A keyed digest of the files that were read, the variables and the environment.
    pub inputs: String,
    /// Identifies all the files of the source, whether or not the plan read them. `None` for a
    /// directory source.
    pub tree: Option<String>,
    /// A keyed digest of the files that people write, and of `vars`.
    pub files: String,
    /// A keyed digest of the hooks that a Terragrunt unit runs around an apply, if it has any.
    pub hooks: Option<String>,
    /// Set if this is the revision last planned, in place of a newer one that does not work.
    pub fallback: Option<Fallback>,
}

/// What a stack may do while the revision last planned stands in for a broken newer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// Drift is corrected unless that destroys an object. No other change is applied.
    Corrects,
    /// Nothing is applied, because someone may be editing the directory, or a condition has
    /// rejected a value.
    OnlyReports,
}

impl Revision {
    pub(super) fn digest(&self) -> String {
        let tree = self.tree.as_deref().unwrap_or_default();
        format!("{:.12}", hex::encode(Sha256::digest(format!("{}{tree}", self.inputs))))
    }
}
