//! Reads a stack's files, and watches them for changes.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::{try_join, try_join_all};
use tokio::time::Instant;

use super::inputs::{self, Inputs};
use super::{ReadFiles, SourceLoader, UsedRevision};
use crate::disk::create_private_dir;
use crate::engine::Plan;
use crate::reconcile::Commit;
use crate::reconcile::cycle::{CycleError, SourceState};
use crate::source::{
    DestructiveAction, Origin, Snapshot, Source, SourceError, SourceOptions, Unsettled,
};

impl SourceLoader<'_> {
    pub(super) async fn read_files(&mut self, fetch: bool) -> Result<ReadFiles, CycleError> {
        self.follow_env_files().await?;
        let inputs = Inputs::gather(&self.stack, &self.secrets)?;
        // Do not use a half-written file: with only some of its credentials, a stack would read the
        // daemon's own account.
        for (_, file) in &self.cache.env_files {
            file.ensure_closed().map_err(CycleError::EnvFileUnsettled)?;
        }
        let source = self.open_source(&inputs)?;
        let mut is_fetch_overdue = false;
        if fetch && self.uses_newest() {
            is_fetch_overdue = !self.unless_stopped(source.refresh()).await?;
        }
        let snapshot = match &self.used {
            UsedRevision::Commit(commit) => {
                self.unless_stopped(source.snapshot_at(Some(commit))).await??
            }
            _ => self.unless_stopped(source.snapshot()).await??,
        };
        let first_seen = match &self.newest {
            Some(newest) => newest.first_seen,
            None => self.first_seen(&snapshot),
        };
        Ok(ReadFiles { inputs, snapshot, first_seen, is_fetch_overdue })
    }

    pub fn is_fetch_overdue(&self) -> bool {
        self.files.as_ref().is_some_and(|files| files.is_fetch_overdue)
    }

    async fn follow_env_files(&mut self) -> Result<(), CycleError> {
        let files = self.stack.spec.env_from.iter().filter_map(|from| from.file.as_ref());
        let paths: Vec<_> = files.map(|path| self.stack.base.join(path)).collect();
        if !paths.iter().eq(self.cache.env_files.iter().map(|(path, _)| path)) {
            self.cache.env_files.clear();
            for path in paths {
                let follower = self.shared.sources.follow(&path).await?;
                self.cache.env_files.push((path, follower));
            }
        }
        Ok(())
    }

    fn open_source(&mut self, inputs: &Inputs) -> Result<Arc<Source>, SourceError> {
        let options = SourceOptions {
            origin: match &self.used {
                UsedRevision::InlineFiles(files) => Origin::Inline(files.clone()),
                _ => super::terragrunt::split_origin(inputs::origin(&self.stack)).0,
            },
            home: self.home(),
            env: inputs.environment(&self.shared.options.env),
            confined: self.stack.resolved.confinement.is_some(),
            extent: inputs::extent(&self.stack, inputs),
        };
        if let Some((open, source)) = &self.cache.source
            && *open == options
        {
            return Ok(source.clone());
        }
        self.cache.source = None;
        let path = options.home.clone();
        create_private_dir(&path).map_err(|cause| SourceError::File {
            operation: "create",
            path,
            cause,
        })?;
        let source = Arc::new(self.shared.sources.open(options.clone())?);
        self.cache.source = Some((options, source.clone()));
        Ok(source)
    }

    fn first_seen(&mut self, snapshot: &Snapshot) -> Instant {
        let files = snapshot.tree.clone().unwrap_or_else(|| snapshot.fingerprint());
        if let Some((stack, known, since)) = &self.cache.last_seen
            && Arc::ptr_eq(stack, &self.stack)
            && *known == files
        {
            return *since;
        }
        let now = Instant::now();
        self.cache.last_seen = Some((self.stack.clone(), files, now));
        now
    }

    /// Makes the source watch every file that was read, and the snapshot's fingerprint cover them.
    pub(super) async fn track(&mut self) -> Result<(), CycleError> {
        if let (Some((_, source)), Some(files)) = (&self.cache.source, &mut self.files) {
            let opened = &self.cache.opened | &self.cache.unit_files;
            let before = files.snapshot.fingerprint();
            source.track(&mut files.snapshot, &opened, &self.cache.evaluated).await?;
            // A fingerprint that covers other files is no edit, and must not start a cycle.
            if let Some((_, known, _)) = &mut self.cache.last_seen
                && *known == before
            {
                *known = files.snapshot.fingerprint();
            }
        }
        Ok(())
    }

    /// Tracks the files that plans have read, so that the engine is kept only until one changes.
    pub async fn track_plans(&mut self, plans: &[&Plan]) -> Result<(), CycleError> {
        let files_read = plans.iter().flat_map(|plan| &plan.files_read).cloned().collect();
        self.cache.evaluated = self.originals(files_read);
        self.track().await?;
        let fingerprint = self.files()?.snapshot.fingerprint();
        let loaded = self.cache.loaded.as_mut().ok_or(CycleError::Internal)?;
        loaded.fingerprint = fingerprint;
        // A plan does not evaluate the arguments of an object that it could not read.
        loaded.is_planned = plans.iter().any(|plan| plan.unread().next().is_none());
        Ok(())
    }

    /// Returns true if the next reading of the source will bring files whose lack could explain
    /// `error`.
    pub async fn check_out_more_after(&self, error: &CycleError) -> bool {
        matches!(error, CycleError::Configuration(_) | CycleError::Source(_))
            && self.check_out_whole_tree().await
    }

    pub(super) async fn check_out_whole_tree(&self) -> bool {
        let Some((_, source)) = &self.cache.source else { return false };
        source.check_out_whole_tree(self.has_started).await
    }

    pub(super) async fn files_settled(
        &self,
        files: &ReadFiles,
        stake: DestructiveAction,
    ) -> Result<(), Unsettled> {
        let Some((_, source)) = &self.cache.source else { return Ok(()) };
        let env_files =
            self.cache.env_files.iter().map(|(path, file)| file.wait_until_settled(path));
        try_join(source.wait_until_settled(&files.snapshot, stake), try_join_all(env_files))
            .await?;
        match Inputs::gather(&self.stack, &self.secrets) {
            Ok(now) if now.env == files.inputs.env => Ok(()),
            _ => Err(Unsettled::Changed),
        }
    }

    pub(super) fn source_state(&self, files: &ReadFiles) -> SourceState {
        let spec = &self.stack.spec;
        let snapshot = &files.snapshot;
        let selected_workspace =
            || std::fs::read_to_string(snapshot.root.join(".terraform/environment"));
        let commit =
            |git| Commit { branch: crate::stack::branch_digest(git), id: snapshot.revision() };
        SourceState {
            revision: snapshot.revision(),
            commit: spec.source.git.as_ref().map(commit),
            first_seen: files.first_seen,
            error: snapshot.stale.clone(),
            has_other_workspace: spec.source.path.is_some()
                && selected_workspace()
                    .is_ok_and(|name| name.trim() != spec.workspace_or_default()),
        }
    }
}

/// The top of the source. For a directory, that is the top of the git working tree that contains
/// it.
pub(super) fn top(snapshot: &Snapshot) -> PathBuf {
    let mut working_tree = None;
    if snapshot.tree.is_none() {
        working_tree = snapshot.root.ancestors().find(|dir| dir.join(".git").exists());
    }
    working_tree.unwrap_or(&snapshot.checkout).to_owned()
}
