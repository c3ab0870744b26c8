//! A remote that has revisions. It is fetched once for all its stacks, and each revision is checked
//! out once for the stacks to copy from. A revision is called a commit here, even when it is an
//! artifact's digest.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::time::Instant;

use super::error::{RevisionError, SourceError};
use super::workdir::{Content, Tree};
use crate::git::{WorkingTree, unfetched, without_credentials};
use crate::sync::lock;

/// The ref that a source without `ref` follows.
pub const DEFAULT_REF: &str = "refs/default/HEAD";

/// When a checkout takes longer than this, its retry waits for `PAUSE_FACTOR` times the excess.
const QUICK_CHECKOUT: Duration = Duration::from_secs(10);
const PAUSE_FACTOR: u32 = 10;

/// Commits by the name of their ref in the clone.
pub type Refs = BTreeMap<String, String>;

/// The last attempt to fetch.
#[derive(Clone)]
pub struct Fetch {
    pub started: Instant,
    pub ended: Instant,
    pub refs: Result<Arc<Refs>, RevisionError>,
}

#[async_trait]
pub trait Remote: Send + Sync {
    /// The remote's URL, which may hold credentials.
    fn url(&self) -> &str;

    async fn fetch_refs(&self) -> Result<Refs, SourceError>;

    /// Resolves a name that `fetch_refs` does not list: a commit, or a ref such as
    /// `refs/pull/1/head`.
    async fn find(&self, reference: &str) -> Result<String, SourceError>;

    /// Returns a directory with the commit's files, which stay until the next call.
    async fn check_out(&self, commit: &str) -> Result<(PathBuf, WorkingTree), SourceError>;

    /// Whether a directory that `check_out` returned is still intact.
    fn is_checkout_intact(&self, dir: &Path) -> bool;

    /// The paths that differ between two commits, or `None` if the commits cannot be compared.
    async fn changed_paths(&self, from: &str, to: &str) -> Option<Vec<PathBuf>>;
}

/// The repositories that some stack is using, keyed by their address and credentials.
#[derive(Default)]
pub struct Repositories(std::sync::Mutex<HashMap<String, Weak<Repository>>>);

impl Repositories {
    pub fn get(&self, key: String, remote: impl Remote + 'static) -> Arc<Repository> {
        let mut open = lock(&self.0);
        open.retain(|_, repository| repository.strong_count() > 0);
        open.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let repository = Arc::new(Repository::new(Box::new(remote)));
            open.insert(key, Arc::downgrade(&repository));
            repository
        })
    }

    pub fn all(&self) -> Vec<Arc<Repository>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }
}

pub struct Repository {
    remote: Box<dyn Remote>,
    fetching: Mutex<()>,
    files: Arc<Mutex<Option<CheckedOut>>>,
    last_diff: Mutex<Option<Diff>>,
    fetched: watch::Sender<Option<Fetch>>,
    /// When a fetch was last requested ahead of the polling interval.
    fetch_requested: watch::Sender<Instant>,
}

struct Diff {
    from: String,
    to: String,
    paths: Option<Arc<[PathBuf]>>,
}

struct CheckedOut {
    commit: String,
    /// After a fetch that ends later than this, missing submodules and LFS files are tried again.
    retry_after: Instant,
    dir: PathBuf,
    working_tree: Arc<WorkingTree>,
}

/// The files of a commit, which stay in place until this is dropped.
pub struct Checkout {
    pub dir: PathBuf,
    pub working_tree: Arc<WorkingTree>,
    _guard: OwnedMutexGuard<Option<CheckedOut>>,
}

impl Checkout {
    /// The tree for a stack's working directory, given the paths that the stack needs.
    pub fn tree<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Tree {
        tree_of(&self.dir, &self.working_tree, paths)
    }
}

