//! The database. `reading` and `writing` have the statements, which are the same for both kinds;
//! `sqlite` and `postgres` only connect, migrate and carry statements out.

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

/// With one more for the writer, the most connections that a replica has.
const READERS: usize = 4;
const READ_TIME: Duration = Duration::from_secs(15);
const WRITE_TIME: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, HistoryError>;

pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PostgresUrl>),
}

#[async_trait]
trait Connection: Send {
    /// The first column of each row, which must be text.
    async fn select(&mut self, query: Sql) -> Result<Vec<String>>;

    /// Carries out all of them, or none.
    async fn transact(&mut self, statements: Vec<Sql>) -> Result<()>;

    fn is_closed(&self) -> bool;
}

pub struct Store {
    location: Location,
    /// A connection comes back here only after a success, so any failure leads to a new one.
    idle: Mutex<Vec<Box<dyn Connection>>>,
    readers: Semaphore,
}

impl Store {
    pub fn new(location: Location) -> Self {
        Self { location, idle: Mutex::default(), readers: Semaphore::new(READERS) }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.location, Location::Postgres(_))
    }

    /// With its last connection, SQLite moves all of its log into the one file.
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
        timeout(READ_TIME, work).await.map_err(|_| HistoryError::NoAnswer)?
    }

    async fn transact(&self, statements: Vec<Sql>) -> Result<()> {
        let work = async {
            let mut connection = self.connection().await?;
            connection.transact(statements).await?;
            lock(&self.idle).push(connection);
            Ok(())
        };
        timeout(WRITE_TIME, work).await.map_err(|_| HistoryError::NoAnswer)?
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
