//! Turns a stack's definition into an engine, and reuses the last engine if nothing has changed.

mod edited;
mod encryption;
mod init_choices;
mod inputs;
mod pins;
mod planned;
mod project;
mod source;
mod store;
mod terragrunt;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{pending, select_all};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::edited::{FilesRead, Location};
use self::init_choices::InitChoices;
use self::inputs::Inputs;
pub(super) use self::inputs::origin;
use self::planned::PlannedCopy;
pub(super) use self::trial::{
    Baseline, TrialHost, TrialLoader, TrialSetting, footprint, git_environment, own_environment,
};
use super::cycle::{CycleError, Loader, OpenState, SourceState, StartedEngine};
use super::records::{RecordCell, home};
use super::upstreams::UpstreamOutputs;
use super::{Confinement, Definition, Shared};
use crate::backend::{HostedWorkspace, Settings, Store};
use crate::engine::{Engine, ExplainOptions, Memo, Plan, Project, Secrets};
use crate::environment::Environment;
use crate::provider::{Pool, StackProviders};
use crate::source::{DestructiveAction, FileWatch, Snapshot, Source, SourceOptions};
use crate::stack::{Fallback, Mode, Revision};
use crate::state::State;

/// What one cycle's loading leaves for the next. All of it is safe to lose.
#[derive(Default)]
pub(super) struct LoadCache {
    source: Option<(SourceOptions, Arc<Source>)>,
    env_files: Vec<(PathBuf, FileWatch)>,
    /// The files that loading the configuration read.
    opened: BTreeSet<PathBuf>,
    /// The files that the last plan read.
    evaluated: BTreeSet<PathBuf>,
    /// The files that preparing a Terragrunt unit read.
    unit_files: BTreeSet<PathBuf>,
    /// The definition and the files that the stack last had, and when it first had them.
    last_seen: Option<(Arc<Definition>, String, Instant)>,
    loaded: Option<LoadedEngine>,
    /// [`LoadedEngine::digest`] of the newest revision, also while an earlier one stands in for it.
    newest_digest: Option<String>,
    planned: Option<PlannedCopy>,
    store: Option<(store::StoreKey, Store)>,
    /// Cached ciphers, the most recently used first.
    ciphers: Vec<(encryption::EncryptionInputs, crate::state::encryption::Encryption)>,
    providers: Option<(Arc<StackProviders>, Option<Confinement>)>,
    memo: Arc<Memo>,
    /// Whether it has been logged that the stack does not follow its directory's choices.
    has_warned_of_choices: bool,
}

/// An engine, with everything that it was made from.
struct LoadedEngine {
    engine: Arc<Engine>,
    stack: Arc<Definition>,
    inputs: Inputs,
    fingerprint: String,
    /// A digest of the configuration's text and variables, as they were actually read.
    digest: String,
    is_newest: bool,
    workspace: String,
    hosted: Option<HostedWorkspace>,
    unit: Option<terragrunt::PreparedUnit>,
    /// The text of the file that pins the configuration's modules.
    module_pins: Option<String>,
    /// Whether the last plan has shown all the files that the engine's expressions read, as with `file()`.
    is_planned: bool,
}

impl LoadCache {
    /// Waits until one of the stack's files has changed. Safe to cancel.
    pub async fn changed(&self) {
        let source = self.source.iter().map(|(_, source)| source.changed().boxed());
        let files = self.env_files.iter().map(|(_, file)| file.changed().boxed());
        select_all(source.chain(files).chain([pending().boxed()])).await;
    }

    /// Tells the stack's providers that they are not needed before `until`.
    pub fn rest(&self, until: Instant) {
        self.providers.iter().for_each(|(providers, _)| providers.end_cycle(until));
    }

    /// Makes the next cycle restart every provider that may have cached an answer.
    pub fn renew_caching_providers(&self) {
        self.providers.iter().for_each(|(providers, _)| providers.renew_caching());
    }

    pub fn renew_old_providers(&self) {
        self.providers.iter().for_each(|(providers, _)| providers.renew_old());
    }

    pub async fn close(self) {
        if let Some((providers, _)) = &self.providers {
            providers.close().await;
        }
    }
}

