//! Snapshots of a stack's files, from a directory, a repository or inline text, and notifications
//! of when the files change.

mod artifact;
mod digests;
mod error;
mod file_names;
mod follow;
mod git;
mod reach;
mod refs;
mod repository;
mod symlinks;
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
pub use crate::git::{Credential, Credentials};
use crate::paths::shortest;
pub use artifact::{Artifact, ArtifactOrigin, FluxArtifact};
use artifact::{ArtifactStore, DIGEST_SEPARATOR};
use digests::{FileDigests, FileSet};
pub use error::SourceError;
use error::{blocking, cannot};
pub use file_names::is_module_file;
pub use follow::{DestructiveAction, FileWatch, Unsettled};
use git::{Access, GitClone, PreviewClones};
pub use git::{
    ChangedFile, Footprint, GitOrigin, Merge, MergeOutcome, NewBranch, PreviewClone, Publisher,
};
pub use reach::CheckoutScope;
use repository::Repositories;
use tracking::{RefTracker, Target};
use watcher::Watcher;
use workdir::Workdir;

/// Where a stack's files come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// An absolute path. Nothing is written to the directory.
    Directory(PathBuf),
    Git(GitOrigin),
    Artifact(ArtifactOrigin),
    /// Contents by relative path.
    Inline(BTreeMap<String, Vec<u8>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceOptions {
    pub origin: Origin,
    /// The stack's own directory in the data directory. Git and inline files go in its `checkout`.
    pub home: PathBuf,
    /// The stack's environment variables. Git is given only those that affect it.
    pub env: Environment,
    /// Set when the stack's author may not use this machine, and so may not name its files or local
    /// repositories.
    pub confined: bool,
    /// How much of a repository or an artifact goes into the working directory.
    pub extent: CheckoutScope,
}

/// A stack's files at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The root module's directory. It stays the same between revisions.
    pub root: PathBuf,
    /// The top of the repository or of the inline files; for a directory, the root.
    pub checkout: PathBuf,
    /// Set if these are the files of the last good commit: says why the newest cannot be used.
    pub stale: Option<String>,
    /// Identifies all the files, whether read or not: the commit, or a digest of the inline files.
    pub tree: Option<String>,
    commit: Option<String>,
    digests: FileDigests,
    taken: SystemTime,
}

impl Snapshot {
    /// A digest of the content that matters: the configuration and variable files of the root and
    /// its local modules, and what [`Source::track`] named. A commit to other files leaves it alone.
    pub fn fingerprint(&self) -> String {
        self.digests.fingerprint(&self.root, |_| true)
    }

