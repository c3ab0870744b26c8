//! Collects the files of a working directory from a source and a unit, and writes those that
//! differ.
//!
//! State files are never copied or removed, and directories are never removed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::context::Session;
use super::section::Setting;
use super::{CACHE_DIR, LOCK_FILE, Result, file_error, parent};
use crate::diagnostic::Diagnostic;
use crate::disk::{if_present, resolve};
use crate::limits;

pub const MANIFEST_FILE: &str = ".undrift-manifest.json";
const MANIFEST_VERSION: u32 = 1;

/// The intended contents of a working directory, by relative path.
#[derive(Default)]
pub struct Tree {
    pub files: BTreeMap<PathBuf, Content>,
}

pub enum Content {
    Copy(PathBuf),
    /// A generated file. `name` describes its origin in messages.
    Generated {
        text: String,
        name: String,
    },
}

/// The files that were last written, so that those which are gone can be removed.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Manifest {
    version: u32,
    files: BTreeSet<PathBuf>,
}

/// Which files of a directory are copied.
pub struct Filter {
    accepts_hidden: bool,
    included: GlobSet,
    /// The directories that an included file may be in.
    included_parents: GlobSet,
    excluded: GlobSet,
    /// Directories that hold copies, and perhaps secrets.
    pub skipped: Vec<PathBuf>,
}

impl Filter {
    pub fn everything() -> Self {
        let none = GlobSet::empty;
        Self {
            accepts_hidden: true,
            included: none(),
            included_parents: none(),
            excluded: none(),
            skipped: Vec::new(),
        }
    }

    /// A filter that leaves out hidden files, unless an `included` pattern matches them.
    pub fn new(included: &[Setting], excluded: &[Setting]) -> Result<Self> {
        let and_below = |pattern: &str| vec![pattern.to_owned(), format!("{pattern}/**")];
        let above = |pattern: &str| {
            let ends = pattern.match_indices('/').filter_map(|(at, _)| pattern.get(..at));
            ends.map(str::to_owned).collect()
        };
        Ok(Self {
            accepts_hidden: false,
            included: patterns(included, and_below)?,
            included_parents: patterns(included, above)?,
            excluded: patterns(excluded, and_below)?,
            skipped: Vec::new(),
        })
    }

    fn accepts(&self, path: &Path, is_dir: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_hidden = path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
        let is_wanted = self.accepts_hidden
            || !is_hidden
            || [LOCK_FILE, ".tflint.hcl"].contains(&&*name)
            || self.included.is_match(path)
            || (is_dir && self.included_parents.is_match(path));
        let is_never_copied =
            [".git", ".terraform", CACHE_DIR, MANIFEST_FILE].contains(&&*name) || is_state(&name);
        is_wanted && !is_never_copied && !self.excluded.is_match(path)
    }
}

fn patterns(settings: &[Setting], expand: impl Fn(&str) -> Vec<String>) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for setting in settings {
        for pattern in
            setting.texts()?.iter().flat_map(|pattern| expand(&crate::paths::clean(pattern)))
        {
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            set.add(glob.map_err(|error| setting.error(format!("has a bad pattern: {error}")))?);
        }
    }
    Ok(set.build().map_err(Diagnostic::error)?)
}

fn is_state(name: &str) -> bool {
    let ends = [".tfstate", ".tfstate.backup", ".tfstate.d", ".lock.info"];
    ends.iter().any(|end| name.ends_with(end)) || name.starts_with("terraform.tfstate")
}

pub fn is_module_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".json").unwrap_or(&name);
    !name.starts_with('.') && (name.ends_with(".tf") || name.ends_with(".tofu"))
}

/// Whether Terraform loads this file automatically, as configuration or as variables.
pub fn is_loaded(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".json").unwrap_or(&name);
    is_module_file(path) || name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

impl Tree {
    /// Adds the files of `from` under `to`. Links are followed.
    pub fn add_directory(
        &mut self,
        session: &Session,
        from: &Path,
        to: &Path,
        filter: &Filter,
    ) -> Result<(), Diagnostic> {
        let outside = |path| file_error("copy", path, "it leads outside the stack's source");
        if !session.may_read(from) {
            return Err(outside(session.name(from)));
        }
        let below = |path: &Path| path.strip_prefix(from).unwrap_or(path).to_owned();
        let walk = WalkDir::new(from).min_depth(1).follow_links(true).into_iter();
        let walk = walk.filter_entry(|entry| {
            filter.accepts(&below(entry.path()), entry.file_type().is_dir())
                && !filter.skipped.iter().any(|dir| dir == entry.path())
        });
        let mut bytes = 0;
        for entry in walk {
            let entry = match entry {
                Ok(entry) => entry,
                // A broken link does no harm, unless it would have been part of the configuration.
                Err(error)
                    if error.path().is_some_and(|path| path.is_symlink() && !is_loaded(path)) =>
                {
                    continue;
                }
                Err(error)
                    if error.path().is_some_and(|path| {
                        path != from && !filter.accepts(&below(path), false)
                    }) =>
                {
                    continue;
                }
                Err(error) => return Err(file_error("copy", session.name(from), error)),
            };
            if entry.path_is_symlink() && !session.may_read(entry.path()) {
                return Err(outside(session.name(entry.path())));
            }
            if entry.file_type().is_file() {
                bytes += entry.metadata().map_or(0, |metadata| metadata.len());
                self.files.insert(to.join(below(entry.path())), Content::Copy(entry.into_path()));
            }
            if self.files.len() > limits::ARCHIVE_ENTRIES || bytes > limits::MODULE_BYTES {
                let files = limits::ARCHIVE_ENTRIES;
                let size = limits::MODULE_BYTES >> 30;
                let cause = format!("it is beyond the limit of {files} files or {size} GiB");
                return Err(file_error("copy", session.name(from), cause));
            }
        }
        Ok(())
    }

