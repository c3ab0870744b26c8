//! Turns a Terragrunt unit into the engine's inputs: a directory, variables, a backend and an
//! environment.
//!
//! [`outline`] and [`stack_units`] only read files. [`Unit::prepare`] also runs programs, reads the
//! states of dependencies, and fills the unit's working directory.

mod arguments;
mod aws_role;
mod backend;
mod constants;
mod context;
mod copy;
mod dependency;
mod dependency_state;
mod document;
mod effects;
mod encryption;
mod exclusion;
mod expose;
mod functions;
mod generate;
mod hooks;
mod inputs;
mod merge;
mod outline;
mod prepare;
mod programs;
mod reader;
mod request;
mod resolver;
mod run_hooks;
mod schema;
mod scope;
mod section;
mod source;
mod stacks;
mod substituted;
#[cfg(test)]
mod tests;
mod unit;
mod written;

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub use exclusion::Exclusion;
pub use outline::{Outline, outline, stack_units};
pub use prepare::generate_stack;
pub use programs::Programs;
pub use reader::{UnitFile, UnitReader};
pub use request::{Outputs, Purpose, Request};
pub use stacks::{is_stack, stack_directory};
pub use unit::Unit;

use crate::diagnostic::{Diagnostic, Diagnostics};

/// The names of a unit's file, in order of preference.
const UNIT_FILES: [&str; 2] = ["terragrunt.hcl.json", "terragrunt.hcl"];
const STACK_FILE: &str = "terragrunt.stack.hcl";
const VALUES_FILE: &str = "terragrunt.values.hcl";
const STACK_DIR: &str = ".terragrunt-stack";
const CACHE_DIR: &str = ".terragrunt-cache";
const LOCK_FILE: &str = ".terraform.lock.hcl";

pub fn is_unit(dir: &Path) -> bool {
    UNIT_FILES.iter().any(|name| dir.join(name).is_file())
}

/// Whether `dir` has `.tf` files of its own.
pub fn has_module(dir: &Path) -> bool {
    dir.read_dir().into_iter().flatten().flatten().any(|entry| copy::is_module_file(&entry.path()))
}

/// Whether [`Unit::prepare`] has anything to do for `dir`. A directory in Terragrunt's cache has a
/// copy of its unit's file, but is still a plain root module.
pub fn needs_preparation(dir: &Path) -> bool {
    !dir.iter().any(|name| name == CACHE_DIR) && (is_unit(dir) || stack_directory(dir).is_some())
}

/// Why a unit, or one setting of it, cannot be used.
#[derive(Debug)]
pub enum UnitError {
    Invalid(Diagnostic),
    /// The setting needs a value that is not available yet, such as the output of a dependency.
    Unknown(Diagnostic),
}

type Result<T, E = UnitError> = std::result::Result<T, E>;

impl From<Diagnostic> for UnitError {
    fn from(error: Diagnostic) -> Self {
        Self::Invalid(error)
    }
}

impl From<UnitError> for Diagnostic {
    fn from(error: UnitError) -> Self {
        let (UnitError::Invalid(error) | UnitError::Unknown(error)) = error;
        error
    }
}

impl From<UnitError> for Diagnostics {
    fn from(error: UnitError) -> Self {
        Diagnostic::from(error).into()
    }
}

/// Turns [`UnitError::Unknown`] into `None`.
fn if_known<T>(result: Result<T>) -> Result<Option<T>, Diagnostic> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(UnitError::Unknown(_)) => Ok(None),
        Err(UnitError::Invalid(error)) => Err(error),
    }
}

fn file_error(operation: &str, path: impl AsRef<Path>, cause: impl Display) -> Diagnostic {
    Diagnostic::error(format!("cannot {operation} {}: {cause}", path.as_ref().display()))
}

/// Resolves `path` against `dir`, and removes `.` and `..`.
fn absolute(dir: &Path, path: impl AsRef<Path>) -> PathBuf {
    crate::paths::shortest(&dir.join(path))
}

/// The relative path from one absolute path to another.
fn relative(from: &Path, to: &Path) -> String {
    crate::paths::relative(&from.to_string_lossy(), &to.to_string_lossy())
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
