//! The Prometheus metrics. A stack's metrics are built from its entry at each scrape, so they
//! disappear when the stack is removed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{
    Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};

use super::calls::provider_label;
use super::report::{Ending, NextRun, RunReport, next_run};
use super::{Definition, Entry, Options};
use crate::address::ProviderAddress;
use crate::cloud_events::Outcome;
use crate::provider::{PoolObserver, RestartReason};
use crate::stack::{Action, Cause, Event, Phase, Reason, Status, metric_label};
use crate::sync::lock;
use crate::unmanaged::Report;

const MAX_DRIFTED_SERIES: usize = 100;
const DURATION_BUCKETS: [f64; 12] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 1800.0];

/// The name and help text of a per-stack metric. Names that end in `_total` are counters.
type Family = (&'static str, &'static str);

const PHASE: Family = ("undrift_stack_phase", "1 for the stack's current phase.");
const INFO: Family = ("undrift_stack_info", "1, with the stack's mode and labels.");
const MANAGED: Family = ("undrift_managed_resources", "Managed resource instances in the state.");
const DRIFTED: Family = ("undrift_drifted_resources", "Resource instances that have drifted.");
const PENDING: Family = ("undrift_pending_changes", "Changes that remain to be made.");
const STUCK: Family =
    ("undrift_not_converging_resources", "Resources whose corrections do not last.");
const UNKNOWN: Family = ("undrift_unknown_resources", "Resources whose read failed.");
const WATCHED: Family =
    ("undrift_watched_changes", "Resources with a watched attribute that was changed outside.");
const FAILED_CHECKS: Family = ("undrift_failed_checks", "Check blocks that fail.");
const PAUSES: Family = ("undrift_pauses", "Pauses that keep resources from being changed.");
const UNMANAGED: Family = ("undrift_unmanaged_resources", "Listed objects that no state holds.");
const UNMANAGED_PARTIAL: Family =
    ("undrift_unmanaged_partial", "1 if the last listing lacked a type or a state.");
const RESOURCE: Family = ("undrift_resource_drifted", "1 while the resource instance has drifted.");
const DETECTED: Family = ("undrift_drift_detected_total", "Times that an instance began to drift.");
const APPLIED: Family = ("undrift_changes_applied_total", "Changes made to resources.");
const CYCLES: Family = ("undrift_reconciles_total", "Cycles that have ended.");
const SUCCESS: Family = ("undrift_last_success_timestamp_seconds", "When a cycle last succeeded.");
const INTERVAL: Family = ("undrift_interval_seconds", "The time between the stack's checks.");
const CHECKED: Family = ("undrift_checked", "1 if the last cycle read the stack's resources.");
const SOURCE_UP: Family = ("undrift_source_up", "0 while the stack's source cannot be fetched.");
const FORGE_UP: Family =
    ("undrift_forge_up", "0 while the stack's pull requests cannot be read or commented on.");
const SERVICE_CALLS: Family = (
    "undrift_stack_provider_calls_total",
    "Reads and changes that the stack has asked a provider for.",
);
const THROTTLED: Family =
    ("undrift_throttled", "1 if a service or a budget has slowed the last cycle.");
const QUOTA_WARNINGS: Family =
    ("undrift_quota_warnings", "Quotas and budgets that the stack's checks strain.");
const APPLY_FAILED: Family =
    ("undrift_apply_failed", "1 if the last apply failed, and changes remain.");

/// The counters of one stack.
#[derive(Default)]
pub(super) struct Counts {
    drift_detected: u64,
    applied: BTreeMap<(Action, Cause), u64>,
    successes: u64,
    errors: u64,
    throttled: u64,
    not_converging: usize,
}

impl Counts {
    /// Counts a report. `events` are the events that the report has newly raised.
    pub fn add(&mut self, report: &RunReport, events: &[Event], stack: &Definition) {
        let detected = events.iter().filter(|event| event.reason == Reason::DriftDetected);
        self.drift_detected += detected.count() as u64;
        let completed = report.apply.iter().flat_map(|apply| apply.completed());
        for proposal in completed.filter(|proposal| proposal.subject.object().is_some()) {
            *self.applied.entry((proposal.action, proposal.cause)).or_default() += 1;
        }
        for (proposal, action) in report.apply.iter().flat_map(|apply| apply.partial()) {
            *self.applied.entry((action, proposal.cause)).or_default() += 1;
        }
        if let Ending::Checked(remaining) = &report.ending {
            self.not_converging = remaining.stuck.len();
        }
        match next_run(report, stack) {
            NextRun::Within(_) => self.successes += 1,
            NextRun::BackOff | NextRun::BackOffWithinInterval => self.errors += 1,
            NextRun::Throttled => self.throttled += 1,
            NextRun::AsIfSkipped => {}
        }
    }
}

