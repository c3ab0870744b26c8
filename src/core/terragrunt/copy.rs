//! The files of a working directory: gathered from a source and a unit, then written where they differ.
//!
//! States are neither copied nor removed, and no directory is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::section::Setting;
use super::session::Session;
use super::{CACHE_DIR, LOCK_FILE, Result, cannot, parent};
use crate::diagnostic::Diagnostic;
use crate::disk::{if_present, resolve};
use crate::limits;

pub const MANIFEST_FILE: &str = ".undrift-manifest.json";
const MANIFEST_VERSION: u32 = 1;

/// By path in the directory.
#[derive(Default)]
pub struct Tree {
    pub files: BTreeMap<PathBuf, Content>,
}

pub enum Content {
    Copy(PathBuf),
    /// `name` says where it is from, in messages.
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
    takes_hidden: bool,
    included: GlobSet,
    /// The directories that an included file may be in.
    leading: GlobSet,
    excluded: GlobSet,
    /// Directories that hold copies, and perhaps secrets.
    pub skipped: Vec<PathBuf>,
}

impl Filter {
    pub fn everything() -> Self {
        let none = GlobSet::empty;
        Self {
            takes_hidden: true,
            included: none(),
            leading: none(),
            excluded: none(),
            skipped: Vec::new(),
        }
    }

    /// Hidden files are left out unless they are included.
    pub fn new(included: &[Setting], excluded: &[Setting]) -> Result<Self> {
        let and_below = |pattern: &str| vec![pattern.to_owned(), format!("{pattern}/**")];
        let above = |pattern: &str| {
            let ends = pattern.match_indices('/').filter_map(|(at, _)| pattern.get(..at));
            ends.map(str::to_owned).collect()
        };
        Ok(Self {
            takes_hidden: false,
            included: patterns(included, and_below)?,
            leading: patterns(included, above)?,
            excluded: patterns(excluded, and_below)?,
            skipped: Vec::new(),
        })
    }

    fn takes(&self, path: &Path, is_dir: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_hidden = path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
        let is_wanted = self.takes_hidden
            || !is_hidden
            || [LOCK_FILE, ".tflint.hcl"].contains(&&*name)
            || self.included.is_match(path)
            || (is_dir && self.leading.is_match(path));
        let is_never_copied =
            [".git", ".terraform", CACHE_DIR, MANIFEST_FILE].contains(&&*name) || is_state(&name);
        is_wanted && !is_never_copied && !self.excluded.is_match(path)
    }
}

