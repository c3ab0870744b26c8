//! The calls that stacks make to the services behind their providers: counts, budgets, and warnings
//! when they approach a quota.

mod budget;
mod quota;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;

use self::budget::Budget;
pub use self::budget::CallBudget;
use self::quota::Loads;
pub(super) use self::quota::{QuotaWarning, ReadLoad, read_loads};
use crate::address::ProviderAddress;
use crate::provider::CallGate;
use crate::sync::lock;

/// The budgets and read loads that all stacks share.
pub(super) struct Calls {
    budgets: Vec<Arc<Budget>>,
    loads: Mutex<Loads>,
}

/// One stack's calls.
pub(super) struct StackCalls {
    /// The budgets whose pattern matches the stack.
    budgets: Vec<Arc<Budget>>,
    /// The number of calls, keyed by [`provider_label`].
    counts: Mutex<BTreeMap<String, u64>>,
    /// The budget that a call has had to wait for since the cycle began.
    awaited_budget: Mutex<Option<CallBudget>>,
    began_to_wait: Notify,
}

/// Names a provider as `NAMESPACE/NAME`. The host is left out, because the same provider from
/// another registry calls the same service.
pub(super) fn provider_label(provider: &ProviderAddress) -> String {
    format!("{}/{}", provider.namespace, provider.name)
}

impl Calls {
    pub fn new(budgets: &[CallBudget]) -> Self {
        let budgets = budgets.iter().map(|terms| Arc::new(Budget::new(terms.clone()))).collect();
        Self { budgets, loads: Mutex::default() }
    }

    pub fn of_stack(&self, stack: &str) -> Arc<StackCalls> {
        let budgets = self.budgets.iter().filter(|budget| budget.terms.covers_stack(stack));
        Arc::new(StackCalls {
            budgets: budgets.cloned().collect(),
            counts: Mutex::default(),
            awaited_budget: Mutex::default(),
            began_to_wait: Notify::new(),
        })
    }

    /// Records what the stack's checks read, and returns a warning for each limit that they strain.
    pub fn assess(&self, stack: &str, loads: &[ReadLoad], interval: Duration) -> Vec<QuotaWarning> {
        let budgets: Vec<_> = self.budgets.iter().map(|budget| &budget.terms).collect();
        lock(&self.loads).assess(stack, loads, interval, &budgets)
    }

    /// Forgets the reads of a stack that has been removed or suspended.
    pub fn forget(&self, stack: &str) {
        lock(&self.loads).forget(stack);
    }
}

impl StackCalls {
    pub fn counts(&self) -> BTreeMap<String, u64> {
        lock(&self.counts).clone()
    }

    pub fn begin_cycle(&self) {
        *lock(&self.awaited_budget) = None;
    }

    pub fn awaited_budget(&self) -> Option<CallBudget> {
        lock(&self.awaited_budget).clone()
    }

    /// Returns once a call of this cycle has had to wait. Safe to cancel.
    pub async fn first_wait(&self) -> CallBudget {
        loop {
            if let Some(budget) = self.awaited_budget() {
                return budget;
            }
            self.began_to_wait.notified().await;
        }
    }

    fn budgets_for(&self, provider: &ProviderAddress) -> impl Iterator<Item = &Arc<Budget>> {
        self.budgets.iter().filter(|budget| budget.terms.covers_provider(provider))
    }

    fn add_to_count(&self, provider: &ProviderAddress) {
        *lock(&self.counts).entry(provider_label(provider)).or_default() += 1;
    }
}

#[async_trait]
impl CallGate for StackCalls {
    async fn wait_for_turn(&self, provider: &ProviderAddress) {
        for budget in self.budgets_for(provider) {
            if !budget.try_take() {
                *lock(&self.awaited_budget) = Some(budget.terms.clone());
                self.began_to_wait.notify_one();
                budget.take().await;
            }
        }
        self.add_to_count(provider);
    }

    fn count(&self, provider: &ProviderAddress) {
        for budget in self.budgets_for(provider) {
            // A call beyond the budget does not wait, but takes a permit later and so delays the
            // calls after it.
            if !budget.try_take() {
                let budget = budget.clone();
                tokio::spawn(async move { budget.take().await });
            }
        }
        self.add_to_count(provider);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn stacks_that_fit_a_budget_share_it_and_a_change_never_waits() {
        let calls = Calls::new(&["aws=3:prod-*".parse().unwrap()]);
        let [first, second, other] = ["prod-a", "prod-b", "dev"].map(|name| calls.of_stack(name));
        let [aws, local] = ["aws", "local"].map(ProviderAddress::implied);
        let start = Instant::now();
        for _ in 0..10 {
            other.wait_for_turn(&aws).await;
            first.wait_for_turn(&local).await;
        }
        first.wait_for_turn(&aws).await;
        (0..5).for_each(|_| first.count(&aws));
        tokio::task::yield_now().await;
        assert_eq!((start.elapsed().as_secs(), first.awaited_budget()), (0, None));

        second.wait_for_turn(&aws).await;
        assert_eq!(start.elapsed().as_secs(), 120);
        assert_eq!(second.first_wait().await.to_string(), "aws=3:prod-*");
        assert_eq!(first.counts()["hashicorp/aws"], 6);
    }
}
