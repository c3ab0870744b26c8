//! A second clone of a repository, in which unmerged commits are merged and checked out. Nothing
//! that happens here can hold up the clone that the stacks use, or reach their files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Access, GitClone};
use crate::git::{GitError, WorkingTree};
use crate::source::reach::{CheckoutScope, Reach};
use crate::source::refs::{candidates, is_hexadecimal, is_ref_name};
use crate::source::repository::{Refs, Remote, tree_of};
use crate::source::symlinks::is_escaping_symlink;
use crate::source::workdir::Workdir;
use crate::source::{SourceError, blocking};
use crate::sync::lock;

/// What a branch would be after a commit has been merged into it.
#[derive(Clone)]
pub struct Merge {
    pub head: String,
    /// The branch's newest commit.
    pub base: String,
    pub outcome: MergeOutcome,
    /// The merged commit, or `head` if the merge is not clean.
    pub commit: String,
    /// The paths that `head` changes.
    changed: Arc<[PathBuf]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MergeOutcome {
    Clean,
    Conflict,
    /// The branch already contains `head`.
    AlreadyMerged,
}

/// Where a stack is in its repository, and which files it uses there.
pub struct Footprint {
    pub root: PathBuf,
    pub extent: CheckoutScope,
    /// The paths that the stack has actually read, relative to the repository's top.
    pub read: Vec<PathBuf>,
}

#[derive(Default)]
pub struct PreviewClones(std::sync::Mutex<HashMap<String, Weak<Mutex<OpenClone>>>>);

/// A handle to a preview clone. Handles are cheap to clone, and equal if they refer to one clone.
#[derive(Clone)]
pub struct PreviewClone(Arc<Mutex<OpenClone>>);

struct OpenClone {
    git: GitClone,
    /// The refs, and when their fetch began.
    fetched: Option<(Instant, Refs)>,
    checked_out: Option<(String, PathBuf, Arc<WorkingTree>)>,
}

impl PreviewClones {
    pub fn get(&self, data_dir: &Path, access: Access) -> PreviewClone {
        let key = access.key();
        let mut open = lock(&self.0);
        open.retain(|_, clone| clone.strong_count() > 0);
        if let Some(clone) = open.get(&key).and_then(Weak::upgrade) {
            return PreviewClone(clone);
        }
        let git = GitClone::new(data_dir.join("preview-clones").join(&key), access);
        let clone = Arc::new(Mutex::new(OpenClone { git, fetched: None, checked_out: None }));
        open.insert(key, Arc::downgrade(&clone));
        PreviewClone(clone)
    }
}

impl PartialEq for PreviewClone {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Runs `work` in a task of its own, so that cancelling the caller does not kill git, which would
/// leave its lock files behind.
async fn run_to_completion<T: Send + 'static>(
    work: impl Future<Output = Result<T, SourceError>> + Send + 'static,
) -> Result<T, SourceError> {
    let ended = tokio::spawn(work).await;
    ended.map_err(|error| SourceError::Unavailable(format!("git was interrupted: {error}")))?
}

impl PreviewClone {
    /// Merges `head` into `base`, using refs fetched at `since` or later. A commit that is on no
    /// branch or tag of the repository, such as a fork's, is refused.
    pub async fn merge(
        &self,
        base: Option<String>,
        head: String,
        since: Instant,
    ) -> Result<Merge, SourceError> {
        let mut clone = self.0.clone().lock_owned().await;
        run_to_completion(async move {
            let refs = clone.refs(since).await?;
            let base = clone.resolve(&refs, base.as_deref()).await?;
            let commit = clone.resolve(&refs, Some(&head)).await?;
            if !clone.is_on_own_ref(&commit).await? {
                return Err(SourceError::Refused(format!(
                    "{head:?} is on no branch or tag of the repository itself, and code from a \
                     fork is never planned"
                )));
            }
            clone.merge(base, commit).await
        })
        .await
    }

    /// For each stack, whether the merge changes a file that it uses.
    pub async fn touches(
        &self,
        merge: &Merge,
        stacks: Vec<Footprint>,
    ) -> Result<Vec<bool>, SourceError> {
        let mut clone = self.0.clone().lock_owned().await;
        let Merge { commit, changed, .. } = merge.clone();
        run_to_completion(async move {
            let (dir, tree) = clone.check_out(&commit).await?;
            let is_touched = move |stack: &Footprint| {
                let reach = reach(&dir, &tree, stack);
                let was_read = |path: &Path| {
                    path.ancestors().take(2).any(|it| stack.read.iter().any(|read| read == it))
                };
                changed.iter().any(|path| reach.is_touched_by(path) || was_read(path))
            };
            blocking(move || stacks.iter().map(is_touched).collect()).await
        })
        .await
    }

    /// Copies a commit's files into `home`, and returns their top directory. Symlinks that lead
    /// outside the repository are left out, or refused if the stack uses them.
    pub async fn export(
        &self,
        commit: &str,
        stack: Footprint,
        home: Arc<impl AsRef<Path> + Send + Sync + 'static>,
    ) -> Result<PathBuf, SourceError> {
        let mut clone = self.0.clone().lock_owned().await;
        let commit = commit.to_owned();
        run_to_completion(async move {
            let (dir, tree) = clone.check_out(&commit).await?;
            blocking(move || {
                let escapes = |path: &&PathBuf| is_escaping_symlink(&dir, path);
                let reach = reach(&dir, &tree, &stack);
                if let Some(link) = tree.files.keys().filter(escapes).find(|it| reach.includes(it))
                {
                    return Err(SourceError::Refused(format!(
                        "the link {} leads outside the repository",
                        link.display()
                    )));
                }
                let workdir = Workdir::new((*home).as_ref());
                let inside = tree.files.keys().filter(|path| !escapes(path));
                workdir.fill(&tree_of(&dir, &tree, inside), None)?;
                Ok(workdir.path().to_owned())
            })
            .await?
        })
        .await
    }

