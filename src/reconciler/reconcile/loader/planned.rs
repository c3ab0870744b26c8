//! Keeps the revision last planned available, for when the newest one does not load.
//!
//! A repository has that revision as a commit. For any other source there is a copy in the stack's
//! directory.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::inputs;
use super::{SourceLoader, UsedRevision};
use crate::backend::Settings;
use crate::config::Snapshot;
use crate::disk::write_private;
use crate::reconcile::cycle::CycleError;
use crate::source::Origin;
use crate::value::Entries;

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PlannedCopy {
    version: u32,
    revision: String,
    /// [`LoadedEngine::digest`](super::LoadedEngine::digest).
    digest: String,
    tree: Option<String>,
    /// Every file of an inline source, in hexadecimal.
    files: Option<BTreeMap<String, String>>,
    pub configuration: Snapshot,
    backend: Option<(String, Entries)>,
    /// Not stored, because they may be sensitive. After a restart the variables are read afresh.
    #[serde(skip)]
    pub variables: Option<Entries>,
    #[serde(skip)]
    pub unit: Option<super::terragrunt::PreparedUnit>,
}

impl PlannedCopy {
    pub fn backend(&self) -> Option<Settings> {
        self.backend.clone().map(|(kind, values)| Settings { kind, values })
    }

    fn inline_files(&self) -> Option<BTreeMap<String, Vec<u8>>> {
        let files = self.files.as_ref()?.iter();
        files.map(|(name, text)| Some((name.clone(), hex::decode(text).ok()?))).collect()
    }
}

impl SourceLoader<'_> {
    fn copy_path(&self) -> PathBuf {
        self.home().join("planned.json")
    }

    pub(super) fn keep_planned_copy(&mut self) {
        let (Some(files), Some(loaded)) = (&self.files, &self.cache.loaded) else { return };
        let revision = files.snapshot.revision();
        let is_kept = |copy: &PlannedCopy| {
            copy.digest == loaded.digest && copy.revision == revision && copy.variables.is_some()
        };
        if let Some(copy) = self.cache.planned.as_mut().filter(|copy| is_kept(copy)) {
            copy.unit.clone_from(&loaded.unit);
            return;
        }
        let config = loaded.engine.config();
        let inline_files = match inputs::origin(&self.stack) {
            Origin::Inline(files) => Some(files),
            _ => None,
        };
        let encode = |(name, bytes)| (name, hex::encode(bytes));
        let copy = PlannedCopy {
            version: VERSION,
            revision,
            digest: loaded.digest.clone(),
            tree: files.snapshot.tree.clone(),
            files: inline_files.map(|files| files.into_iter().map(encode).collect()),
            configuration: config.snapshot.clone(),
            backend: config.backend.as_ref().map(|it| (it.kind.clone(), it.values.clone())),
            variables: Some(loaded.engine.variables().clone()),
            unit: loaded.unit.clone(),
        };
        let mut backend_values = config.backend.iter().flat_map(|backend| backend.values.values());
        let has_secret = backend_values.any(|value| value.marks_deep().any());
        // A file that a Terragrunt unit has generated may hold another unit's secret output.
        let mut texts = config.snapshot.files.values().flat_map(|texts| texts.values());
        let has_secret =
            has_secret || (loaded.unit.is_some() && texts.any(|text| self.secrets.occur_in(text)));
        if !self.stack.spec.source.is_repository() && !has_secret {
            let bytes = serde_json::to_vec(&copy).unwrap_or_default();
            let path = self.copy_path();
            if std::fs::read(&path).ok().as_ref() != Some(&bytes)
                && let Err(error) = write_private(&path, &bytes)
            {
                tracing::warn!("cannot keep the earlier revision in {}: {error}", path.display());
            }
        }
        self.cache.planned = Some(copy);
    }

    /// Returns the copy of `revision`. A copy that cannot be read, or that a later release wrote,
    /// is ignored, and the next plan replaces it.
    fn planned_copy(&self, revision: &str) -> Option<PlannedCopy> {
        let stored = || serde_json::from_slice(&std::fs::read(self.copy_path()).ok()?).ok();
        let copy: PlannedCopy = self.cache.planned.clone().or_else(stored)?;
        (copy.version == VERSION && copy.revision == revision).then_some(copy)
    }

    /// Returns `None` if the revision last planned is not available, or is the one that has just
    /// failed.
    pub(super) async fn planned_revision(&self) -> Result<Option<UsedRevision>, CycleError> {
        let record = self.record.get().await?;
        let (Some(files), Some(revision)) = (&self.files, record.planned_revision()) else {
            return Ok(None);
        };
        let snapshot = &files.snapshot;
        if self.stack.spec.source.is_repository() && snapshot.revision() != revision {
            return Ok(Some(UsedRevision::Commit(revision.to_owned())));
        }
        let Some(copy) = self.planned_copy(revision) else { return Ok(None) };
        if copy.tree != snapshot.tree {
            return Ok(copy.inline_files().map(UsedRevision::InlineFiles));
        }
        let is_same =
            self.has_started && self.cache.loaded.iter().any(|it| it.digest == copy.digest);
        Ok((!is_same).then(|| UsedRevision::Copy(Box::new(copy))))
    }
}
