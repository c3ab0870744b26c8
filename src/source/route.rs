//! The directory entries that a path passes through, links included.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// As many as the kernel follows.
const LINKS: usize = 40;

pub struct Route {
    /// Each real directory, with the name looked up in it. A change to any may change the end.
    pub steps: Vec<(PathBuf, OsString)>,
    /// It need not exist.
    pub end: PathBuf,
}

impl Route {
    /// `start` must be free of links.
    pub fn new(start: &Path, path: &Path) -> Self {
        let (mut route, mut links) = (Self { steps: Vec::new(), end: start.to_owned() }, LINKS);
        route.follow(path, &mut links);
        route
    }

    /// False if the links never end. The route then stops, as the kernel does.
    fn follow(&mut self, path: &Path, links: &mut usize) -> bool {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                Component::RootDir | Component::Prefix(_) => self.end.push(component),
                Component::Normal(name) => {
                    self.steps.push((self.end.clone(), name.to_owned()));
                    match self.end.join(name).read_link() {
                        Ok(target) if *links > 0 => {
                            *links -= 1;
                            if !self.follow(&target, links) {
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