    /// Writes the tree to `dir`, and returns whether anything changed. With `removes_unlisted`,
    /// also removes the configuration files that Terragrunt has left there from an earlier version.
    pub fn write(
        &self,
        session: &Session,
        dir: &Path,
        removes_unlisted: bool,
    ) -> Result<bool, Diagnostic> {
        let real_dir = resolve(dir);
        // A link in the directory must not lead a write or a removal out of it.
        let is_inside = |path: &Path| resolve(parent(&dir.join(path))).starts_with(&real_dir);
        if !session.may_read(dir) {
            return Err(file_error("write in", dir, "it leads outside the stack's source"));
        }
        let before = Manifest::read(dir);
        let manifest =
            Manifest { version: MANIFEST_VERSION, files: self.files.keys().cloned().collect() };
        let mut stale = before.files.clone();
        if removes_unlisted {
            let all = manifest.files.iter().chain(&before.files);
            let dirs: BTreeSet<_> = all.map(|path| parent(path)).collect();
            stale.extend(dirs.into_iter().flat_map(|below| loaded_files(dir, below)));
        }
        let mut has_changed = false;
        for path in stale.difference(&manifest.files).filter(|path| is_inside(path)) {
            let destination = dir.join(path);
            if !destination.is_dir() {
                let removed = if_present(fs::remove_file(&destination));
                has_changed |=
                    removed.map_err(|cause| file_error("remove", &destination, cause))?.is_some();
            }
        }
        if manifest != before {
            let bytes = serde_json::to_vec(&manifest)
                .map_err(|cause| file_error("write in", dir, cause))?;
            let path = dir.join(MANIFEST_FILE);
            replace(&path, 0o644, |file| file.write_all(&bytes))
                .map_err(|cause| file_error("write", &path, cause))?;
        }
        for (path, content) in &self.files {
            let destination = dir.join(path);
            if !is_inside(path) {
                return Err(file_error(
                    "write",
                    &destination,
                    "a link leads out of the working directory",
                ));
            }
            has_changed |= content
                .write(&destination)
                .map_err(|cause| file_error("write", &destination, cause))?;
        }
        Ok(has_changed)
    }
}

fn loaded_files(dir: &Path, below: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir.join(below)).into_iter().flatten().flatten();
    entries.map(|entry| below.join(entry.file_name())).filter(|path| is_loaded(path)).collect()
}

impl Manifest {
    /// Reads the manifest in `dir`. If it is unreadable or from a later release, it counts as
    /// empty.
    fn read(dir: &Path) -> Self {
        let path = dir.join(MANIFEST_FILE);
        let is_file = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
        let bytes = is_file.then(|| fs::read(path).ok()).flatten().unwrap_or_default();
        let manifest = serde_json::from_slice::<Self>(&bytes).ok();
        let mut manifest =
            manifest.filter(|manifest| manifest.version == MANIFEST_VERSION).unwrap_or_default();
        manifest.files.retain(|path| {
            path.components().all(|component| matches!(component, Component::Normal(_)))
        });
        manifest
    }
}

impl Content {
    pub fn bytes(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::Copy(original) => fs::read(original),
            Self::Generated { text, .. } => Ok(text.clone().into_bytes()),
        }
    }

    /// Writes the file. Returns false if it already had this content.
    fn write(&self, destination: &Path) -> io::Result<bool> {
        let mode = match self {
            Self::Copy(original) => original.metadata()?.permissions().mode() & 0o777 | 0o200,
            // A generated file may hold a credential.
            Self::Generated { .. } => 0o600,
        };
        let bytes = self.bytes()?;
        let may_be_equal = destination.symlink_metadata().is_ok_and(|found| {
            let executable_bit_differs = (found.permissions().mode() ^ mode) & 0o100 != 0;
            found.is_file() && found.len() == bytes.len() as u64 && !executable_bit_differs
        });
        if may_be_equal && fs::read(destination)? == bytes {
            return Ok(false);
        }
        replace(destination, mode, |file| file.write_all(&bytes)).map(|()| true)
    }
}

/// Replaces a file atomically, so that another run never reads half of it.
pub fn replace(
    destination: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    fs::create_dir_all(parent(destination))?;
    let mut file = tempfile::NamedTempFile::new_in(parent(destination))?;
    fill(file.as_file_mut())?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(destination)?;
    Ok(())
}
