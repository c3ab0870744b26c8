//! Implements [`Fleet`] for a real cycle: what the cycle sees of the other stacks, and how its
//! progress is published.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout};

use super::cycle::{CycleError, Fleet, SourceState};
use super::records::{LeftState, RecordFailure};
use super::report::{RunReport, messages};
use super::slots::Slot;
use super::upstreams::{DependencyWait, Upstreams};
use super::{Definition, Entry, Shared};
use crate::stack::StackSpec;
use crate::sync::lock;

/// How long a cycle waits for its dependencies to be checked. After that it only corrects drift.
const DEPENDENCY_WAIT: Duration = Duration::from_secs(30);
/// How long an apply counts against the limit on concurrent cycles. An apply spends most of its
/// time waiting.
const SHORT_APPLY: Duration = Duration::from_secs(2);

pub(super) struct CycleFleet<'a> {
    pub shared: &'a Shared,
    pub entry: &'a Entry,
    pub stack: &'a Definition,
    pub started: Instant,
    pub slot: Mutex<Slot>,
}

impl CycleFleet<'_> {
    /// Once a call has to wait for a budget, shows that in the status and gives the cycle's slot to
    /// another stack. Never returns.
    pub async fn release_slot_if_throttled(&self) -> Infallible {
        let budget = self.entry.calls.first_wait().await;
        lock(&self.slot).release_within(Duration::ZERO);
        let message = messages::budget_used_up(&budget);
        self.shared.publish(self.entry, |view| view.status.throttled = Some(message));
        std::future::pending().await
    }
}

#[async_trait]
impl Fleet for CycleFleet<'_> {
    fn dependency_cycle(&self) -> Option<Vec<String>> {
        self.shared.dependency_cycle(&self.stack.name)
    }

    fn has_dependants(&self) -> bool {
        let entries = self.shared.entries();
        entries.iter().any(|entry| entry.definition().dependencies().contains(&self.stack.name))
    }

    fn upstreams(&self, source: &SourceState) -> Result<Upstreams, DependencyWait> {
        self.shared.upstreams(self.stack, source, self.started)
    }

    async fn check_dependencies(&self, source: &SourceState) {
        // Give up the slot, because the dependencies' cycles need slots too.
        lock(&self.slot).release_within(Duration::ZERO);
        let _ = timeout(DEPENDENCY_WAIT, self.shared.check_dependencies(self.stack, source)).await;
    }

    async fn claim_state(&self, identity: &str) -> Result<(), CycleError> {
        let was_owner = self.entry.record.has_seen(identity).await;
        self.shared.claim(&self.stack.name, identity, was_owner).await
    }

    async fn state_under_former_name(&self, origin: &str) -> Result<Option<LeftState>, CycleError> {
        let states = self.shared.records.states_of_origin(&self.stack.name, origin).await;
        // A stack that is still configured is not a former name of this one, unless this one is a
        // later copy of it.
        let may_be_former = |left: &LeftState| match self.shared.entry(&left.stack) {
            None => true,
            Some(_) if left.is_deleted => true,
            Some(other) => {
                left.written.is_some_and(|written| written < self.entry.added)
                    && is_copy(&self.stack.spec, &other.definition().spec)
            }
        };
        let states = states.map_err(RecordFailure::Read)?;
        Ok(states.into_iter().find(may_be_former))
    }

    fn applying(&self, report: &RunReport) {
        lock(&self.slot).release_within(SHORT_APPLY);
        let report = RunReport {
            finished: jiff::Timestamp::now(),
            awaited_budget: self.entry.calls.awaited_budget(),
            ..report.clone()
        };
        self.shared.publish_report(self.entry, &report, self.stack);
    }
}

/// Whether two stacks with the same repository and path would create the same objects in the same
/// place.
fn is_copy(a: &StackSpec, b: &StackSpec) -> bool {
    let reference = |spec: &StackSpec| spec.source.git.as_ref().map(|git| git.reference.clone());
    let is_same_ref = reference(a).is_some() && reference(a) == reference(b);
    (is_same_ref || a.source.follows_the_same_as(&b.source))
        && a.vars == b.vars
        && a.var_files == b.var_files
        && a.vars_from == b.vars_from
        && a.env == b.env
        && a.env_from == b.env_from
}
