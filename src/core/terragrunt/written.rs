//! What a unit has put in its working directory. People delete that directory, and their own runs
//! write to it, so a daemon must see that it is still as it was left.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

#[derive(Default)]
pub struct Written(Vec<File>);

struct File {
    path: PathBuf,
    is_generated: bool,
    /// Inode, size and time of writing.
    stamp: Option<(u64, u64, i64, i64)>,
    /// Of a generated file's content.
    digest: Option<[u8; 32]>,
}

fn stamp(path: &Path) -> Option<(u64, u64, i64, i64)> {
    let found = path.symlink_metadata().ok()?;
    Some((found.ino(), found.len(), found.mtime(), found.mtime_nsec()))
}

fn digest(path: &Path) -> Option<[u8; 32]> {
    Some(Sha256::digest(std::fs::read(path).ok()?).into())
}

impl Written {
    pub fn add(&mut self, path: PathBuf, is_generated: bool) {
        self.0.push(File { path, is_generated, stamp: None, digest: None });
    }

    /// Takes the files as they are now, once the hooks that may edit them have run.
    pub fn settle(&mut self) {
        for file in &mut self.0 {
            file.stamp = stamp(&file.path);
            file.digest = if file.is_generated { digest(&file.path) } else { None };
        }
    }

    pub fn is_untouched(&self) -> bool {
        self.0.iter().all(|file| stamp(&file.path) == file.stamp)
    }

    /// Whether a plan can have been misled: a file is gone, or a generated one says something else.
    /// A provider may well write over a file that was only copied.
    pub fn is_damaged(&self) -> bool {
        self.0.iter().any(|file| match stamp(&file.path) {
            now if now == file.stamp => false,
            None => true,
            Some(_) => file.is_generated && digest(&file.path) != file.digest,
        })
    }
}
