//! The context of an expression: the session that all files of one evaluation share, the document
//! that is being read, and the file of that document. The session gives access to the disk, and
//! records what was read.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::effects::Effects;
use super::{Result, UNIT_FILES, UnitError, file_error, relative};
use crate::address::Name;
use crate::diagnostic::{Diagnostic, SourceFile, Span};
use crate::disk::resolve;
use crate::environment::Environment;
use crate::eval::OpenError;
use crate::files::Substitutes;
use crate::limits;
use crate::syntax::{Body, Expr, decode_text};
use crate::value::Value;

/// Evaluates an expression in the scope of a file.
///
/// Evaluation is recursive: reading a file evaluates expressions, and an expression can read other
/// files. The modules that read files ask for values through this function, so that they need not
/// import the modules that resolve names and call functions.
pub type Evaluator = fn(FileScope<'_>, &Expr) -> Result<Value, Diagnostic>;

pub struct Session<'a> {
    pub evaluator: Evaluator,
    /// The directory that file names in messages are relative to.
    pub base: PathBuf,
    /// The root of the source tree.
    pub top: PathBuf,
    pub env: Environment,
    /// Whether nothing outside `top` may be read.
    pub confined: bool,
    /// The Terraform command that the unit is evaluated for.
    pub command: &'a str,
    /// If this is `None`, any value that needs a program, a state or a cloud API is unknown.
    pub effects: Option<&'a Effects<'a>>,
    pub mocks: Cell<Mocks>,
    /// The directories that stacks generate, the outermost first.
    pub generated: RefCell<Vec<Generated>>,
    /// The results of `read_terragrunt_config`, by the file and the unit that it was read for.
    pub configs: RefCell<BTreeMap<(PathBuf, PathBuf), Value>>,
    /// The first reference to an output that its dependency does not have.
    pub missing_output: RefCell<Option<Diagnostic>>,
    /// The failure of a function that `try` must not catch.
    pub fatal: RefCell<Option<Diagnostic>>,
    pub substitutes: RefCell<Substitutes>,
    files: RefCell<BTreeSet<PathBuf>>,
    /// The files now being evaluated. Each was read on behalf of the one before it.
    chain: RefCell<Vec<PathBuf>>,
}

/// Which `mock_outputs` are used. The others are unknown values.
#[derive(Clone, Copy, PartialEq)]
pub enum Mocks {
    None,
    AllowedForCommand,
    All,
}

/// A directory that a stack generates from a template. It is read as if it had been generated.
#[derive(Clone)]
pub struct Generated {
    pub dir: PathBuf,
    pub template: PathBuf,
    pub values: Option<Value>,
}

pub struct Document<'a> {
    pub session: &'a Session<'a>,
    /// The directory of the document's own file.
    pub dir: PathBuf,
    /// The directory of the unit that the document is read for.
    pub original_dir: PathBuf,
    pub own: File,
    pub includes: Vec<Include>,
    /// Whether an include was left out, because its path is not known.
    pub is_partial: bool,
    /// Cached values, by file and a name such as `local.x`. `None` marks a value that is being
    /// evaluated, which detects cycles.
    pub memo: RefCell<BTreeMap<(PathBuf, String), Option<Value>>>,
}

pub struct File {
    pub path: PathBuf,
    pub body: Body,
    pub locals: BTreeMap<Name, Expr>,
    /// The `values` that a stack has given to the file's directory.
    pub values: Option<Value>,
}

pub struct Include {
    /// Empty for a block without a label.
    pub label: Name,
    pub file: File,
    pub strategy: Strategy,
    pub is_exposed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    NoMerge,
    Shallow,
    Deep,
}

/// The scope in which the expressions of one file of a document are evaluated.
#[derive(Clone, Copy)]
pub struct FileScope<'a> {
    pub document: &'a Document<'a>,
    /// The include that the file comes from. `None` for the document's own file.
    pub include: Option<&'a Include>,
}

impl<'a> FileScope<'a> {
    pub fn file(&self) -> &'a File {
        self.include.map_or(&self.document.own, |include| &include.file)
    }
}