    /// The fingerprint without the lock file, which anyone's `init` may write.
    pub fn authored_fingerprint(&self) -> String {
        self.digests.fingerprint(&self.root, |path| !path.ends_with(file_names::LOCK_FILE))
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
    /// Clones go under `data_dir`, and git runs in `env`. Must be called within a Tokio runtime.
    pub fn new(data_dir: &Path, env: &Environment) -> Self {
        Self {
            watcher: Watcher::start(),
            repositories: Arc::default(),
            preview_clones: Arc::default(),
            data_dir: data_dir.to_owned(),
            env: env.clone(),
        }
    }

    /// Opens a stack's source, which is watched or polled until it is dropped.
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
                let tree = Arc::new(workdir::inline(files)?);
                (checkout.clone(), Kind::Inline(workdir, tree))
            }
            Origin::Git(origin) => {
                let root = workdir::inside("source.git.path", &origin.path)?;
                let access = Access::new(&origin, &self.env, &env, confined)?;
                let key = access.key();
                let clone = GitClone::new(self.data_dir.join("repositories").join(&key), access);
                let repository = self.repositories.get(key, clone);
                let GitOrigin { reference, interval, .. } = origin;
                let root_dir = checkout.join(&root).components().collect();
                let target = Target { field: "source.git", reference, root, interval, extent };
                let tracking = RefTracker::new(repository, target, workdir, confined)?;
                (root_dir, Kind::Tracked(Arc::new(tracking)))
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
                // A tenant's variables must not make the daemon read its own files.
                let env = if confined { &self.env } else { &env };
                let (key, store) =
                    ArtifactStore::new(artifact, &self.data_dir.join("artifacts"), env, confined)?;
                let repository = self.repositories.get(key, store);
                let root_dir = checkout.join(&root).components().collect();
                let target = Target { field, reference: None, root, interval, extent };
                let tracking = RefTracker::new(repository, target, workdir, confined)?;
                (root_dir, Kind::Tracked(Arc::new(tracking)))
            }
        };
        let file_set = FileSet { modules: [root.clone()].into(), ..FileSet::default() };
        let files = FileWatch::start(&self.watcher, file_set);
        let _polling = match &kind {
            Kind::Tracked(tracking) => {
                Some(AbortOnDropHandle::new(tokio::spawn(tracking.clone().poll(files.trigger()))))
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

    /// A publisher for the stack's repository. `env` and `confined` must be those that the stack's
    /// source was opened with.
    pub fn publisher(
        &self,
        origin: &GitOrigin,
        env: &Environment,
        confined: bool,
    ) -> Result<Publisher, SourceError> {
        let access = Access::new(origin, &self.env, env, confined)?;
        let clone = self.data_dir.join("repositories").join(access.key()).join("clone");
        Ok(Publisher::new(access, clone))
    }

    /// Follows one file, such as the daemon's own settings.
    pub async fn follow(&self, file: &Path) -> Result<FileWatch, SourceError> {
        let file_set = FileSet { paths: [file.to_owned()].into(), ..FileSet::default() };
        let follower = FileWatch::start(&self.watcher, file_set);
        follower.read().await?;
        Ok(follower)
    }

    /// Requests a fetch of the repositories that a webhook names, and returns how many will be
    /// fetched.
    pub fn fetch_for_webhook(&self, urls: &[String]) -> usize {
        git::fetch_for_webhook(&self.repositories.all(), urls)
    }
}

enum Kind {
    Directory,
    Inline(Workdir, Arc<workdir::Tree>),
    Tracked(Arc<RefTracker>),
}

/// The files of one stack. Only [`Source::snapshot`] changes them, so they hold still for a cycle.
pub struct Source {
    root: PathBuf,
    checkout: PathBuf,
    kind: Kind,
    files: FileWatch,
    /// Why even the newest available revision may be outdated.
    warning: Option<String>,
    /// The digests of the working directory as the last snapshot left it.
    written: tokio::sync::Mutex<Option<FileDigests>>,
    _polling: Option<AbortOnDropHandle<()>>,
}

impl Source {
    /// Brings the files up to date and describes them. When nothing has changed, this reads no file
    /// and starts no process.
    pub async fn snapshot(&self) -> Result<Snapshot, SourceError> {
        self.snapshot_at(None).await
    }

    /// Takes a snapshot. If `earlier` names a commit, the working directory holds that commit until
    /// the next snapshot.
    pub async fn snapshot_at(&self, earlier: Option<&str>) -> Result<Snapshot, SourceError> {
        let mut written = self.written.lock().await;
        // When going back to an earlier commit, the trigger stays set: a change that came after the
        // newest commit was tried must still start a cycle.
        if earlier.is_none() {
            self.files.trigger().reset();
        }
        let mut taken = SystemTime::now();
        let mut digests = self.files.read().await?;
        // A file lost from a working directory must be put back, not taken for an edit.
        let verify = !written.as_ref().is_some_and(|before| before.agrees_with(&digests));
        let mut commit = None;
        let mut stale = None;
        let mut wrote = false;
        match &self.kind {
            Kind::Directory => {}
            Kind::Inline(workdir, tree) if verify => {
                let workdir = workdir.clone();
                let tree = tree.clone();
                blocking(move || workdir.fill(&tree, None)).await??;
                wrote = true;
            }
            Kind::Inline(..) => {}
            Kind::Tracked(tracking) => {
                let update = match earlier {
                    Some(commit) => tracking.roll_back_to(commit).await?,
                    None => tracking.update(verify).await?,
                };
                commit = Some(update.commit);
                stale = update.stale;
                wrote = update.wrote;
            }
        }
        if wrote {
            taken = SystemTime::now();
            digests = self.files.read().await?;
        }
        *written = Some(digests.clone());
        let root = self.root.clone();
        let checkout = self.checkout.clone();
        std::fs::read_dir(&root).map_err(cannot("read the directory", &root))?;
        let tree = match &self.kind {
            Kind::Inline(_, files) => Some(workdir::digest(files)),
            _ => commit.clone(),
        };
        let commit = commit.and_then(|id| Some(id.split(DIGEST_SEPARATOR).next()?.to_owned()));
        let stale = stale.or(self.warning.clone());
        Ok(Snapshot { root, checkout, stale, tree, commit, digests, taken })
    }

    /// Sets the other paths that the stack depends on, replacing the earlier set, and adds them to
    /// the snapshot's fingerprint. For a directory in `loaded`, only its configuration files count.
    /// For a directory in `evaluated`, such as one that `fileset` lists, the names of its entries
    /// count.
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
            if let Some(lacking) = tracking.record_reads(read).await {
                self.files.trigger().fire();
                return Err(SourceError::Incomplete(lacking));
            }
        }
        let root = self.root.clone();
        let loaded = loaded.clone();
        let evaluated = evaluated.clone();
        let file_set = blocking(move || FileSet::of(&root, &loaded, &evaluated)).await?;
        snapshot.digests = self.files.widen(file_set, &snapshot.digests, snapshot.taken).await?;
        Ok(())
    }

    /// Called after a failure. If the working directory has only some of the files, triggers
    /// another cycle with all of them and returns true. `has_loaded` is true if the plan failed, and
    /// false if loading did.
    pub async fn check_out_whole_tree(&self, has_loaded: bool) -> bool {
        let Kind::Tracked(tracking) = &self.kind else { return false };
        let has_more = tracking.check_out_whole_tree(has_loaded).await;
        if has_more {
            self.files.trigger().fire();
        }
        has_more
    }

    /// Returns once a snapshot would differ from the last snapshot. Cancel safe.
    pub async fn changed(&self) {
        self.files.changed().await;
    }

    /// Called before a delete. Waits until the files have gone unchanged for a moment, and fails if
    /// they differ from the snapshot or are still being written. After a failure,
    /// [`Source::changed`] returns once it is worth trying again.
    pub async fn wait_until_settled(
        &self,
        snapshot: &Snapshot,
        stake: DestructiveAction,
    ) -> Result<(), Unsettled> {
        let edited_in_place = match self.kind {
            Kind::Directory => Some((&*self.root, stake)),
            _ => None,
        };
        self.files.wait_until_unchanged(&snapshot.digests, edited_in_place).await
    }

    /// Fetches from the remote now, for a cycle that a person requested. Stops waiting, and returns
    /// false, if the remote is slow.
    pub async fn refresh(&self) -> bool {
        let Kind::Tracked(tracking) = &self.kind else { return true };
        tracking.refresh().await
    }
}
