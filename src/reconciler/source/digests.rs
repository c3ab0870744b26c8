//! Finds the files that matter to a stack, and takes a digest of each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use regex::bytes::Regex;
use sha2::{Digest as _, Sha256};

use super::file_names::{is_configuration, is_ignored};
use super::symlinks::ResolvedPath;
use super::watcher::Interest;
use crate::limits;
use crate::paths::shortest;

/// File times are coarse: a file that changed this recently may change again and keep its time.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_secs(2);

/// Matches a local module's `source`, so that the module is watched even while the configuration
/// does not load.
static LOCAL_SOURCE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"\bsource"?\s*[=:]\s*"(\.\.?/[^"$]*)""#).ok());

/// The files to watch and take digests of. All paths are absolute.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct FileSet {
    /// Directories whose configuration files count.
    pub modules: BTreeSet<PathBuf>,
    /// Files whose content counts, and directories whose listing counts.
    pub paths: BTreeSet<PathBuf>,
}

impl FileSet {
    pub fn of(root: &Path, loaded: &BTreeSet<PathBuf>, evaluated: &BTreeSet<PathBuf>) -> Self {
        // Installed modules change only with the files that call them.
        let own = |path: &&PathBuf| {
            !path.strip_prefix(root).unwrap_or(path).iter().any(|name| name == ".terraform")
        };
        let (mut modules, mut paths): (BTreeSet<_>, BTreeSet<_>) =
            loaded.iter().filter(own).cloned().partition(|path| path.is_dir());
        modules.insert(root.to_owned());
        // A module's configuration files are found by listing its directory, so that a removed file
        // leaves no entry behind.
        paths.retain(|path| {
            !(path.file_name().is_some_and(is_configuration)
                && path.parent().is_some_and(|dir| modules.contains(dir)))
        });
        paths.extend(evaluated.iter().filter(own).cloned());
        Self { modules, paths }
    }
}

type Digest = [u8; 32];

/// The digest of each file that matters, or `None` for a file that is missing or unreadable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileDigests {
    configuration: Arc<BTreeMap<PathBuf, Option<Digest>>>,
    others: Arc<BTreeMap<PathBuf, Option<Digest>>>,
}

impl FileDigests {
    /// One digest over the files for which `counts` is true. It does not depend on where `root` is.
    pub fn fingerprint(&self, root: &Path, counts: impl Fn(&Path) -> bool) -> String {
        let mut hasher = Sha256::new();
        let all = self.configuration.iter().chain(self.others.iter());
        for (path, digest) in all.filter(|(path, _)| counts(path)) {
            hasher.update(path.strip_prefix(root).unwrap_or(path).as_os_str().as_encoded_bytes());
            hasher.update([0]);
            hasher.update(digest.unwrap_or_default());
        }
        hex::encode(hasher.finalize())
    }

    /// Whether every file recorded here is unchanged in `later`, which may cover more files.
    pub fn agrees_with(&self, later: &Self) -> bool {
        self.configuration == later.configuration && self.others_agree_with(later)
    }

    /// Like `agrees_with`, but ignores edits to ordinary configuration files. When such a file is
    /// half written, it fails to load or loses whole blocks. Any other half-written file may load
    /// and give wrong values.
    pub fn values_agree_with(&self, later: &Self) -> bool {
        let has_blocks = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            !name.contains(".tfvars") && !name.contains("override.")
        };
        self.configuration.keys().eq(later.configuration.keys())
            && (self.configuration.iter().zip(later.configuration.values()))
                .all(|((path, was), is)| was == is || has_blocks(path))
            && self.others_agree_with(later)
    }

    fn others_agree_with(&self, later: &Self) -> bool {
        self.others.iter().all(|(path, was)| later.others.get(path).is_none_or(|is| is == was))
    }

    /// These digests as they would have been at `time`, when `earlier` was taken of fewer files.
    pub fn as_of(&self, earlier: &Self, time: SystemTime) -> Self {
        let rewind = |now: &BTreeMap<PathBuf, Option<Digest>>, then: &BTreeMap<PathBuf, _>| {
            let digest = |path: &PathBuf, digest: Option<Digest>| match then.get(path) {
                Some(then) => *then,
                // The file changed after `time`, so the stack may have read other content than the
                // file has now.
                None if fs::metadata(path).is_ok_and(|it| it.is_file() && ctime(&it) > time) => {
                    None
                }
                None => digest,
            };
            let lost = then.iter().filter(|(path, was)| was.is_some() && !path.exists());
            let kept = now.iter().map(|(path, now)| (path.clone(), digest(path, *now)));
            Arc::new(kept.chain(lost.map(|(path, was)| (path.clone(), *was))).collect())
        };
        Self {
            configuration: rewind(&self.configuration, &earlier.configuration),
            others: rewind(&self.others, &earlier.others),
        }
    }
}

fn ctime(metadata: &Metadata) -> SystemTime {
    let part = |number: i64| u64::try_from(number).unwrap_or(0);
    SystemTime::UNIX_EPOCH
        + Duration::from_secs(part(metadata.ctime()))
        + Duration::from_nanos(part(metadata.ctime_nsec()))
}

