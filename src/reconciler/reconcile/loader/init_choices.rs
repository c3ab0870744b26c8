//! A stack whose source is a directory uses the workspace and the `-backend-config` that were
//! chosen in that directory, as any command run there would. The stack's own fields take
//! precedence.
//!
//! The choices are read in each cycle. If they come to name another state, the stack stops, as it
//! does whenever its state is left behind.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::SourceLoader;
use crate::backend::Settings;
use crate::diagnostic::Diagnostic;
use crate::disk::write_private;
use crate::environment::Environment;
use crate::init_data::backend_record::Record;
use crate::init_data::data_dir::DataDir;
use crate::reconcile::cycle::{CycleError, OpenState};

const VERSION: u32 = 1;

#[derive(Default)]
pub struct InitChoices {
    /// The directory's `.terraform`, if it has one.
    pub dir: Option<PathBuf>,
    /// The workspace that was chosen. `None` if the stack's spec names one.
    workspace: Option<String>,
    backend: Option<(Record, Settings)>,
    /// Whether the workspace has yet to be read from a Terragrunt unit's working directory, which
    /// is known only once the unit is prepared.
    awaits_unit: bool,
}

/// A file that records whether a stack follows its directory's choices. The first release ignored
/// them and wrote no such file. A stack that it has run keeps its state for as long as the choices
/// stay as they were first found.
#[derive(PartialEq, Serialize, Deserialize)]
struct ChoicesNote {
    version: u32,
    /// A digest of the choices that the stack does not follow, if any.
    ignored: Option<String>,
}

