//! A query for which listed objects any stack's state holds, and its answer. The answer carries no
//! value from a state.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Candidate, Gap};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldingsQuery {
    /// The stack that asks.
    pub stack: String,
    pub candidates: Vec<Candidate>,
    pub freshness: Freshness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Freshness {
    /// The state that a stack's last cycle read is recent enough.
    LastCycle,
    /// Each state is read now, once no run holds its lock.
    Now,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Holdings {
    /// The positions, in the query's `candidates`, of the objects that a state holds.
    pub held: BTreeSet<usize>,
    /// The stacks that this answer covers.
    pub stacks: BTreeSet<String>,
    /// The stacks whose states could not be checked, and so may hold more of the objects.
    pub gaps: BTreeSet<Gap>,
}

impl HoldingsQuery {
    /// In Kubernetes, whether `stack` is in a different namespace from the stack that asks.
    pub fn is_other_tenant(&self, stack: &str) -> bool {
        let namespace =
            |name: &str| name.split_once('/').map(|(namespace, _)| namespace.to_owned());
        namespace(stack) != namespace(&self.stack)
    }

    /// The gap for a stack whose state could not be checked. Another tenant's stack is not named.
    pub fn gap(&self, stack: &str, problem: &str) -> Gap {
        if self.is_other_tenant(stack) {
            Gap::of_hidden_stack()
        } else {
            Gap::of_stack(stack, problem)
        }
    }
}

impl Holdings {
    pub fn add(&mut self, other: Self) {
        self.held.extend(other.held);
        self.stacks.extend(other.stacks);
        self.gaps.extend(other.gaps);
    }
}
