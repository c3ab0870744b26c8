//! The files that a provisioner sends to another machine, as far as the stack may read them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::Files;
use crate::eval::Host;
use crate::git::unfetched;

const OUTSIDE: &str = "the path leads outside the stack's source";

/// A file or directory at or below the path that was given.
pub struct Entry {
    pub path: PathBuf,
    /// Zero for the path that was given.
    pub depth: usize,
    pub is_dir: bool,
}

fn unreadable(name: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot read {}: {cause}", name.display())
}

/// Where `path`, as a provisioner's argument has it, is.
pub fn locate(files: &Files, path: &str) -> Result<PathBuf, String> {
    let expanded = match (Path::new(path).strip_prefix("~"), files.home()) {
        (Ok(below), Some(home)) => home.join(below),
        _ => path.into(),
    };
    files.open(&expanded).map_err(|cause| unreadable(path.as_ref(), cause))
}

/// Each directory before what it holds, by name. Links are followed.
pub fn list(files: &Files, path: &str) -> Result<Vec<Entry>, String> {
    let top = locate(files, path)?;
    let mut entries = Vec::new();
    for entry in WalkDir::new(&top).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| {
            let at = error.path().unwrap_or(&top);
            let cause = error.io_error().map_or("it leads in a circle".into(), ToString::to_string);
            unfetched::check_path(at).err().unwrap_or_else(|| unreadable(shown(files, at), cause))
        })?;
        if entry.path_is_symlink() && !files.permits(entry.path()) {
            return Err(unreadable(shown(files, entry.path()), OUTSIDE));
        }
        let (depth, is_dir) = (entry.depth(), entry.file_type().is_dir());
        entries.push(Entry { path: entry.into_path(), depth, is_dir });
    }
    Ok(entries)
}

/// Opens a regular file, and gives its size. `path` is absolute.
pub fn open(files: &Files, path: &Path) -> Result<(File, u64), String> {
    let name = shown(files, path);
    let failed = |cause: io::Error| unreadable(name, cause);
    unfetched::check_file(path, &name.to_string_lossy())?;
    // The flags keep a pipe from blocking.
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    let file = file.map_err(failed)?;
    // The stack's own programs may have swapped a link in since the path was checked.
    let opened = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    if !files.permits(opened.as_deref().unwrap_or(path)) {
        return Err(unreadable(name, OUTSIDE));
    }
    let metadata = file.metadata().map_err(failed)?;
    if !metadata.is_file() {
        return Err(unreadable(name, "it is not a regular file"));
    }
    Ok((file, metadata.len()))
}

/// Of the names and contents at and below `path`.
pub fn digest(files: &Files, path: &str) -> Result<[u8; 32], String> {
    let top = locate(files, path)?;
    let (mut hash, mut piece) = (Sha256::new(), vec![0; 64 << 10]);
    for entry in list(files, path)? {
        let name = entry.path.strip_prefix(&top).unwrap_or(&entry.path);
        hash.update(format!("{}\0", name.display()));
        if entry.is_dir {
            continue;
        }
        let (file, size) = open(files, &entry.path)?;
        hash.update(size.to_le_bytes());
        let mut content = file.take(size);
        while let length @ 1.. = content.read(&mut piece).map_err(|it| unreadable(name, it))? {
            hash.update(&piece[..length]);
        }
    }
    Ok(hash.finalize().into())
}

fn shown<'a>(files: &Files, path: &'a Path) -> &'a Path {
    path.strip_prefix(files.root()).unwrap_or(path)
}
