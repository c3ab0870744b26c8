//! The errors of sources, and helpers that produce them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::git::GitError;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot {operation} {}: {cause}", path.display())]
    File { operation: &'static str, path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Git(#[from] GitError),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0:?} was read, but had not been checked out; trying again with all the files")]
    Incomplete(PathBuf),
}

/// Why the newest commit of a stack's ref is not known. No `url` holds credentials.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RevisionError {
    #[error("cannot fetch {url}: {cause}")]
    Fetch { url: String, cause: Arc<SourceError> },
    #[error("{url} has not answered yet")]
    NoAnswer { url: String },
    #[error(
        "{url} has both a branch and a tag {name:?}: set source.git.ref to \
         refs/heads/{name} or refs/tags/{name}"
    )]
    Ambiguous { url: String, name: String },
    #[error("{url} has no default branch: set source.git.ref")]
    NoDefaultBranch { url: String },
    #[error("{url} has no branch, tag or commit {name:?}")]
    UnknownRef { url: String, name: String },
    #[error("{url} has no branch, tag or commit {name:?}: {cause}")]
    Lookup { url: String, name: String, cause: Arc<SourceError> },
}

/// Wraps an I/O error with its path, as in `.map_err(cannot("read", path))`.
pub fn cannot(operation: &'static str, path: &Path) -> impl Fn(std::io::Error) -> SourceError {
    move |cause| SourceError::File { operation, path: path.to_owned(), cause }
}

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, SourceError> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|error| SourceError::Unavailable(format!("reading the source stopped: {error}")))
}
