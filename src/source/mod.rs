//! A directory, repository or inline files as a snapshot, and notices of when they change.

mod artifact;
mod follow;
mod git;
mod reach;
mod reading;
mod repository;
mod route;
#[cfg(test)]
mod tests;
mod tracking;
mod watcher;
mod workdir;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tokio_util::task::AbortOnDropHandle;

use crate::environment::Environment;
use crate::git::GitError;
pub use crate::git::{Credential, Credentials};
use crate::paths::shortest;
pub use artifact::{Artifact, ArtifactOrigin, FluxArtifact};
use artifact::{ArtifactStore, DIGEST_MARK};
pub use follow::{Follower, Stake, Unsettled};
use git::{Access, GitClone, PreviewClones};
pub use git::{
    ChangedFile, Footprint, GitOrigin, Merge, MergeOutcome, NewBranch, PreviewClone, Publisher,
};
pub use reach::Extent;
pub use reading::is_module_file;
use reading::{Reading, Subject};
use repository::Repositories;
use tracking::{Target, Tracking};
use watcher::Watcher;
use workdir::Workdir;

/// Where a stack's files come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// An absolute path. Nothing is written there.
    Directory(PathBuf),
    Git(GitOrigin),
    Artifact(ArtifactOrigin),
    /// Contents by relative path.
    Inline(BTreeMap<String, Vec<u8>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceOptions {
    pub origin: Origin,
    /// The stack's own place in the data directory. Git and inline files go in its `checkout`.
    pub home: PathBuf,
    /// The stack's variables, of which git is given those that concern it.
    pub env: Environment,
    /// For an author who may not use this machine: none of its files or repositories can be named.
    pub confined: bool,
    /// How much of a repository or an artifact goes into the working directory.
    pub extent: Extent,
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot {verb} {}: {cause}", path.display())]
    File { verb: &'static str, path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Git(#[from] GitError),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0:?} was read, but had not been checked out; trying again with all the files")]
    Incomplete(PathBuf),
}

/// For `map_err`: `cannot("read", path)`.
fn cannot(verb: &'static str, path: &Path) -> impl Fn(std::io::Error) -> SourceError {
    move |cause| SourceError::File { verb, path: path.to_owned(), cause }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, SourceError> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|error| SourceError::Unavailable(format!("reading the source stopped: {error}")))
}

/// A stack's files at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The root module's directory. It stays the same between revisions.
    pub root: PathBuf,
    /// The top of the repository or of the inline files; for a directory, the root.
    pub checkout: PathBuf,
    /// Why these are the files of the last good commit, which may not be the newest.
    pub stale: Option<String>,
    /// Names all the files, read or not: the commit, or a digest of inline files.
    pub tree: Option<String>,
    commit: Option<String>,
    reading: Reading,
    taken: SystemTime,
}

impl Snapshot {
    /// A digest of the content that matters: the configuration and variable files of the root and
    /// its local modules, and what [`Source::track`] named. A commit to other files leaves it alone.
    pub fn fingerprint(&self) -> String {
        self.reading.fingerprint(&self.root, |_| true)
    }

    /// The same without the lock file, which anyone's `init` may write.
    pub fn authored_fingerprint(&self) -> String {
        self.reading.fingerprint(&self.root, |path| !path.ends_with(reading::LOCK_FILE))
    }

    /// The commit, or else the start of the fingerprint.
    pub fn revision(&self) -> String {
        self.commit.clone().unwrap_or_else(|| self.fingerprint().chars().take(12).collect())
    }
}

/// What all stacks share: one inotify instance, and one clone of each repository.
#[derive(Clone)]
pub struct Sources {
    watcher: Arc<Watcher>,
    repositories: Arc<Repositories>,
    preview_clones: Arc<PreviewClones>,
    data_dir: PathBuf,
    env: Environment,
}

impl Sources {
    /// Clones go under `data_dir`, and git runs in `env`. Needs a runtime.
    pub fn new(data_dir: &Path, env: &Environment) -> Self {
        let (data_dir, env) = (data_dir.to_owned(), env.clone());
        Self {
            watcher: Watcher::start(),
            repositories: Arc::default(),
            preview_clones: Arc::default(),
            data_dir,
            env,
        }
    }

