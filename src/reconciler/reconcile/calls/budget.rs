//! Call budgets: a number of provider calls a minute that some stacks share.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::provider_label;
use crate::address::ProviderAddress;
use crate::stack::Pattern;

const MINUTE: Duration = Duration::from_secs(60);
const MAX_CALLS: u32 = 1_000_000;

/// The settings of a budget, written as `PROVIDER=CALLS` or `PROVIDER=CALLS:STACKS`.
#[derive(Clone, Debug, PartialEq)]
pub struct CallBudget {
    /// `NAME` or `NAMESPACE/NAME`.
    provider: String,
    pub(super) calls_per_minute: u32,
    stacks: Option<Pattern>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a budget such as cloudflare=200 or hashicorp/aws=600:prod-*, with 1 to \
     {MAX_CALLS} calls a minute"
)]
pub struct InvalidBudget(String);

impl CallBudget {
    pub(super) fn covers_stack(&self, stack: &str) -> bool {
        self.stacks.as_ref().is_none_or(|pattern| pattern.fits(stack))
    }

    pub(super) fn covers_provider(&self, provider: &ProviderAddress) -> bool {
        *provider.name == *self.provider || provider_label(provider) == self.provider
    }

    fn parse(text: &str) -> Option<Self> {
        let (provider, rest) = text.split_once('=')?;
        let (calls, stacks) = match rest.split_once(':') {
            Some((calls, stacks)) => (calls, Some(stacks.trim())),
            None => (rest, None),
        };
        let provider = provider.trim().to_lowercase();
        let is_name = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_'))
        };
        let calls_per_minute = calls.trim().parse().ok()?;
        if !provider.splitn(2, '/').all(is_name)
            || !(1..=MAX_CALLS).contains(&calls_per_minute)
            || stacks == Some("")
        {
            return None;
        }
        Some(Self { provider, calls_per_minute, stacks: stacks.map(|it| Pattern(it.into())) })
    }
}

impl FromStr for CallBudget {
    type Err = InvalidBudget;

    fn from_str(text: &str) -> Result<Self, InvalidBudget> {
        Self::parse(text).ok_or_else(|| InvalidBudget(text.to_owned()))
    }
}

impl Display for CallBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.provider, self.calls_per_minute)?;
        match &self.stacks {
            Some(Pattern(stacks)) => write!(f, ":{stacks}"),
            None => Ok(()),
        }
    }
}

/// Enforces a [`CallBudget`]. Each call holds a permit for a minute, so that no sliding minute has
/// more calls than the budget. Waiting calls are served in order.
pub struct Budget {
    pub terms: CallBudget,
    permits: Arc<Semaphore>,
}

impl Budget {
    pub fn new(terms: CallBudget) -> Self {
        Self { permits: Arc::new(Semaphore::new(terms.calls_per_minute as usize)), terms }
    }

    pub fn try_take(&self) -> bool {
        self.permits.clone().try_acquire_owned().map(hold_for_a_minute).is_ok()
    }

    /// Waits for a permit. Safe to cancel.
    pub async fn take(&self) {
        if let Ok(permit) = self.permits.clone().acquire_owned().await {
            hold_for_a_minute(permit);
        }
    }
}

fn hold_for_a_minute(permit: OwnedSemaphorePermit) {
    let minute = tokio::time::sleep(MINUTE);
    tokio::spawn(async move {
        minute.await;
        drop(permit);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_read_as_people_type_it_or_refused() {
        for (text, clean) in
            [(" Cloudflare = 200 ", "cloudflare=200"), ("a/b=1: team/*", "a/b=1:team/*")]
        {
            assert_eq!(text.parse::<CallBudget>().unwrap().to_string(), clean);
        }
        for bad in ["", "aws", "=1", "aws=0", "aws=-1", "aws=1.5", "aws=1:", "a/b/c=1", "*=1"] {
            assert!(bad.parse::<CallBudget>().is_err(), "{bad}");
        }
    }
}
