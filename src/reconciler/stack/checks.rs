//! The `check` blocks that fail in a plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Plan, PlanMode};
use crate::state::{CheckKind, CheckStatus};

const MESSAGE_CHARS: usize = 1000;

/// A check block that fails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedCheck {
    /// Such as check.health, or module.web.check.health.
    pub address: String,
    /// The error messages of its assertions, unless they are sensitive.
    pub message: String,
}

/// Lists the `check` blocks that fail. A check whose result is unknown in the plan keeps the result
/// stored in the state. `scrub` redacts secrets from each message, because another tool may have
/// stored it.
pub fn failed_checks(plan: &Plan, scrub: impl Fn(&str) -> String) -> Vec<FailedCheck> {
    let stored = plan.stored.checks();
    let blocks = plan.checks.iter().flat_map(|results| &results.0);
    let mut failed = Vec::new();
    for (block, results) in blocks.filter(|(_, results)| results.kind == CheckKind::Check) {
        for (address, mut result) in results.objects.iter().flatten() {
            if result.status == CheckStatus::Unknown {
                result = stored.object(block, address).unwrap_or(result);
            }
            if result.status >= CheckStatus::Fail {
                let message = scrub(&result.messages.join("; "));
                let message = message.chars().take(MESSAGE_CHARS).collect();
                failed.push(FailedCheck { address: address.clone(), message });
            }
        }
    }
    failed
}

/// Whether the state's `check_results` are out of date.
pub(super) fn has_new_results(plan: &Plan) -> bool {
    plan.mode == PlanMode::Normal
        && plan.checks.as_ref().is_some_and(|results| results.contradict(&plan.stored.checks()))
}
