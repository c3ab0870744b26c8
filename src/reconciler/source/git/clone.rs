//! The clone of a git repository that its stacks share.

use std::fs;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tokio::sync::{Mutex, OnceCell};
use walkdir::WalkDir;

use super::access::Access;
use crate::disk::create_private_dir;
use crate::git::{Git, Session, WorkingTree};
use crate::source::repository::{Refs, Remote};
use crate::source::{SourceError, cannot};

/// The `*` after `HEAD` keeps a remote whose HEAD names no branch from failing the whole fetch.
const REFSPECS: [&str; 3] = [
    "+refs/heads/*:refs/remotes/origin/*",
    "+refs/tags/*:refs/tags/*",
    "+HEAD*:refs/default/HEAD*",
];

pub struct GitClone {
    access: Access,
    dir: PathBuf,
    prepared: OnceCell<()>,
    downloading: Mutex<()>,
}

#[async_trait]
impl Remote for GitClone {
    fn url(&self) -> &str {
        &self.access.url
    }

    async fn fetch_refs(&self) -> Result<Refs, SourceError> {
        let clone = self.prepare().await?;
        self.download(&clone, &REFSPECS).await?;
        let format = "--format=%(refname) %(objectname) %(*objectname)";
        let listed = self.local().run(&clone, &["for-each-ref", format], &[]).await?;
        let parse = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next()?.to_owned(), words.last()?.to_owned()))
        };
        Ok(listed.lines().filter_map(parse).collect())
    }

    async fn find(&self, reference: &str) -> Result<String, SourceError> {
        let clone = self.prepare().await?;
        let git = self.local();
        let commit = async |name: &str| {
            git.run(&clone, &["rev-parse", "--verify"], &[&format!("{name}^{{commit}}")]).await
        };
        if !reference.starts_with("refs/")
            && let Ok(found) = commit(reference).await
        {
            return Ok(found);
        }
        let local_ref = format!("refs/asked/{reference}");
        self.download(&clone, &[&format!("+{reference}:{local_ref}")]).await?;
        Ok(commit(&local_ref).await?)
    }

    async fn check_out(&self, commit: &str) -> Result<(PathBuf, WorkingTree), SourceError> {
        let clone = self.prepare().await?;
        let session = self.session()?;
        let git = &session.git;
        git.run(&clone, &["checkout", "--quiet", "--force", "--detach"], &[commit]).await?;
        git.run(&clone, &["clean", "-ffdxq"], &[]).await?;
        let working_tree = WorkingTree::complete(git, &clone, None).await?;
        Ok((clone, working_tree))
    }

    fn is_checkout_intact(&self, dir: &Path) -> bool {
        dir.join(".git/index").exists()
    }

    async fn changed_paths(&self, from: &str, to: &str) -> Option<Vec<PathBuf>> {
        let clone = self.prepare().await.ok()?;
        let diff = ["diff-tree", "-r", "-z", "--name-only", "--no-renames"];
        let listed = self.local().run(&clone, &diff, &[from, to]).await.ok()?;
        Some(listed.split('\0').filter(|path| !path.is_empty()).map(PathBuf::from).collect())
    }
}

impl GitClone {
    pub fn new(dir: PathBuf, access: Access) -> Self {
        Self { access, dir, prepared: OnceCell::new(), downloading: Mutex::default() }
    }

    async fn download(&self, clone: &Path, refspecs: &[&str]) -> Result<(), SourceError> {
        let _guard = self.downloading.lock().await;
        let session = self.session()?;
        let fetch =
            ["fetch", "--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "origin"];
        Ok(session.git.run(clone, &fetch, refspecs).await.map(drop)?)
    }

    /// A git command runner without credentials, for work that needs no remote.
    pub(super) fn local(&self) -> Git {
        self.access.local()
    }

    pub(super) fn session(&self) -> Result<Session, SourceError> {
        self.access.session(&self.scratch())
    }

    fn scratch(&self) -> PathBuf {
        self.dir.join("keys")
    }

    /// Returns the clone's directory, and initializes the clone if need be.
    pub(super) async fn prepare(&self) -> Result<PathBuf, SourceError> {
        let clone = self.dir.join("clone");
        self.prepared.get_or_init(|| async { self.remove_leftovers(&clone) }).await;
        for dir in [&clone, &self.scratch()] {
            create_private_dir(dir).map_err(cannot("create", dir))?;
        }
        if !fs::read_to_string(clone.join(".git/config")).is_ok_and(|it| it.contains("[remote")) {
            let git = self.local();
            git.run(&clone, &["init", "--quiet", "--template="], &[]).await?;
            git.run(&clone, &["config", "remote.origin.url"], &[self.url()]).await?;
        }
        clone.canonicalize().map_err(cannot("find", &clone))
    }

    /// Removes the keys and lock files that a killed daemon left. Errors are ignored, since git
    /// reports a leftover that is in its way.
    fn remove_leftovers(&self, clone: &Path) {
        let _ = fs::remove_dir_all(self.scratch());
        for entry in WalkDir::new(clone.join(".git")).into_iter().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "lock") {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
