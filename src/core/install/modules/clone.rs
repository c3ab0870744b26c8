//! Clones a module's repository, with its submodules and large files.

use std::io::Write;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::fetch::Content;
use super::pins::Revision;
use super::source::{Repository, shown};
use crate::diagnostic::Diagnostic;
use crate::disk::if_present;
use crate::environment::is_reserved;
use crate::git::{Git, GitError, WorkingTree};
use crate::install::{Installer, files};
use crate::syntax::decode_lines;

impl Installer {
    /// Git is not confined, and too many variables make its libraries load or write a file. So of
    /// an untrusted stack's it sees only the proxies, and those that the stack's author cannot set.
    fn git(&self) -> Git {
        let harmless = |name: &str| is_reserved(name) || name.to_uppercase().ends_with("_PROXY");
        let env = self.options.env.iter().filter(|(name, _)| !self.confined || harmless(name));
        Git::new(&env.collect()).network_only(self.confined)
    }

    pub(super) async fn has_git_lfs(&self) -> bool {
        self.git().run(Path::new("/"), &["lfs", "version"], &[]).await.is_ok()
    }

    pub(super) async fn clone_repository(
        &self,
        repository: &Repository,
        staging: &Path,
        dir: &Path,
    ) -> Result<Content, Diagnostic> {
        let mut git = self.git().hiding(repository.url.password().unwrap_or_default());
        let key_file = repository.ssh_key.as_ref().map(|key| key_file(key, staging)).transpose()?;
        if let Some(file) = &key_file {
            git = git.with_ssh_arguments(&["-i", &file.path().to_string_lossy()]);
        }
        let place = shown(repository.url.as_str());
        let (commit, tree) =
            self.log_in_and_clone(git, repository, staging, dir).await.map_err(|error| {
                Diagnostic::error(match &repository.reference {
                    Some(reference) => format!("cannot get \"{reference}\" from {place}"),
                    None => format!("cannot clone {place}"),
                })
                .with_detail(error)
            })?;
        if let Some(error) = &tree.lfs_error {
            let summary = format!("cannot get the files under Git LFS from {place}");
            self.report.warning(Diagnostic::warning(summary).with_detail(error));
        }
        let has_pointers = !tree.pointers.is_empty();
        Ok(Content { revision: Some(Revision::Commit(commit)), has_pointers })
    }

    /// The stack's own credentials come first, if they are for this host. They may be good for
    /// only one repository, so what git has by itself is tried next.
    async fn log_in_and_clone(
        &self,
        git: Git,
        repository: &Repository,
        staging: &Path,
        dir: &Path,
    ) -> Result<(String, WorkingTree), GitError> {
        let has_own = repository.ssh_key.is_some() || repository.url.password().is_some();
        let login = self.options.modules.git_login.as_ref().filter(|_| !has_own);
        let Some(login) = login.and_then(|login| login.for_sibling(&repository.url)) else {
            return clone(&git, repository, staging, dir).await;
        };
        // `staging` may lie in a directory that others can read, but each copy of a key is private.
        let session = login.session(git.clone(), staging, decode_lines)?;
        let refusal = match clone(&session.git, repository, staging, dir).await {
            Err(error @ GitError::Failed { .. }) => error,
            done => return done,
        };
        // Without the stack's list of known hosts, a host that it has refused might be accepted.
        let is_other_host = refusal.to_string().contains("Host key verification failed");
        if is_other_host || if_present(std::fs::remove_dir_all(dir)).is_err() {
            return Err(refusal);
        }
        clone(&git, repository, staging, dir).await.map_err(|_| refusal)
    }
}

/// Gives the commit that was checked out, and what it holds.
async fn clone(
    git: &Git,
    repository: &Repository,
    staging: &Path,
    dir: &Path,
) -> Result<(String, WorkingTree), GitError> {
    let depth = repository.depth.map(|depth| format!("--depth={depth}"));
    let shallow = |command: &[&'static str]| [command, depth.as_deref().as_slice()].concat();
    let commit = async |name: &str| {
        git.run(dir, &["rev-parse", "--verify"], &[&format!("{name}^{{commit}}")]).await
    };
    let mut clone = shallow(&["clone", "--quiet", "--origin=origin"]);
    clone.extend(repository.reference.as_ref().map(|_| "--no-checkout"));
    git.run(staging, &clone, &[repository.url.as_str(), &dir.to_string_lossy()]).await?;
    if let Some(reference) = &repository.reference {
        let found = match commit(reference).await {
            Err(GitError::Failed { .. }) => commit(&format!("origin/{reference}")).await,
            other => other,
        };
        let found = match found {
            // Not in a shallow clone, or not on any branch.
            Err(GitError::Failed { .. }) => {
                git.run(dir, &shallow(&["fetch", "--quiet"]), &["origin", reference]).await?;
                commit("FETCH_HEAD").await?
            }
            other => other?,
        };
        git.run(dir, &["checkout", "--quiet", "--force", "--detach"], &[&found]).await?;
    }
    let mut tree = WorkingTree::complete(git, dir, depth.as_deref()).await?;
    // As in OpenTofu, a module is installed with all its submodules or not at all.
    if let Some((_, error)) = tree.missing_submodules.pop_first() {
        return Err(error);
    }
    Ok((commit("HEAD").await?, tree))
}

/// Readable by its owner only, and deleted when dropped.
fn key_file(encoded: &str, staging: &Path) -> Result<tempfile::NamedTempFile, Diagnostic> {
    let key =
        BASE64_STANDARD.decode(encoded).map_err(|_| Diagnostic::error("sshkey is not base64"))?;
    tempfile::NamedTempFile::new_in(staging)
        .and_then(|mut file| file.write_all(&key).map(|()| file))
        .map_err(files::cannot("write in", staging))
}
