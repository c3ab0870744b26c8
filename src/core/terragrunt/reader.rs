//! Gives a unit's files as syntax, for a caller that traces an input back to where it is written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::context::{Document, File, Session, Strategy};
use super::{Request, Result, absolute, resolver, stacks};
use crate::address::Name;
use crate::environment::Environment;
use crate::eval::Scope;
use crate::files::Substitutes;
use crate::syntax::{Body, Expr};

/// Reads a unit's files. It runs no program and reads no state, so values that need either are
/// unknown.
pub struct UnitReader {
    dir: PathBuf,
    top: PathBuf,
    env: Environment,
    confined: bool,
    substitutes: Substitutes,
}

/// One file of a document: its own file, or one that it includes.
pub struct UnitFile {
    /// The file's contents. Spans name the file relative to the unit's directory.
    pub body: Body,
    pub locals: BTreeMap<Name, Expr>,
    /// The label of the file's `include` block. `None` for the document's own file.
    pub label: Option<Name>,
    pub is_merged: bool,
    /// The path of the document's own file.
    document: PathBuf,
    /// The file's position among the document's includes.
    include: Option<usize>,
}

impl UnitReader {
    pub fn new(request: &Request, substitutes: Substitutes) -> Self {
        Self {
            dir: request.dir.clone(),
            top: request.top.clone(),
            env: request.install.env.clone(),
            confined: request.confined,
            substitutes,
        }
    }

    fn session(&self) -> Result<Session<'static>> {
        let session =
            Session::new(&self.dir, &self.top, &self.env, self.confined, resolver::evaluate);
        session.substitutes.replace(self.substitutes.clone());
        stacks::assume_generated(&session, &self.dir)?;
        Ok(session)
    }

    /// The unit's own file and the files that it includes, from the highest precedence down.
    pub fn unit_files(&self) -> Vec<UnitFile> {
        self.files_at(&self.dir).unwrap_or_default()
    }

    /// Like [`UnitReader::unit_files`], for a call of `read_terragrunt_config(path)` in `caller`.
    pub fn config_files(&self, caller: &UnitFile, path: &str) -> Vec<UnitFile> {
        self.files_at(&absolute(super::parent(&caller.document), path)).unwrap_or_default()
    }

    /// All the files of the document that `file` belongs to.
    pub fn files_beside(&self, file: &UnitFile) -> Vec<UnitFile> {
        self.files_at(&file.document).unwrap_or_default()
    }

    fn files_at(&self, path: &Path) -> Option<Vec<UnitFile>> {
        let session = self.session().ok()?;
        let is_file = session.origin(path).is_file();
        let path = if is_file { path.to_owned() } else { session.unit_file(path)? };
        let document = Document::read(&session, &path, &self.dir).ok()?;
        let own = |file: &File| UnitFile {
            body: file.body.clone(),
            locals: file.locals.clone(),
            label: None,
            is_merged: true,
            document: path.clone(),
            include: None,
        };
        let mut files = vec![own(&document.own)];
        for (position, include) in document.includes.iter().enumerate().rev() {
            files.push(UnitFile {
                label: Some(include.label.clone()),
                is_merged: include.strategy != Strategy::NoMerge,
                include: Some(position),
                ..own(&include.file)
            });
        }
        Some(files)
    }

    /// Calls `work` with the scope in which `file`'s expressions are evaluated.
    pub fn with_scope<T>(&self, file: &UnitFile, work: impl FnOnce(&dyn Scope) -> T) -> Option<T> {
        let session = self.session().ok()?;
        let document = Document::read(&session, &file.document, &self.dir).ok()?;
        let scope = match file.include {
            Some(position) => document.scope_of(document.includes.get(position)?),
            None => document.scope(),
        };
        Some(work(&scope))
    }
}
