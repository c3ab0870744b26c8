//! What one cycle leaves in memory for the next. All of it is safe to lose.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

use crate::backend::Store;
use crate::diagnostic::Diagnostics;
use crate::engine::Engine;
use crate::reconcile::cloud_records::CloudCheck;
use crate::reconcile::report::{ApplyReport, without_volatile_words};
use crate::stack::{Convergence, Noise};
use crate::state::State;

/// The longest time between full plans. Some changes show only in planning, such as a certificate
/// that is about to expire.
pub(super) const FULL_PLAN_EVERY: Duration = Duration::from_secs(10 * 60);
const MAX_WARNINGS: usize = 100;

/// The last plan that was more than a check.
struct FullPlan {
    engine: Weak<Engine>,
    lineage: Uuid,
    started: Instant,
}

#[derive(Default)]
pub struct Memory {
    /// The state as last seen, with the addresses of its managed instances. Used to tell what
    /// someone else has changed in it.
    state: Option<(Arc<State>, Arc<[String]>)>,
    full_plan: Option<FullPlan>,
    /// The digest of a state that this stack has stored, and could not note in its record.
    pub(super) unrecorded_write: Option<String>,
    /// What the last cycle found. Where the backend cannot report its lock, a finding counts only
    /// if two cycles agree.
    pub(super) last_finding: Option<String>,
    /// Whether a report has included the state since the daemon started.
    pub(super) has_published_state: bool,
    pub(super) convergence: Convergence,
    pub(super) noise: Noise,
    /// Where the known state was last found, to migrate it from after a change of backend.
    pub known_store: Option<Store>,
    /// Where a cycle last looked for the state, whatever it found there.
    pub opened_store: Option<Store>,
    /// The audit records that the running cycle acts on.
    pub(in crate::reconcile) cloud_check: Option<Arc<CloudCheck>>,
    /// Whether a check of only some instances has loaded an edit that no full plan has followed
    /// yet.
    pub needs_full_plan: bool,
    warnings: BTreeSet<String>,
}

impl Memory {
    pub(super) fn state(&self) -> Option<&State> {
        self.state.as_ref().map(|(state, _)| &**state)
    }

    pub fn shared_state(&self) -> Option<Arc<State>> {
        self.state.as_ref().map(|(state, _)| state.clone())
    }

    /// Remembers `state`, and returns the addresses of its managed instances.
    pub(super) fn remember_state(&mut self, state: &State) -> Arc<[String]> {
        self.has_published_state = true;
        if let Some((known, addresses)) = &self.state
            && **known == *state
        {
            return addresses.clone();
        }
        let addresses: Arc<[String]> = state.managed_instances().map(|it| it.to_string()).collect();
        self.state = Some((Arc::new(state.clone()), addresses.clone()));
        addresses
    }

    /// Whether the next cycle would come too late for the next full plan.
    pub(super) fn is_full_plan_due(&self, interval: Duration) -> bool {
        self.full_plan
            .as_ref()
            .is_none_or(|last| last.started.elapsed() + interval > FULL_PLAN_EVERY)
    }

    pub(super) fn has_full_plan_of(&self, engine: &Arc<Engine>) -> bool {
        self.full_plan.as_ref().is_some_and(|last| last.engine.as_ptr() == Arc::as_ptr(engine))
    }

    /// Whether the last full plan was made from the same files and variables as `engine`.
    pub(super) fn has_full_plan_like(&self, engine: &Engine) -> bool {
        self.full_plan.as_ref().is_some_and(|last| last.lineage == engine.lineage())
    }

    pub(super) fn note_full_plan(&mut self, engine: &Arc<Engine>, started: Instant) {
        self.full_plan =
            Some(FullPlan { engine: Arc::downgrade(engine), lineage: engine.lineage(), started });
    }

    pub(super) fn forget_full_plan(&mut self) {
        self.full_plan = None;
    }

    pub(super) fn note_apply(&mut self, apply: &ApplyReport, interval: Duration, now: Timestamp) {
        for proposal in apply.completed() {
            self.convergence.applied(proposal, interval, now);
        }
        self.log_warnings(&apply.warnings);
        if apply.failure.is_some() {
            self.forget_full_plan();
        }
    }

    /// Logs each of a configuration's warnings once, up to a limit. The engine has already scrubbed
    /// them.
    pub(super) fn log_warnings(&mut self, diagnostics: &Diagnostics) {
        for warning in diagnostics.iter().filter(|it| !it.is_error()) {
            let text = warning.to_string();
            if self.warnings.len() < MAX_WARNINGS
                && self.warnings.insert(without_volatile_words(&text))
            {
                tracing::warn!("{text}");
            }
        }
    }
}
