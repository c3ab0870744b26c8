//! Where state lives: reading, locking and writing it as Terraform does, and the apply journal.
//!
//! Each module imports only from the groups before its own:
//!
//! 1. `contract` says what a backend must do. `file` and `coalescer` are small tools.
//! 2. `settings` is what a backend is opened from.
//! 3. `transport` is the HTTP client that the backends share.
//! 4. `credentials` finds an identity in each cloud.
//! 5. `kinds` has a file or directory for each backend, which moves bytes and locks.
//! 6. `journal` keeps an apply's results on local disk.
//! 7. `store` opens a backend, and holds the rules that are the same for all of them. `keys`,
//!    `objects` and `sqs` reach other services with a backend's credentials.

mod coalescer;
mod contract;
mod credentials;
mod file;
mod journal;
mod keys;
mod kinds;
mod objects;
mod settings;
mod sqs;
mod store;
mod transport;

pub use contract::{
    Backend, BackendError, DEFAULT_WORKSPACE, Holder, HostReader, HostSettings, HostedVariable,
    HostedWorkspace, JournalError, LockInfo, LockRequest, ReadHostSettings, StoredVersion,
    VariableForm, WorkspaceChoice,
};
pub use credentials::aws::caller::{AwsIdentity, AwsRole, assume_aws_role, aws_identity};
pub use journal::{Intent, Operation};
pub use keys::{ProgramPolicy, ProgramRefusal, StackKeySources};
pub use kinds::pg::connect::Server as PostgresServer;
pub use objects::Objects;
pub use settings::{Cluster, Settings, Surroundings};
pub use sqs::{SqsMessage, SqsQueue};
pub use store::{
    Locked, Rollback, RollbackError, StateHistory, Store, VersionChoice, VersionSource,
    VersionSummary,
};

#[cfg(test)]
mod tests;
