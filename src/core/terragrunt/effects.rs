//! The side effects of an evaluation: runs programs and fetches remote sources, and remembers the
//! states and AWS identities that were read.
//!
//! Expressions are evaluated on a thread that may block, so each of these waits for its result.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tokio::runtime::Handle;

use super::programs::Finished;
use super::request::{Outputs, Request};
use crate::address::ModulePath;
use crate::backend::{AwsIdentity, Store};
use crate::config::{ModuleLocator, ModuleRequest};
use crate::diagnostic::{Diagnostic, Span};
use crate::install::{InstallOptions, Installer};

pub struct Effects<'a> {
    pub request: &'a Request,
    /// The states that were read, each with the outputs that it had.
    pub states: RefCell<Vec<(Store, Outputs)>>,
    /// Once this is set, cached program output is still returned, but running a program is an
    /// error.
    pub refuses_new_programs: Cell<bool>,
    runtime: Handle,
    pub outputs: RefCell<BTreeMap<PathBuf, Outputs>>,
    /// The dependencies whose states belong to stacks that this stack does not depend on.
    pub unreachable_states: RefCell<BTreeSet<PathBuf>>,
    program_output: RefCell<BTreeMap<String, String>>,
    pub identities: RefCell<BTreeMap<(Option<String>, bool), AwsIdentity>>,
    /// Set while `iam_role` is evaluated. The AWS functions then describe the identity that will
    /// assume the role.
    pub is_finding_role: Cell<bool>,
}

impl<'a> Effects<'a> {
    pub fn new(request: &'a Request, runtime: Handle) -> Self {
        Self {
            request,
            runtime,
            states: RefCell::default(),
            refuses_new_programs: Cell::new(false),
            outputs: RefCell::default(),
            unreachable_states: RefCell::default(),
            program_output: RefCell::default(),
            identities: RefCell::default(),
            is_finding_role: Cell::new(false),
        }
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> Result<T, Diagnostic> {
        let done = self.runtime.block_on(self.request.stop.run_until_cancelled(work));
        done.ok_or_else(|| Diagnostic::error("interrupted"))
    }

    /// Runs a program and returns its standard output. With a `key`, the output is cached.
    pub fn run(
        &self,
        words: &[&str],
        dir: &Path,
        key: Option<String>,
    ) -> Result<String, Diagnostic> {
        if let Some(program_output) =
            key.as_ref().and_then(|key| self.program_output.borrow().get(key).cloned())
        {
            return Ok(program_output);
        }
        if self.refuses_new_programs.get() {
            return Err(Diagnostic::error("a program would run with the edited files"));
        }
        let Request { programs, install, stop, secrets, .. } = self.request;
        // The directory of a stack's unit may not have been generated yet.
        let dir = dir.ancestors().find(|dir| dir.is_dir()).unwrap_or(dir);
        let finished = self.runtime.block_on(programs.run(words, dir, &install.env, stop))?;
        if let Some(failure) = finished.failure {
            let error =
                Diagnostic::error(format!("{} failed: {failure}", words.first().unwrap_or(&"")));
            return Err(error.with_detail(Finished::last_lines(&secrets.scrub(&finished.stderr))));
        }
        self.program_output.borrow_mut().extend(key.map(|key| (key, finished.stdout.clone())));
        Ok(finished.stdout)
    }

    /// The directory of a remote source's whole package, which is downloaded once.
    pub fn fetch(
        &self,
        address: &str,
        version: Option<&str>,
        span: &Span,
    ) -> Result<PathBuf, Diagnostic> {
        let Request { install, packages_dir, confined, .. } = self.request;
        let mut options = InstallOptions { fetch: true, ..install.clone() };
        options.data_dir.clone_from(packages_dir);
        options.modules_dir = None;
        let installer = Installer::new(options)?;
        let installer = if *confined { installer.confined() } else { installer };
        let digest = hex::encode(Sha256::digest(format!("{address} {version:?}")));
        let path = ModulePath::root().child(&format!("source-{digest:.16}").into());
        let request = ModuleRequest { path: &path, source: address, version, span };
        let located = self.block_on(installer.locate(request))?.map_err(|mut error| {
            error.subject = None;
            error
        });
        Ok(super::absolute(&install.root, located?))
    }

    /// The advice to show when the dependency in `dir` lacks an output.
    pub fn advice_for(&self, dir: &Path, unit: &str) -> String {
        if self.unreachable_states.borrow().contains(dir) {
            format!(
                "The state of {unit} is with its own stack, so name that in dependsOn and let it apply."
            )
        } else {
            format!(
                "Apply {unit} first. A mock output is never applied, nor compared with real objects."
            )
        }
    }
}