/// The tree for a working directory, with `paths` taken from the checkout of `working_tree` in
/// `dir`.
pub fn tree_of<'a>(
    dir: &Path,
    working_tree: &WorkingTree,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Tree {
    let WorkingTree { files, missing_submodules, .. } = working_tree;
    let files = paths.filter_map(|path| {
        Some((path.clone(), (files.get(path)?.clone(), Content::CopyOf(dir.join(path)))))
    });
    let placeholders = missing_submodules.iter().map(|(path, error)| {
        let target = unfetched::placeholder(path, &error.to_string());
        (path.clone(), (target.display().to_string(), Content::Link(target)))
    });
    // The daemon writes `.terraform` itself, so a committed copy is left out.
    let is_init_data = |path: &PathBuf| path.iter().any(|name| name == ".terraform");
    files.chain(placeholders).filter(|(path, _)| !is_init_data(path)).collect()
}

impl Repository {
    fn new(remote: Box<dyn Remote>) -> Self {
        Self {
            remote,
            fetching: Mutex::default(),
            files: Arc::default(),
            last_diff: Mutex::default(),
            fetched: watch::Sender::new(None),
            fetch_requested: watch::Sender::new(Instant::now()),
        }
    }

    pub fn url(&self) -> &str {
        self.remote.url()
    }

    pub fn fetches(&self) -> watch::Receiver<Option<Fetch>> {
        self.fetched.subscribe()
    }

    pub fn fetch_requests(&self) -> watch::Receiver<Instant> {
        self.fetch_requested.subscribe()
    }

    pub fn request_fetch(&self) {
        self.fetch_requested.send_replace(Instant::now());
    }

    /// Fetches, unless another stack began a fetch at or after `since`.
    pub async fn fetch(&self, since: Instant) {
        let _guard = self.fetching.lock().await;
        if self.fetched.borrow().as_ref().is_some_and(|last| last.started >= since) {
            return;
        }
        let started = Instant::now();
        let refs = self.remote.fetch_refs().await.map(Arc::new);
        let refs = refs.map_err(|error| RevisionError::Fetch {
            url: without_credentials(self.url()),
            cause: Arc::new(error),
        });
        self.fetched.send_replace(Some(Fetch { started, ended: Instant::now(), refs }));
    }

    pub async fn find(&self, reference: &str) -> Result<String, SourceError> {
        self.remote.find(reference).await
    }

    /// The paths that differ between two commits. The last answer is cached, since every stack asks
    /// about the same two commits.
    pub async fn changed_paths(&self, from: &str, to: &str) -> Option<Arc<[PathBuf]>> {
        let mut last = self.last_diff.lock().await;
        if let Some(diff) = &*last
            && diff.from == from
            && diff.to == to
        {
            return diff.paths.clone();
        }
        let paths = self.remote.changed_paths(from, to).await.map(Arc::from);
        last.insert(Diff { from: from.into(), to: to.into(), paths }).paths.clone()
    }

    /// Checks out `commit`, unless it is checked out already. Submodules and LFS files that could
    /// not be fetched are tried again once after each fetch of the repository.
    pub async fn check_out(&self, commit: &str) -> Result<Checkout, SourceError> {
        let mut held = self.files.clone().lock_owned().await;
        let last_fetch = self.fetched.borrow().as_ref().map(|fetch| fetch.ended);
        let is_current = |it: &CheckedOut| {
            it.commit == commit
                && self.remote.is_checkout_intact(&it.dir)
                && (it.working_tree.unfetched().is_empty() || Some(it.retry_after) >= last_fetch)
        };
        let checked_out = match held.take().filter(is_current) {
            Some(current) => current,
            None => {
                let started = Instant::now();
                let (dir, working_tree) = self.remote.check_out(commit).await?;
                // A host that is slow to fail must not keep the repository from its other work.
                let pause = started.elapsed().saturating_sub(QUICK_CHECKOUT) * PAUSE_FACTOR;
                CheckedOut {
                    commit: commit.into(),
                    retry_after: Instant::now() + pause,
                    dir,
                    working_tree: working_tree.into(),
                }
            }
        };
        let CheckedOut { dir, working_tree, .. } = held.insert(checked_out);
        Ok(Checkout { dir: dir.clone(), working_tree: working_tree.clone(), _guard: held })
    }
}
