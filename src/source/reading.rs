//! Which files matter to a stack, and a digest of each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use regex::bytes::Regex;
use sha2::{Digest as _, Sha256};

use super::route::Route;
use super::watcher::Interest;
use crate::limits;
use crate::paths::shortest;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
/// File times are coarse: a file changed this lately may change again and keep its time.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);

/// A guess, made so that a local module is watched even while the configuration does not load.
static LOCAL_SOURCE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"\bsource"?\s*[=:]\s*"(\.\.?/[^"$]*)""#).ok());

/// Whether a file of this name is part of the module in its directory.
pub fn is_module_file(name: &str) -> bool {
    let plain = name.strip_suffix(".json").unwrap_or(name);
    !name.starts_with('.') && (plain.ends_with(".tf") || plain.ends_with(".tofu"))
}

pub fn is_configuration(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let plain = name.strip_suffix(".json").unwrap_or(&name);
    let module = is_module_file(&name);
    let variables = plain == "terraform.tfvars" || plain.ends_with(".auto.tfvars");
    module || variables && !name.starts_with(".#") || name == LOCK_FILE
}

/// State, locks, and what editors and atomic writes leave beside a file.
pub fn is_noise(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.contains(".tfstate")
        || name == "4913"
        || [".terraform", ".undrift", ".tmp", ".#", "#", ".."].iter().any(|it| name.starts_with(it))
        || ["~", ".swp", ".swo", ".swx", ".tmp"].iter().any(|it| name.ends_with(it))
}

/// What to read. All paths are absolute.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Subject {
    /// Directories whose configuration files count.
    pub modules: BTreeSet<PathBuf>,
    /// Files, and directories whose names count.
    pub paths: BTreeSet<PathBuf>,
}

impl Subject {
    pub fn of(root: &Path, loaded: &BTreeSet<PathBuf>, evaluated: &BTreeSet<PathBuf>) -> Self {
        // Installed modules change only with the files that call them.
        let own = |path: &&PathBuf| {
            !path.strip_prefix(root).unwrap_or(path).iter().any(|name| name == ".terraform")
        };
        let (mut modules, mut paths): (BTreeSet<_>, BTreeSet<_>) =
            loaded.iter().filter(own).cloned().partition(|path| path.is_dir());
        modules.insert(root.to_owned());
        // Those of modules are found by listing, so that a removed one leaves no trace.
        paths.retain(|path| {
            !(path.file_name().is_some_and(is_configuration)
                && path.parent().is_some_and(|dir| modules.contains(dir)))
        });
        paths.extend(evaluated.iter().filter(own).cloned());
        Self { modules, paths }
    }
}

type Digest = [u8; 32];

/// The digest of each file that matters; nothing for one that is missing or cannot be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    configuration: Arc<BTreeMap<PathBuf, Option<Digest>>>,
    others: Arc<BTreeMap<PathBuf, Option<Digest>>>,
}

impl Reading {
    /// Of the files that `counts`. The same wherever `root` is.
    pub fn fingerprint(&self, root: &Path, counts: impl Fn(&Path) -> bool) -> String {
        let mut whole = Sha256::new();
        let all = self.configuration.iter().chain(self.others.iter());
        for (path, digest) in all.filter(|(path, _)| counts(path)) {
            whole.update(path.strip_prefix(root).unwrap_or(path).as_os_str().as_encoded_bytes());
            whole.update([0]);
            whole.update(digest.unwrap_or_default());
        }
        hex::encode(whole.finalize())
    }

    /// Whether all that this one saw is the same in `later`, which may have seen more.
    pub fn agrees_with(&self, later: &Self) -> bool {
        self.configuration == later.configuration && self.others_agree_with(later)
    }

    /// The same, but for edits to ordinary files of blocks. Cut short, one of those loses whole
    /// objects or fails to load; any other file may just give other values.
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

