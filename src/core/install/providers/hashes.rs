//! The lock file's checksums: `h1:` of an unpacked provider and `zh:` of its archive.
//!
//! Providers are large, so what has been computed is remembered on disk.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::diagnostic::Diagnostic;
use crate::install::{Installer, files};

/// A file changed this recently could change again without its times showing it.
const SETTLING_SECONDS: i64 = 2;

#[derive(Clone)]
pub struct Hasher {
    memory: PathBuf,
}

impl Installer {
    pub(super) fn hasher(&self) -> Hasher {
        Hasher { memory: self.options.cache_dir.join("hashes") }
    }
}

/// A file of a package, with all that changes when its content does.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    name: String,
    inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Hasher {
    /// Whether the package in `dir` is one that `hashes` allows. If so they gain its `h1:`.
    pub async fn confirm(
        &self,
        dir: &Path,
        hashes: &mut BTreeSet<String>,
    ) -> Result<bool, Diagnostic> {
        let h1 = self.h1(dir).await?;
        let allowed = hashes.contains(&h1) || hashes.iter().any(|zh| self.unpacks_to(zh, &h1));
        hashes.extend(allowed.then_some(h1));
        Ok(allowed)
    }

    /// Whether the archive with the hash `zh` has been seen to unpack to `h1`.
    pub fn unpacks_to(&self, zh: &str, h1: &str) -> bool {
        zh.starts_with("zh:") && self.recall(zh).is_some_and(|known| known == h1)
    }

    pub async fn h1(&self, dir: &Path) -> Result<String, Diagnostic> {
        let identities = identify(dir)?;
        let key = format!("{identities:?}");
        if let Some(h1) = self.recall(&key) {
            return Ok(h1);
        }
        let (this, dir) = (self.clone(), dir.to_owned());
        files::blocking(move || {
            let settled = jiff::Timestamp::now().as_second() - SETTLING_SECONDS;
            let mut summary = Sha256::new();
            for Identity { name, .. } in &identities {
                summary.update(format!("{}  {name}\n", files::digest::<Sha256>(&dir.join(name))?));
            }
            let h1 = format!("h1:{}", BASE64_STANDARD.encode(summary.finalize()));
            if identities.iter().all(|file| file.changed.0 < settled)
                && identify(&dir)? == identities
            {
                this.remember(&key, &h1);
            }
            Ok(h1)
        })
        .await
    }

    /// `key` is a `zh:`, or the identities of a package's files.
    pub fn remember(&self, key: &str, h1: &str) {
        // Without a writable cache all is as before, only slower.
        let _ = files::write(&self.note(key), h1);
    }

    fn recall(&self, key: &str) -> Option<String> {
        files::read(&self.note(key)).ok().flatten().filter(|h1| h1.starts_with("h1:"))
    }

    fn note(&self, key: &str) -> PathBuf {
        self.memory.join(hex::encode(Sha256::digest(key)))
    }
}

pub async fn zh(archive: &Path) -> Result<String, Diagnostic> {
    let archive = archive.to_owned();
    files::blocking(move || Ok(format!("zh:{}", files::digest::<Sha256>(&archive)?))).await
}

/// In the order in which `h1:` lists them. A link stands for the file that it leads to.
fn identify(dir: &Path) -> Result<Vec<Identity>, Diagnostic> {
    let attempt = || {
        let mut identities = Vec::new();
        for entry in WalkDir::new(dir).min_depth(1) {
            let entry = entry?;
            if entry.file_type().is_dir() {
                continue;
            }
            let file = std::fs::metadata(entry.path())?;
            let name = entry.path().strip_prefix(dir).ok().and_then(Path::to_str);
            let name = name.filter(|name| file.is_file() && !name.contains('\n'));
            let odd = || io::Error::other(format!("{:?} is not an ordinary file", entry.path()));
            identities.push(Identity {
                name: name.ok_or_else(odd)?.to_owned(),
                inode: (file.dev(), file.ino()),
                size: file.size(),
                modified: (file.mtime(), file.mtime_nsec()),
                changed: (file.ctime(), file.ctime_nsec()),
            });
        }
        identities.sort();
        Ok(identities)
    };
    attempt().map_err(files::cannot("read", dir))
}
