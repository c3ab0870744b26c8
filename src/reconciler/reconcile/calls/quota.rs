//! Warns when the checks of some stacks read more than their service or their budget allows.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{CallBudget, provider_label};
use crate::address::{ProviderAddress, ProviderConfigAddress};
use crate::engine::{Engine, Plan};
use crate::stack::{Pattern, Period, namespace_of};

/// The calls a minute that a service allows an ordinary account, by its provider's name.
const KNOWN_QUOTAS: [(&str, u32); 4] = [
    // 1,200 in five minutes.
    ("cloudflare", 240),
    // 5,000 an hour.
    ("github", 83),
    ("digitalocean", 83),
    // 3,600 an hour.
    ("hcloud", 60),
];
/// The quota assumed for any other provider. The large clouds have a quota for each API, and the
/// common ones start near 20 calls a second.
const COMMON_QUOTA: u32 = 1200;
/// Providers that call no remote service.
const WITHOUT_SERVICE: [&str; 9] =
    ["archive", "cloudinit", "external", "local", "null", "random", "template", "time", "tls"];

/// What one check of a stack reads through one provider configuration.
#[derive(Clone)]
pub struct ReadLoad {
    provider: ProviderAddress,
    /// [`Engine::account_key`].
    account: u64,
    reads: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QuotaWarning {
    /// The provider's label.
    pub provider: String,
    pub message: String,
}

/// A limit that several stacks may share.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Limit {
    /// A budget, by its position in the settings.
    Budget(usize),
    Account {
        namespace: String,
        provider: String,
        account: u64,
    },
}

/// The reads of one check, and the time between checks.
type Usage = (usize, Duration);

/// For each limit, the usage of each stack that it applies to.
#[derive(Default)]
pub struct Loads(HashMap<Limit, HashMap<String, Usage>>);

pub fn read_loads(plan: &Plan, engine: &Engine, skip_check: &[Pattern]) -> Vec<ReadLoad> {
    let mut reads: BTreeMap<ProviderConfigAddress, usize> = BTreeMap::new();
    for (address, resource) in &plan.prior.resources {
        if resource.provider.provider.is_builtin() {
            continue;
        }
        for (key, instance) in &resource.instances {
            if !skip_check.iter().any(|pattern| pattern.matches(&address.instance(key.clone()))) {
                let provider = resource.provider.instance(instance.provider_key.clone());
                *reads.entry(provider).or_default() += 1;
            }
        }
    }
    let load = |(address, reads): (ProviderConfigAddress, usize)| ReadLoad {
        account: engine.account_key(&address),
        provider: address.provider,
        reads,
    };
    reads.into_iter().map(load).collect()
}

fn usual_quota(provider: &ProviderAddress) -> Option<u32> {
    if WITHOUT_SERVICE.contains(&&*provider.name) {
        return None;
    }
    let known = KNOWN_QUOTAS.iter().find(|(name, _)| *name == &*provider.name);
    Some(known.map_or(COMMON_QUOTA, |(_, quota)| *quota))
}

/// The limits that apply to a load, each with its calls a minute. A budget states what the operator
/// knows the service to allow, so it replaces the usual quota.
fn limits_on(stack: &str, load: &ReadLoad, budgets: &[&CallBudget]) -> Vec<(Limit, u32)> {
    let mut limits = Vec::new();
    for (position, budget) in budgets.iter().enumerate() {
        if budget.covers_stack(stack) && budget.covers_provider(&load.provider) {
            limits.push((Limit::Budget(position), budget.calls_per_minute));
        }
    }
    if limits.is_empty()
        && let Some(quota) = usual_quota(&load.provider)
    {
        let namespace = namespace_of(stack).to_owned();
        let provider = provider_label(&load.provider);
        limits.push((Limit::Account { namespace, provider, account: load.account }, quota));
    }
    limits
}

impl Loads {
    pub fn forget(&mut self, stack: &str) {
        self.0.retain(|_, stacks| {
            stacks.remove(stack);
            !stacks.is_empty()
        });
    }

