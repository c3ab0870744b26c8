//! A stack's working directory. The source's files are kept exact, and generated files are left
//! alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{SourceError, cannot};
use crate::disk::create_private_dir;

const VERSION: u32 = 1;

pub enum Content {
    Bytes(Vec<u8>),
    /// A file or link to copy.
    CopyOf(PathBuf),
    /// The target of a link.
    Link(PathBuf),
}

/// Files by relative path, each with an id that changes with its content, and the content.
pub type Tree = BTreeMap<PathBuf, (String, Content)>;

/// Which commit a working directory holds, and of which repository and ref.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub origin: String,
    pub commit: String,
    /// The newest commit, if the directory holds an earlier commit in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest: Option<String>,
    /// The submodules and Git LFS files that could not be fetched.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unfetched: BTreeSet<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// Absent while the files are between two commits.
    label: Option<Label>,
    /// False if the files' modes came from the umask. Such files are written again.
    #[serde(default, rename = "hasFixedModes")]
    has_fixed_modes: bool,
    files: BTreeMap<PathBuf, ManifestEntry>,
}

impl Manifest {
    fn new(label: Option<Label>, files: BTreeMap<PathBuf, ManifestEntry>) -> Self {
        Self { version: VERSION, label, has_fixed_modes: true, files }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct ManifestEntry {
    content: String,
    /// The file's size, and its mtime in seconds and nanoseconds.
    stamp: Option<(u64, i64, i64)>,
}

/// Returns `path` if it is relative and has no `..`. `what` names the path in the error.
pub fn inside(what: &str, path: &str) -> Result<PathBuf, SourceError> {
    let parts = || Path::new(path).components().filter(|part| *part != Component::CurDir);
    if path.contains('\0') || !parts().all(|part| matches!(part, Component::Normal(_))) {
        return Err(SourceError::Refused(format!(
            "{what} {path:?} leads outside the stack's source: give a relative path without \"..\""
        )));
    }
    Ok(parts().collect())
}

pub fn inline(files: BTreeMap<String, Vec<u8>>) -> Result<Tree, SourceError> {
    let mut tree = Tree::new();
    for (name, bytes) in files {
        let content = (hex::encode(Sha256::digest(&bytes)), Content::Bytes(bytes));
        let path = inside("the file name", &name)?;
        if path.as_os_str().is_empty() || tree.insert(path, content).is_some() {
            return Err(SourceError::Refused(format!("{name:?} is not a file name of its own")));
        }
    }
    match tree.keys().flat_map(|path| path.ancestors().skip(1)).find(|dir| tree.contains_key(*dir))
    {
        Some(both) => Err(SourceError::Refused(format!("{both:?} is both a file and a directory"))),
        None => Ok(tree),
    }
}

pub fn digest(tree: &Tree) -> String {
    let mut hasher = Sha256::new();
    for (path, (content, _)) in tree {
        hasher.update(format!("{}\0{content}\0", path.display()));
    }
    hex::encode(hasher.finalize())
}

#[derive(Clone)]
pub struct Workdir {
    home: PathBuf,
    path: PathBuf,
}

impl Workdir {
    pub fn new(home: &Path) -> Self {
        Self { home: home.to_owned(), path: home.join("checkout") }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The label of the last complete fill, and whether every file is still as it was written.
    pub fn current_label(&self) -> Option<(Label, bool)> {
        let Manifest { label, files, .. } = self.manifest().ok()?;
        Some((label?, files.iter().all(|(path, entry)| entry.stamp == self.stamp(path))))
    }

    pub fn fill(&self, tree: &Tree, label: Option<Label>) -> Result<(), SourceError> {
        create_private_dir(&self.path).map_err(cannot("create", &self.path))?;
        // The manifest is saved first: if this fill is interrupted, the next must know every file
        // that may be here.
        let Manifest { mut files, has_fixed_modes, .. } = self.manifest()?;
        if !has_fixed_modes {
            files.values_mut().for_each(|entry| *entry = ManifestEntry::default());
        }
        for path in tree.keys() {
            files.entry(path.clone()).or_default();
        }
        self.save(&Manifest::new(None, files.clone()))?;
        for gone in files.keys().filter(|path| !tree.contains_key(*path)) {
            self.remove(gone).map_err(cannot("remove", &self.path.join(gone)))?;
        }
        files.retain(|path, _| tree.contains_key(path));
        for (path, (name, content)) in tree {
            let now = || ManifestEntry { content: name.clone(), stamp: self.stamp(path) };
            if files.get(path) != Some(&now()) {
                self.place(path, content).map_err(cannot("write", &self.path.join(path)))?;
                files.insert(path.clone(), now());
            }
        }
        self.save(&Manifest::new(label, files))
    }

    fn stamp(&self, path: &Path) -> Option<(u64, i64, i64)> {
        let found = self.path.join(path).symlink_metadata().ok()?;
        Some((found.len(), found.mtime(), found.mtime_nsec()))
    }

    /// The outermost entry above `path` that exists but is not a directory, such as a symlink.
    fn non_directory_ancestor(&self, path: &Path) -> Option<PathBuf> {
        let above = path.ancestors().skip(1).map(|dir| self.path.join(dir));
        above.filter(|dir| dir.symlink_metadata().is_ok_and(|found| !found.is_dir())).last()
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let place = self.path.join(path);
        if self.non_directory_ancestor(path).is_none()
            && place.symlink_metadata().is_ok_and(|it| !it.is_dir())
        {
            fs::remove_file(&place)?;
            // Removes empty parent directories, as git does, up to the first that is not empty.
            let mut above = place.ancestors().skip(1).take_while(|dir| *dir != self.path);
            let _ = above.try_for_each(fs::remove_dir);
        }
        Ok(())
    }

    fn place(&self, path: &Path, content: &Content) -> io::Result<()> {
        let place = self.path.join(path);
        self.non_directory_ancestor(path).map_or(Ok(()), fs::remove_file)?;
        place.parent().map_or(Ok(()), fs::create_dir_all)?;
        match place.symlink_metadata() {
            Ok(found) if found.is_dir() => fs::remove_dir_all(&place)?,
            Ok(_) => fs::remove_file(&place)?,
            Err(_) => {}
        }
        match content {
            Content::Bytes(bytes) => {
                fs::write(&place, bytes)?;
                fs::set_permissions(place, Permissions::from_mode(0o644))
            }
            Content::Link(target) => symlink(target, place),
            Content::CopyOf(original) => match original.read_link() {
                Ok(target) => symlink(target, place),
                Err(_) => {
                    // `archive_file` hashes modes, so they must not depend on the daemon's umask.
                    fs::copy(original, &place)?;
                    let is_program = original.metadata()?.mode() & 0o100 != 0;
                    let mode = if is_program { 0o755 } else { 0o644 };
                    fs::set_permissions(place, Permissions::from_mode(mode))
                }
            },
        }
    }

    fn manifest_path(&self) -> PathBuf {
        self.home.join("checkout.json")
    }

    /// Reads the manifest, without which an earlier commit's files could not be told from generated
    /// files.
    fn manifest(&self) -> Result<Manifest, SourceError> {
        let path = self.manifest_path();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Manifest::default()),
            read => read.map_err(cannot("read", &path))?,
        };
        let manifest = serde_json::from_slice(&bytes).ok();
        manifest.filter(|it: &Manifest| it.version == VERSION).ok_or_else(|| {
            SourceError::Refused(format!(
                "{} is damaged, or from a newer undrift: remove it, and the directory {}",
                path.display(),
                self.path.display()
            ))
        })
    }

    fn save(&self, manifest: &Manifest) -> Result<(), SourceError> {
        let attempt = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.home)?;
            file.write_all(&serde_json::to_vec(manifest)?)?;
            file.as_file().sync_data()?;
            file.persist(self.manifest_path())?;
            Ok(())
        };
        attempt().map_err(cannot("write", &self.manifest_path()))
    }
}
