//! Writes run reports and people's commands to the history.

use super::report::{RunReport, history_entry, settle_unfinished};
use super::{Definition, Reconciler, Shared};
use crate::history::{History, Run};
use crate::stack::Event;

impl Reconciler {
    pub fn history(&self) -> &History {
        &self.0.history
    }
}

impl Shared {
    pub fn record_run(&self, report: &RunReport, stack: &Definition) {
        if let Some(found) = &report.found
            && let Some(unfinished) = self.history.take_unfinished(&stack.name)
        {
            self.history.put(settle_unfinished(unfinished, found));
        }
        // The report of a cycle that panicked does not include the apply that the cycle had begun.
        if report.apply.is_none() && self.history.abandon(&report.id) {
            return;
        }
        if let Some(entry) = history_entry(report, stack) {
            self.history.record(entry);
        }
    }

    /// Records a request for a cycle as a run of its own, because the cycle that follows is
    /// recorded only if it finds something.
    pub fn record_request(&self, stack: &str, actor: &str) {
        self.history.put(Run::of_command(stack, "ReconcileRequested", "asked for a cycle", actor));
    }

    /// Records an event that a person has caused outside of any run.
    pub fn record_command(&self, event: &Event) {
        if let Some(actor) = &event.actor {
            let command = event.reason.to_string();
            self.history.put(Run::of_command(&event.stack, &command, &event.message, actor));
        }
    }
}
