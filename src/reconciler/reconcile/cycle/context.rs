//! The inputs of a cycle: its stack, and its access to the stack's files, its record and the other
//! stacks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::Instant;

use super::CycleError;
use crate::backend::Store;
use crate::engine::{Control, Engine, ExplainOptions, Memo, Plan, Secrets};
use crate::reconcile::records::{LeftState, RecordCell};
use crate::reconcile::report::{RunReport, Trigger};
use crate::reconcile::upstreams::{DependencyWait, UpstreamOutputs, Upstreams};
use crate::reconcile::{Commit, Definition};
use crate::source::DestructiveAction;
use crate::stack::{Fallback, Mode, Policy, Revision};
use crate::state::State;

/// The inputs that every stage shares. Stages change none of them, except the record through a
/// transition.
pub struct Context<'a> {
    pub run_id: &'a str,
    pub trigger: Trigger,
    /// Who asked for the run, if a person did.
    pub actor: Option<&'a str>,
    pub stack: &'a Definition,
    pub policy: Policy<'a>,
    pub interval: Duration,
    pub record: &'a RecordCell,
    pub fleet: &'a dyn Fleet,
    /// The id of the data directory that has the journals.
    pub disk: &'a str,
    /// No further cycle will follow this one.
    pub once: bool,
    pub control: Control,
    pub clock: &'a (dyn Fn() -> Timestamp + Sync),
}

impl Context<'_> {
    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// Returns the same context, in observe mode if `is_read_only`.
    pub fn with_observe_mode_if(&self, is_read_only: bool) -> Self {
        let mode = if is_read_only { Mode::Observe } else { self.policy.mode };
        Self { policy: Policy { mode, ..self.policy }, control: self.control.clone(), ..*self }
    }

    pub fn check_running(&self) -> Result<(), CycleError> {
        if self.control.stop.is_cancelled() { Err(CycleError::Interrupted) } else { Ok(()) }
    }

    /// Runs `work` until the cycle is stopped. Use this only for work that is safe to drop at any
    /// point.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, CycleError> {
        self.control.stop.run_until_cancelled(work).await.ok_or(CycleError::Interrupted)
    }
}

/// A cycle's access to the other stacks, and to those who watch its progress.
#[async_trait]
pub trait Fleet: Sync {
    /// A chain of dependencies that leads from the stack back to itself, if there is one.
    fn dependency_cycle(&self) -> Option<Vec<String>>;

    /// Whether a stack that runs here depends on this one.
    fn has_dependants(&self) -> bool;

    /// The outputs and readiness of the stack's dependencies. The error says what the stack needs
    /// before it can plan.
    fn upstreams(&self, source: &SourceState) -> Result<Upstreams, DependencyWait>;

    /// Runs a cycle of each dependency that has not had one since `source` was first seen. Waits
    /// for a limited time.
    async fn check_dependencies(&self, source: &SourceState);

    /// Claims the state for this stack, or fails with the name of the stack that owns it.
    async fn claim_state(&self, identity: &str) -> Result<(), CycleError>;

    /// Finds the state of another stack that this one may have been renamed from.
    async fn state_under_former_name(&self, origin: &str) -> Result<Option<LeftState>, CycleError>;

    /// Called once, just before the first change.
    fn applying(&self, report: &RunReport);
}

/// Turns a stack's definition into an engine. The first four methods are called in order.
#[async_trait]
pub trait Loader: Send + Sync {
    /// Reads the stack's files. With `fetch`, a git remote is fetched first.
    async fn read_source(&mut self, fetch: bool) -> Result<SourceState, CycleError>;

    /// Loads the configuration and opens its backend. The last configuration is reused if it is
    /// still valid, unless `afresh` is set.
    async fn open(
        &mut self,
        outputs: &UpstreamOutputs,
        afresh: bool,
    ) -> Result<OpenState, CycleError>;

    /// Starts an engine with the configuration's providers, and those that `state` names.
    async fn start(&mut self, state: &State) -> Result<StartedEngine, CycleError>;

    /// The revision that `plan` was made from, which covers the files that it has read.
    async fn revision(&mut self, plan: &Plan) -> Result<Revision, CycleError>;

    /// Fails if the files are not those that were planned, or are still being written.
    async fn wait_until_files_settle(&self, stake: DestructiveAction) -> Result<(), CycleError>;

    /// Switches the first four methods to the revision last planned, for the rest of this cycle.
    /// Returns false if that revision is not available, or is the one that has just failed.
    async fn fall_back(&mut self, at_most: Fallback) -> Result<bool, CycleError>;

    /// Called when the newest revision has been planned.
    fn note_planned(&mut self);

    /// The newest source that this cycle has read.
    fn source(&self) -> Option<SourceState>;

    /// The engine that was last started, in this cycle or an earlier one.
    fn engine(&self) -> Option<Arc<Engine>>;

    /// The Terragrunt unit that the engine was made from, if it was.
    fn unit(&self) -> Option<Arc<crate::terragrunt::Unit>> {
        None
    }

    /// The secrets among the stack's inputs, for scrubbing messages before there is an engine.
    fn secrets(&self) -> Arc<Secrets>;
}

#[derive(Clone)]
pub struct SourceState {
    /// The commit, or a digest of the files.
    pub revision: String,
    pub commit: Option<Commit>,
    /// When the stack first had these files with this definition.
    pub first_seen: Instant,
    /// Why the files may not be the newest.
    pub error: Option<String>,
    /// Whether the directory has selected a workspace other than the stack's. That workspace's
    /// state may hold the objects.
    pub has_other_workspace: bool,
}

/// A state store, with the details that distinguish this stack's state from another's.
pub struct OpenState {
    pub store: Store,
    /// [`SeenState::directory`](crate::stack::SeenState::directory).
    pub directory: Option<String>,
    /// [`SeenState::origin`](crate::stack::SeenState::origin).
    pub origin: Option<String>,
    /// The `.terraform` directory whose workspace and backend the stack follows.
    pub init_dir: Option<PathBuf>,
}

pub struct StartedEngine {
    pub engine: Arc<Engine>,
    pub memo: Arc<Memo>,
    pub explain: ExplainOptions,
}
