//! Decides how far a plan may reuse the answers that providers gave to earlier plans.

use std::sync::Arc;
use std::time::Duration;

use super::memory::FULL_PLAN_EVERY;
use super::planned::PlanPhase;
use super::{Context, Memory};
use crate::engine::Engine;
use crate::reconcile::report::Trigger;

/// An answer that a provider is likely, but not certain, to repeat is requested again within this
/// time.
const MAX_ANSWER_AGE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Reads objects, but asks a provider only the questions that it has not been asked before.
    Check,
    /// Reads everything, and repeats each question that a provider might now answer differently.
    /// See [`PlanOptions::reuse_answers_within`](crate::engine::PlanOptions::reuse_answers_within).
    Full { reuse_answers_within: Duration },
    /// Reuses nothing. Only such a plan is ever applied.
    Fresh,
}

impl Depth {
    pub fn of(
        context: &Context<'_>,
        phase: PlanPhase<'_>,
        engine: &Arc<Engine>,
        memory: &Memory,
    ) -> Self {
        match (phase, context.trigger) {
            (PlanPhase::Locked | PlanPhase::Preview, _) => Self::Fresh,
            (PlanPhase::Verify(_), _) | (_, Trigger::CloudEvent) => Self::Check,
            _ if !memory.has_full_plan_like(engine) => Self::Fresh,
            (_, Trigger::Request) => Self::Full { reuse_answers_within: Duration::ZERO },
            _ if memory.has_full_plan_of(engine) => Self::Check,
            _ => Self::Full { reuse_answers_within: reusable_age(context.interval) },
        }
    }

    pub fn reuse_answers_within(self) -> Option<Duration> {
        match self {
            Self::Full { reuse_answers_within } => Some(reuse_answers_within),
            Self::Check | Self::Fresh => None,
        }
    }
}

/// The oldest answer that a full plan may reuse, such that the next full plan can still ask again
/// in time. Each plan picks a random age below that bound, so that stacks that started together do
/// not all ask together.
fn reusable_age(interval: Duration) -> Duration {
    let longest = MAX_ANSWER_AGE.saturating_sub(interval.max(FULL_PLAN_EVERY));
    longest.mul_f64(rand::random_range(0.6..1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_asked_for_again_within_an_hour_or_by_the_next_check() {
        for minutes in [1, 10, 24, 45, 60] {
            let interval = Duration::from_secs(60 * minutes);
            assert!(reusable_age(interval) + interval.max(FULL_PLAN_EVERY) <= MAX_ANSWER_AGE);
        }
        assert_eq!(reusable_age(2 * MAX_ANSWER_AGE), Duration::ZERO);
    }
}