    /// Starts to watch or poll, until the source is dropped.
    pub fn open(&self, options: SourceOptions) -> Result<Source, SourceError> {
        let SourceOptions { origin, home, env, confined, extent } = options;
        let mut warning = None;
        let workdir = Workdir::new(&home);
        let mut checkout = workdir.path().to_owned();
        let (root, kind) = match origin {
            Origin::Directory(_) if confined => {
                let refusal = "source.path names a directory of the daemon's; use git or inline";
                return Err(SourceError::Refused(refusal.into()));
            }
            Origin::Directory(path) => {
                checkout = path;
                (checkout.clone(), Kind::Directory)
            }
            Origin::Inline(files) => {
                (checkout.clone(), Kind::Inline(workdir, Arc::new(workdir::inline(files)?)))
            }
            Origin::Git(origin) => {
                let root = workdir::inside("source.git.path", &origin.path)?;
                let access = Access::new(&origin, &self.env, &env, confined)?;
                let key = access.key();
                let clone = GitClone::new(self.data_dir.join("repositories").join(&key), access);
                let repository = self.repositories.get(key, clone);
                let GitOrigin { reference, interval, .. } = origin;
                let whole = checkout.join(&root).components().collect();
                let target = Target { field: "source.git", reference, root, interval, extent };
                (
                    whole,
                    Kind::Tracked(Arc::new(Tracking::new(repository, target, workdir, confined)?)),
                )
            }
            Origin::Artifact(ArtifactOrigin { artifact, path, interval }) => {
                let field = match &artifact {
                    Artifact::Oci { .. } => "source.oci",
                    Artifact::Flux(flux) => {
                        warning.clone_from(&flux.problem);
                        "source.flux"
                    }
                };
                let root = workdir::inside(&format!("{field}.path"), &path)?;
                // What a tenant sets must not make the daemon read its own files.
                let env = if confined { &self.env } else { &env };
                let (key, store) =
                    ArtifactStore::new(artifact, &self.data_dir.join("artifacts"), env, confined)?;
                let repository = self.repositories.get(key, store);
                let whole = checkout.join(&root).components().collect();
                let target = Target { field, reference: None, root, interval, extent };
                (
                    whole,
                    Kind::Tracked(Arc::new(Tracking::new(repository, target, workdir, confined)?)),
                )
            }
        };
        let subject = Subject { modules: [root.clone()].into(), ..Subject::default() };
        let files = Follower::start(&self.watcher, subject);
        let _polling = match &kind {
            Kind::Tracked(tracking) => {
                Some(AbortOnDropHandle::new(tokio::spawn(tracking.clone().poll(files.bell()))))
            }
            _ => None,
        };
        Ok(Source { root, checkout, kind, files, warning, written: Default::default(), _polling })
    }

    /// The clone in which the repository's unmerged commits are checked out.
    pub fn preview_clone(
        &self,
        origin: &GitOrigin,
        env: &Environment,
        confined: bool,
    ) -> Result<PreviewClone, SourceError> {
        let access = Access::new(origin, &self.env, env, confined)?;
        Ok(self.preview_clones.get(&self.data_dir, access))
    }

    /// Follows one file, such as the daemon's own settings.
    pub async fn follow(&self, file: &Path) -> Result<Follower, SourceError> {
        let subject = Subject { paths: [file.to_owned()].into(), ..Subject::default() };
        let follower = Follower::start(&self.watcher, subject);
        follower.read().await?;
        Ok(follower)
    }

    /// Fetches now the repositories that a push notice names, and says how many those are.
    pub fn pushed(&self, urls: &[String]) -> usize {
        git::pushed(&self.repositories.all(), urls)
    }
}

enum Kind {
    Directory,
    Inline(Workdir, Arc<workdir::Tree>),
    Tracked(Arc<Tracking>),
}

/// The files of one stack. Only [`Source::snapshot`] changes them, so they hold still for a cycle.
pub struct Source {
    root: PathBuf,
    checkout: PathBuf,
    kind: Kind,
    files: Follower,
    /// Why even the newest revision that can be had may be outdated.
    warning: Option<String>,
    /// The working directory as the last snapshot left it.
    written: tokio::sync::Mutex<Option<Reading>>,
    _polling: Option<AbortOnDropHandle<()>>,
}

impl Source {
    /// Cheap when nothing has changed: it reads no file and starts no process.
    pub async fn snapshot(&self) -> Result<Snapshot, SourceError> {
        self.snapshot_at(None).await
    }

