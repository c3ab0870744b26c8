//! Prepares a stack whose directory is a Terragrunt unit, or one that a Terragrunt stack generates.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{SourceLoader, UsedRevision};
use crate::backend::{Settings, Surroundings};
use crate::diagnostic::Diagnostic;
use crate::provider;
use crate::reconcile::Definition;
use crate::reconcile::cycle::CycleError;
use crate::source::{ArtifactOrigin, GitOrigin, Origin, Snapshot};
use crate::stack::{Mode, StackSpec};
use crate::terragrunt::{self, Exclusion, Outputs, Programs, Purpose, Request, Unit, UnitError};
use crate::value::{Marks, Value};

/// Flags in `extra_arguments` that affect only an interactive run, and are ignored. Any other flag
/// is refused.
const FLAGS_WITHOUT_EFFECT: [&str; 11] = [
    "auto-approve",
    "compact-warnings",
    "concise",
    "input",
    "json",
    "lock",
    "lock-timeout",
    "no-color",
    "parallelism",
    "refresh=true",
    "show-sensitive",
];

/// A unit, with the name of the tree that it was prepared from.
#[derive(Clone)]
pub(super) struct PreparedUnit {
    pub unit: Arc<Unit>,
    tree: Option<String>,
}

/// Splits the origin of a unit that a Terragrunt stack generates, because its directory does not
/// exist yet. Returns the origin of the Terragrunt stack, and the unit's path below that.
pub(super) fn split_origin(mut origin: Origin) -> (Origin, PathBuf) {
    let mut below = PathBuf::new();
    match &mut origin {
        Origin::Directory(dir) => {
            let whole = crate::paths::shortest(dir);
            if let Some(stack) = terragrunt::stack_directory(&whole) {
                below = whole.strip_prefix(stack).unwrap_or(&whole).to_owned();
                *dir = stack.to_owned();
            }
        }
        Origin::Git(GitOrigin { path, .. }) | Origin::Artifact(ArtifactOrigin { path, .. }) => {
            let parts: Vec<_> = crate::paths::parts(path).collect();
            if !parts.contains(&"..")
                && let Some(at) = parts.iter().position(|part| *part == ".terragrunt-stack")
            {
                let (stack, rest) = parts.split_at(at);
                below = rest.iter().collect();
                *path = stack.join("/");
            }
        }
        Origin::Inline(_) => {}
    }
    (origin, below)
}

