//! Decides which files a configuration may read, and records the files that it has asked for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::disk::resolve;
use crate::environment::Environment;
use crate::eval::{Host, OpenError};
use crate::files::Substitutes;
use crate::sync::lock;

pub struct Files {
    root: PathBuf,
    home: Option<PathBuf>,
    /// The only directories that may be read. Empty if there is no restriction.
    confined_to: Vec<PathBuf>,
    substitutes: Substitutes,
    opened: Mutex<BTreeSet<PathBuf>>,
}

impl Files {
    /// All paths are absolute.
    pub fn new(root: &Path, env: &Environment, confined_to: &[PathBuf]) -> Self {
        Self {
            root: root.to_owned(),
            home: env.get("HOME").map(PathBuf::from),
            confined_to: confined_to.iter().map(|dir| resolve(dir)).collect(),
            substitutes: Substitutes::default(),
            opened: Mutex::default(),
        }
    }

    pub fn with_substitutes(self, substitutes: Substitutes) -> Self {
        Self { substitutes, ..self }
    }

    /// A copy with the same restrictions, and an empty list of opened files.
    pub fn fork(&self) -> Self {
        Self {
            root: self.root.clone(),
            home: self.home.clone(),
            confined_to: self.confined_to.clone(),
            substitutes: self.substitutes.clone(),
            opened: Mutex::default(),
        }
    }

    /// Whether the absolute `path` may be read.
    pub fn permits(&self, path: &Path) -> bool {
        if self.confined_to.is_empty() {
            return true;
        }
        let real = resolve(path);
        self.confined_to.iter().any(|dir| real.starts_with(dir))
    }

    /// The absolute path of every file and directory that was asked for, whether or not it exists.
    pub fn opened(&self) -> BTreeSet<PathBuf> {
        lock(&self.opened).clone()
    }
}

impl Host for Files {
    fn root(&self) -> &Path {
        &self.root
    }

    fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    fn open(&self, path: &Path) -> Result<PathBuf, OpenError> {
        let absolute = self.root.join(path);
        if !self.permits(&absolute) {
            return Err(OpenError::OutsideSource);
        }
        lock(&self.opened).insert(absolute.clone());
        Ok(self.substitutes.resolve(absolute))
    }

    fn impure(&self) -> bool {
        false
    }

    fn plan_time(&self) -> Option<jiff::Timestamp> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confined_stack_cannot_leave_by_dots_or_links() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("root");
        std::fs::create_dir(&root).unwrap();
        std::os::unix::fs::symlink(dir.path(), root.join("up")).unwrap();
        let files = Files::new(&root, &Environment::default(), std::slice::from_ref(&root));
        for outside in ["../x", "up/x", "missing/../../x", "/x"] {
            assert!(files.open(Path::new(outside)).is_err(), "{outside}");
        }
        assert!(files.open(Path::new("up/root/new.txt")).is_ok());
        assert_eq!(files.opened().len(), 1);
    }
}