    /// With `earlier`, a repository's files are those of that commit, until the next snapshot.
    pub async fn snapshot_at(&self, earlier: Option<&str>) -> Result<Snapshot, SourceError> {
        let mut written = self.written.lock().await;
        // News that has come since the newest commit was tried must still start a cycle.
        if earlier.is_none() {
            self.files.bell().silence();
        }
        let mut taken = SystemTime::now();
        let mut reading = self.files.read().await?;
        // A file lost from a working directory must be put back, not taken for an edit.
        let verify = !written.as_ref().is_some_and(|before| before.agrees_with(&reading));
        let (mut commit, mut stale, mut wrote) = (None, None, false);
        match &self.kind {
            Kind::Directory => {}
            Kind::Inline(workdir, tree) if verify => {
                let (workdir, tree) = (workdir.clone(), tree.clone());
                blocking(move || workdir.fill(&tree, None)).await??;
                wrote = true;
            }
            Kind::Inline(..) => {}
            Kind::Tracked(tracking) => {
                let update = match earlier {
                    Some(commit) => tracking.go_back_to(commit).await?,
                    None => tracking.update(verify).await?,
                };
                (commit, stale, wrote) = (Some(update.commit), update.stale, update.wrote);
            }
        }
        if wrote {
            taken = SystemTime::now();
            reading = self.files.read().await?;
        }
        *written = Some(reading.clone());
        let (root, checkout) = (self.root.clone(), self.checkout.clone());
        std::fs::read_dir(&root).map_err(cannot("read the directory", &root))?;
        let tree = match &self.kind {
            Kind::Inline(_, files) => Some(workdir::digest(files)),
            _ => commit.clone(),
        };
        let commit = commit.and_then(|id| Some(id.split(DIGEST_MARK).next()?.to_owned()));
        let stale = stale.or(self.warning.clone());
        Ok(Snapshot { root, checkout, stale, tree, commit, reading, taken })
    }

    /// Names all else that the stack depends on, in place of what was named before, and brings it
    /// into the snapshot's fingerprint. Of a directory in `loaded` only the configuration files
    /// count; of one in `evaluated`, as `fileset` lists it, the names.
    pub async fn track(
        &self,
        snapshot: &mut Snapshot,
        loaded: &BTreeSet<PathBuf>,
        evaluated: &BTreeSet<PathBuf>,
    ) -> Result<(), SourceError> {
        if let Kind::Tracked(tracking) = &self.kind {
            let within = |path: &PathBuf| {
                Some(shortest(path).strip_prefix(shortest(&self.checkout)).ok()?.to_owned())
            };
            let read = loaded.iter().chain(evaluated).filter_map(within).collect();
            if let Some(lacking) = tracking.note_read(read).await {
                self.files.bell().ring();
                return Err(SourceError::Incomplete(lacking));
            }
        }
        let (root, loaded, evaluated) = (self.root.clone(), loaded.clone(), evaluated.clone());
        let subject = blocking(move || Subject::of(&root, &loaded, &evaluated)).await?;
        snapshot.reading = self.files.widen(subject, &snapshot.reading, snapshot.taken).await?;
        Ok(())
    }

    /// For after a failure: if the working directory has only some of the files, another cycle
    /// follows with all of them. `has_loaded` says whether it was the plan that failed.
    pub async fn widen(&self, has_loaded: bool) {
        if let Kind::Tracked(tracking) = &self.kind
            && tracking.widen(has_loaded).await
        {
            self.files.bell().ring();
        }
    }

    /// Ends when a snapshot would differ from the last one. Safe to cancel.
    pub async fn changed(&self) {
        self.files.changed().await;
    }

    /// To ask before a delete: waits until the files have been at rest for a moment, and fails if
    /// they are not the snapshot's or are still being written. [`Source::changed`] then follows.
    pub async fn settled(&self, snapshot: &Snapshot, stake: Stake) -> Result<(), Unsettled> {
        let edited_in_place = matches!(self.kind, Kind::Directory);
        self.files.settled(&snapshot.reading, edited_in_place.then_some((&*self.root, stake))).await
    }

    /// Asks the remote for news now, for a cycle that a person wants. Does not wait for a slow one.
    pub async fn refresh(&self) {
        if let Kind::Tracked(tracking) = &self.kind {
            tracking.refresh().await;
        }
    }
}