impl SourceLoader<'_> {
    pub(super) fn current_unit(&self) -> Option<&Arc<Unit>> {
        self.unit.as_ref().map(|prepared| &prepared.unit)
    }

    /// Takes over the last cycle's unit, and returns whether nothing that it was made from has
    /// changed. Also returns true for a stack that was not a unit and still is not.
    pub(super) async fn keep_unit(&mut self) -> Result<bool, CycleError> {
        self.unit = self.cache.loaded.as_ref().and_then(|loaded| loaded.unit.clone());
        let Some(PreparedUnit { unit, tree, .. }) = &self.unit else {
            return Ok(!terragrunt::needs_preparation(&self.unit_dir()?));
        };
        self.secrets.learn_from(&unit.secrets);
        // Compare the whole tree, because the working directory also has copies of files that no
        // configuration has read.
        Ok(*tree == self.files()?.snapshot.tree && self.unless_stopped(unit.is_current()).await?)
    }

    pub(super) fn unit_dir(&self) -> Result<PathBuf, CycleError> {
        let dir = match super::inputs::origin(&self.stack) {
            Origin::Directory(dir) => dir,
            origin => self.files()?.snapshot.root.join(split_origin(origin).1),
        };
        Ok(crate::paths::shortest(&dir))
    }

    pub(super) async fn prepare_unit(&mut self) -> Result<(), CycleError> {
        self.unit = None;
        if let UsedRevision::Copy(copy) = &self.used
            && copy.variables.is_some()
        {
            self.unit = copy.unit.clone();
            return Ok(());
        }
        let dir = self.unit_dir()?;
        if self.uses_newest() {
            self.cache.unit_files.clear();
        }
        if !terragrunt::needs_preparation(&dir)
            && dir == crate::paths::shortest(&self.files()?.snapshot.root)
        {
            return Ok(());
        }
        let is_excluded = |it: &Exclusion, command: &str| it.covers("plan") || it.covers(command);
        let preparation = Unit::prepare(self.request(dir.clone())?, is_excluded).await;
        if self.uses_newest() {
            self.cache.unit_files.clone_from(&preparation.files);
            self.track().await?;
        }
        let unit = match preparation.unit {
            _ if self.stop.is_cancelled() => return Err(CycleError::Interrupted),
            Ok(Some(unit)) => unit,
            Ok(None) => {
                let summary =
                    format!("{} is not there, and no Terragrunt stack generates it", dir.display());
                return Err(CycleError::Configuration(Diagnostic::error(summary).into()));
            }
            Err(UnitError::Invalid(error)) => return Err(CycleError::Configuration(error.into())),
            Err(UnitError::Unknown(error)) => {
                return Err(CycleError::FailsUntilDependency(error.to_string()));
            }
        };
        self.check_unit_can_run(&unit)?;
        let tree = self.files()?.snapshot.tree.clone();
        self.unit = Some(PreparedUnit { unit: Arc::new(unit), tree });
        Ok(())
    }

    fn check_unit_can_run(&self, unit: &Unit) -> Result<(), CycleError> {
        if let Some(span) = &unit.exclusion {
            return Err(CycleError::Blocked(format!("{span} excludes this unit")));
        }
        if self.stack.resolved.destroying {
            unit.permit_destroy().map_err(|error| CycleError::Blocked(error.to_string()))?;
        }
        for (word, span) in unit.flags.iter().filter(|(word, _)| word.starts_with('-')) {
            let flag = word.trim_start_matches('-');
            let name = flag.split('=').next().unwrap_or_default();
            if !FLAGS_WITHOUT_EFFECT.contains(&name) && !FLAGS_WITHOUT_EFFECT.contains(&flag) {
                let error = Diagnostic::error(format!(
                    "the daemon does not support -{name} in extra_arguments"
                ));
                return Err(CycleError::Configuration(error.at(span).into()));
            }
        }
        Ok(())
    }

    pub(super) fn request(&self, dir: PathBuf) -> Result<Request, CycleError> {
        let files = self.files()?;
        let install = self.project_options(files)?.install;
        let confinement = self.stack.resolved.confinement.as_ref();
        let checkout = files.snapshot.checkout.clone();
        let is_directory = self.stack.spec.source.path.is_some();
        let is_writable =
            rustix::fs::access(&files.snapshot.root, rustix::fs::Access::WRITE_OK).is_ok();
        let is_left_alone = is_directory && (!is_writable || self.mode() == Mode::Observe);
        let journals = self.shared.options.data_dir.join("journals");
        let span = tracing::Span::current();
        Ok(Request {
            top: if is_directory { PathBuf::from("/") } else { checkout.clone() },
            confined: confinement.is_some(),
            command: if self.stack.resolved.destroying { "destroy" } else { "apply" }.into(),
            arguments: Vec::new(),
            purpose: Purpose::Change,
            also_plans: true,
            data_dir: Some(crate::paths::shortest(&self.shared.options.data_dir)),
            packages_dir: self.home().join("terragrunt/sources"),
            spare_dir: is_left_alone.then(|| self.home().join("terragrunt/work")),
            surroundings: Surroundings {
                cluster: self.stack.cluster.clone(),
                confined_to: confinement
                    .map(|it| [std::slice::from_ref(&checkout), &it.readable].concat()),
                shared_env: self.inherited_env().clone(),
                host_reader: crate::install::HOST_READER,
                ..Surroundings::new(dir.clone(), install.env.clone(), journals)
            },
            kept_outputs: (!is_directory).then(|| self.outputs_by_directory(&checkout, |_| true)),
            stack_outputs: self.outputs_by_directory(&checkout, |other| {
                self.stack.spec.workspace.is_some()
                    || other.workspace.is_some()
                    || !other.backend_config.is_empty()
            }),
            workspace: self.stack.spec.workspace.clone(),
            programs: Programs {
                are_allowed: confinement.is_none_or(|it| it.allow_provisioners),
                confinement: confinement.map(|it| provider::Confinement {
                    writable: vec![checkout.clone()],
                    readable: it.readable.clone(),
                    ..provider::Confinement::default()
                }),
                show: Arc::new(move |line| span.in_scope(|| tracing::info!("{line}"))),
            },
            secrets: self.secrets.clone(),
            stop: self.stop.clone(),
            install,
            dir,
        })
    }

    /// The outputs of the stack's dependencies that are in the same tree and pass `counts`, keyed
    /// by their directories.
    fn outputs_by_directory(
        &self,
        checkout: &Path,
        counts: impl Fn(&StackSpec) -> bool,
    ) -> BTreeMap<PathBuf, Outputs> {
        let upstream = self.files.iter().flat_map(|files| &files.inputs.upstream);
        let directory = |other: &Definition| {
            if !counts(&other.spec) {
                return None;
            }
            if let (Some(_), Some(path)) = (&self.stack.spec.source.path, &other.spec.source.path) {
                return Some(crate::paths::shortest(&other.base.join(path)));
            }
            let path = other.spec.source.directory().unwrap_or_default();
            (self.stack.spec.source.follows_the_same_as(&other.spec.source))
                .then(|| crate::paths::shortest(&checkout.join(path)))
        };
        let mut all = BTreeMap::new();
        for name in self.stack.dependencies() {
            let Some(dir) = self.shared.entry(&name).and_then(|it| directory(&it.definition()))
            else {
                continue;
            };
            let outputs = upstream
                .clone()
                .filter(|(other, _)| **other == name)
                .flat_map(|(_, all)| all.iter());
            let marked = outputs.map(|(name, output)| {
                let marks = Marks { sensitive: output.sensitive, ephemeral: false };
                (name.as_str().into(), output.value.clone().marked(marks))
            });
            all.insert(dir, marked.collect());
        }
        all
    }

    /// Maps the files that the engine has read to the user's files. For a unit, the engine reads
    /// copies.
    pub(super) fn originals(&self, read: BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        match &self.unit {
            Some(prepared) => read.iter().flat_map(|path| prepared.unit.originals(path)).collect(),
            None => read,
        }
    }

    /// Points the paths of a unit's local state at where Terragrunt keeps it. Paths that are in the
    /// checkout but outside the root module are moved out here, because the caller does not move
    /// those.
    pub(super) fn place_unit_state(
        &self,
        mut settings: Settings,
        snapshot: &Snapshot,
    ) -> Result<Settings, Diagnostic> {
        let Some(unit) = self.current_unit() else { return Ok(settings) };
        if settings.kind != "local" {
            return Ok(settings);
        }
        if self.stack.spec.source.path.is_some() {
            return unit.place_state(&settings, self.workspace());
        }
        for value in settings.values.values_mut() {
            let path = crate::paths::shortest(value.as_str().unwrap_or_default().as_ref());
            if let Ok(below) = path.strip_prefix(&snapshot.checkout)
                && !path.starts_with(&snapshot.root)
                && !path.exists()
            {
                *value = Value::string(self.home().join("state").join(below).to_string_lossy());
            }
        }
        Ok(settings)
    }
}
