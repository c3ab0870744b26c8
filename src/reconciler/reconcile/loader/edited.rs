//! Loads a stack as it would be after an edit of its files, without making the edit.
//!
//! The edited files are read from another directory, and everything else is as in a cycle. So every
//! path that ends up in a plan stays the same, and the stack's running providers can be reused.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{SourceLoader, source};
use crate::config::Inputs;
use crate::diagnostic::Diagnostic;
use crate::disk::resolve;
use crate::engine::{Engine, Project};
use crate::files::Substitutes;
use crate::reconcile::cycle::CycleError;
use crate::state::State;
use crate::terragrunt::UnitReader;

/// Where a stack's files are.
pub struct Location {
    pub top: PathBuf,
    /// The stack's own directory.
    pub dir: PathBuf,
}

/// What a stack's last cycle has read.
#[derive(Clone, Default)]
pub struct FilesRead {
    pub checkout: PathBuf,
    pub revision: String,
    pub paths: BTreeSet<PathBuf>,
    /// False if the newest revision has not been planned, in which case it may use any file.
    pub is_complete: bool,
}

impl SourceLoader<'_> {
    /// Returns `None` if this cycle has not read the source.
    pub fn files_read(&self) -> Option<FilesRead> {
        let snapshot = &self.files.as_ref()?.snapshot;
        let cache = &*self.cache;
        let paths = cache.opened.iter().chain(&cache.unit_files).chain(&cache.evaluated);
        let is_planned = cache.loaded.as_ref().is_some_and(|loaded| loaded.is_planned);
        Some(FilesRead {
            checkout: snapshot.checkout.clone(),
            revision: snapshot.revision(),
            paths: paths.cloned().collect(),
            is_complete: self.has_started && self.uses_newest() && is_planned,
        })
    }

    pub fn location(&self) -> Result<Location, CycleError> {
        Ok(Location { top: source::top(&self.files()?.snapshot), dir: self.unit_dir()? })
    }

    /// Returns `None` if the stack is not a Terragrunt unit.
    pub fn unit_reader(&self) -> Result<Option<UnitReader>, CycleError> {
        if self.current_unit().is_none() {
            return Ok(None);
        }
        Ok(Some(UnitReader::new(&self.request(self.unit_dir()?)?, Substitutes::default())))
    }

    /// Loads the stack with substituted files. The loader must have started its engine. `edited`
    /// maps the real path of each edited file to a file with its new content.
    pub async fn load_edited(
        &self,
        edited: BTreeMap<PathBuf, PathBuf>,
        state: &State,
    ) -> Result<(Engine, Inputs), CycleError> {
        let loaded = self.cache.loaded.as_ref().ok_or(CycleError::Internal)?;
        let (providers, _) = self.cache.providers.as_ref().ok_or(CycleError::Internal)?;
        let invalid = CycleError::Configuration;
        let has_edits = !edited.is_empty();
        let substitutes = self.substitutes(edited);
        let mut options = self.project_options(self.files()?)?;
        if let Some(unit) = self.current_unit() {
            unit.adapt(&mut options);
            options.install.modules_dir = self.modules_dir(&unit.root)?;
            if has_edits {
                let request = self.request(self.unit_dir()?)?;
                let passed = unit.substitute_inputs(request, substitutes.clone(), &mut options);
                passed.await.map_err(|error| invalid(error.into()))?;
            }
        }
        let project = Project::load_substituted(options, substitutes).await;
        let (mut project, inputs) = project.map_err(invalid)?;
        let backend = |config: &crate::config::Config| config.backend.clone().map(|it| it.values);
        if backend(&project.config) != backend(loaded.engine.config()) {
            return Err(invalid(Diagnostic::error("it would change the backend").into()));
        }
        project.encryption = self.current_ciphers()?;
        self.mark_secret_variables(&mut project)?;
        if let Some(workspace) = &loaded.hosted {
            project.use_workspace(workspace).map_err(invalid)?;
        }
        let launch = project.providers(state).await.map_err(invalid)?;
        let engine = project.into_engine(&launch, providers.clone());
        engine.secrets().learn_from(loaded.engine.secrets());
        Ok((engine, inputs))
    }

    fn substitutes(&self, edited: BTreeMap<PathBuf, PathBuf>) -> Substitutes {
        let unit = self.current_unit().map(Arc::clone);
        Substitutes::new(move |path: &Path| {
            // A Terragrunt unit's working directory holds copies, so look up the file that was
            // copied.
            let originals = unit.iter().flat_map(|unit| unit.originals(path));
            let original = originals.into_iter().find(|original| original.is_file());
            edited.get(&resolve(original.as_deref().unwrap_or(path))).cloned()
        })
    }
}
