//! One clone: fetched once for all its stacks, and checked out for each to copy from.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard, watch};
use tokio::time::Instant;
use walkdir::WalkDir;

use super::access::Access;
use crate::disk::create_private_dir;
use crate::git::{WorkingTree, unfetched, without_credentials};
use crate::source::workdir::{Content, Tree};
use crate::source::{SourceError, cannot};

/// The star keeps a remote whose HEAD names no branch from failing the whole fetch.
const REFSPECS: [&str; 3] = [
    "+refs/heads/*:refs/remotes/origin/*",
    "+refs/tags/*:refs/tags/*",
    "+HEAD*:refs/default/HEAD*",
];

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

pub struct Repository {
    access: Access,
    dir: PathBuf,
    prepared: OnceCell<()>,
    fetching: Mutex<()>,
    files: Arc<Mutex<Option<CheckedOut>>>,
    fetched: watch::Sender<Option<Fetch>>,
    /// When someone last asked for a fetch out of turn.
    wanted: watch::Sender<Instant>,
}

/// What the clone's files are.
struct CheckedOut {
    commit: String,
    /// A fetch after this has what is missing tried again.
    retry_after: Instant,
    working_tree: Arc<WorkingTree>,
}

/// The files of a commit, which stay in place until this is dropped.
pub struct Checkout {
    pub dir: PathBuf,
    pub working_tree: Arc<WorkingTree>,
    _held: OwnedMutexGuard<Option<CheckedOut>>,
}

impl Checkout {
    /// What a stack's working directory gets of it.
    pub fn tree(&self) -> Tree {
        let WorkingTree { files, missing_submodules, .. } = &*self.working_tree;
        let files = files.iter().map(|(path, content)| {
            (path.clone(), (content.clone(), Content::Like(self.dir.join(path))))
        });
        let placeholders = missing_submodules.iter().map(|(path, error)| {
            let target = unfetched::placeholder(path, &error.to_string());
            (path.clone(), (target.display().to_string(), Content::Link(target)))
        });
        // `.terraform` is the daemon's own.
        let is_ours = |path: &PathBuf| path.iter().any(|name| name == ".terraform");
        files.chain(placeholders).filter(|(path, _)| !is_ours(path)).collect()
    }
}

impl Repository {
    pub fn new(dir: PathBuf, access: Access) -> Self {
        Self {
            access,
            dir,
            prepared: OnceCell::new(),
            fetching: Mutex::default(),
            files: Arc::default(),
            fetched: watch::Sender::new(None),
            wanted: watch::Sender::new(Instant::now()),
        }
    }

    pub fn url(&self) -> &str {
        &self.access.url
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
        let refs =
            self.fetch_refs().await.map(Arc::new).map_err(|error| {
                format!("cannot fetch {}: {error}", without_credentials(self.url()))
            });
        self.fetched.send_replace(Some(Fetch { started, ended: Instant::now(), refs }));
    }

    async fn fetch_refs(&self) -> Result<Refs, SourceError> {
        let clone = self.prepare().await?;
        self.download(&clone, &REFSPECS).await?;
        let format = "--format=%(refname) %(objectname) %(*objectname)";
        let listed = self.access.local().run(&clone, &["for-each-ref", format], &[]).await?;
        let parse = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next()?.to_owned(), words.last()?.to_owned()))
        };
        Ok(listed.lines().filter_map(parse).collect())
    }

    async fn download(&self, clone: &Path, refspecs: &[&str]) -> Result<(), SourceError> {
        let session = self.access.session(&self.scratch())?;
        let fetch =
            ["fetch", "--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "origin"];
        Ok(session.git.run(clone, &fetch, refspecs).await.map(drop)?)
    }

    /// Finds what the branches and tags do not name: a commit, or a ref such as `refs/pull/1/head`.
    pub async fn find(&self, reference: &str) -> Result<String, SourceError> {
        let clone = self.prepare().await?;
        let git = self.access.local();
        let commit = async |name: &str| {
            git.run(&clone, &["rev-parse", "--verify"], &[&format!("{name}^{{commit}}")]).await
        };
        if !reference.starts_with("refs/")
            && let Ok(found) = commit(reference).await
        {
            return Ok(found);
        }
        let _alone = self.fetching.lock().await;
        let kept = format!("refs/asked/{reference}");
        self.download(&clone, &[&format!("+{reference}:{kept}")]).await?;
        Ok(commit(&kept).await?)
    }

    /// What could not be fetched is tried again once after each fetch of the repository.
    pub async fn check_out(&self, commit: &str) -> Result<Checkout, SourceError> {
        let mut held = self.files.clone().lock_owned().await;
        let dir = self.prepare().await?;
        let last_fetch = self.fetched.borrow().as_ref().map(|fetch| fetch.ended);
        let is_current = |it: &CheckedOut| {
            it.commit == commit
                && dir.join(".git/index").exists()
                && (it.working_tree.unfetched().is_empty() || Some(it.retry_after) >= last_fetch)
        };
        let checked_out = match held.take().filter(is_current) {
            Some(current) => current,
            None => self.switch(&dir, commit).await?,
        };
        let working_tree = held.insert(checked_out).working_tree.clone();
        Ok(Checkout { dir, working_tree, _held: held })
    }

    async fn switch(&self, clone: &Path, commit: &str) -> Result<CheckedOut, SourceError> {
        let started = Instant::now();
        let session = self.access.session(&self.scratch())?;
        let git = &session.git;
        git.run(clone, &["checkout", "--quiet", "--force", "--detach"], &[commit]).await?;
        git.run(clone, &["clean", "-ffdxq"], &[]).await?;
        let working_tree = Arc::new(WorkingTree::complete(git, clone, None).await?);
        // A host that is slow to fail must not keep the clone from its other work.
        let pause = started.elapsed().saturating_sub(QUICK_CHECKOUT) * PAUSE_FACTOR;
        Ok(CheckedOut {
            commit: commit.to_owned(),
            retry_after: Instant::now() + pause,
            working_tree,
        })
    }

    fn scratch(&self) -> PathBuf {
        self.dir.join("keys")
    }

    /// Gives the clone's directory, making it if need be.
    async fn prepare(&self) -> Result<PathBuf, SourceError> {
        let clone = self.dir.join("clone");
        self.prepared.get_or_init(|| async { self.sweep(&clone) }).await;
        for dir in [&clone, &self.scratch()] {
            create_private_dir(dir).map_err(cannot("create", dir))?;
        }
        if !fs::read_to_string(clone.join(".git/config")).is_ok_and(|it| it.contains("[remote")) {
            let git = self.access.local();
            git.run(&clone, &["init", "--quiet", "--template="], &[]).await?;
            git.run(&clone, &["config", "remote.origin.url"], &[self.url()]).await?;
        }
        clone.canonicalize().map_err(cannot("find", &clone))
    }

    /// Clears what a killed daemon left. Whatever stays is reported by git when it is in the way.
    fn sweep(&self, clone: &Path) {
        let _ = fs::remove_dir_all(self.scratch());
        for entry in WalkDir::new(clone.join(".git")).into_iter().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "lock") {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