fn patterns(settings: &[Setting], expand: impl Fn(&str) -> Vec<String>) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for setting in settings {
        for pattern in setting.texts()?.iter().flat_map(|it| expand(&crate::paths::clean(it))) {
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

/// Whether it is loaded for merely being there.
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
        let outside = |path| cannot("copy", path, "it leads outside the stack's source");
        if !session.may_read(from) {
            return Err(outside(session.name(from)));
        }
        let below = |path: &Path| path.strip_prefix(from).unwrap_or(path).to_owned();
        let walk = WalkDir::new(from).min_depth(1).follow_links(true).into_iter();
        let walk = walk.filter_entry(|entry| {
            filter.takes(&below(entry.path()), entry.file_type().is_dir())
                && !filter.skipped.iter().any(|dir| dir == entry.path())
        });
        let mut bytes = 0;
        for entry in walk {
            let entry = match entry {
                Ok(entry) => entry,
                // Such a link does no harm, unless it stands for part of the configuration.
                Err(error) if error.path().is_some_and(|it| it.is_symlink() && !is_loaded(it)) => {
                    continue;
                }
                Err(error)
                    if error
                        .path()
                        .is_some_and(|it| it != from && !filter.takes(&below(it), false)) =>
                {
                    continue;
                }
                Err(error) => return Err(cannot("copy", session.name(from), error)),
            };
            if entry.path_is_symlink() && !session.may_read(entry.path()) {
                return Err(outside(session.name(entry.path())));
            }
            if entry.file_type().is_file() {
                bytes += entry.metadata().map_or(0, |metadata| metadata.len());
                self.files.insert(to.join(below(entry.path())), Content::Copy(entry.into_path()));
            }
            if self.files.len() > limits::ARCHIVE_ENTRIES || bytes > limits::MODULE_BYTES {
                let (files, size) = (limits::ARCHIVE_ENTRIES, limits::MODULE_BYTES >> 30);
                let cause = format!("it is beyond the limit of {files} files or {size} GiB");
                return Err(cannot("copy", session.name(from), cause));
            }
        }
        Ok(())
    }

    /// Says whether anything had to change. With `sweeps`, it also removes the configuration files
    /// that Terragrunt has left from an earlier version.
    pub fn write(&self, session: &Session, dir: &Path, sweeps: bool) -> Result<bool, Diagnostic> {
        let real_dir = resolve(dir);
        // A link in the directory must not lead a write or a removal out of it.
        let is_inside = |path: &Path| resolve(parent(&dir.join(path))).starts_with(&real_dir);
        if !session.may_read(dir) {
            return Err(cannot("write in", dir, "it leads outside the stack's source"));
        }
        let before = Manifest::read(dir);
        let manifest =
            Manifest { version: MANIFEST_VERSION, files: self.files.keys().cloned().collect() };
        let mut stale = before.files.clone();
        if sweeps {
            let all = manifest.files.iter().chain(&before.files);
            let dirs: BTreeSet<_> = all.map(|path| parent(path)).collect();
            stale.extend(dirs.into_iter().flat_map(|below| loaded_files(dir, below)));
        }
        let mut has_changed = false;
        for path in stale.difference(&manifest.files).filter(|path| is_inside(path)) {
            let place = dir.join(path);
            if !place.is_dir() {
                let removed = if_present(fs::remove_file(&place));
                has_changed |= removed.map_err(|cause| cannot("remove", &place, cause))?.is_some();
            }
        }
        if manifest != before {
            let bytes =
                serde_json::to_vec(&manifest).map_err(|cause| cannot("write in", dir, cause))?;
            let path = dir.join(MANIFEST_FILE);
            replace(&path, 0o644, |file| file.write_all(&bytes))
                .map_err(|it| cannot("write", &path, it))?;
        }
        for (path, content) in &self.files {
            let place = dir.join(path);
            if !is_inside(path) {
                return Err(cannot("write", &place, "a link leads out of the working directory"));
            }
            has_changed |= content.write(&place).map_err(|cause| cannot("write", &place, cause))?;
        }
        Ok(has_changed)
    }
}

fn loaded_files(dir: &Path, below: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir.join(below)).into_iter().flatten().flatten();
    entries.map(|entry| below.join(entry.file_name())).filter(|path| is_loaded(path)).collect()
}

impl Manifest {
    /// One that cannot be read, or is a later release's, counts as none.
    fn read(dir: &Path) -> Self {
        let path = dir.join(MANIFEST_FILE);
        let is_file = path.symlink_metadata().is_ok_and(|it| it.is_file());
        let bytes = is_file.then(|| fs::read(path).ok()).flatten().unwrap_or_default();
        let manifest = serde_json::from_slice::<Self>(&bytes).ok();
        let mut manifest = manifest.filter(|it| it.version == MANIFEST_VERSION).unwrap_or_default();
        manifest
            .files
            .retain(|path| path.components().all(|it| matches!(it, Component::Normal(_))));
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

    /// False if it was there already.
    fn write(&self, place: &Path) -> io::Result<bool> {
        let mode = match self {
            Self::Copy(original) => original.metadata()?.permissions().mode() & 0o777 | 0o200,
            // It may hold a credential.
            Self::Generated { .. } => 0o600,
        };
        let bytes = self.bytes()?;
        let is_alike = place.symlink_metadata().is_ok_and(|found| {
            let has_other_use = (found.permissions().mode() ^ mode) & 0o100 != 0;
            found.is_file() && found.len() == bytes.len() as u64 && !has_other_use
        });
        if is_alike && fs::read(place)? == bytes {
            return Ok(false);
        }
        replace(place, mode, |file| file.write_all(&bytes)).map(|()| true)
    }
}

/// In one step, so that another run never reads half a file.
pub fn replace(
    place: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    fs::create_dir_all(parent(place))?;
    let mut file = tempfile::NamedTempFile::new_in(parent(place))?;
    fill(file.as_file_mut())?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(place)?;
    Ok(())
}
