//! Read-only queries about stacks. None of them waits for a cycle.

use super::{Detail, PolicyView, Reconciler, View};
use crate::render::resource_links;
use crate::stack::{Event, RuleCoverage, Status};
use crate::sync::lock;

impl Reconciler {
    /// The status of every stack, sorted by name.
    pub fn statuses(&self) -> Vec<Status> {
        self.0.entries().iter().map(|entry| entry.status()).collect()
    }

    pub fn status(&self, name: &str) -> Option<Status> {
        Some(self.0.entry(name)?.status())
    }

    /// The status with the plan, resources and outputs that belong to it.
    pub fn view(&self, name: &str) -> Option<View> {
        Some(self.0.entry(name)?.view())
    }

    pub fn detail(&self, name: &str) -> Option<Detail> {
        let entry = self.0.entry(name)?;
        let View { status, plan, errors, resources, shown_outputs, .. } = entry.view();
        let engine = lock(&entry.engine).upgrade();
        let blocks = engine.and_then(|engine| engine.known_dependencies());
        let approves_no_changes = plan.approval_id.is_some() && plan.changes.is_empty();
        Some(Detail {
            status,
            question: approves_no_changes.then(|| plan.text.clone()),
            diffs: plan.diffs.clone(),
            errors,
            resources,
            outputs: shown_outputs,
            graph: resource_links(&blocks.unwrap_or_default()),
            policy: self.policy(name)?,
            unmanaged: entry.unmanaged_summary(),
            has_forge: entry.definition().spec.source.git.iter().any(|git| git.forge.is_some()),
            previews: entry.previews.list(),
        })
    }

    /// The stack's current rules. Each rule that was in the last plan comes with the addresses that
    /// it matched there.
    pub fn policy(&self, name: &str) -> Option<PolicyView> {
        let entry = self.0.entry(name)?;
        let spec = &entry.definition().spec;
        let planned = entry.peek(|view| view.rules.clone());
        let rules = spec.rules.iter().enumerate().map(|(index, rule)| match planned.get(index) {
            Some(coverage) if coverage.rule == *rule => coverage.clone(),
            _ => RuleCoverage::unplanned(index, rule),
        });
        let mode = self.0.options.mode_of(spec);
        Some(PolicyView { mode, approvals: spec.approvals, rules: rules.collect() })
    }

    /// The recent events, oldest first. They are kept in the data directory, and survive a restart.
    pub fn events(&self, stack: Option<&str>) -> Vec<Event> {
        self.0.events.recent(stack)
    }

    /// Every metric, in Prometheus's text format.
    pub fn metrics(&self) -> Result<String, prometheus::Error> {
        self.0.metrics.render(&self.0.options, &self.0.entries())
    }

    /// The registry, for an adapter to add its own metrics to.
    pub fn registry(&self) -> &prometheus::Registry {
        &self.0.metrics.registry
    }
}