/// Loads a stack from its real source, for one cycle.
pub(super) struct SourceLoader<'a> {
    shared: &'a Shared,
    stack: Arc<Definition>,
    record: &'a RecordCell,
    cache: &'a mut LoadCache,
    stop: CancellationToken,
    secrets: Arc<Secrets>,
    /// Set once the source has been read.
    files: Option<ReadFiles>,
    /// The choices in force, once the state has been opened.
    choices: InitChoices,
    /// A configuration that has just been loaded, and has no providers yet.
    project: Option<Box<Project>>,
    /// Set once a Terragrunt unit has been prepared, or kept from the last cycle.
    unit: Option<terragrunt::PreparedUnit>,
    /// Whether this cycle has started an engine.
    has_started: bool,
    used: UsedRevision,
    /// The most that may be done with an earlier revision.
    fallback: Fallback,
    /// The newest files, while an earlier revision is used.
    newest: Option<SourceState>,
    /// Set if this loader is for a trial of unmerged code.
    trial: Option<TrialHost>,
}

/// The revision that a loader works on: the newest, or the one last planned in one of three forms.
enum UsedRevision {
    Newest,
    /// The revision last planned, as a commit of the repository.
    Commit(String),
    /// The revision last planned, as the files of an inline source.
    InlineFiles(BTreeMap<String, Vec<u8>>),
    /// A copy of the configuration last planned. Any other file is read as it is now.
    Copy(Box<PlannedCopy>),
}

struct ReadFiles {
    inputs: Inputs,
    snapshot: Snapshot,
    first_seen: Instant,
    /// Whether a fetch was requested, and the remote did not answer in time.
    is_fetch_overdue: bool,
}

impl<'a> SourceLoader<'a> {
    pub fn new(
        shared: &'a Shared,
        stack: Arc<Definition>,
        record: &'a RecordCell,
        cache: &'a mut LoadCache,
        stop: CancellationToken,
    ) -> Self {
        Self {
            shared,
            stack,
            record,
            cache,
            stop,
            secrets: Arc::default(),
            files: None,
            choices: InitChoices::default(),
            project: None,
            unit: None,
            has_started: false,
            used: UsedRevision::Newest,
            fallback: Fallback::OnlyReports,
            newest: None,
            trial: None,
        }
    }

    fn home(&self) -> PathBuf {
        match &self.trial {
            Some(trial) => trial.home.clone(),
            None => home(&self.shared.options.data_dir, &self.stack.name),
        }
    }

    /// The environment that the stack inherits, to which its own variables are added.
    fn inherited_env(&self) -> &Environment {
        self.trial.as_ref().map_or(&self.shared.options.env, |trial| &trial.env)
    }

    fn pool(&self) -> &Pool {
        self.trial.as_ref().map_or(&self.shared.pool, |trial| &trial.pool)
    }

    fn mode(&self) -> Mode {
        self.shared.options.mode_of(&self.stack.spec)
    }

    fn files(&self) -> Result<&ReadFiles, CycleError> {
        self.files.as_ref().ok_or(CycleError::Internal)
    }

    /// Runs `work` until the cycle is stopped. Use this only for work that is safe to drop at any
    /// point.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, CycleError> {
        self.stop.run_until_cancelled(work).await.ok_or(CycleError::Interrupted)
    }

    fn uses_newest(&self) -> bool {
        matches!(self.used, UsedRevision::Newest)
    }

    /// What the configuration's backend block says, if it has one.
    fn backend_block(&self) -> Option<Settings> {
        let block = match (&self.used, &self.project, &self.cache.loaded) {
            (UsedRevision::Copy(copy), ..) => return copy.backend(),
            (_, Some(project), _) => project.config.backend.as_ref(),
            (_, None, loaded) => loaded.as_ref()?.engine.config().backend.as_ref(),
        };
        block.map(|block| Settings { kind: block.kind.clone(), values: block.values.clone() })
    }

    async fn open_with(
        &mut self,
        choices: InitChoices,
        afresh: bool,
    ) -> Result<OpenState, CycleError> {
        self.choices = choices;
        self.project = None;
        if afresh
            || !self.can_keep_engine()
            || !self.keep_unit().await?
            || !self.keeps_workspace()?
        {
            self.project = Some(Box::new(self.load_project().await?));
        }
        let block = self.initialised_block(self.backend_block()).await?;
        self.open_state(block).await
    }

    fn started(&mut self, engine: Arc<Engine>) -> Result<StartedEngine, CycleError> {
        self.has_started = true;
        let files = self.files()?;
        let unit_variables = self.current_unit().into_iter().flat_map(|unit| &unit.own_variables);
        let explain = ExplainOptions {
            source_dir: source::top(&files.snapshot),
            own_variables: files.inputs.env.keys().chain(unit_variables).cloned().collect(),
            provisioner_variables: None,
        };
        Ok(StartedEngine { engine, memo: self.cache.memo.clone(), explain })
    }

    fn can_keep_engine(&self) -> bool {
        let (Some(loaded), Some(files)) = (&self.cache.loaded, &self.files) else { return false };
        loaded.is_newest
            && self.uses_newest()
            && Arc::ptr_eq(&loaded.stack, &self.stack)
            && loaded.inputs == files.inputs
            && loaded.fingerprint == files.snapshot.fingerprint()
    }
}

