//! A unit that is ready for the engine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;

use super::dependency_state::read_outputs;
use super::hooks::Hook;
use super::programs::Programs;
use super::request::{Outputs, Purpose, Request};
use super::source::{Layout, Package};
use super::{LOCK_FILE, absolute, backend, copy, file_error};
use crate::backend::{Settings, Store};
use crate::config::{Overlay, VariableArgument};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::engine::{ProjectOptions, Secrets};
use crate::environment::Environment;

pub struct Unit {
    /// The root module's directory: Terragrunt's working directory, or the unit's own.
    pub root: PathBuf,
    /// The environment, with the inputs, `env_vars` and the credentials of `iam_role` added.
    pub env: Environment,
    /// The names that `env_vars` adds.
    pub own_variables: BTreeSet<String>,
    /// The words of `extra_arguments` that set no variable and no backend.
    pub flags: Vec<(String, Span)>,
    pub warnings: Diagnostics,
    /// Where the unit is excluded, if it is. In that case nothing else has been prepared.
    pub exclusion: Option<Span>,
    pub purpose: Purpose,
    /// Why mock outputs were used, if they were.
    pub mocked: Option<Diagnostic>,
    /// A plain SHA-256, without a key, of the hooks for the unit's command. `None` if there are
    /// none.
    pub hooks_digest: Option<[u8; 32]>,
    pub secrets: Arc<Secrets>,
    pub(super) layout: Layout,
    /// The copy of the source that `root` is in. None if the unit runs in its own directory.
    pub(super) package_dir: Option<PathBuf>,
    /// The template that a stack has generated the unit from.
    pub(super) template: Option<PathBuf>,
    pub(super) variables: Vec<VariableArgument>,
    pub(super) overlay: Arc<Overlay>,
    pub(super) hooks: Vec<Hook>,
    pub(super) programs: Programs,
    /// Where `prevent_destroy` is set.
    pub(super) protection: Option<Span>,
    pub(super) copies_lock_file: bool,
    /// The states of the dependencies, each with the outputs that were read from it.
    pub(super) states: Vec<(Store, Outputs)>,
    /// The time after which the credentials of `iam_role` are too old to start an apply with.
    pub(super) renew_at: Option<jiff::Timestamp>,
    pub(super) written: super::written::WrittenFiles,
}

impl Unit {
    pub(super) fn new(request: &Request, layout: Layout) -> Self {
        Self {
            root: layout.unit_dir.clone(),
            env: request.install.env.clone(),
            own_variables: BTreeSet::new(),
            flags: Vec::new(),
            warnings: Diagnostics::new(),
            exclusion: None,
            purpose: request.purpose,
            mocked: None,
            hooks_digest: None,
            secrets: request.secrets.clone(),
            layout,
            package_dir: None,
            template: None,
            variables: Vec::new(),
            overlay: Arc::default(),
            hooks: Vec::new(),
            programs: request.programs.clone(),
            protection: None,
            copies_lock_file: true,
            states: Vec::new(),
            renew_at: None,
            written: Default::default(),
        }
    }

    pub fn runs_in_place(&self) -> bool {
        self.package_dir.is_none()
    }

    /// The environment without the inputs, so that a change of inputs does not look like a change
    /// of backend.
    pub fn backend_env(&self) -> Environment {
        self.env.iter().filter(|(name, _)| !name.starts_with("TF_VAR_")).collect()
    }

    /// Converts options for the unit's directory into options for its root module.
    pub fn adapt(&self, options: &mut ProjectOptions) {
        options.install.root.clone_from(&self.root);
        options.install.env = self.env.clone();
        options.overlay = Some(self.overlay.clone());
        if let Some(package_dir) = &self.package_dir {
            options.cwd.clone_from(&self.root);
            if !options.confined_to.is_empty() {
                options.confined_to.push(package_dir.clone());
            }
        }
        options.variables.splice(..0, self.variables.iter().cloned());
        for variable in &mut options.variables {
            // A variables file beside the unit may not have been copied to the working directory.
            if let VariableArgument::File(path) = variable
                && !self.root.join(&*path).exists()
            {
                *path = absolute(&self.layout.unit_dir, &*path);
            }
        }
    }

    /// Returns `settings`, with the paths of a local backend pointing to where Terragrunt keeps the
    /// state.
    pub fn place_state(
        &self,
        settings: &Settings,
        workspace: &str,
    ) -> Result<Settings, Diagnostic> {
        backend::place_local_state(settings, workspace, &self.layout, self.runs_in_place())
    }

    pub fn permit_destroy(&self) -> Result<(), Diagnostic> {
        let Some(span) = &self.protection else { return Ok(()) };
        Err(Diagnostic::error("prevent_destroy keeps this unit from being destroyed").at(span))
    }

    /// Whether the prepared unit can be used again. False once a dependency's outputs have changed
    /// or cannot be read, a written file has changed, or the role's credentials need renewing.
    pub fn is_current(&self) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            for (store, outputs) in &self.states {
                if !read_outputs(store).await.is_ok_and(|now| now == *outputs) {
                    return false;
                }
            }
            self.written.is_untouched()
                && self.renew_at.is_none_or(|time| jiff::Timestamp::now() < time)
        })
    }

    /// Whether someone has deleted the working directory, or generated other files there.
    pub fn is_damaged(&self) -> bool {
        self.written.is_damaged()
    }

    /// The user's files that a path in the working directory may be a copy of.
    pub fn originals(&self, path: &Path) -> Vec<PathBuf> {
        let path = crate::paths::shortest(path);
        let in_unit = path.strip_prefix(&self.root).ok();
        let unit_dir = self.template.as_ref().unwrap_or(&self.layout.unit_dir);
        let mut originals: Vec<_> =
            in_unit.map(|below| absolute(unit_dir, below)).into_iter().collect();
        let in_package = self.package_dir.as_ref().and_then(|dir| path.strip_prefix(dir).ok());
        match (in_package, &self.layout.source.package) {
            (Some(below), Package::Local(dir)) if self.layout.has_source => {
                originals.push(absolute(dir, below));
            }
            (None, _) if originals.is_empty() => originals.push(path),
            _ => {}
        }
        originals
    }

    /// Puts the lock file beside the unit, where it is committed and copied from.
    pub fn copy_lock_file_back(&self) -> Result<(), Diagnostic> {
        let destination = self.layout.unit_dir.join(LOCK_FILE);
        let Ok(lock) = std::fs::read(self.root.join(LOCK_FILE)) else { return Ok(()) };
        if !self.copies_lock_file
            || std::fs::read(&destination).is_ok_and(|existing| existing == lock)
        {
            return Ok(());
        }
        copy::replace(&destination, 0o644, |file| std::io::Write::write_all(file, &lock))
            .map_err(|cause| file_error("write", &destination, cause))
    }
}
