//! What can go wrong with the history. No variant holds a password or the content of a run.

use std::io;
use std::path::{Path, PathBuf};

use crate::backend::BackendError;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    /// What is wrong with the PostgreSQL URL.
    #[error("{0}")]
    Url(String),
    #[error("{0} is from a newer undrift; upgrade this one")]
    Newer(String),
    #[error("the database does not answer")]
    NoAnswer,
    #[error("cannot use {}: {cause}", path.display())]
    Sqlite { path: PathBuf, cause: rusqlite::Error },
    #[error(transparent)]
    Postgres(#[from] BackendError),
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("a run is not in the form that this undrift knows: {0}")]
    Json(#[from] serde_json::Error),
}

impl HistoryError {
    /// Wraps an I/O error, for `map_err`. `action` completes "cannot ... PATH".
    pub(super) fn file(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
}
