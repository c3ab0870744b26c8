//! A remote that has revisions: fetched once for all its stacks, and checked out once for each to
//! copy from. A revision is called a commit here, also where it is an artifact's digest.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::time::Instant;

use super::SourceError;
use super::workdir::{Content, Tree};
use crate::git::{WorkingTree, unfetched, without_credentials};
use crate::sync::lock;

/// The ref of what a source without `ref` follows.
pub const DEFAULT_REF: &str = "refs/default/HEAD";

/// After a checkout that took longer, the pause before a retry is this many times the excess.
const QUICK_CHECKOUT: Duration = Duration::from_secs(10);
const PAUSE_FACTOR: u32 = 10;

/// Commits by the name of their ref in the clone.
pub type Refs = BTreeMap<String, String>;

/// The last attempt to fetch.
#[derive(Clone)]
pub struct Fetch {
    pub started: Instant,
    pub ended: Instant,
    pub refs: Result<Arc<Refs>, String>,
}

#[async_trait]
pub trait Remote: Send + Sync {
    /// It may hold credentials.
    fn url(&self) -> &str;

    async fn fetch_refs(&self) -> Result<Refs, SourceError>;

    /// Finds what the refs do not name: a commit, or a ref such as `refs/pull/1/head`.
    async fn find(&self, reference: &str) -> Result<String, SourceError>;

    /// Gives a directory with the commit's files, which stay until the next call.
    async fn check_out(&self, commit: &str) -> Result<(PathBuf, WorkingTree), SourceError>;

    /// Whether a directory that `check_out` gave is still whole.
    fn is_in_place(&self, dir: &Path) -> bool;

    /// None if that cannot be told.
    async fn changed_paths(&self, from: &str, to: &str) -> Option<Vec<PathBuf>>;
}

/// The repositories that some stack is using, each by a key for its address and credentials.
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
    /// When someone last asked for a fetch out of turn.
    wanted: watch::Sender<Instant>,
}

struct Diff {
    from: String,
    to: String,
    paths: Option<Arc<[PathBuf]>>,
}

struct CheckedOut {
    commit: String,
    /// A fetch after this has what is missing tried again.
    retry_after: Instant,
    dir: PathBuf,
    working_tree: Arc<WorkingTree>,
}

/// The files of a commit, which stay in place until this is dropped.
pub struct Checkout {
    pub dir: PathBuf,
    pub working_tree: Arc<WorkingTree>,
    _held: OwnedMutexGuard<Option<CheckedOut>>,
}

impl Checkout {
    /// What a stack's working directory gets, given the paths that it needs.
    pub fn tree<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Tree {
        tree_of(&self.dir, &self.working_tree, paths)
    }
}

/// The same for any `dir` that has `working_tree` checked out.
pub fn tree_of<'a>(
    dir: &Path,
    working_tree: &WorkingTree,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Tree {
    let WorkingTree { files, missing_submodules, .. } = working_tree;
    let files = paths.filter_map(|path| {
        Some((path.clone(), (files.get(path)?.clone(), Content::Like(dir.join(path)))))
    });
    let placeholders = missing_submodules.iter().map(|(path, error)| {
        let target = unfetched::placeholder(path, &error.to_string());
        (path.clone(), (target.display().to_string(), Content::Link(target)))
    });
    // `.terraform` is the daemon's own.
    let is_ours = |path: &PathBuf| path.iter().any(|name| name == ".terraform");
    files.chain(placeholders).filter(|(path, _)| !is_ours(path)).collect()
}

impl Repository {
    fn new(remote: Box<dyn Remote>) -> Self {
        Self {
            remote,
            fetching: Mutex::default(),
            files: Arc::default(),
            last_diff: Mutex::default(),
            fetched: watch::Sender::new(None),
            wanted: watch::Sender::new(Instant::now()),
        }
    }

    pub fn url(&self) -> &str {
        self.remote.url()
    }

    pub fn fetches(&self) -> watch::Receiver<Option<Fetch>> {
        self.fetched.subscribe()
    }

    pub fn wishes(&self) -> watch::Receiver<Instant> {
        self.wanted.subscribe()
    }

    pub fn hurry(&self) {
        self.wanted.send_replace(Instant::now());
    }

    /// Fetches, unless another stack has begun to at or after `since`.
    pub async fn fetch(&self, since: Instant) {
        let _alone = self.fetching.lock().await;
        if self.fetched.borrow().as_ref().is_some_and(|last| last.started >= since) {
            return;
        }
        let started = Instant::now();
        let refs = self.remote.fetch_refs().await.map(Arc::new);
        let refs = refs
            .map_err(|error| format!("cannot fetch {}: {error}", without_credentials(self.url())));
        self.fetched.send_replace(Some(Fetch { started, ended: Instant::now(), refs }));
    }

    pub async fn find(&self, reference: &str) -> Result<String, SourceError> {
        self.remote.find(reference).await
    }

    /// Every stack asks this of the same two commits, and only the first asks the remote.
    pub async fn changed_paths(&self, from: &str, to: &str) -> Option<Arc<[PathBuf]>> {
        let mut last = self.last_diff.lock().await;
        if let Some(diff) = last.as_ref().filter(|diff| diff.from == from && diff.to == to) {
            return diff.paths.clone();
        }
        let paths = self.remote.changed_paths(from, to).await.map(Arc::from);
        last.insert(Diff { from: from.into(), to: to.into(), paths }).paths.clone()
    }

    /// What could not be fetched is tried again once after each fetch of the repository.
    pub async fn check_out(&self, commit: &str) -> Result<Checkout, SourceError> {
        let mut held = self.files.clone().lock_owned().await;
        let last_fetch = self.fetched.borrow().as_ref().map(|fetch| fetch.ended);
        let is_current = |it: &CheckedOut| {
            it.commit == commit
                && self.remote.is_in_place(&it.dir)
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
        Ok(Checkout { dir: dir.clone(), working_tree: working_tree.clone(), _held: held })
    }
}