    pub fn assess(
        &mut self,
        stack: &str,
        loads: &[ReadLoad],
        interval: Duration,
        budgets: &[&CallBudget],
    ) -> Vec<QuotaWarning> {
        self.forget(stack);
        let mut limits = BTreeMap::new();
        for load in loads {
            for (limit, calls_per_minute) in limits_on(stack, load, budgets) {
                let stacks = self.0.entry(limit.clone()).or_default();
                stacks.entry(stack.to_owned()).or_insert((0, interval)).0 += load.reads;
                limits.insert(limit, (provider_label(&load.provider), calls_per_minute));
            }
        }
        let warning = |(limit, (provider, calls_per_minute)): (Limit, (String, u32))| {
            let message =
                overuse_warning(&limit, &provider, calls_per_minute, self.0.get(&limit)?)?;
            Some(QuotaWarning { provider, message })
        };
        limits.into_iter().filter_map(warning).collect()
    }
}

/// Returns a warning if the stacks together read more than the limit allows.
fn overuse_warning(
    limit: &Limit,
    provider: &str,
    calls_per_minute: u32,
    stacks: &HashMap<String, Usage>,
) -> Option<String> {
    let (allowed, comparison) = match limit {
        Limit::Budget(_) => {
            (f64::from(calls_per_minute), format!("more than its budget of {calls_per_minute}"))
        }
        // A read is often several calls, and other tools use the same quota.
        Limit::Account { .. } => (
            f64::from(calls_per_minute) / 2.0,
            format!("more than half of a usual quota of {calls_per_minute}"),
        ),
    };
    let per_minute = |(reads, interval): &Usage| *reads as f64 * 60.0 / interval.as_secs_f64();
    let rate = stacks.values().map(per_minute).sum::<f64>().round();
    if rate <= allowed.ceil() {
        return None;
    }
    let reads: usize = stacks.values().map(|(reads, _)| reads).sum();
    let fitting = round_up(reads as f64 * 60.0 / allowed);
    let (checks, scope) = match stacks.len() {
        1 => ("checks".to_owned(), ""),
        count => (format!("the checks of {count} stacks"), " for each"),
    };
    Some(format!(
        "{checks} make {rate} reads a minute with {provider}, which is {comparison}; an interval \
         of {fitting}{scope} would fit"
    ))
}

/// Rounds up to whole seconds or, beyond a minute, to whole minutes.
fn round_up(seconds: f64) -> Period {
    let seconds = seconds.ceil() as u64;
    Period(Duration::from_secs(if seconds > 60 { seconds.next_multiple_of(60) } else { seconds }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn load(name: &str, account: u64, reads: usize) -> [ReadLoad; 1] {
        let provider = ProviderAddress::new("registry.opentofu.org", name, name);
        [ReadLoad { provider, account, reads }]
    }

    #[test]
    fn the_interval_that_a_warning_names_ends_the_warning() {
        let mut loads = Loads::default();
        let thousand = load("cloudflare", 1, 1000);
        assert_eq!(
            loads.assess("dns", &thousand, MINUTE, &[])[0].message,
            "checks make 1000 reads a minute with cloudflare/cloudflare, which is more than half \
             of a usual quota of 240; an interval of 9m would fit"
        );
        assert_eq!(loads.assess("dns", &thousand, 8 * MINUTE, &[]).len(), 1);
        assert_eq!(loads.assess("dns", &thousand, 9 * MINUTE, &[]), []);
        assert_eq!(loads.assess("files", &load("local", 1, 10_000), MINUTE, &[]), []);
    }

    #[test]
    fn the_stacks_of_one_account_and_namespace_add_up() {
        let mut loads = Loads::default();
        let mut assess = |stack, account| {
            loads.assess(stack, &load("cloudflare", account, 100), MINUTE, &[]).pop()
        };
        assert_eq!([assess("a/x", 1), assess("a/y", 2), assess("b/x", 1)], [None, None, None]);
        let message = assess("a/z", 1).unwrap().message;
        assert!(message.contains("2 stacks") && message.contains("2m for each"), "{message}");
        loads.forget("a/x");
        assert_eq!(loads.assess("a/z", &load("cloudflare", 1, 100), MINUTE, &[]), []);
    }

    #[test]
    fn a_budget_replaces_the_usual_quota() {
        let mut loads = Loads::default();
        let budget = "cloudflare=1000".parse().unwrap();
        assert_eq!(loads.assess("a", &load("cloudflare", 1, 1000), MINUTE, &[&budget]), []);
        let warnings = loads.assess("b", &load("cloudflare", 2, 1), MINUTE, &[&budget]);
        assert!(warnings[0].message.contains("its budget of 1000"), "{warnings:?}");
    }
}
