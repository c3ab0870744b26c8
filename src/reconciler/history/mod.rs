//! The runs that found, changed or failed something, in SQLite or PostgreSQL.
//!
//! A cycle never waits for the database. It puts its run into the `spool`, a directory of files,
//! and the `writer` task moves the run from there to the `store`.

mod conditions;
mod error;
mod handle;
mod health;
mod query;
mod run;
mod spool;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use conditions::{Conditions, Topic};
pub use error::HistoryError;
pub use handle::{History, HistoryOptions};
pub use query::{DEFAULT_PAGE_RUNS, Filter, Position, Query};
pub use run::{ChangeResult, Run, RunApproval, RunChange, RunResult, Trigger, newest_first};
pub use spool::{Entry, EntryKind};
pub use store::PostgresUrl;