    /// This reading as it would have been at `time`, when `earlier` was made of fewer files.
    pub fn as_of(&self, earlier: &Self, time: SystemTime) -> Self {
        let rewind = |now: &BTreeMap<PathBuf, Option<Digest>>, then: &BTreeMap<PathBuf, _>| {
            let digest = |path: &PathBuf, digest: Option<Digest>| match then.get(path) {
                Some(then) => *then,
                // What the stack read of it is not known, so it must not pass for what is there now.
                None if fs::metadata(path).is_ok_and(|it| it.is_file() && changed(&it) > time) => {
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

fn changed(metadata: &Metadata) -> SystemTime {
    let part = |number: i64| u64::try_from(number).unwrap_or(0);
    SystemTime::UNIX_EPOCH
        + Duration::from_secs(part(metadata.ctime()))
        + Duration::from_nanos(part(metadata.ctime_nsec()))
}

#[derive(Clone)]
struct Known {
    /// Inode, size and time of the last change, if they can be trusted to show the next.
    stamp: Option<(u64, u64, SystemTime)>,
    digest: Digest,
    local_sources: Vec<String>,
}

/// Reads a file again only if its size or times have changed.
#[derive(Default)]
pub struct Reader {
    known: HashMap<PathBuf, Known>,
}

/// What the next change could come from.
pub type Interests = BTreeMap<PathBuf, Interest>;

impl Reader {
    pub fn read(&mut self, subject: &Subject) -> (Reading, Interests) {
        let before = std::mem::take(&mut self.known);
        let mut interests = Interests::new();
        let (mut configuration, mut others) = (BTreeMap::new(), BTreeMap::new());
        let mut modules: Vec<_> = subject.modules.iter().cloned().collect();
        let mut seen = BTreeSet::new();
        while let Some(dir) = modules.pop() {
            let real = note_route(&mut interests, Path::new("/"), &dir);
            if seen.len() > limits::MODULES || !seen.insert(real.clone()) {
                continue;
            }
            interests.entry(real.clone()).or_default().configuration = true;
            for name in names(&dir).filter(|name| is_configuration(name)) {
                note_route(&mut interests, &real, Path::new(&name));
                let path = dir.join(name);
                let known = self.file(&before, &path);
                let sources = known.iter().flat_map(|known| &known.local_sources);
                modules.extend(sources.map(|source| shortest(&dir.join(source))));
                configuration.insert(path, known.map(|known| known.digest));
            }
        }
        for path in &subject.paths {
            let real = note_route(&mut interests, Path::new("/"), path);
            let digest = if path.is_dir() {
                interests.entry(real).or_default().listing = true;
                let names: BTreeSet<_> = names(path).filter(|name| !is_noise(name)).collect();
                Some(Sha256::digest(format!("{names:?}")).into())
            } else {
                self.file(&before, path).map(|known| known.digest)
            };
            others.insert(path.clone(), digest);
        }
        (Reading { configuration: Arc::new(configuration), others: Arc::new(others) }, interests)
    }

    fn file(&mut self, before: &HashMap<PathBuf, Known>, path: &Path) -> Option<Known> {
        let metadata = fs::metadata(path).ok().filter(Metadata::is_file)?;
        let stamp = (metadata.ino(), metadata.len(), changed(&metadata));
        let known = match before.get(path).filter(|known| known.stamp == Some(stamp)) {
            Some(known) => known.clone(),
            None if metadata.len() > limits::FILE_BYTES => {
                let digest = Sha256::digest(format!("{:?}", (stamp.1, metadata.modified().ok())));
                Known { stamp: None, digest: digest.into(), local_sources: Vec::new() }
            }
            None => {
                let at_rest = stamp.2.elapsed().is_ok_and(|age| age > CLOCK_GRAIN);
                let bytes = contents(path).ok()?;
                let local_sources = local_sources(path, &bytes);
                let digest = Sha256::digest(bytes).into();
                Known { stamp: at_rest.then_some(stamp), digest, local_sources }
            }
        };
        self.known.insert(path.to_owned(), known.clone());
        Some(known)
    }
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    // The file may have been swapped for a pipe.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    file.take(limits::FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn local_sources(path: &Path, bytes: &[u8]) -> Vec<String> {
    let pattern = LOCAL_SOURCE.iter().filter(|_| path.file_name().is_some_and(is_configuration));
    let found = pattern.flat_map(|pattern| pattern.captures_iter(bytes));
    found.filter_map(|it| String::from_utf8(it.get(1)?.as_bytes().to_vec()).ok()).collect()
}

fn names(dir: &Path) -> impl Iterator<Item = OsString> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name()).collect::<BTreeSet<_>>().into_iter()
}

/// Asks to hear of every entry on the way to `path`, and gives where it leads.
fn note_route(interests: &mut Interests, start: &Path, path: &Path) -> PathBuf {
    let Route { steps, end } = Route::new(start, path);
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
        let subject = Subject { modules: [dir.path().to_owned()].into(), paths };
        let save = |name: &str, text: &str| {
            let before = Reader::default().read(&subject).0;
            fs::write(dir.path().join(name), text).unwrap();
            before.values_agree_with(&Reader::default().read(&subject).0)
        };
        for name in ["main.tf", "terraform.tfvars", "a_override.tf", "override.tf.json", "template"]
        {
            assert!(!save(name, "new"), "{name}");
            assert_eq!(save(name, "edited"), name == "main.tf", "{name}");
        }
    }
}