pub(super) struct Metrics {
    pub registry: Registry,
    pub duration: Histogram,
    pub lag: Histogram,
    /// The numbers of stacks and errors of each stack set. `discovered` and `discovery_errors` are
    /// their sums.
    pub sets: Mutex<BTreeMap<String, (usize, usize)>>,
    pub discovered: IntGauge,
    pub discovery_errors: IntGauge,
    pub keeps: IntCounterVec,
    pub cloud_events: IntCounterVec,
    calls: IntCounterVec,
    processes: IntGaugeVec,
    restarts: IntCounterVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let seconds = |name: &str, help: &str| {
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(DURATION_BUCKETS.into()))
        };
        let calls = Opts::new("undrift_provider_calls_total", "Calls to provider plugins.");
        let processes = Opts::new("undrift_provider_processes", "Provider processes running.");
        let restarts = Opts::new("undrift_provider_restarts_total", "Provider processes replaced.");
        let cloud_events = Opts::new("undrift_cloud_events_total", "Audit records received.");
        let metrics = Self {
            registry: Registry::new(),
            duration: seconds("undrift_reconcile_duration_seconds", "How long cycles take.")?,
            lag: seconds("undrift_schedule_lag_seconds", "How late cycles start.")?,
            sets: Mutex::default(),
            discovered: IntGauge::new("undrift_discovered_stacks", "Stacks that were discovered.")?,
            discovery_errors: IntGauge::new(
                "undrift_discovery_errors",
                "Sources that discovery cannot read, and directories that it cannot run.",
            )?,
            keeps: super::keeping::requests_metric()?,
            cloud_events: IntCounterVec::new(cloud_events, &["result"])?,
            calls: IntCounterVec::new(calls, &["provider", "method"])?,
            processes: IntGaugeVec::new(processes, &["provider"])?,
            restarts: IntCounterVec::new(restarts, &["provider", "reason"])?,
        };
        metrics.registry.register(Box::new(metrics.duration.clone()))?;
        metrics.registry.register(Box::new(metrics.lag.clone()))?;
        metrics.registry.register(Box::new(metrics.discovered.clone()))?;
        metrics.registry.register(Box::new(metrics.discovery_errors.clone()))?;
        metrics.registry.register(Box::new(metrics.keeps.clone()))?;
        metrics.registry.register(Box::new(metrics.calls.clone()))?;
        metrics.registry.register(Box::new(metrics.processes.clone()))?;
        metrics.registry.register(Box::new(metrics.restarts.clone()))?;
        metrics.registry.register(Box::new(metrics.cloud_events.clone()))?;
        for outcome in Outcome::ALL {
            metrics.cloud_events.with_label_values(&[outcome.as_str()]).reset();
        }
        Ok(metrics)
    }

    pub fn render(&self, options: &Options, entries: &[Arc<Entry>]) -> prometheus::Result<String> {
        let mut all = BTreeMap::new();
        for entry in entries {
            let mut series = Series { stack: &entry.name, all: &mut all };
            let spec = &entry.definition().spec;
            let mut labels: BTreeMap<_, _> = (spec.labels.iter())
                .map(|(name, value)| (metric_label(name), value.clone()))
                .filter(|(name, _)| name.starts_with(char::is_alphabetic) && name != "stack")
                .collect();
            labels.insert("mode".into(), options.mode_of(spec).to_string());
            let labels: Vec<_> =
                labels.iter().map(|(name, value)| (&**name, value.clone())).collect();
            series.add(INFO, &labels, 1.0);
            series.add(INTERVAL, &[], options.interval_of(spec).as_secs_f64());
            entry.peek(|view| series.of_status(&view.status));
            series.add(FORGE_UP, &[], f64::from(entry.previews.is_forge_up()));
            series.of_counts(&lock(&entry.counts));
            for (provider, count) in entry.calls.counts() {
                series.add(SERVICE_CALLS, &[("provider", provider)], count as f64);
            }
            if let Some(report) = entry.listings.report() {
                series.of_unmanaged(&report);
            }
        }
        let mut families = self.registry.gather();
        families.extend(all.into_iter().map(|((name, help), metrics)| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(if is_counter(name) {
                MetricType::COUNTER
            } else {
                MetricType::GAUGE
            });
            family.set_metric(metrics);
            family
        }));
        TextEncoder::new().encode_to_string(&families)
    }
}

