//! Maps a file of the loaded configuration to the file in the source that people edit.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Reason;
use crate::config::Snapshot;
use crate::diagnostic::SourceFile;
use crate::terragrunt::Unit;

const BYTE_ORDER_MARK: &str = "\u{feff}";
/// Tools overwrite the files in these directories, so an edit there would be lost.
const GENERATED_DIRECTORIES: [&str; 3] = [".terraform", ".terragrunt-cache", ".terragrunt-stack"];

#[derive(Debug, PartialEq)]
pub struct EditableFile {
    /// The file's path, relative to the top of the source.
    pub path: String,
    /// The file's content, including any byte order mark.
    pub content: String,
}

impl EditableFile {
    /// The content without a byte order mark, which is what spans are offsets into.
    pub fn text(&self) -> &str {
        self.content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.content)
    }
}

pub struct EditableFiles<'a> {
    /// The top of the source, with symlinks resolved.
    top: PathBuf,
    /// The stack's directory.
    dir: &'a Path,
    unit: Option<&'a Unit>,
    snapshot: &'a Snapshot,
    found: RefCell<BTreeMap<PathBuf, Arc<EditableFile>>>,
}

impl<'a> EditableFiles<'a> {
    pub fn new(top: &Path, dir: &'a Path, unit: Option<&'a Unit>, snapshot: &'a Snapshot) -> Self {
        Self { top: crate::disk::resolve(top), dir, unit, snapshot, found: RefCell::default() }
    }

    /// The source file behind a module's file or a variable file.
    pub(super) fn of_module_file(&self, file: &SourceFile) -> Result<Arc<EditableFile>, Reason> {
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

    /// The source file behind a file whose name is relative to the Terragrunt unit's directory.
    pub(super) fn of_unit_file(&self, file: &SourceFile) -> Result<Arc<EditableFile>, Reason> {
        self.read(&crate::paths::shortest(&self.dir.join(&file.name)), file)
    }

    fn read(&self, path: &Path, file: &SourceFile) -> Result<Arc<EditableFile>, Reason> {
        let not_in_source = || Reason::NotInSource(file.name.clone());
        // A patch must name a symlink's target, or it would replace the symlink with a file.
        let real = path.canonicalize().map_err(|_| not_in_source())?;
        if let Some(original) = self.found.borrow().get(&real) {
            return Ok(original.clone());
        }
        let relative =
            real.strip_prefix(&self.top).ok().and_then(Path::to_str).ok_or_else(not_in_source)?;
        if relative.split('/').any(|name| GENERATED_DIRECTORIES.contains(&name)) {
            return Err(not_in_source());
        }
        let bytes = std::fs::read(&real).map_err(|_| not_in_source())?;
        let content = String::from_utf8(bytes).map_err(|_| Reason::NotUtf8(relative.to_owned()))?;
        let original = Arc::new(EditableFile { path: relative.to_owned(), content });
        if original.text() != file.text {
            return Err(not_in_source());
        }
        self.found.borrow_mut().insert(real, original.clone());
        Ok(original)
    }
}
