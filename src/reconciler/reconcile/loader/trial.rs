//! Loads a stack from a trial's directory, and gives it the state that the stack itself has open.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::inputs::{self, InputError, Inputs};
use super::terragrunt::split_origin;
use super::{InitChoices, LoadCache, ReadFiles, SourceLoader, pins};
use crate::backend::{DEFAULT_WORKSPACE, Settings, Store, Surroundings};
use crate::disk::create_private_dir;
use crate::engine::{Engine, Plan, Project, Secrets};
use crate::environment::Environment;
use crate::paths::shortest;
use crate::provider::Pool;
use crate::reconcile::cycle::{CycleError, Loader, OpenState, SourceState, StartedEngine};
use crate::reconcile::records::RecordCell;
use crate::reconcile::upstreams::UpstreamOutputs;
use crate::reconcile::{Data, Definition, Shared};
use crate::source::{CheckoutScope, DestructiveAction, Footprint, Origin, SourceOptions};
use crate::stack::{Fallback, Revision};
use crate::state::State;
use crate::value::{Marks, Type, Value};

/// What a trial takes from the stack's last cycle.
#[derive(Clone, Default)]
pub struct Baseline {
    pub has_run: bool,
    pub store: Option<Store>,
    /// The top of the stack's own files.
    pub top: PathBuf,
    /// The directory in which the stack's providers start.
    pub provider_root: Option<PathBuf>,
    /// The stack's known secrets, to be hidden in what a trial shows.
    pub secrets: Arc<Secrets>,
    /// The root variables that are given a value.
    pub given_variables: BTreeSet<String>,
    /// The sensitive and ephemeral variables. `None` until a configuration has been loaded.
    sensitive_variables: Option<BTreeSet<String>>,
    /// The files that the stack read, relative to `top`.
    files_read: Vec<PathBuf>,
    /// The stack's own environment, used only to make the digests of provisioners. No process of a
    /// trial gets it.
    own_variables: Environment,
    workspace: Option<String>,
    backend: Option<Settings>,
    engine: Weak<Engine>,
}

impl Baseline {
    /// Whether the stack's configuration lets the variable's value be shown.
    pub fn is_plain_variable(&self, name: &str) -> bool {
        self.sensitive_variables.as_ref().is_some_and(|names| !names.contains(name))
    }
}

/// How a trial's loading differs from a cycle's.
pub struct TrialSetting {
    /// The stack, without anything that unmerged code may not have.
    pub stack: Arc<Definition>,
    pub top: PathBuf,
    pub commit: String,
    /// The stack's own directory within the data directory.
    pub own_home: PathBuf,
    pub upstream: UpstreamOutputs,
    /// The variables that are unknown, unless the trial has a value of its own for them.
    pub withheld: BTreeSet<String>,
    pub host: TrialHost,
}

/// What a trial has in place of the stack's directory, and the daemon's variables and providers.
#[derive(Clone)]
pub struct TrialHost {
    pub home: PathBuf,
    pub env: Environment,
    pub pool: Pool,
}

/// The variables of a stack's `env` and `envFrom`.
pub fn own_environment(stack: &Definition) -> Result<Data, InputError> {
    Ok(Inputs::gather(stack, &Secrets::default())?.env)
}

/// The variables with which the daemon itself fetches the stack's repository.
pub fn git_environment(stack: &Definition, daemon_env: &Environment) -> Environment {
    match Inputs::gather(stack, &Secrets::default()) {
        Ok(inputs) => inputs.environment(daemon_env),
        Err(_) => daemon_env.clone(),
    }
}

pub fn footprint(stack: &Definition, baseline: &Baseline) -> Footprint {
    let inputs = Inputs::gather(stack, &Secrets::default());
    Footprint {
        root: opened_directory(stack),
        extent: inputs.map_or(CheckoutScope::Whole, |inputs| inputs::extent(stack, &inputs)),
        read: baseline.files_read.clone(),
    }
}

/// The directory at which the source is opened, relative to the top of its repository.
fn opened_directory(stack: &Definition) -> PathBuf {
    match split_origin(inputs::origin(stack)).0 {
        Origin::Git(origin) => crate::paths::parts(&origin.path).collect(),
        _ => PathBuf::new(),
    }
}