impl<'a> Session<'a> {
    pub fn new(
        base: &Path,
        top: &Path,
        env: &Environment,
        confined: bool,
        evaluator: Evaluator,
    ) -> Self {
        Self {
            evaluator,
            base: base.to_owned(),
            top: top.to_owned(),
            env: env.clone(),
            confined,
            command: "apply",
            effects: None,
            mocks: Cell::new(Mocks::None),
            generated: RefCell::default(),
            configs: RefCell::default(),
            missing_output: RefCell::default(),
            fatal: RefCell::default(),
            substitutes: RefCell::default(),
            files: RefCell::default(),
            chain: RefCell::default(),
        }
    }

    /// Where the content of `path` comes from: a template, or else `path` itself.
    pub fn origin(&self, path: &Path) -> PathBuf {
        let generated = self.generated.borrow();
        let in_template = generated.iter().rev().find_map(|generated| {
            let original = generated.template.join(path.strip_prefix(&generated.dir).ok()?);
            original.exists().then(|| original.components().collect())
        });
        in_template.unwrap_or_else(|| path.to_owned())
    }

    pub fn may_read(&self, path: &Path) -> bool {
        let packages = self.effects.map(|effects| &effects.request.packages_dir);
        let mut allowed = [&self.top].into_iter().chain(packages);
        let real = self.confined.then(|| resolve(path));
        real.is_none_or(|real| allowed.any(|dir| real.starts_with(resolve(dir))))
    }

    /// Records `path` as an input, and returns the file to read for it.
    pub fn open(&self, path: &Path) -> Result<PathBuf, OpenError> {
        let origin = self.origin(path);
        if !self.may_read(&origin) {
            return Err(OpenError::OutsideSource);
        }
        self.files.borrow_mut().insert(origin.clone());
        Ok(self.substitutes.borrow().resolve(origin))
    }

    /// Whether `path` is a file. It is recorded as an input either way, since it may be created
    /// later.
    pub fn has_file(&self, path: &Path) -> bool {
        self.open(path).is_ok_and(|origin| origin.is_file())
    }

    pub fn unit_file(&self, dir: &Path) -> Option<PathBuf> {
        UNIT_FILES.iter().map(|name| dir.join(name)).find(|path| self.has_file(path))
    }

    pub fn name(&self, path: &Path) -> String {
        relative(&self.base, &self.origin(path))
    }

    pub fn read(&self, path: &Path) -> Result<Arc<SourceFile>, Diagnostic> {
        let name = self.name(path);
        let origin = self.open(path).map_err(|cause| file_error("read", &name, cause))?;
        read_text(&name, &origin)
    }

    pub fn files(&self) -> BTreeSet<PathBuf> {
        self.files.borrow().clone()
    }

    /// Evaluates another file on behalf of the current one.
    pub fn within<T>(&self, path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_cycle = self.chain.borrow().iter().any(|earlier| earlier == path);
        if is_cycle || self.chain.borrow().len() >= limits::MODULE_DEPTH {
            let chain = self.chain.borrow();
            let names: Vec<_> = chain.iter().map(|path| self.name(path)).collect();
            let problem = if is_cycle { "a cycle" } else { "too long a chain" };
            let summary = format!("{problem}: {} -> {}", names.join(" -> "), self.name(path));
            return Err(Diagnostic::error(summary).into());
        }
        self.chain.borrow_mut().push(path.to_owned());
        let result = work();
        self.chain.borrow_mut().pop();
        result
    }

    /// The error for a setting that is needed and not known.
    pub fn unknown(&self, span: &Span) -> UnitError {
        let general = || Diagnostic::error("this value is not known").at(span);
        UnitError::Unknown(self.missing_output.borrow().clone().unwrap_or_else(general))
    }
}

pub fn read_text(name: &str, path: &Path) -> Result<Arc<SourceFile>, Diagnostic> {
    let metadata = path.metadata().map_err(|cause| file_error("read", name, cause))?;
    if !metadata.is_file() {
        return Err(file_error("read", name, "it is not a regular file"));
    }
    if metadata.len() > limits::FILE_BYTES {
        let limit = limits::FILE_BYTES >> 20;
        return Err(file_error(
            "read",
            name,
            format!("it is larger than the limit of {limit} MiB"),
        ));
    }
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(limits::FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(|cause| file_error("read", name, cause))?;
    decode_text(name, bytes)
}
