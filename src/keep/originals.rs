//! From a place in the configuration to the file of the source that people edit.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Reason;
use crate::config::Snapshot;
use crate::diagnostic::SourceFile;
use crate::terragrunt::Unit;

const BYTE_ORDER_MARK: &str = "\u{feff}";
/// What tools put in these is written over without notice.
const GENERATED_DIRECTORIES: [&str; 3] = [".terraform", ".terragrunt-cache", ".terragrunt-stack"];

#[derive(Debug, PartialEq)]
pub struct Original {
    /// From the top of the source.
    pub path: String,
    /// With its byte order mark, if it has one.
    pub content: String,
}

impl Original {
    /// What spans count from.
    pub fn text(&self) -> &str {
        self.content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.content)
    }
}

pub struct Originals<'a> {
    /// Without links.
    top: PathBuf,
    /// The stack's directory.
    dir: &'a Path,
    unit: Option<&'a Unit>,
    snapshot: &'a Snapshot,
    found: RefCell<BTreeMap<PathBuf, Arc<Original>>>,
}

impl<'a> Originals<'a> {
    pub fn new(top: &Path, dir: &'a Path, unit: Option<&'a Unit>, snapshot: &'a Snapshot) -> Self {
        Self { top: crate::disk::resolve(top), dir, unit, snapshot, found: RefCell::default() }
    }

    /// For a file of a module, or of variables.
    pub(super) fn of_module_file(&self, file: &SourceFile) -> Result<Arc<Original>, Reason> {
        let Some(unit) = self.unit else { return self.read(&self.dir.join(&file.name), file) };
        if self.snapshot.names.values().any(|name| *name == file.name) {
            return match file.name.split_once("//") {
                Some(_) => Err(Reason::RemoteModule("the unit's source".into())),
                None => self.of_unit_file(file),
            };
        }
        let paths = unit.originals(&unit.root.join(&file.name));
        let path = paths.into_iter().find(|path| path.is_file());
        self.read(&path.ok_or_else(|| Reason::NotInSource(file.name.clone()))?, file)
    }

    /// For a file that is named from a Terragrunt unit's directory.
    pub(super) fn of_unit_file(&self, file: &SourceFile) -> Result<Arc<Original>, Reason> {
        self.read(&crate::paths::shortest(&self.dir.join(&file.name)), file)
    }

    fn read(&self, path: &Path, file: &SourceFile) -> Result<Arc<Original>, Reason> {
        let elsewhere = || Reason::NotInSource(file.name.clone());
        // A patch must name a link's target, or it would put a file in the link's place.
        let real = path.canonicalize().map_err(|_| elsewhere())?;
        if let Some(original) = self.found.borrow().get(&real) {
            return Ok(original.clone());
        }
        let below =
            real.strip_prefix(&self.top).ok().and_then(Path::to_str).ok_or_else(elsewhere)?;
        if below.split('/').any(|name| GENERATED_DIRECTORIES.contains(&name)) {
            return Err(elsewhere());
        }
        let bytes = std::fs::read(&real).map_err(|_| elsewhere())?;
        let content = String::from_utf8(bytes).map_err(|_| Reason::NotUtf8(below.to_owned()))?;
        let original = Arc::new(Original { path: below.to_owned(), content });
        if original.text() != file.text {
            return Err(elsewhere());
        }
        self.found.borrow_mut().insert(real, original.clone());
        Ok(original)
    }
}