impl SourceLoader<'_> {
    /// Updates `baseline` with whatever this cycle got far enough to learn.
    pub async fn next_baseline(&self, mut baseline: Baseline) -> Baseline {
        baseline.has_run = true;
        let Some(files) = &self.files else { return baseline };
        baseline.top = shortest(&files.snapshot.checkout);
        baseline.secrets = self.secrets.clone();
        let read =
            self.cache.opened.iter().chain(&self.cache.evaluated).chain(&self.cache.unit_files);
        let from_top =
            |path: &PathBuf| Some(shortest(path).strip_prefix(&baseline.top).ok()?.to_owned());
        baseline.files_read = read.filter_map(from_top).collect();
        let (config, variables) = match (&self.project, &self.cache.loaded) {
            (Some(project), _) => (&project.config, &project.variables),
            (None, Some(loaded)) => (loaded.engine.config(), loaded.engine.variables()),
            (None, None) => return baseline,
        };
        let hidden = config.root.variables.iter().filter(|(_, it)| it.sensitive || it.ephemeral);
        baseline.sensitive_variables = Some(hidden.map(|(name, _)| name.to_string()).collect());
        baseline.given_variables = variables.keys().map(ToString::to_string).collect();
        baseline.engine = self.engine().as_ref().map(Arc::downgrade).unwrap_or_default();
        let mut own_variables = files.inputs.env.clone();
        if let Some(unit) = self.current_unit() {
            let of_unit = unit.env.iter().filter(|(name, _)| unit.own_variables.contains(*name));
            own_variables.extend(of_unit.map(|(name, value)| (name.into(), value.into())));
        }
        baseline.own_variables = own_variables.into_iter().collect();
        if let (Some((_, store)), Ok(ciphers)) = (&self.cache.store, self.current_ciphers())
            && self.record.has_seen(store.identity()).await
        {
            baseline.store = Some(store.clone().encrypted_by(ciphers.state()));
            baseline.workspace = Some(self.workspace().to_owned());
            baseline.backend = self.backend_block();
            let unit_root = self.current_unit().map(|unit| &unit.root);
            baseline.provider_root = Some(unit_root.unwrap_or(&files.snapshot.root).clone());
        }
        baseline
    }
}

pub struct TrialLoader<'a> {
    inner: SourceLoader<'a>,
    setting: TrialSetting,
    baseline: &'a Baseline,
    notes: Vec<String>,
}

