//! What can be told of a unit or a stack from its files alone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::arguments::ExtraArguments;
use super::document::Document;
use super::generate::GeneratedFile;
use super::hooks::Hook;
use super::prepare::Exclusion;
use super::session::Session;
use super::source::Layout;
use super::{STACK_FILE, absolute, backend, dependency, schema, stacks};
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
    /// From `remote_state` or a generated backend block. A setting may be an unknown value, and
    /// the path of a local state is absolute.
    pub backend: Option<(String, Entries)>,
    /// Whether `exclude` or `skip` keeps it from a plan or an apply.
    pub is_excluded: bool,
    /// Every file that was read, and those that were looked for.
    pub files: BTreeSet<PathBuf>,
}

pub struct StackUnit {
    /// Where it is generated.
    pub dir: PathBuf,
    /// Its source, if that is a local path.
    pub template: Option<PathBuf>,
    pub dependencies: Vec<PathBuf>,
}

/// Fails only if the unit's files cannot be read, or its dependencies are at fault. Whatever else
/// cannot be evaluated is left out. `dir` may be one that a stack has yet to generate.
pub fn outline(
    dir: &Path,
    top: &Path,
    env: &Environment,
    confined: bool,
) -> Result<Outline, Diagnostics> {
    let session = Session::new(dir, top, env, confined);
    stacks::assume_generated(&session, dir)?;
    let document = Document::unit(&session, dir)?;
    let dependencies = dependency::directories(&document)?;
    let layout = Layout::of(&document).ok();
    let terraform = document.merged().layers(&schema::TERRAFORM)?;
    let is_written = terraform.0.iter().any(|block| block.has("source"));
    let has_source = layout.as_ref().map_or(is_written, |layout| layout.has_source);
    let exclusion = Exclusion::of(&document).ok().flatten();
    let backend = backend::outline(&document).map(|it| (it.kind, it.values));
    read_the_rest(&document);
    Ok(Outline {
        dependencies,
        local_source: layout.and_then(|it| it.source.local_module()).filter(|_| has_source),
        has_source,
        backend,
        is_excluded: exclusion.is_some_and(|it| it.covers("plan") || it.covers("apply")),
        files: session.files(),
    })
}

/// Evaluates what may read further files, for the session's record of them.
fn read_the_rest(document: &Document) {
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
    let session = Session::new(dir, top, env, confined);
    if !session.has_file(&dir.join(STACK_FILE)) {
        return Ok(Vec::new());
    }
    let mut all = Vec::new();
    for (unit, is_readable) in stacks::units(&session, dir)? {
        // A unit that is broken fails by itself, when it is loaded.
        let document = is_readable.then(|| Document::unit(&session, &unit.dir).ok()).flatten();
        let dependencies = document.and_then(|it| dependency::directories(&it).ok());
        let template = unit.source.and_then(|source| source.local_module());
        all.push(StackUnit {
            dir: unit.dir,
            template: template.map(|template| session.origin(&template)),
            dependencies: dependencies.unwrap_or_default(),
        });
    }
    Ok(all)
}
