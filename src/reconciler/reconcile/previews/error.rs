//! Why a pull request could not be brought up to date.

use crate::forge::ForgeError;
use crate::reconcile::records::RecordFailure;
use crate::source::SourceError;

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    #[error(transparent)]
    Forge(#[from] ForgeError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Record(#[from] RecordFailure),
}
