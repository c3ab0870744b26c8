//! The database. `reading` and `writing` build the statements, which are the same for both
//! databases. `sqlite` and `postgres` only connect, migrate and execute statements.

mod migrations;
mod postgres;
mod reading;
mod sql;
mod sqlite;
mod writing;

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub use self::postgres::PostgresUrl;
use self::sql::Sql;
use super::HistoryError;
use crate::sync::lock;

/// The most queries at once. A replica has at most one more connection, for the writer.
const MAX_READERS: usize = 4;
const READ_TIMEOUT: Duration = Duration::from_secs(15);
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, HistoryError>;

pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PostgresUrl>),
}

#[async_trait]
trait Connection: Send {
    /// Returns the first column of each row, which must be text.
    async fn select(&mut self, query: Sql) -> Result<Vec<String>>;

    /// Executes the statements in one transaction.
    async fn transact(&mut self, statements: Vec<Sql>) -> Result<()>;

    fn is_closed(&self) -> bool;
}

pub struct Store {
    location: Location,
    /// The idle connections. A connection returns here only after a success, so any failure leads
    /// to a new connection.
    idle: Mutex<Vec<Box<dyn Connection>>>,
    readers: Semaphore,
}

impl Store {
    pub fn new(location: Location) -> Self {
        Self { location, idle: Mutex::default(), readers: Semaphore::new(MAX_READERS) }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.location, Location::Postgres(_))
    }

    /// Closes the idle connections. When its last connection closes, SQLite moves its write-ahead
    /// log into the database file.
    pub fn disconnect(&self) {
        lock(&self.idle).clear();
    }

    /// Fails if the store cannot be reached, or does not have the tables.
    pub async fn check(&self) -> Result<()> {
        self.select(Sql::new("SELECT id FROM undrift_applying LIMIT 1", [])).await.map(drop)
    }

    async fn select(&self, query: Sql) -> Result<Vec<String>> {
        let work = async {
            let mut connection = self.connection().await?;
            let rows = connection.select(query).await?;
            lock(&self.idle).push(connection);
            Ok(rows)
        };
        timeout(READ_TIMEOUT, work).await.map_err(|_| HistoryError::NoAnswer)?
    }

    async fn transact(&self, statements: Vec<Sql>) -> Result<()> {
        let work = async {
            let mut connection = self.connection().await?;
            connection.transact(statements).await?;
            lock(&self.idle).push(connection);
            Ok(())
        };
        timeout(WRITE_TIMEOUT, work).await.map_err(|_| HistoryError::NoAnswer)?
    }

    async fn connection(&self) -> Result<Box<dyn Connection>> {
        let idle = {
            let mut idle = lock(&self.idle);
            idle.retain(|connection| !connection.is_closed());
            idle.pop()
        };
        Ok(match (idle, &self.location) {
            (Some(connection), _) => connection,
            (None, Location::Sqlite(path)) => Box::new(sqlite::connect(path).await?),
            (None, Location::Postgres(url)) => Box::new(postgres::connect(url).await?),
        })
    }
}
