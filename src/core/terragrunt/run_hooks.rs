//! Runs a prepared unit's hooks, and hashes them so that an edit is noticed.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::context::Session;
use super::hooks::Hook;
use super::programs::Finished;
use super::unit::Unit;
use super::{absolute, schema};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::engine::SCRIPT_EXTENSIONS;
use crate::limits;

impl Unit {
    /// Runs the before hooks. If one fails, the caller must skip the command, but must still call
    /// [`Unit::run_hooks_after`].
    pub fn run_hooks_before<'a>(
        &'a self,
        command: &'a str,
        stop: &'a CancellationToken,
    ) -> BoxFuture<'a, Diagnostics> {
        Box::pin(
            async move { self.run_hooks(schema::BEFORE_HOOK.name, command, false, stop).await },
        )
    }

    /// Runs the after hooks and error hooks, and returns their errors. `earlier` is what the
    /// command and its before hooks have reported.
    pub fn run_hooks_after<'a>(
        &'a self,
        command: &'a str,
        earlier: &'a Diagnostics,
        stop: &'a CancellationToken,
    ) -> BoxFuture<'a, Diagnostics> {
        Box::pin(async move {
            let mut errors =
                self.run_hooks(schema::AFTER_HOOK.name, command, earlier.has_errors(), stop).await;
            let messages: Vec<_> = earlier
                .iter()
                .filter(|diagnostic| diagnostic.is_error())
                .map(|diagnostic| format!("Error: {diagnostic}"))
                .collect();
            for hook in self.hooks_for(schema::ERROR_HOOK.name, command) {
                if !messages.is_empty() && hook.on_errors.is_match(&messages.join("\n")) {
                    errors.record(self.run_hook(hook, command, stop).await);
                }
            }
            errors
        })
    }

    /// Hashes the command lines of the hooks for the session's command, the scripts that they name,
    /// and `env_vars`. The scripts are recorded as inputs, so that an edit to one is noticed.
    pub(super) fn digest_hooks(
        &self,
        session: &Session,
        env_vars: &BTreeMap<String, String>,
    ) -> Option<[u8; 32]> {
        let command = session.command;
        let hooks: Vec<_> = self
            .hooks
            .iter()
            .filter(|hook| hook.commands.iter().any(|listed| listed == command))
            .collect();
        let mut hash = Sha256::new_with_prefix(format!("{env_vars:?}"));
        for hook in &hooks {
            let dir = self.directory_of(hook, command);
            let form = (hook.name(), &hook.words, &hook.working_dir, hook.runs_on_error);
            hash.update(format!("{form:?} {:?}", hook.on_errors.patterns()));
            for script in scripts(&hook.words, &dir).filter(|script| session.may_read(script)) {
                hash.update(Sha256::digest(std::fs::read(&script).unwrap_or_default()));
                self.originals(&script).iter().for_each(|original| _ = session.has_file(original));
            }
        }
        (!hooks.is_empty()).then(|| hash.finalize().into())
    }

    fn directory_of(&self, hook: &Hook, command: &str) -> PathBuf {
        let is_early = ["read-config", "init-from-module"].contains(&command);
        match &hook.working_dir {
            Some(dir) => absolute(&self.layout.unit_dir, dir),
            None if is_early => self.layout.unit_dir.clone(),
            None => self.root.clone(),
        }
    }

    fn hooks_for(&self, kind: &str, command: &str) -> Vec<&Hook> {
        let is_for = |hook: &&Hook| {
            hook.kind == kind && hook.commands.iter().any(|listed| listed == command)
        };
        self.hooks.iter().filter(is_for).collect()
    }

    async fn run_hooks(
        &self,
        kind: &str,
        command: &str,
        has_failed: bool,
        stop: &CancellationToken,
    ) -> Diagnostics {
        let mut errors = Diagnostics::new();
        for hook in self.hooks_for(kind, command) {
            if hook.runs_on_error || !(has_failed || errors.has_errors()) {
                errors.record(self.run_hook(hook, command, stop).await);
            }
        }
        errors
    }

    async fn run_hook(
        &self,
        hook: &Hook,
        command: &str,
        stop: &CancellationToken,
    ) -> Result<(), Diagnostic> {
        let dir = self.directory_of(hook, command);
        let mut env = self.env.clone();
        env.set("TG_CTX_COMMAND", command);
        env.set("TG_CTX_HOOK_NAME", hook.label.as_str());
        let finished = self.programs.run(&hook.words, &dir, &env, stop).await;
        let finished = finished.map_err(|error| error.at(&hook.span))?;
        let stdout = if hook.is_quiet { "" } else { &finished.stdout };
        let output = self.secrets.scrub(&format!("{stdout}{}", finished.stderr));
        let Some(failure) = finished.failure else {
            output
                .lines()
                .for_each(|line| (self.programs.show)(&format!("{}: {line}", hook.label)));
            return Ok(());
        };
        let error = Diagnostic::error(format!("{} failed: {failure}", hook.name())).at(&hook.span);
        Err(if output.is_empty() {
            error
        } else {
            error.with_detail(Finished::last_lines(&output))
        })
    }
}

/// The files that a command line names and that look like scripts. System programs are left out,
/// since they change with the machine's image.
fn scripts(words: &[String], dir: &Path) -> impl Iterator<Item = PathBuf> {
    let is_separator = |c: char| c.is_whitespace() || "\"'`;&|()<>={}".contains(c);
    let is_script = |path: &PathBuf| {
        let has_extension =
            SCRIPT_EXTENSIONS.iter().any(|extension| path.extension() == Some(extension.as_ref()));
        let is_system = ["/bin", "/sbin", "/usr"].iter().any(|dir| path.starts_with(dir));
        path.metadata().is_ok_and(|found| {
            let is_executable = found.permissions().mode() & 0o100 != 0;
            found.is_file()
                && found.len() <= limits::FILE_BYTES
                && (has_extension || is_executable && !is_system)
        })
    };
    let parts = words.iter().flat_map(move |word| word.split(is_separator).chain([word.as_str()]));
    parts.map(move |word| absolute(dir, word)).filter(is_script)
}
