//! The phase in which a cycle makes a plan, and what planning returns.

use std::sync::Arc;

use crate::engine::Plan;
use crate::stack::{Findings, Subjects};

/// Which of a cycle's plans is being made.
#[derive(Clone, Copy, PartialEq)]
pub enum PlanPhase<'a> {
    /// The first plan, made without the lock. It is only a check, unless a full plan is due.
    Unlocked,
    /// The plan under the lock, which is the one that is applied.
    Locked,
    /// A plan of unmerged code, made with credentials other than the stack's.
    Preview,
    /// The plan after an apply that completed these changes.
    Verify(&'a Subjects),
}

/// A plan, with the policy's decision on it.
pub struct Planned {
    pub plan: Plan,
    pub findings: Arc<Findings>,
    /// False if the backend cannot tell whether the changes found are due to someone's run in
    /// progress.
    pub is_reliable: bool,
}
