//! The directory that a verb works in, and the ways from it to a project, a state and an engine.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Fallible;
use super::backend_record::{Record, default_settings};
use super::data_dir::DataDir;
use super::flags::{Access, Common, Locking, Pace, StateFile};
use super::progress::Operations;
use super::terminal::Terminal;
use crate::backend::{
    BackendError, DEFAULT_WORKSPACE, LockRequest, Locked, Settings, Store, Surroundings,
};
use crate::config::{BackendSettings, Snapshot, VariableArgument};
use crate::diagnostic::Diagnostic;
use crate::engine::{Control, Engine, Project, ProjectOptions};
use crate::environment::Environment;
use crate::install::{HOST_READER, InstallOptions, LockFileMode};
use crate::provider::{Launch, Pool, PoolOptions};
use crate::state::State;
use crate::value::Value;

const LOCK_RETRY: Duration = Duration::from_secs(1);

pub struct Context {
    pub root: PathBuf,
    pub env: Environment,
    pub data: DataDir,
    pub workspace: String,
    pub variables: Vec<VariableArgument>,
    pub terminal: Terminal,
    pub may_ask: bool,
    /// Without an observer, for the verbs whose output is data.
    pub control: Control,
    pub pool: Pool,
    /// Loaded when a state or a plan is first opened.
    pub encryption: tokio::sync::OnceCell<super::encryption::LoadedEncryption>,
    /// Set in the directory of a Terragrunt unit.
    pub unit: Option<std::sync::Arc<crate::terragrunt::Unit>>,
    cwd: PathBuf,
    cache: Option<PathBuf>,
}

impl Context {
    pub fn new(
        flags: &Common,
        env: Environment,
        root: PathBuf,
        cwd: PathBuf,
        terminal: Terminal,
    ) -> Fallible<Self> {
        let data = DataDir::new(&root, &env);
        let workspace =
            env.get("TF_WORKSPACE").map_or_else(|| data.workspace(), |name| Ok(name.into()))?;
        let cache = cache_dir(&env);
        Ok(Self {
            variables: flags.variables()?,
            may_ask: flags.input
                && !terminal.streaming
                && !matches!(env.get("TF_INPUT"), Some("0" | "false")),
            control: Control::default(),
            encryption: Default::default(),
            pool: Pool::new(PoolOptions { cache_dir: cache.clone(), ..PoolOptions::default() }),
            unit: None,
            root,
            env,
            data,
            workspace,
            terminal,
            cwd,
            cache,
        })
    }

    /// For a run that prints its progress.
    pub fn watched(&self, pace: &Pace) -> Control {
        let observer = Operations::start(&self.terminal);
        Control {
            parallelism: pace.parallelism.into(),
            observer: Some(observer),
            ..self.control.clone()
        }
    }