#[async_trait]
impl Loader for SourceLoader<'_> {
    async fn read_source(&mut self, fetch: bool) -> Result<SourceState, CycleError> {
        self.files = Some(self.read_files(fetch).await?);
        self.source().ok_or(CycleError::Internal)
    }

    async fn open(
        &mut self,
        outputs: &UpstreamOutputs,
        afresh: bool,
    ) -> Result<OpenState, CycleError> {
        self.files.as_mut().ok_or(CycleError::Internal)?.inputs.upstream.clone_from(outputs);
        Box::pin(self.open_as_initialised(afresh)).await
    }

    async fn start(&mut self, state: &State) -> Result<StartedEngine, CycleError> {
        let hosted = self.hosted_workspace().await?;
        let loaded = self.cache.loaded.as_ref().filter(|loaded| loaded.hosted == hosted);
        let kept =
            loaded.map(|it| it.engine.clone()).filter(|engine| engine.has_providers_for(state));
        let engine = match (self.project.take(), kept) {
            (Some(project), _) => self.start_engine(*project, hosted, state).await?,
            (None, Some(engine)) => engine,
            (None, None) => {
                let project = self.load_project().await?;
                self.start_engine(project, hosted, state).await?
            }
        };
        self.started(engine)
    }

    async fn revision(&mut self, plan: &Plan) -> Result<Revision, CycleError> {
        let record = self.record.get().await?;
        let hooks = self.current_unit().and_then(|unit| unit.hooks_digest);
        let hooks = hooks.map(|digest| record.digest(&digest));
        if !self.uses_newest() {
            let name = record.planned_revision().unwrap_or_default().to_owned();
            let tree = self.files()?.snapshot.tree.clone();
            let fallback = if tree.is_some() { self.fallback } else { Fallback::OnlyReports };
            let inputs = name.clone();
            return Ok(Revision {
                name,
                inputs,
                tree,
                hooks,
                fallback: Some(fallback),
                ..Revision::default()
            });
        }
        if self.current_unit().is_some_and(|unit| unit.is_damaged()) {
            return Err(CycleError::FilesUnsettled(crate::source::Unsettled::Changed));
        }
        self.track_plans(&[plan]).await?;
        let snapshot = &self.files()?.snapshot;
        let loaded = self.cache.loaded.as_ref().ok_or(CycleError::Internal)?;
        if record.module_pins() != loaded.module_pins.as_deref() {
            pins::save_modules(self.record, loaded.module_pins.clone()).await?;
        }
        Ok(Revision {
            name: snapshot.revision(),
            inputs: record.digest(&(&loaded.fingerprint, &loaded.digest)),
            tree: snapshot.tree.clone(),
            files: record.digest(&(snapshot.authored_fingerprint(), &self.stack.spec.vars)),
            hooks,
            fallback: None,
        })
    }

    async fn wait_until_files_settle(&self, stake: DestructiveAction) -> Result<(), CycleError> {
        let settled = self.unless_stopped(self.files_settled(self.files()?, stake)).await?;
        settled.map_err(CycleError::FilesUnsettled)
    }

    async fn fall_back(&mut self, at_most: Fallback) -> Result<bool, CycleError> {
        self.check_out_whole_tree().await;
        let Some(planned) = self.planned_revision().await? else { return Ok(false) };
        self.newest = self.source();
        self.used = planned;
        self.fallback = at_most;
        Ok(true)
    }

    fn note_planned(&mut self) {
        self.keep_planned_copy();
    }

    fn source(&self) -> Option<SourceState> {
        if self.newest.is_some() {
            return self.newest.clone();
        }
        Some(self.source_state(self.files.as_ref()?))
    }

    fn engine(&self) -> Option<Arc<Engine>> {
        Some(self.cache.loaded.as_ref()?.engine.clone())
    }

    fn unit(&self) -> Option<Arc<crate::terragrunt::Unit>> {
        self.current_unit().cloned()
    }

    fn secrets(&self) -> Arc<Secrets> {
        self.secrets.clone()
    }
}
