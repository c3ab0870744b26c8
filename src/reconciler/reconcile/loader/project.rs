//! Loads a stack's configuration, and starts an engine for it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{LoadedEngine, ReadFiles, SourceLoader, UsedRevision, pins};
use crate::backend::HostedWorkspace;
use crate::cloud_events::with_own_user_agent;
use crate::config::VariableArgument;
use crate::diagnostic::Diagnostic;
use crate::engine::{Engine, Project, ProjectOptions};
use crate::git::Login;
use crate::install::{Download, InstallOptions, LockFileMode, ModuleOptions, Progress};
use crate::provider::{self, Launch, StackOptions, StackProviders};
use crate::reconcile::Confinement;
use crate::reconcile::cycle::CycleError;
use crate::source::{Origin, SourceError};
use crate::stack::{Mode, namespace_of};
use crate::state::State;
use crate::value::Marks;

/// The time after which Go collects an idle provider's garbage. A stack with a longer interval has
/// mostly idle providers.
const LONG_INTERVAL: Duration = Duration::from_secs(2 * 60);

impl SourceLoader<'_> {
    pub(super) async fn load_project(&mut self) -> Result<Project, CycleError> {
        if !self.stack.resolved.platform.has_lasting_disk() {
            pins::restore(self.record, &self.home()).await?;
        }
        if self.pins_modules() {
            pins::restore_modules(self.record, &self.home()).await?;
        }
        self.prepare_unit().await?;
        self.read_workspace_of_unit()?;
        let mut options = self.project_options(self.files()?)?;
        if let Some(unit) = self.current_unit() {
            unit.adapt(&mut options);
            options.install.modules_dir = self.modules_dir(&unit.root)?;
            if self.trial.is_none() {
                let errors = unit.run_hooks_before("plan", &self.stop).await;
                errors.into_result(()).map_err(CycleError::Configuration)?;
            }
        }
        let root = options.install.root.clone();
        let loaded = match &self.used {
            UsedRevision::Copy(copy) => match copy.variables.clone() {
                Some(variables) => {
                    Project::restore_with(options, copy.configuration.clone(), variables)
                }
                None => Project::restore(options, copy.configuration.clone()),
            },
            _ => self.unless_stopped(Box::pin(Project::load(options))).await?,
        };
        // Evaluate this before noting which files were opened, because a passphrase may come from a
        // file.
        let encryption =
            loaded.as_ref().map_or_else(|_| Ok(Default::default()), Project::encryption_settings);
        match &loaded {
            // Keep following the newest revision's files, since fixing those is what would make it
            // work.
            _ if !self.uses_newest() => {}
            Ok(project) => self.cache.opened = self.originals(project.files.opened()),
            // Fixing a variable file must start a cycle too.
            Err(_) if self.stack.resolved.confinement.is_none() => {
                let files = self.stack.spec.var_files.iter().map(|file| root.join(file));
                self.cache.opened.extend(files);
            }
            Err(_) => {}
        }
        self.track().await?;
        let mut project = loaded.map_err(CycleError::Configuration)?;
        // A trial is given its state already decrypted, and may lack the keys.
        if encryption.is_ok() || self.trial.is_none() {
            project.encryption =
                self.ciphers_for(encryption.map_err(CycleError::Configuration)?)?;
        }
        project.warnings.extend(self.current_unit().into_iter().flat_map(|it| it.warnings.clone()));
        self.mark_secret_variables(&mut project)?;
        Ok(project)
    }

    /// Marks as sensitive the variables that a Secret sets through `TF_VAR_`.
    pub(super) fn mark_secret_variables(&self, project: &mut Project) -> Result<(), CycleError> {
        let secret_env = self.files()?.inputs.secret_env.iter();
        for name in secret_env.filter_map(|name| name.strip_prefix("TF_VAR_")) {
            if let Some(value) = project.variables.get_mut(name) {
                *value = value.clone().marked(Marks::SENSITIVE);
            }
        }
        Ok(())
    }

    pub(super) fn project_options(&self, files: &ReadFiles) -> Result<ProjectOptions, CycleError> {
        let ReadFiles { inputs, snapshot, .. } = files;
        let options = &self.shared.options;
        let confinement = self.stack.resolved.confinement.as_ref();
        let install = InstallOptions {
            root: snapshot.root.clone(),
            data_dir: self.home().join("terraform"),
            modules_dir: self.modules_dir(&snapshot.root)?,
            cache_dir: options.data_dir.join("cache"),
            plugin_dirs: options.plugin_dirs.clone(),
            registry: options.registry.clone(),
            modules: self.module_options(&snapshot.checkout),
            env: inputs.environment(self.inherited_env()),
            fetch: true,
            upgrade: false,
            lock_file: LockFileMode::PinAt(pins::file(&self.home())),
            progress: Some(Arc::new(LogProgress(tracing::Span::current()))),
        };
        let mut variables = inputs.variables(&self.stack)?;
        // `vars` may have gained a variable that only the newest revision declares.
        if !self.uses_newest() {
            for variable in &mut variables {
                if let VariableArgument::Value { name, value } = variable {
                    *variable = VariableArgument::OptionalValue {
                        name: name.clone(),
                        value: value.clone(),
                    };
                }
            }
        }
        Ok(ProjectOptions {
            install,
            workspace: self.workspace().to_owned(),
            variables,
            cwd: snapshot.root.clone(),
            confined_to: confinement.map(|_| snapshot.checkout.clone()).into_iter().collect(),
            allow_provisioners: confinement.is_none_or(|it| it.allow_provisioners),
            overlay: None,
        })
    }

    /// Whether undrift pins the stack's modules. For a directory source, what `init` has installed
    /// decides.
    fn pins_modules(&self) -> bool {
        self.stack.spec.source.path.is_none()
    }

    fn module_options(&self, checkout: &Path) -> ModuleOptions {
        let resolved = &self.stack.resolved;
        let git_login = match super::inputs::origin(&self.stack) {
            Origin::Git(origin) => Some(Login { url: origin.url, credentials: origin.credentials }),
            _ => None,
        };
        let shared = resolved.confinement.iter().flat_map(|it| it.readable.iter().cloned());
        ModuleOptions {
            git_login,
            pin_file: self.pins_modules().then(|| pins::module_file(&self.home())),
            readable: shared.chain([checkout.to_owned()]).collect(),
            shared_env: self.inherited_env().clone(),
        }
    }

    /// Where to install modules. Terraform's own location is used, because `path.module` ends up in
    /// the state. Returns `None` for a directory that is only observed or is not writable, which is
    /// left untouched.
    pub(super) fn modules_dir(&self, root: &Path) -> Result<Option<PathBuf>, SourceError> {
        let dir = root.join(".terraform/modules");
        let steps = [root.join(".terraform"), dir.clone(), dir.join("modules.json")];
        if self.stack.resolved.confinement.is_some() && steps.iter().any(|it| it.is_symlink()) {
            let refusal = "a Stack's .terraform may not be, or hold, a symbolic link";
            return Err(SourceError::Refused(refusal.into()));
        }
        let is_ours = self.stack.spec.source.path.is_none() || root.starts_with(self.home());
        let writable = rustix::fs::access(root, rustix::fs::Access::WRITE_OK).is_ok();
        Ok((is_ours || dir.is_dir() || (writable && self.mode() != Mode::Observe)).then_some(dir))
    }

    pub(super) async fn start_engine(
        &mut self,
        mut project: Project,
        hosted: Option<HostedWorkspace>,
        state: &State,
    ) -> Result<Arc<Engine>, CycleError> {
        if let Some(workspace) = &hosted {
            project.use_workspace(workspace).map_err(CycleError::Configuration)?;
        }
        let launch = self.unless_stopped(project.providers(state)).await?;
        let launch = launch.map_err(CycleError::Configuration)?;
        if !self.stack.resolved.platform.has_lasting_disk() {
            pins::save(self.record, &self.home()).await?;
        }
        let checkout = self.files()?.snapshot.checkout.clone();
        let providers = self.providers_for(&launch, checkout);
        let mut engine = project.into_engine(&launch, providers);
        engine.secrets().learn_from(&self.secrets);

        let ReadFiles { inputs, snapshot, .. } = self.files()?;
        let read = (&engine.config().snapshot, engine.variables(), &inputs.env);
        let content = (read, &self.stack.spec.ignore_drift, self.stack.resolved.destroying);
        let digest = match self.current_unit() {
            Some(unit) => self.record.get().await?.digest(&(content, unit.hooks_digest)),
            None => self.record.get().await?.digest(&content),
        };
        let is_unchanged = |earlier: &&LoadedEngine| {
            Arc::ptr_eq(&earlier.stack, &self.stack)
                && earlier.inputs == *inputs
                && earlier.fingerprint == snapshot.fingerprint()
                && earlier.digest == digest
                && earlier.workspace == self.workspace()
                && earlier.hosted == hosted
        };
        if let Some(earlier) = self.cache.loaded.as_ref().filter(is_unchanged) {
            engine.inherit_validation(&earlier.engine);
        }
        let is_edit = self.uses_newest() && self.cache.newest_digest.as_ref() != Some(&digest);
        let newest_digest = is_edit.then(|| digest.clone());
        let engine = Arc::new(engine);
        self.cache.loaded = Some(LoadedEngine {
            engine: engine.clone(),
            stack: self.stack.clone(),
            inputs: inputs.clone(),
            fingerprint: snapshot.fingerprint(),
            digest,
            unit: self.unit.clone(),
            is_newest: self.uses_newest(),
            workspace: self.workspace().to_owned(),
            hosted,
            module_pins: pins::read(&pins::module_file(&self.home()))?,
            is_planned: false,
        });
        if is_edit {
            self.cache.newest_digest = newest_digest;
            self.cache.renew_caching_providers();
        }
        Ok(engine)
    }

    /// Returns the stack's providers. Running processes are kept through an edit that does not
    /// affect them.
    fn providers_for(&mut self, launch: &Launch, checkout: PathBuf) -> Arc<StackProviders> {
        let launch = &Launch { env: with_own_user_agent(&launch.env), ..launch.clone() };
        let wanted = &self.stack.resolved.confinement;
        if let Some((providers, confinement)) = &self.cache.providers
            && (providers.launch(), confinement) == (launch, wanted)
        {
            return providers.clone();
        }
        let confine = |wanted: &Confinement| provider::Confinement {
            writable: vec![checkout],
            readable: wanted.readable.clone(),
            providers: wanted.allowed_providers.clone(),
            cluster: self.stack.cluster.clone(),
            shared_env: self.inherited_env().clone(),
        };
        let mut options =
            StackOptions { confinement: wanted.as_ref().map(confine), ..StackOptions::default() };
        // Unmerged code shares no process with any stack, and cannot use up a stack's budget.
        if self.trial.is_none() {
            options.tenant = Some(namespace_of(&self.stack.name).to_owned());
            options.is_mostly_idle =
                self.shared.options.interval_of(&self.stack.spec) >= LONG_INTERVAL;
            options.call_gate = self.shared.entry(&self.stack.name).map(|it| it.calls.clone() as _);
        }
        let providers = self.pool().stack_with(launch.clone(), options);
        self.cache.memo = Arc::default();
        self.cache.providers = Some((providers.clone(), wanted.clone()));
        providers
    }
}

/// Writes an installation's progress to the log, from whichever thread it comes.
struct LogProgress(tracing::Span);

impl Progress for LogProgress {
    fn message(&self, text: &str) {
        self.0.in_scope(|| tracing::debug!("{text}"));
    }

    fn warning(&self, warning: &Diagnostic) {
        self.0.in_scope(|| tracing::warn!("{warning}"));
    }

    fn download(&self, name: &str, _: Option<u64>) -> Box<dyn Download> {
        self.0.in_scope(|| tracing::info!("downloading {name}"));
        Box::new(())
    }
}
