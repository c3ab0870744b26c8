//! Describes a unit or a stack from its files alone, without running programs or reading states.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::arguments::ExtraArguments;
use super::context::{Document, Session};
use super::exclusion::Exclusion;
use super::generate::GeneratedFile;
use super::hooks::Hook;
use super::source::Layout;
use super::{STACK_FILE, absolute, backend, dependency, resolver, schema, stacks};
use crate::config::VariableArgument;
use crate::diagnostic::Diagnostics;
use crate::environment::Environment;
use crate::value::Entries;

pub struct Outline {
    /// The directories of the enabled `dependency` blocks and of `dependencies`.
    pub dependencies: Vec<PathBuf>,
    /// The module's directory, if `terraform.source` is a local path.
    pub local_source: Option<PathBuf>,
    pub has_source: bool,
    /// The backend's type and settings, from `remote_state` or a generated backend block. A setting
    /// may be unknown, and the path of a local state is absolute.
    pub backend: Option<(String, Entries)>,
    /// Whether `exclude` or `skip` keeps the unit from a plan or an apply.
    pub is_excluded: bool,
    /// Every file that was read, and those that were looked for.
    pub files: BTreeSet<PathBuf>,
}

pub struct StackUnit {
    /// The directory in which the unit is generated.
    pub dir: PathBuf,
    /// The unit's source, if that is a local path.
    pub template: Option<PathBuf>,
    pub dependencies: Vec<PathBuf>,
}

/// Outlines the unit in `dir`, which a stack may not have generated yet. Fails only if the unit's
/// files cannot be read or its dependencies are invalid. Anything else that cannot be evaluated is
/// left out.
pub fn outline(
    dir: &Path,
    top: &Path,
    env: &Environment,
    confined: bool,
) -> Result<Outline, Diagnostics> {
    let session = Session::new(dir, top, env, confined, resolver::evaluate);
    stacks::assume_generated(&session, dir)?;
    let document = Document::unit(&session, dir)?;
    let dependencies = dependency::directories(&document)?;
    let layout = Layout::of(&document).ok();
    let terraform = document.merged().layers(&schema::TERRAFORM)?;
    let is_written = terraform.0.iter().any(|block| block.has("source"));
    let has_source = layout.as_ref().map_or(is_written, |layout| layout.has_source);
    let exclusion = Exclusion::of(&document).ok().flatten();
    let backend = backend::outline(&document).map(|settings| (settings.kind, settings.values));
    record_remaining_files(&document);
    Ok(Outline {
        dependencies,
        local_source: if has_source {
            layout.and_then(|layout| layout.source.local_module())
        } else {
            None
        },
        has_source,
        backend,
        is_excluded: exclusion
            .is_some_and(|exclusion| exclusion.covers("plan") || exclusion.covers("apply")),
        files: session.files(),
    })
}

/// Evaluates the settings that may read more files, so that the session records those files.
fn record_remaining_files(document: &Document) {
    let merged = document.merged();
    let _ = merged.inputs();
    let _ = Hook::all(document, &["plan", "apply"]);
    for block in merged.generates().into_iter().flatten() {
        let _ = GeneratedFile::of(&block);
    }
    for variable in ExtraArguments::of(document, "apply").unwrap_or_default().variables {
        if let VariableArgument::File(path) = variable {
            document.session.has_file(&absolute(&document.dir, path));
        }
    }
}

/// The units of the stack in `dir`, with those of the stacks that it generates from local sources.
pub fn stack_units(
    dir: &Path,
    top: &Path,
    env: &Environment,
    confined: bool,
) -> Result<Vec<StackUnit>, Diagnostics> {
    let session = Session::new(dir, top, env, confined, resolver::evaluate);
    if !session.has_file(&dir.join(STACK_FILE)) {
        return Ok(Vec::new());
    }
    let mut all = Vec::new();
    for (unit, is_readable) in stacks::units(&session, dir)? {
        // Ignore errors here: a broken unit fails alone, when it is loaded.
        let document = if is_readable { Document::unit(&session, &unit.dir).ok() } else { None };
        let dependencies = document.and_then(|document| dependency::directories(&document).ok());
        let template = unit.source.and_then(|source| source.local_module());
        all.push(StackUnit {
            dir: unit.dir,
            template: template.map(|template| session.origin(&template)),
            dependencies: dependencies.unwrap_or_default(),
        });
    }
    Ok(all)
}