fn is_counter(name: &str) -> bool {
    name.ends_with("_total")
}

struct Series<'a> {
    stack: &'a str,
    all: &'a mut BTreeMap<Family, Vec<Metric>>,
}

impl Series<'_> {
    fn of_status(&mut self, status: &Status) {
        for phase in Phase::ALL {
            self.add(PHASE, &[("phase", phase.to_string())], f64::from(phase == status.phase));
        }
        let drifted = status.changes.iter().filter(|change| change.drifted);
        self.add(MANAGED, &[], status.resources as f64);
        self.add(DRIFTED, &[], drifted.clone().count() as f64);
        self.add(PENDING, &[], status.changes.len() as f64);
        self.add(UNKNOWN, &[], status.unknown.len() as f64);
        self.add(WATCHED, &[], status.watched_changes.len() as f64);
        self.add(FAILED_CHECKS, &[], status.failed_checks.len() as f64);
        self.add(THROTTLED, &[], f64::from(status.throttled.is_some()));
        self.add(QUOTA_WARNINGS, &[], status.quota_warnings.len() as f64);
        self.add(PAUSES, &[], status.pauses.len() as f64);
        self.add(CHECKED, &[], f64::from(status.checked));
        self.add(SOURCE_UP, &[], f64::from(status.source_error.is_none()));
        self.add(APPLY_FAILED, &[], f64::from(status.has_failed_apply()));
        for change in drifted.take(MAX_DRIFTED_SERIES) {
            self.add(RESOURCE, &[("address", change.address.clone())], 1.0);
        }
        if let Some(time) = status.last_success {
            self.add(SUCCESS, &[], time.as_millisecond() as f64 / 1000.0);
        }
    }

    fn of_unmanaged(&mut self, report: &Report) {
        self.add(UNMANAGED_PARTIAL, &[], f64::from(report.is_partial()));
        for (type_name, count) in report.counts() {
            self.add(UNMANAGED, &[("type", type_name.to_owned())], count as f64);
        }
    }

    fn of_counts(&mut self, counts: &Counts) {
        self.add(STUCK, &[], counts.not_converging as f64);
        self.add(DETECTED, &[], counts.drift_detected as f64);
        self.add(CYCLES, &[("result", "success".into())], counts.successes as f64);
        self.add(CYCLES, &[("result", "error".into())], counts.errors as f64);
        self.add(CYCLES, &[("result", "throttled".into())], counts.throttled as f64);
        for action in Action::ALL {
            for cause in Cause::ALL {
                let count = counts.applied.get(&(action, cause)).copied().unwrap_or_default();
                let labels = [("action", action.to_string()), ("cause", cause.to_string())];
                self.add(APPLIED, &labels, count as f64);
            }
        }
    }

    fn add(&mut self, family: Family, labels: &[(&str, String)], value: f64) {
        let labels = labels.iter().cloned().chain([("stack", self.stack.to_owned())]);
        let pair = |(name, value): (&str, String)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value);
            pair
        };
        let mut pairs: Vec<_> = labels.map(pair).collect();
        pairs.sort();
        let mut metric = Metric::from_label(pairs);
        if is_counter(family.0) {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.all.entry(family).or_default().push(metric);
    }
}

impl PoolObserver for Metrics {
    fn called(&self, provider: &ProviderAddress, method: &'static str) {
        self.calls.with_label_values(&[&*provider_label(provider), method]).inc();
    }

    fn process_started(&self, provider: &ProviderAddress) {
        self.processes.with_label_values(&[provider_label(provider)]).inc();
        // Create the series at zero, so that PromQL's `increase` sees the first crash.
        self.restarts
            .with_label_values(&[&*provider_label(provider), RestartReason::Crashed.as_str()]);
    }

    fn process_ended(&self, provider: &ProviderAddress) {
        self.processes.with_label_values(&[provider_label(provider)]).dec();
    }

    fn restarted(&self, provider: &ProviderAddress, reason: RestartReason) {
        self.restarts.with_label_values(&[&*provider_label(provider), reason.as_str()]).inc();
    }
}
