//! Opens the store that holds a stack's state.

use std::path::{Path, PathBuf};

use super::SourceLoader;
use crate::backend::{HostedWorkspace, Settings, Store, Surroundings};
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::paths::shortest;
use crate::reconcile::cycle::{CycleError, OpenState};
use crate::source::Snapshot;
use crate::stack::{Mode, origin_digest};
use crate::value::json::decode_plain;
use crate::value::{Entries, Value, ValueError};

/// Everything that a store is opened from, used as the cache key.
#[derive(PartialEq)]
pub struct StoreKey {
    settings: Settings,
    workspace: String,
    root: PathBuf,
    env: Environment,
}

/// Why the settings of a stack's backend cannot be put together.
#[derive(Debug, thiserror::Error)]
enum SettingsError {
    #[error("backendConfig.{name}: {}", cause.message)]
    InvalidValue { name: String, cause: ValueError },
    /// The local state of a Terragrunt unit cannot be placed.
    #[error(transparent)]
    UnitState(Diagnostic),
    #[error(
        "{} is among the source's files, which cannot hold a state; use a remote backend, or an \
         absolute path in backendConfig",
        .0.display()
    )]
    StateInCheckout(PathBuf),
}

impl SourceLoader<'_> {
    pub(super) async fn open_state(
        &mut self,
        block: Option<Settings>,
    ) -> Result<OpenState, CycleError> {
        let has_block = block.is_some();
        let key = self.store_key(block)?;
        let root = self.files()?.snapshot.root.clone();
        let path = key.settings.values.get("path").and_then(Value::as_str);
        let is_keyed_by_name = (!has_block && self.stack.resolved.default_backend.is_some())
            || path.is_some_and(|path| Path::new(path).starts_with(self.home()));
        // Any directory with this name makes such a stack, so finding another directory does not
        // mean that the state was lost.
        let is_named_after_directory = self.stack.spec.source.path.is_some()
            && root.ends_with(&self.stack.name)
            && self.mode() == Mode::Auto;
        let store = self.open_store(key).await?.encrypted_by(self.current_ciphers()?.state());
        // A newer revision may have moved the state, and left a copy where the earlier one has it.
        if !self.uses_newest() && !self.record.has_seen(store.identity()).await {
            return Err(CycleError::Settings("the earlier revision names another state".into()));
        }
        Ok(OpenState {
            store,
            directory: is_named_after_directory.then(|| root.display().to_string()),
            origin: is_keyed_by_name.then(|| origin_digest(&self.stack.spec)).flatten(),
            init_dir: self.choices.dir.clone(),
        })
    }

    /// The identity that the state would have with this backend block. `None` if the block's
    /// settings cannot be used.
    pub(super) async fn identity_with(&self, block: Option<Settings>) -> Option<String> {
        let store = self.new_store(&self.store_key(block).ok()?).await.ok()?;
        Some(store.identity().to_owned())
    }

    fn store_key(&self, block: Option<Settings>) -> Result<StoreKey, CycleError> {
        let files = self.files()?;
        let settings = self.settings(block, &files.snapshot);
        let key = StoreKey {
            settings: settings.map_err(|error| CycleError::Settings(error.to_string()))?,
            workspace: self.workspace().to_owned(),
            root: files.snapshot.root.clone(),
            env: files.inputs.environment(&self.shared.options.env),
        };
        Ok(match self.current_unit() {
            Some(unit) => StoreKey { root: unit.root.clone(), env: unit.backend_env(), ..key },
            None => key,
        })
    }

    /// The settings that the open store's workspace has on its server, if it is a hosted workspace.
    pub(super) async fn hosted_workspace(&self) -> Result<Option<HostedWorkspace>, CycleError> {
        let (_, store) = self.cache.store.as_ref().ok_or(CycleError::Internal)?;
        Ok(self.unless_stopped(store.hosted_workspace()).await??)
    }

    /// Reuses the open store for as long as possible, because it may hold results that could not be
    /// saved.
    async fn open_store(&mut self, key: StoreKey) -> Result<Store, CycleError> {
        if let Some((open, store)) = &self.cache.store
            && *open == key
            && !store.is_outdated()
        {
            return Ok(store.clone());
        }
        let store = self.new_store(&key).await?;
        self.cache.store = Some((key, store.clone()));
        Ok(store)
    }

    async fn new_store(&self, key: &StoreKey) -> Result<Store, CycleError> {
        let journals = self.shared.options.data_dir.join("journals");
        let own = [self.files()?.snapshot.checkout.clone(), self.home().join("state")];
        let confinement = self.stack.resolved.confinement.as_ref();
        // The paths that the operator shares are read-only, so a local state, which is written,
        // cannot be there.
        let shared = |it: &crate::reconcile::Confinement| match key.settings.kind.as_str() {
            "local" => own.to_vec(),
            _ => [&own[..], &it.readable].concat(),
        };
        let surroundings = Surroundings {
            cluster: self.stack.cluster.clone(),
            confined_to: confinement.map(shared),
            shared_env: self.shared.options.env.clone(),
            host_reader: crate::install::HOST_READER,
            ..Surroundings::new(key.root.clone(), key.env.clone(), journals)
        };
        let store = Store::open(&key.settings, &key.workspace, &surroundings);
        Ok(self.unless_stopped(store).await??)
    }

    fn settings(
        &self,
        block: Option<Settings>,
        snapshot: &Snapshot,
    ) -> Result<Settings, SettingsError> {
        let local = || Settings { kind: "local".into(), values: Entries::new() };
        let default = || self.stack.resolved.default_backend.clone();
        let mut settings = block.or_else(default).unwrap_or_else(local);
        settings.values.values().for_each(|value| self.secrets.learn(value));
        for (name, json) in &self.stack.spec.backend_config {
            let value = decode_plain(json)
                .map_err(|cause| SettingsError::InvalidValue { name: name.clone(), cause })?;
            settings.values.insert(name.as_str().into(), value);
        }
        let mut settings =
            self.place_unit_state(settings, snapshot).map_err(SettingsError::UnitState)?;
        if settings.kind == "local" && self.stack.spec.source.path.is_none() {
            for (name, default) in
                [("path", "terraform.tfstate"), ("workspace_dir", "terraform.tfstate.d")]
            {
                let given = settings.values.get(name).and_then(Value::as_str).unwrap_or(default);
                let path = outside_checkout(given.as_ref(), snapshot, &self.home().join("state"))?;
                settings.values.insert(name.into(), Value::string(path.to_string_lossy()));
            }
        }
        Ok(settings)
    }
}

/// Moves the path of a local state from the checkout to `safe`, because every commit rewrites the
/// checkout.
fn outside_checkout(
    given: &Path,
    snapshot: &Snapshot,
    safe: &Path,
) -> Result<PathBuf, SettingsError> {
    let path = shortest(&snapshot.root.join(given));
    if !path.starts_with(&snapshot.checkout) {
        return Ok(given.to_owned());
    }
    match path.strip_prefix(&snapshot.root) {
        Ok(below) if !path.exists() || safe.join(below).exists() => Ok(safe.join(below)),
        _ => Err(SettingsError::StateInCheckout(given.to_owned())),
    }
}