impl<'a> TrialLoader<'a> {
    pub(in crate::reconcile) fn new(
        shared: &'a Shared,
        setting: TrialSetting,
        baseline: &'a Baseline,
        record: &'a RecordCell,
        cache: &'a mut LoadCache,
        stop: CancellationToken,
    ) -> Self {
        let mut inner = SourceLoader::new(shared, setting.stack.clone(), record, cache, stop);
        inner.trial = Some(setting.host.clone());
        inner.secrets.learn_from(&baseline.secrets);
        if let Some(engine) = baseline.engine.upgrade() {
            inner.secrets.learn_from(engine.secrets());
        }
        inner.choices = InitChoices::with_workspace(baseline.workspace.clone());
        Self { inner, setting, baseline, notes: Vec::new() }
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    fn make_withheld_unknown(&mut self, project: &mut Project) {
        let mut names = Vec::new();
        for (name, variable) in &project.config.root.variables {
            if self.setting.withheld.contains(&**name) && !project.variables.contains_key(name) {
                let marks = Marks { sensitive: variable.sensitive, ephemeral: false };
                project.variables.insert(name.clone(), Value::unknown(Type::Dynamic).marked(marks));
                names.push(name.to_string());
            }
        }
        if !names.is_empty() {
            self.notes.push(format!(
                "A preview does not get the stack's secrets, so these variables are unknown: {}.\n\
                 TF_VAR_NAME in previews.env gives one a value.",
                names.join(", ")
            ));
        }
    }

    fn note_other_backend(&mut self) {
        let remote = |block: Option<Settings>| block.filter(|it| it.kind != "local");
        if self.baseline.store.is_none() {
            let note = "The stack has never read a state, so this plan assumes an empty one.";
            self.notes.push(note.into());
        } else if remote(self.inner.backend_block()) != remote(self.baseline.backend.clone()) {
            let note = "The backend block differs from the stack's. This plan is against the state \
                        that the stack has now.";
            self.notes.push(note.into());
        }
    }

    /// An empty store, for a stack that has never had a state.
    async fn empty_store(&self) -> Result<Store, CycleError> {
        let home = &self.setting.host.home;
        let around = Surroundings::new(home.clone(), Environment::default(), home.clone());
        let settings = Settings { kind: "local".into(), values: Default::default() };
        Ok(Store::open(&settings, DEFAULT_WORKSPACE, &around).await?)
    }
}

#[async_trait]
impl Loader for TrialLoader<'_> {
    async fn read_source(&mut self, _: bool) -> Result<SourceState, CycleError> {
        let TrialSetting { stack, top, own_home, host: TrialHost { home, .. }, .. } = &self.setting;
        let mut inputs = Inputs::gather(stack, &self.inner.secrets)?;
        inputs.upstream.clone_from(&self.setting.upstream);
        let unusable =
            |cause| CycleError::File { field: "", operation: "create", path: home.clone(), cause };
        create_private_dir(home).map_err(unusable)?;
        // Without the stack's pins, the trial could get newer providers than the stack has.
        pins::restore_file(&pins::file(home), pins::read(&pins::file(own_home))?.as_deref())?;
        let directory = opened_directory(stack);
        let root: PathBuf = top.join(&directory).components().collect();
        if !root.is_dir() {
            return Err(CycleError::Inputs(format!("the stack's directory {directory:?} is gone")));
        }
        let source = self.inner.shared.sources.open(SourceOptions {
            origin: Origin::Directory(root),
            home: home.clone(),
            env: Environment::default(),
            confined: false,
            extent: CheckoutScope::Whole,
        })?;
        let mut snapshot = source.snapshot().await?;
        snapshot.checkout.clone_from(top);
        snapshot.tree = Some(self.setting.commit.clone());
        let first_seen = Instant::now();
        self.inner.files =
            Some(ReadFiles { inputs, snapshot, first_seen, is_fetch_overdue: false });
        self.source().ok_or(CycleError::Internal)
    }

    /// The trial's own backend block is never opened, so it cannot send credentials anywhere.
    async fn open(&mut self, _: &UpstreamOutputs, _: bool) -> Result<OpenState, CycleError> {
        let mut project = Box::pin(self.inner.load_project()).await?;
        self.make_withheld_unknown(&mut project);
        self.inner.project = Some(Box::new(project));
        self.note_other_backend();
        let store = match &self.baseline.store {
            Some(store) => store.clone(),
            None => self.empty_store().await?,
        };
        Ok(OpenState { store, directory: None, origin: None, init_dir: None })
    }

    /// A hosted workspace's variables are the stack's own, so the trial does without them.
    async fn start(&mut self, state: &State) -> Result<StartedEngine, CycleError> {
        let project = self.inner.project.take().ok_or(CycleError::Internal)?;
        let engine = Box::pin(self.inner.start_engine(*project, None, state)).await?;
        let mut started = self.inner.started(engine)?;
        started.explain.provisioner_variables = Some(self.baseline.own_variables.clone());
        Ok(started)
    }

    async fn revision(&mut self, plan: &Plan) -> Result<Revision, CycleError> {
        self.inner.revision(plan).await
    }

    async fn wait_until_files_settle(&self, _: DestructiveAction) -> Result<(), CycleError> {
        Ok(())
    }

    async fn fall_back(&mut self, _: Fallback) -> Result<bool, CycleError> {
        Ok(false)
    }

    fn note_planned(&mut self) {}

    fn source(&self) -> Option<SourceState> {
        self.inner.source()
    }

    fn engine(&self) -> Option<Arc<Engine>> {
        self.inner.engine()
    }

    fn secrets(&self) -> Arc<Secrets> {
        self.inner.secrets()
    }
}
