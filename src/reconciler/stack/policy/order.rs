//! The dependencies between a plan's changes, behind a trait so that tests need no real plan.

use crate::engine::{self, Plan};
use crate::stack::{Subject, Subjects, to_hold};

/// How the changes of a plan depend on each other.
pub trait Order {
    /// The changes that must wait if `held` wait, or because a read failed.
    fn blocked_dependents(&self, held: &Subjects) -> Subjects;

    /// The changes that must be applied for `wanted` to be applied.
    fn prerequisites(&self, wanted: &Subjects) -> Subjects;
}

impl Order for Plan {
    fn blocked_dependents(&self, held: &Subjects) -> Subjects {
        let engine::Hold { changes, outputs } = self.waiting(&to_hold(held).changes);
        let objects = changes.into_iter().map(Subject::Object);
        objects.chain(outputs.into_iter().map(Subject::Output)).collect()
    }

    fn prerequisites(&self, wanted: &Subjects) -> Subjects {
        let needed = Plan::prerequisites(self, &to_hold(wanted).changes);
        needed.into_iter().map(Subject::Object).collect()
    }
}
