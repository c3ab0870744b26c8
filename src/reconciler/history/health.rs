//! Whether the store takes runs, for the metrics, the log and the daemon's warnings.

use std::sync::Mutex;

use prometheus::{IntGauge, Registry};

use super::HistoryError;
use crate::sync::lock;

pub(super) struct Health {
    up: IntGauge,
    spooled: IntGauge,
    problem: Mutex<Option<String>>,
}

impl Health {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let up = IntGauge::new("undrift_history_up", "0 while the history's store takes no runs.")?;
        let help = "Entries that wait on disk for the history's store.";
        let spooled = IntGauge::new("undrift_history_spooled_entries", help)?;
        up.set(1);
        registry.register(Box::new(up.clone()))?;
        registry.register(Box::new(spooled.clone()))?;
        Ok(Self { up, spooled, problem: Mutex::default() })
    }

    pub fn set_spooled(&self, count: usize) {
        self.spooled.set(i64::try_from(count).unwrap_or(i64::MAX));
    }

    /// Records the outcome of a write. Logs only the beginning and the end of an outage.
    pub fn record_outcome(&self, outcome: Result<(), HistoryError>) {
        let problem = outcome.err().map(|error| error.to_string());
        let before = std::mem::replace(&mut *lock(&self.problem), problem.clone());
        self.up.set(problem.is_none().into());
        match (before, problem) {
            (None, Some(problem)) => tracing::warn!("{}", warning(&problem)),
            (Some(_), None) => tracing::info!("the history takes runs again"),
            _ => {}
        }
    }

    pub fn warning(&self) -> Option<String> {
        lock(&self.problem).as_deref().map(warning)
    }
}

fn warning(problem: &str) -> String {
    format!("the history takes no runs, so they wait on disk: {problem}")
}
