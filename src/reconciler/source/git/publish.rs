//! Pushes a branch with one commit on top of a commit that a stack has fetched.
//!
//! The commit is made in a scratch repository, which borrows the objects of the stacks' clone.

use std::fs;
use std::path::{Path, PathBuf};

use super::access::Access;
use crate::git::{Credential, Git};
use crate::source::repository::DEFAULT_REF;
use crate::source::{SourceError, cannot};

pub struct Publisher {
    access: Access,
    /// The stacks' clone.
    clone: PathBuf,
}

pub struct NewBranch<'a> {
    pub name: &'a str,
    pub parent: &'a str,
    pub message: &'a str,
    pub files: Vec<ChangedFile<'a>>,
    /// Whether commits that others have added to the branch may be dropped.
    pub may_drop_commits: bool,
}

pub struct ChangedFile<'a> {
    pub path: &'a str,
    /// The file's content in a checkout of the parent commit.
    pub before: &'a str,
    pub after: &'a str,
}

impl Publisher {
    pub(in crate::source) fn new(access: Access, clone: PathBuf) -> Self {
        Self { access, clone }
    }

    /// Uses `token` in place of the source's own credentials.
    pub fn with_token(self, token: String) -> Self {
        Self { access: self.access.with_token(Credential::Text(token)), ..self }
    }

    /// Whether the clone knows `ancestor` to be `commit`, or to be in its history.
    pub async fn has_in_history(&self, commit: &str, ancestor: &str) -> bool {
        let git = self.access.local();
        git.run(&self.clone, &["merge-base", "--is-ancestor"], &[ancestor, commit]).await.is_ok()
    }

    pub async fn has_branch(&self, name: &str) -> bool {
        let reference = format!("refs/remotes/origin/{name}");
        self.access.local().run(&self.clone, &["show-ref", "--verify"], &[&reference]).await.is_ok()
    }

    /// Whether the branch `name` is known not to be the default branch, because the clone has the
    /// default branch at another commit.
    pub async fn differs_from_default_branch(&self, name: &str) -> bool {
        let git = self.access.local();
        let command = ["show-ref", "--verify", "--hash"];
        let Ok(default) = git.run(&self.clone, &command, &[DEFAULT_REF]).await else {
            return false;
        };
        let reference = format!("refs/remotes/origin/{name}");
        git.run(&self.clone, &command, &[&reference]).await.ok() != Some(default)
    }

    /// Creates or updates the branch, working in the empty directory `scratch`. A branch that
    /// already has the same tree and parent is left alone, so that its reviews stay valid.
    pub async fn push(&self, branch: &NewBranch<'_>, scratch: &Path) -> Result<(), SourceError> {
        let session = self.access.session(scratch)?;
        let git = (session.git.clone())
            .with_config("remote.origin.url", &self.access.url)
            .with_config("user.name", "undrift")
            .with_config("user.email", "undrift@localhost")
            .with_config("commit.gpgSign", "false");
        let repository = ScratchRepository { git, dir: scratch };
        repository.run(&["init", "--quiet", "--template="], &[]).await?;
        let objects = format!("{}\n", self.clone.join(".git/objects").display());
        repository.write(".git/objects/info/alternates", &objects)?;
        let commit = repository.commit(branch).await?;

        let reference = format!("refs/heads/{}", branch.name);
        let listed = repository.run(&["ls-remote", "origin"], &[&reference]).await?;
        let tip = listed.lines().find_map(|line| line.strip_suffix(&format!("\t{reference}")));
        if let Some(tip) = tip {
            repository.run(&["fetch", "--quiet", "--no-tags", "origin"], &[&reference]).await?;
            if repository.show("%T %P", tip).await? == repository.show("%T %P", &commit).await? {
                return Ok(());
            }
            let our_email = repository.show("%ce", &commit).await?;
            let range = format!("{}..{tip}", branch.parent);
            let committers = repository.run(&["log", "--format=%ce"], &[&range]).await?;
            if !branch.may_drop_commits
                && committers.lines().any(|committer| committer != our_email)
            {
                return Err(SourceError::Refused(format!(
                    "someone has added commits to the branch {}, which an update would drop; \
                     merge or close its pull request first",
                    branch.name
                )));
            }
        }
        let lease = format!("--force-with-lease={reference}:{}", tip.unwrap_or_default());
        let push = ["push", "--quiet", &lease, "origin"];
        repository.run(&push, &[&format!("{commit}:{reference}")]).await.map(drop)
    }
}

struct ScratchRepository<'a> {
    git: Git,
    dir: &'a Path,
}

impl ScratchRepository<'_> {
    async fn run(&self, command: &[&str], operands: &[&str]) -> Result<String, SourceError> {
        Ok(self.git.run(self.dir, command, operands).await?)
    }

    async fn show(&self, format: &str, commit: &str) -> Result<String, SourceError> {
        self.run(&["log", "--max-count=1", &format!("--format={format}")], &[commit]).await
    }

    fn write(&self, name: &str, content: &str) -> Result<(), SourceError> {
        let path = self.dir.join(name);
        fs::write(&path, content).map_err(cannot("write", &path))
    }

    async fn commit(&self, branch: &NewBranch<'_>) -> Result<String, SourceError> {
        self.run(&["read-tree"], &[branch.parent]).await?;
        // Git reads attributes from the working tree. The checkout fails, harmlessly, if the
        // repository has no `.gitattributes`.
        let _ = self.run(&["checkout", "--quiet", "--"], &[":(glob)**/.gitattributes"]).await;
        for file in &branch.files {
            self.stage(file).await?;
        }
        let tree = self.run(&["write-tree"], &[]).await?;
        self.run(&["commit-tree", "-p", branch.parent, "-m", branch.message], &[&tree]).await
    }

    async fn stage(&self, file: &ChangedFile<'_>) -> Result<(), SourceError> {
        let literal_path = format!(":(literal){}", file.path);
        let listed = self.run(&["ls-files", "--stage"], &[&literal_path]).await?;
        let mut fields = listed.split_whitespace();
        let mode = fields.next().unwrap_or_default();
        let stored = fields.next().unwrap_or_default();
        // `.gitattributes` may give a checkout other line ends than the repository has.
        for filters in ["--no-filters".to_owned(), format!("--path={}", file.path)] {
            if self.store(file.before, &filters).await? == stored {
                let blob = self.store(file.after, &filters).await?;
                let entry = format!("{mode},{blob},{}", file.path);
                return self.run(&["update-index", "--cacheinfo", &entry], &[]).await.map(drop);
            }
        }
        Err(SourceError::Refused(format!(
            "{} is not a plain file of the repository itself: it may be in a submodule, or generated",
            file.path
        )))
    }

    async fn store(&self, content: &str, filters: &str) -> Result<String, SourceError> {
        self.write(".git/content", content)?;
        self.run(&["hash-object", "-w", filters], &[".git/content"]).await
    }
}