#[derive(Clone)]
struct CachedFile {
    /// The inode, size and ctime. `None` if the next change might leave them all the same.
    stamp: Option<(u64, u64, SystemTime)>,
    digest: Digest,
    local_sources: Vec<String>,
}

/// Takes digests of files, and reads a file again only if its inode, size or ctime has changed.
#[derive(Default)]
pub struct DigestCache {
    cached: HashMap<PathBuf, CachedFile>,
}

/// The directory entries to watch for the next change, by directory.
pub type Interests = BTreeMap<PathBuf, Interest>;

impl DigestCache {
    pub fn read(&mut self, file_set: &FileSet) -> (FileDigests, Interests) {
        let before = std::mem::take(&mut self.cached);
        let mut interests = Interests::new();
        let mut configuration = BTreeMap::new();
        let mut others = BTreeMap::new();
        let mut modules: Vec<_> = file_set.modules.iter().cloned().collect();
        let mut seen = BTreeSet::new();
        while let Some(dir) = modules.pop() {
            let real = watch_path(&mut interests, Path::new("/"), &dir);
            if seen.len() > limits::MODULES || !seen.insert(real.clone()) {
                continue;
            }
            interests.entry(real.clone()).or_default().configuration = true;
            for name in names(&dir).filter(|name| is_configuration(name)) {
                watch_path(&mut interests, &real, Path::new(&name));
                let path = dir.join(name);
                let cached = self.file(&before, &path);
                let sources = cached.iter().flat_map(|cached| &cached.local_sources);
                modules.extend(sources.map(|source| shortest(&dir.join(source))));
                configuration.insert(path, cached.map(|cached| cached.digest));
            }
        }
        for path in &file_set.paths {
            let real = watch_path(&mut interests, Path::new("/"), path);
            let digest = if path.is_dir() {
                interests.entry(real).or_default().listing = true;
                let names: BTreeSet<_> = names(path).filter(|name| !is_ignored(name)).collect();
                Some(Sha256::digest(format!("{names:?}")).into())
            } else {
                self.file(&before, path).map(|cached| cached.digest)
            };
            others.insert(path.clone(), digest);
        }
        let digests =
            FileDigests { configuration: Arc::new(configuration), others: Arc::new(others) };
        (digests, interests)
    }

    fn file(&mut self, before: &HashMap<PathBuf, CachedFile>, path: &Path) -> Option<CachedFile> {
        let metadata = fs::metadata(path).ok().filter(Metadata::is_file)?;
        let changed_at = ctime(&metadata);
        let stamp = (metadata.ino(), metadata.len(), changed_at);
        let cached = match before.get(path).filter(|cached| cached.stamp == Some(stamp)) {
            Some(cached) => cached.clone(),
            None if metadata.len() > limits::FILE_BYTES => {
                let digest =
                    Sha256::digest(format!("{:?}", (metadata.len(), metadata.modified().ok())));
                CachedFile { stamp: None, digest: digest.into(), local_sources: Vec::new() }
            }
            None => {
                let is_stamp_reliable =
                    changed_at.elapsed().is_ok_and(|age| age > TIMESTAMP_GRANULARITY);
                let bytes = contents(path).ok()?;
                let local_sources = local_sources(path, &bytes);
                let digest = Sha256::digest(bytes).into();
                CachedFile { stamp: is_stamp_reliable.then_some(stamp), digest, local_sources }
            }
        };
        self.cached.insert(path.to_owned(), cached.clone());
        Some(cached)
    }
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    // The file may have been replaced by a pipe, which a blocking open would wait on.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    file.take(limits::FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn local_sources(path: &Path, bytes: &[u8]) -> Vec<String> {
    if !path.file_name().is_some_and(is_configuration) {
        return Vec::new();
    }
    let found = LOCAL_SOURCE.iter().flat_map(|pattern| pattern.captures_iter(bytes));
    found.filter_map(|it| String::from_utf8(it.get(1)?.as_bytes().to_vec()).ok()).collect()
}

fn names(dir: &Path) -> impl Iterator<Item = OsString> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name()).collect::<BTreeSet<_>>().into_iter()
}

/// Adds every directory entry on the way to `path` to `interests`, and returns the resolved path.
fn watch_path(interests: &mut Interests, start: &Path, path: &Path) -> PathBuf {
    let ResolvedPath { steps, end } = ResolvedPath::new(start, path);
    for (dir, name) in steps {
        interests.entry(dir).or_default().names.insert(name);
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_edit_to_an_ordinary_file_of_blocks_leaves_the_values_alone() {
        let dir = tempfile::tempdir().unwrap();
        let paths = [dir.path().join("template")].into();
        let file_set = FileSet { modules: [dir.path().to_owned()].into(), paths };
        let save = |name: &str, text: &str| {
            let before = DigestCache::default().read(&file_set).0;
            fs::write(dir.path().join(name), text).unwrap();
            before.values_agree_with(&DigestCache::default().read(&file_set).0)
        };
        for name in ["main.tf", "terraform.tfvars", "a_override.tf", "override.tf.json", "template"]
        {
            assert!(!save(name, "new"), "{name}");
            assert_eq!(save(name, "edited"), name == "main.tf", "{name}");
        }
    }
}