impl SourceLoader<'_> {
    pub(super) fn workspace(&self) -> &str {
        self.choices.workspace.as_deref().unwrap_or(self.stack.spec.workspace_or_default())
    }

    pub(super) async fn open_as_initialised(
        &mut self,
        afresh: bool,
    ) -> Result<OpenState, CycleError> {
        if self.stack.spec.source.path.is_none() {
            let env = self.files()?.inputs.environment(&self.shared.options.env);
            let from_env = env.get("TF_WORKSPACE").map(str::to_owned);
            let workspace = self.stack.spec.workspace.clone().or(from_env);
            let choices = InitChoices { workspace, ..InitChoices::default() };
            return self.open_with(choices, afresh).await;
        }
        let record = self.record.get().await?;
        let choices = self.read_choices();
        let content = choices.as_ref().ok().map(|it| (&it.workspace, it.settings()));
        let digest = record.digest(&content);
        let note = self.read_note();
        let is_ignored = match &note {
            Some(note) => note.ignored.as_ref() == Some(&digest),
            None => self.has_known_state().await? && self.keeps_state_only_without_choices().await,
        };
        if is_ignored {
            self.write_note(note, Some(digest));
            self.warn_of_ignored_choices();
            return self.open_with(InitChoices::default(), afresh).await;
        }
        let opened = self.open_with(choices?, afresh).await?;
        if !self.has_known_state().await? || self.record.has_seen(opened.store.identity()).await {
            self.write_note(note, None);
        }
        Ok(opened)
    }

    async fn has_known_state(&self) -> Result<bool, CycleError> {
        Ok(self.record.get().await?.state().is_some_and(|state| !state.lineage.is_empty()))
    }

    async fn keeps_state_only_without_choices(&mut self) -> bool {
        if let Ok(choices) = self.read_choices()
            && self.finds_known_state(choices).await
        {
            return false;
        }
        self.finds_known_state(InitChoices::default()).await
    }

    async fn finds_known_state(&mut self, choices: InitChoices) -> bool {
        match self.open_with(choices, false).await {
            Ok(opened) => self.record.has_seen(opened.store.identity()).await,
            Err(_) => false,
        }
    }

    fn read_choices(&self) -> Result<InitChoices, CycleError> {
        let files = self.files()?;
        let env = files.inputs.environment(&self.shared.options.env);
        let spec_names_workspace = self.stack.spec.workspace.is_some();
        // Terragrunt gives a unit's backend its settings anew for each command.
        if crate::terragrunt::needs_preparation(&self.unit_dir()?) {
            return Ok(InitChoices {
                awaits_unit: !spec_names_workspace,
                ..InitChoices::default()
            });
        }
        let data = DataDir::new(&files.snapshot.root, &env);
        let backend = match Record::read(&data).map_err(unreadable)? {
            Some(record) => Some(record.settings().map(|it| (record, it)).map_err(unreadable)?),
            None => None,
        };
        Ok(InitChoices {
            dir: Some(data.path().to_owned()).filter(|dir| dir.is_dir()),
            workspace: if spec_names_workspace {
                None
            } else {
                Some(chosen_workspace(&data, &env)?)
            },
            backend,
            awaits_unit: false,
        })
    }

    /// Reads a Terragrunt unit's workspace. It is read only once each time the state is opened, so
    /// that the engine and the state agree on it.
    pub(super) fn read_workspace_of_unit(&mut self) -> Result<(), CycleError> {
        if self.choices.awaits_unit
            && let Some(unit) = self.current_unit()
        {
            let data = DataDir::new(&unit.root, &unit.env);
            self.choices = InitChoices {
                dir: Some(data.path().to_owned()).filter(|dir| dir.is_dir()),
                workspace: Some(chosen_workspace(&data, &unit.env)?),
                ..InitChoices::default()
            };
        }
        Ok(())
    }

    /// Whether the last cycle's engine was made for the workspace that is chosen now.
    pub(super) fn keeps_workspace(&mut self) -> Result<bool, CycleError> {
        self.read_workspace_of_unit()?;
        Ok(self.cache.loaded.as_ref().is_some_and(|loaded| loaded.workspace == self.workspace()))
    }

    /// The backend block as `init` has completed it.
    pub(super) async fn initialised_block(
        &self,
        block: Option<Settings>,
    ) -> Result<Option<Settings>, CycleError> {
        let Some((record, recorded)) = &self.choices.backend else { return Ok(block) };
        let own_settings = &self.stack.spec.backend_config;
        let is_current = block.as_ref().is_some_and(|it| record.was_made_for(&it.kind, &it.values));
        if is_current && own_settings.is_empty() {
            return Ok(Some(recorded.clone()));
        }

        let without_init = self.identity_with(block.clone()).await;
        let with_init = self.identity_with(Some(recorded.clone())).await;
        // If the stack has a known state, a wrong choice between the two is caught later, because a
        // stack stops before it leaves its state behind.
        let has_known_state = self.has_known_state().await?;
        if is_current {
            if without_init.is_none() || without_init == with_init || has_known_state {
                return Ok(Some(recorded.clone()));
            }
            return Err(CycleError::Settings(format!(
                "backendConfig names the state {}, but together with what `init` chose it names \
                 {}. Put every setting that differs into backendConfig",
                without_init.unwrap_or_default(),
                with_init.as_deref().unwrap_or("none")
            )));
        }

        // The record of `init` does not say which settings came from `-backend-config`, and a lost
        // one may be what configures the lock.
        let is_still_set = |name: &str| {
            own_settings.contains_key(name)
                || block.as_ref().is_some_and(|block| block.values.contains_key(name))
        };
        let is_whole = recorded.values.keys().all(|it| is_still_set(it));
        let is_safe = match &without_init {
            None => false,
            Some(_) if without_init == with_init => is_whole,
            Some(identity) => is_whole && (has_known_state || self.record.has_seen(identity).await),
        };
        if is_safe {
            return Ok(block);
        }
        Err(CycleError::Settings(
            "the backend block has changed since the directory was initialised, so it is not known \
             which settings of -backend-config still hold. Run `undrift init` with them. For a \
             stack that is not to use them, set TF_DATA_DIR in its env to another directory"
                .into(),
        ))
    }

    fn note_path(&self) -> PathBuf {
        self.home().join("init-choices.json")
    }

    fn read_note(&self) -> Option<ChoicesNote> {
        let note: ChoicesNote =
            serde_json::from_slice(&std::fs::read(self.note_path()).ok()?).ok()?;
        (note.version == VERSION).then_some(note)
    }

    fn write_note(&self, stored: Option<ChoicesNote>, ignored: Option<String>) {
        let note = ChoicesNote { version: VERSION, ignored };
        let path = self.note_path();
        if stored.as_ref() != Some(&note)
            && let Err(error) = write_private(&path, serde_json::json!(note).to_string().as_bytes())
        {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }

    fn warn_of_ignored_choices(&mut self) {
        if !std::mem::replace(&mut self.cache.has_warned_of_choices, true) {
            tracing::warn!(
                "the stack keeps the state that it has had, although `init` or `workspace select` \
                 chose otherwise in its directory; set workspace and backendConfig to the one meant"
            );
        }
    }
}

impl InitChoices {
    pub fn with_workspace(workspace: Option<String>) -> Self {
        Self { workspace, ..Self::default() }
    }

    fn settings(&self) -> Option<&Settings> {
        self.backend.as_ref().map(|(_, settings)| settings)
    }
}

fn chosen_workspace(data: &DataDir, env: &Environment) -> Result<String, CycleError> {
    match env.get("TF_WORKSPACE") {
        Some(name) => Ok(name.to_owned()),
        None => data.workspace().map_err(unreadable),
    }
}

fn unreadable(error: Diagnostic) -> CycleError {
    CycleError::Inputs(format!(
        "{}, so what `init` chose there is not known. Make it readable, or run `undrift init` \
         again. For a stack that is not to use it, set TF_DATA_DIR in its env to another directory",
        error.summary
    ))
}
