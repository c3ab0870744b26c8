//! Resolves a path's symlinks, and records each directory entry on the way.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// The most symlinks that the kernel follows in one path.
const MAX_SYMLINKS: usize = 40;

/// Whether `path`, relative to `dir`, is a symlink whose resolution leaves `dir`.
pub fn is_escaping_symlink(dir: &Path, path: &Path) -> bool {
    dir.join(path).is_symlink() && !ResolvedPath::new(dir, path).stays_in(dir)
}

pub struct ResolvedPath {
    /// Each real directory, with the name looked up in it. A change to any of these entries may
    /// change `end`.
    pub steps: Vec<(PathBuf, OsString)>,
    /// The resolved path, which need not exist.
    pub end: PathBuf,
}

impl ResolvedPath {
    /// Resolves `path` from the directory `start`, whose own path must have no symlinks.
    pub fn new(start: &Path, path: &Path) -> Self {
        let mut resolved = Self { steps: Vec::new(), end: start.to_owned() };
        let mut links_left = MAX_SYMLINKS;
        resolved.follow(path, &mut links_left);
        resolved
    }

    /// Returns false if there are too many symlinks. Resolution then stops, as it does in the
    /// kernel.
    fn follow(&mut self, path: &Path, links_left: &mut usize) -> bool {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                Component::RootDir | Component::Prefix(_) => self.end.push(component),
                Component::Normal(name) => {
                    self.steps.push((self.end.clone(), name.to_owned()));
                    match self.end.join(name).read_link() {
                        Ok(target) if *links_left > 0 => {
                            *links_left -= 1;
                            if !self.follow(&target, links_left) {
                                return false;
                            }
                        }
                        Ok(_) => {
                            self.end.push(name);
                            return false;
                        }
                        Err(_) => self.end.push(name),
                    }
                }
            }
        }
        true
    }

    pub fn stays_in(&self, dir: &Path) -> bool {
        self.steps.iter().map(|(step, _)| step).chain([&self.end]).all(|at| at.starts_with(dir))
    }
}
