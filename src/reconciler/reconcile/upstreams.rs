//! What a cycle knows about the stacks that its own stack depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::Commit;
use crate::stack::Outputs;

/// Outputs, keyed by the full name of the stack that they come from.
pub(super) type UpstreamOutputs = BTreeMap<String, Arc<Outputs>>;

/// The outputs and the readiness of all of a stack's dependencies.
#[derive(Default)]
pub struct Upstreams {
    pub outputs: UpstreamOutputs,
    pub summary: UpstreamSummary,
}

#[derive(Clone, Default)]
pub struct UpstreamSummary {
    /// The message that says what the stack's new changes wait for, if they must wait.
    pub wait: Option<String>,
    /// Whether the only reason to wait is that a dependency has not been checked since the stack's
    /// files changed.
    pub is_unchecked: bool,
    /// The earliest of the dependencies' last checks and the stack's own.
    pub checked_at: Option<Instant>,
    /// The commits of the dependencies and of the stack itself.
    pub commits: BTreeSet<Commit>,
}

/// What a stack waits for, with the name of the dependency.
#[derive(Debug, thiserror::Error)]
pub enum DependencyWait {
    #[error("waiting for the stack {0}, which does not exist")]
    Missing(String),
    #[error("waiting for the stack {0}, which is suspended")]
    Suspended(String),
    #[error("waiting for the stack {0} to be applied")]
    NotApplied(String),
    #[error("waiting for the stack {0}, whose state is locked")]
    Locked(String),
    #[error("waiting for the stack {0} to go first")]
    Unchecked(String),
    #[error("waiting for the outputs of the stack {0}")]
    NoOutputs(String),
}
