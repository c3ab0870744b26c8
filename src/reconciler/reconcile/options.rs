//! The settings that all stacks share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{CallBudget, RecordStore};
use crate::environment::Environment;
use crate::history::HistoryOptions;
use crate::provider::PoolOptions;
use crate::stack::{Mode, StackSpec};

#[derive(Clone)]
pub struct Options {
    /// An absolute path. The directory need not exist yet.
    pub data_dir: PathBuf,
    /// The environment that every stack inherits: the daemon's variables without `UNDRIFT_*` or, in
    /// Kubernetes, only those that the operator lists.
    pub env: Environment,
    /// Absolute paths. If there are any, providers are taken only from these directories.
    pub plugin_dirs: Vec<PathBuf>,
    pub registry: Option<String>,
    /// The mode of a stack whose spec sets none.
    pub mode: Mode,
    pub interval: Duration,
    pub max_mode: Mode,
    /// How many cycles may run at once. A cycle that takes long stops counting against this.
    pub concurrency: usize,
    /// The reconciler sets the pool's observer itself, and puts its cache in the data directory by
    /// default.
    pub pool: PoolOptions,
    pub call_budgets: Vec<CallBudget>,
    /// Where records are stored. By default, files in the data directory.
    pub records: Option<Arc<dyn RecordStore>>,
    pub history: HistoryOptions,
    /// How long running operations may go on after a shutdown begins.
    pub grace: Duration,
    /// If set, the only cycles that run are those of [`run_once`](super::Reconciler::run_once).
    pub once: bool,
}

impl Options {
    pub fn new(data_dir: PathBuf, env: Environment) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            data_dir,
            env,
            plugin_dirs: Vec::new(),
            registry: None,
            mode: Mode::Safe,
            interval: Duration::from_secs(60),
            max_mode: Mode::Auto,
            concurrency: (4 * cores).min(32),
            pool: PoolOptions::default(),
            call_budgets: Vec::new(),
            records: None,
            history: HistoryOptions::default(),
            grace: Duration::from_secs(60),
            once: false,
        }
    }

    pub(super) fn mode_of(&self, spec: &StackSpec) -> Mode {
        spec.mode.unwrap_or(self.mode).min(self.max_mode)
    }

    pub(super) fn interval_of(&self, spec: &StackSpec) -> Duration {
        spec.interval.map_or(self.interval, |period| period.0)
    }
}
