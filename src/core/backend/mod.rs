//! Where state lives: reading, locking and writing it as Terraform does, and the apply journal.
//!
//! Each file in `kinds/` moves bytes and locks. [`Store`] and [`Locked`] hold the rules that are
//! the same for all of them.

mod arguments;
mod batch;
mod copies;
mod error;
mod file;
mod files_read;
mod hosted;
mod identity;
mod journal;
mod keys;
mod kinds;
mod lock;
mod locked;
mod objects;
mod retry;
mod run;
mod settings;
mod signer;
mod store;
mod verbatim;
mod versions;
mod web;

pub use error::BackendError;
pub use hosted::{
    HostReader, HostSettings, HostedVariable, HostedWorkspace, ReadHostSettings, VariableForm,
    WorkspaceChoice,
};
pub use journal::{Intent, Operation};
pub use keys::{ProgramPolicy, StackKeySources};
pub use kinds::Backend;
pub use kinds::pg::connect::Server as PostgresServer;
pub use kinds::s3::caller::{AwsIdentity, AwsRole, assume_aws_role, aws_identity};
pub use kinds::s3::sqs::{SqsMessage, SqsQueue};
pub use lock::{Holder, LockInfo, LockRequest};
pub use locked::Locked;
pub use objects::Objects;
pub use settings::{Cluster, Settings, Surroundings};
pub use store::Store;
pub use versions::{
    Rollback, RollbackError, StateHistory, StoredVersion, VersionChoice, VersionSource,
    VersionSummary,
};

pub const DEFAULT_WORKSPACE: &str = "default";

type Result<T, E = BackendError> = std::result::Result<T, E>;

/// Runs work that waits for the disk or keeps a core busy.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| BackendError::Interrupted)?
}

#[cfg(test)]
mod tests;