    /// Whether `ancestor` is `commit`, or is in its history.
    pub async fn has_in_history(
        &self,
        commit: String,
        ancestor: String,
        since: Instant,
    ) -> Result<bool, SourceError> {
        let mut clone = self.0.clone().lock_owned().await;
        run_to_completion(async move {
            clone.refs(since).await?;
            clone.is_ancestor(&ancestor, &commit).await
        })
        .await
    }
}

fn reach(dir: &Path, tree: &WorkingTree, stack: &Footprint) -> Reach {
    match &stack.extent {
        CheckoutScope::Reachable(hints) => Reach::of(dir, &tree.files, &stack.root, hints),
        CheckoutScope::Whole | CheckoutScope::Configuration => Reach::everything(),
    }
}

impl OpenClone {
    async fn refs(&mut self, since: Instant) -> Result<Refs, SourceError> {
        if let Some((started, refs)) = &self.fetched
            && *started >= since
        {
            return Ok(refs.clone());
        }
        let started = Instant::now();
        let refs = self.git.fetch_refs().await?;
        self.fetched = Some((started, refs.clone()));
        Ok(refs)
    }

    async fn resolve(&self, refs: &Refs, name: Option<&str>) -> Result<String, SourceError> {
        let reference = name.unwrap_or("HEAD");
        let missing = || {
            SourceError::Refused(format!(
                "the repository has no branch, tag or commit {reference:?}"
            ))
        };
        if !is_ref_name(reference) {
            return Err(missing());
        }
        if let Some(commit) = candidates(name).iter().find_map(|name| refs.get(name)) {
            return Ok(commit.clone());
        }
        if !reference.starts_with("refs/") && !is_hexadecimal(reference) {
            return Err(missing());
        }
        self.git.find(reference).await.map_err(|_| missing())
    }

    async fn is_on_own_ref(&self, commit: &str) -> Result<bool, SourceError> {
        let command = ["for-each-ref", "--count=1", &format!("--contains={commit}")];
        Ok(!self.run(&command, &["refs/remotes/origin", "refs/tags"]).await?.is_empty())
    }

    async fn is_ancestor(&self, ancestor: &str, commit: &str) -> Result<bool, SourceError> {
        match self.run(&["merge-base", "--is-ancestor"], &[ancestor, commit]).await {
            Err(SourceError::Git(GitError::Failed { .. })) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    async fn merge(&mut self, base: String, head: String) -> Result<Merge, SourceError> {
        let (outcome, commit) = if self.is_ancestor(&head, &base).await? {
            (MergeOutcome::AlreadyMerged, head.clone())
        } else if self.is_ancestor(&base, &head).await? {
            (MergeOutcome::Clean, head.clone())
        } else {
            match self.commit_merge(&base, &head).await? {
                Some(commit) => (MergeOutcome::Clean, commit),
                None => (MergeOutcome::Conflict, head.clone()),
            }
        };
        let from = match outcome {
            MergeOutcome::Clean => base.clone(),
            _ => self.run(&["merge-base"], &[&base, &head]).await?,
        };
        let changed = self.git.changed_paths(&from, &commit).await.ok_or_else(|| {
            SourceError::Unavailable(format!("git cannot compare {from} with {commit}"))
        })?;
        Ok(Merge { head, base, outcome, commit, changed: changed.into() })
    }

    /// Commits the merge of `head` into `base`. Returns `None` if they conflict.
    async fn commit_merge(
        &mut self,
        base: &str,
        head: &str,
    ) -> Result<Option<String>, SourceError> {
        self.checked_out = None;
        let dir = self.git.prepare().await?;
        let session = self.git.session()?;
        let git = (session.git.clone())
            .with_config("user.name", "undrift")
            .with_config("user.email", "undrift@localhost")
            .with_config("commit.gpgSign", "false")
            .with_config("merge.verifySignatures", "false");
        git.run(&dir, &["checkout", "--quiet", "--force", "--detach"], &[base]).await?;
        git.run(&dir, &["clean", "-ffdxq"], &[]).await?;
        let merge = ["merge", "--quiet", "--no-ff", "--no-edit", "--message=Preview"];
        if let Err(error) = git.run(&dir, &merge, &[head]).await {
            let conflicts = git.run(&dir, &["ls-files", "--unmerged"], &[]).await?;
            git.run(&dir, &["reset", "--quiet", "--hard"], &[]).await?;
            return if conflicts.is_empty() { Err(error.into()) } else { Ok(None) };
        }
        Ok(Some(git.run(&dir, &["rev-parse"], &["HEAD"]).await?))
    }

    async fn check_out(
        &mut self,
        commit: &str,
    ) -> Result<(PathBuf, Arc<WorkingTree>), SourceError> {
        let is_current = |(held, dir, _): &(String, PathBuf, Arc<WorkingTree>)| {
            held == commit && self.git.is_checkout_intact(dir)
        };
        let (dir, tree) = match self.checked_out.take().filter(is_current) {
            Some((_, dir, tree)) => (dir, tree),
            None => {
                let (dir, tree) = self.git.check_out(commit).await?;
                (dir, Arc::new(tree))
            }
        };
        self.checked_out = Some((commit.to_owned(), dir.clone(), tree.clone()));
        Ok((dir, tree))
    }

    async fn run(&self, command: &[&str], operands: &[&str]) -> Result<String, SourceError> {
        let dir = self.git.prepare().await?;
        Ok(self.git.local().run(&dir, command, operands).await?)
    }
}