    /// Only for work that may be dropped at any point.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Diagnostic> {
        self.control
            .stop
            .run_until_cancelled(work)
            .await
            .ok_or_else(|| Diagnostic::error("interrupted"))
    }

    /// They allow nothing to be fetched or installed, except for a unit, which needs no `init`.
    pub fn project_options(&self) -> Fallible<ProjectOptions> {
        let mut plugin_dirs = self.data.plugin_dirs()?;
        if plugin_dirs.is_empty() {
            plugin_dirs.extend(self.env.get("UNDRIFT_PLUGIN_DIR").map(|dir| self.cwd.join(dir)));
        }
        let install = InstallOptions {
            root: self.root.clone(),
            data_dir: self.data.path().to_owned(),
            modules_dir: None,
            cache_dir: self.cache.clone().unwrap_or_else(|| self.data.ours("cache")),
            plugin_dirs: plugin_dirs.iter().map(|dir| self.root.join(dir)).collect(),
            registry: self.env.get("UNDRIFT_REGISTRY").map(str::to_owned),
            modules: Default::default(),
            env: self.env.clone(),
            fetch: self.unit.is_some(),
            upgrade: false,
            lock_file: LockFileMode::Update,
            progress: None,
        };
        let mut options = ProjectOptions {
            install,
            workspace: self.workspace.clone(),
            variables: self.variables.clone(),
            cwd: self.cwd.clone(),
            confined_to: Vec::new(),
            allow_provisioners: true,
            overlay: None,
        };
        self.unit.iter().for_each(|unit| unit.adapt(&mut options));
        Ok(options)
    }

    /// The configuration, and the store that it names.
    pub async fn load(&self, state: &StateFile) -> Fallible<(Project, Settings, Store)> {
        let (mut project, settings, store) = self.load_files(state).await?;
        self.use_workspace(&mut project, &store).await?;
        Ok((project, settings, store))
    }

    /// As [`Context::load`], but a workspace that runs remotely is refused before anything is asked.
    pub async fn load_to_change(&self, state: &StateFile) -> Fallible<(Project, Settings, Store)> {
        let (mut project, settings, store) = self.load_files(state).await?;
        self.unless_stopped(store.check_writable()).await??;
        self.use_workspace(&mut project, &store).await?;
        Ok((project, settings, store))
    }

    async fn load_files(&self, state: &StateFile) -> Fallible<(Project, Settings, Store)> {
        let project = Project::load(self.project_options()?).await?;
        self.terminal.report(project.warnings.iter());
        let settings =
            self.with_state_file(self.initialised(project.config.backend.as_ref())?, state)?;
        let store = self.open(&settings, &self.workspace).await?;
        Ok((project, settings, store))
    }

    /// Gives the project what its workspace has on the server, if it lives on one.
    pub async fn use_workspace(&self, project: &mut Project, store: &Store) -> Fallible {
        match self.unless_stopped(store.hosted_workspace()).await?? {
            Some(workspace) => project.use_workspace(&workspace),
            None => Ok(()),
        }
    }

    pub async fn engine(&self, mut project: Project, state: &State) -> Fallible<(Engine, Launch)> {
        self.refuse_mocks(state)?;
        let launch = project.providers(state).await?;
        let providers = self.pool.stack(launch.clone());
        if let Some(loaded) = self.encryption.get() {
            project.encryption = loaded.ciphers.clone();
            project.variables.extend(loaded.answers.clone());
        }
        Ok((project.into_engine(&launch, providers), launch))
    }

    pub fn empty_project(&self) -> Fallible<Project> {
        let options = ProjectOptions { variables: Vec::new(), ..self.project_options()? };
        let empty =
            Snapshot { files: [(".".into(), Default::default())].into(), ..Snapshot::default() };
        Project::restore(options, empty)
    }

    /// An engine with the providers of `state`, and no configuration.
    pub async fn engine_for_state(&self, state: &State) -> Fallible<Engine> {
        Ok(self.engine(self.empty_project()?, state).await?.0)
    }

    /// The backend's settings, for the verbs that need no more of the configuration.
    pub fn settings(&self) -> Fallible<Settings> {
        self.initialised(Project::backend(&self.project_options()?)?.as_ref())
    }

    /// The recorded settings, provided that they were recorded for `block`.
    fn initialised(&self, block: Option<&BackendSettings>) -> Fallible<Settings> {
        self.initialise_unit(block)?;
        let choose = "Run `undrift init -migrate-state` to take the state along, \
                      or `undrift init -reconfigure` to leave it where it is.";
        let (summary, advice) = match (Record::read(&self.data)?, block) {
            (None, None) => return Ok(default_settings()),
            (Some(record), Some(block)) if record.belongs_to(block) => {
                return Ok(record.settings()?);
            }
            (None, Some(_)) => ("the backend has not been initialised", "Run `undrift init`."),
            (Some(_), Some(_)) => ("the backend block has changed since the last init", choose),
            (Some(_), None) => ("the backend block has been removed since the last init", choose),
        };
        let mut error = Diagnostic::error(summary).with_detail(advice);
        error.span = block.map(|block| block.span.clone());
        Err(error.into())
    }

    pub fn with_state_file(&self, mut settings: Settings, state: &StateFile) -> Fallible<Settings> {
        if let Some(path) = &state.path {
            if settings.kind != "local" || self.workspace != DEFAULT_WORKSPACE {
                return Err(Diagnostic::error(
                    "-state works only with the local backend, in the default workspace",
                )
                .into());
            }
            settings.values.insert("path".into(), Value::string(path));
        }
        Ok(settings)
    }

    pub async fn open(&self, settings: &Settings, workspace: &str) -> Fallible<Store> {
        let placed = self.unit.as_ref().map(|unit| unit.place_state(settings, workspace));
        let placed = placed.transpose()?;
        let settings = placed.as_ref().unwrap_or(settings);
        let (root, env) = (self.module_dir().clone(), self.env.clone());
        let mut surroundings = Surroundings::new(root, env, self.data.ours("journal"));
        surroundings.host_reader = HOST_READER;
        let store = Store::open(settings, workspace, &surroundings).await?;
        Ok(store.encrypted_by(self.encryption().await?.state()))
    }

    /// For a verb that changes no object, so that a file will do whatever the backend.
    pub async fn store(&self, state: &StateFile) -> Fallible<Store> {
        let Some(path) = &state.path else {
            return self.open(&self.settings()?, &self.workspace).await;
        };
        let mut settings = default_settings();
        settings.values.insert("path".into(), Value::string(path));
        self.open(&settings, DEFAULT_WORKSPACE).await
    }

    /// Takes no lock.
    pub async fn read(&self, store: &Store) -> Fallible<Option<State>> {
        if store.needs_recovery().await? {
            self.terminal.report([&Diagnostic::warning(
                "the state may lack the results of a run that was cut short",
            )
            .with_detail("Run `undrift plan` to recover them.")]);
        }
        Ok(self.unless_stopped(store.read()).await??)
    }

    /// Does `work` under the lock, and lets go whether or not it succeeds.
    pub async fn locked<T>(
        &self,
        store: &Store,
        locking: &Locking,
        operation: &'static str,
        work: impl AsyncFnOnce(&Locked) -> Fallible<T>,
    ) -> Fallible<T> {
        let lock = self.lock(store, locking, operation).await?;
        let result = work(&lock).await;
        match (result, lock.unlock().await) {
            (result, Ok(())) => result,
            (result, Err(error)) => {
                let mut errors = result.err().unwrap_or_default();
                errors.push(Diagnostic::error(error));
                Err(errors)
            }
        }
    }

    /// As [`Context::locked`], after the copy that `-backup` asks for.
    pub async fn changing<T>(
        &self,
        store: &Store,
        access: &Access,
        operation: &'static str,
        work: impl AsyncFnOnce(&Locked) -> Fallible<T>,
    ) -> Fallible<T> {
        let work = async |lock: &Locked| {
            // To Terraform a dash means no backup.
            if let Some(path) = access.backup.as_ref().filter(|path| path.as_os_str() != "-") {
                super::backup::write(&self.root.join(path), lock).await?;
            }
            work(lock).await
        };
        self.locked(store, &access.locking, operation, work).await
    }

    /// As [`Context::changing`], on the selected workspace.
    pub async fn editing<T>(
        &self,
        access: &Access,
        operation: &'static str,
        work: impl AsyncFnOnce(&Locked) -> Fallible<T>,
    ) -> Fallible<T> {
        self.changing(&self.store(&access.state).await?, access, operation, work).await
    }

    /// Waits here and not in the store, so that an interrupt never cuts an attempt short.
    async fn lock(
        &self,
        store: &Store,
        locking: &Locking,
        operation: &'static str,
    ) -> Fallible<Locked> {
        let request = LockRequest { lock: locking.lock, ..LockRequest::new(operation) };
        let (start, mut announced) = (Instant::now(), false);
        loop {
            match store.lock(&request).await {
                Err(BackendError::Locked(_)) if start.elapsed() < locking.lock_timeout => {}
                result => return Ok(result?),
            }
            if !std::mem::replace(&mut announced, true) {
                self.terminal.note("Waiting for the state's lock...");
            }
            self.unless_stopped(tokio::time::sleep(LOCK_RETRY)).await?;
        }
    }
}

/// The user's cache, if it can be written to.
fn cache_dir(env: &Environment) -> Option<PathBuf> {
    let absolute = |name| env.get(name).map(Path::new).filter(|path| path.is_absolute());
    let home = || absolute("HOME").map(|home| home.join(".cache"));
    let dir = absolute("XDG_CACHE_HOME").map(Path::to_owned).or_else(home)?.join("undrift");
    std::fs::create_dir_all(&dir).ok()?;
    rustix::fs::access(&dir, rustix::fs::Access::WRITE_OK).ok().map(|()| dir)
}
