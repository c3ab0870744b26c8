//! What a cycle is given: its stack, and the ways to its files, its record and the other stacks.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::Instant;

use super::CycleError;
use crate::backend::Store;
use crate::engine::{Control, Engine, ExplainOptions, Memo, Secrets};
use crate::reconcile::dependencies::{UpstreamOutputs, Upstreams};
use crate::reconcile::records::{LeftState, RecordCell};
use crate::reconcile::report::{RunReport, Trigger};
use crate::reconcile::{Commit, Definition};
use crate::source::Stake;
use crate::stack::{Fallback, Mode, Policy, Revision};
use crate::state::State;

/// No stage changes any of it, except the record by a transition.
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

    /// The same, but in observe mode if the state may not be written.
    pub fn only_observing_if(&self, is_read_only: bool) -> Self {
        let mode = if is_read_only { Mode::Observe } else { self.policy.mode };
        Self { policy: Policy { mode, ..self.policy }, control: self.control.clone(), ..*self }
    }

    pub fn check_running(&self) -> Result<(), CycleError> {
        if self.control.stop.is_cancelled() { Err(CycleError::Interrupted) } else { Ok(()) }
    }

    /// Only for work that may be dropped at any point.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, CycleError> {
        self.control.stop.run_until_cancelled(work).await.ok_or(CycleError::Interrupted)
    }
}

/// The other stacks, and those who watch this one.
#[async_trait]
pub trait Fleet: Sync {
    /// A way from the stack back to itself.
    fn dependency_cycle(&self) -> Option<Vec<String>>;

    /// Whether a stack that runs here depends on this one.
    fn has_dependants(&self) -> bool;

    /// Where the stacks that this one depends on stand. The error says what it cannot plan without.
    fn upstreams(&self, source: &SourceState) -> Result<Upstreams, String>;

    /// Has them checked, if they have not been since this source was first seen. Waits only a while.
    async fn check_dependencies(&self, source: &SourceState);

    /// Makes the state this stack's own, or names the stack that has it.
    async fn claim_state(&self, identity: &str) -> Result<(), String>;

    /// The state of a stack that this one may be a new name for.
    async fn state_under_former_name(&self, origin: &str) -> Result<Option<LeftState>, CycleError>;

    /// Told once, just before the first change.
    fn applying(&self, report: &RunReport);
}

/// The way from a stack's definition to an engine. Its first four methods are called in order.
#[async_trait]
pub trait Loader: Send + Sync {
    /// With `fetch`, a git remote is asked for news first.
    async fn read_source(&mut self, fetch: bool) -> Result<SourceState, CycleError>;

    /// Loads the configuration, unless the last one still holds and `afresh` is false.
    async fn open(
        &mut self,
        outputs: &UpstreamOutputs,
        afresh: bool,
    ) -> Result<OpenState, CycleError>;

    /// Gives the configuration its providers, and those that `state` names.
    async fn start(&mut self, state: &State) -> Result<StartedEngine, CycleError>;

    /// What a plan that has read these files was made from.
    async fn revision(&mut self, files_read: &BTreeSet<PathBuf>) -> Result<Revision, CycleError>;

    /// Fails if the files are not those that were planned, or are still being written.
    async fn wait_until_files_settle(&self, stake: Stake) -> Result<(), CycleError>;

    /// Makes the first four methods work on the revision last planned, for the rest of this cycle.
    /// False if that is not at hand, or is the one that has just failed.
    async fn fall_back(&mut self, at_most: Fallback) -> Result<bool, CycleError>;

    /// Told when the newest revision has been planned.
    fn note_planned(&mut self);

    /// The newest that this cycle has read.
    fn source(&self) -> Option<SourceState>;

    /// The one that was last started, in this cycle or before.
    fn engine(&self) -> Option<Arc<Engine>>;

    /// The Terragrunt unit that the engine was made from, if it was.
    fn unit(&self) -> Option<Arc<crate::terragrunt::Unit>> {
        None
    }

    /// Those among the inputs, for the messages that come before there is an engine.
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
    /// The directory has another workspace selected than the stack's, whose state may have the objects.
    pub has_other_workspace: bool,
}

/// A store, with what tells this stack's state from another's.
pub struct OpenState {
    pub store: Store,
    /// [`SeenState::directory`](crate::stack::SeenState::directory).
    pub directory: Option<String>,
    /// [`SeenState::origin`](crate::stack::SeenState::origin).
    pub origin: Option<String>,
    /// The `.terraform` whose choices of workspace and backend the stack follows.
    pub init_dir: Option<PathBuf>,
}

pub struct StartedEngine {
    pub engine: Arc<Engine>,
    pub memo: Arc<Memo>,
    pub explain: ExplainOptions,
}
