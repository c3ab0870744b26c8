//! The errors of validating a set and of scanning its source.

use std::path::PathBuf;

use crate::limits::DIRECTORIES;
use crate::source::SourceError;
use crate::stack::SpecError;

/// Why a set, or the spec that it gives one of its stacks, is invalid.
#[derive(Debug, thiserror::Error)]
pub enum SetError {
    #[error("source: must be a tree of directories, such as git")]
    SourceNotTree,
    #[error("{field}: {cause}")]
    Pattern { field: String, cause: globset::Error },
    #[error("{field}.source: each stack gets its own directory of the source")]
    StackSource { field: String },
    #[error("{field}.destroyOnDelete: discovery never destroys anything")]
    DestroyOnDelete { field: String },
    /// The fields do not deserialize as a stack's spec.
    #[error("{0}")]
    Fields(crate::yaml::YamlError),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error("{field}: {cause}")]
    InField { field: String, cause: Box<SetError> },
}

/// Why a source could not be scanned at all.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    CreateHome(#[from] std::io::Error),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    List(walkdir::Error),
    #[error("{} has more than {DIRECTORIES} directories; name one within it", .0.display())]
    TooManyDirectories(PathBuf),
    #[error(transparent)]
    Interrupted(#[from] tokio::task::JoinError),
}
