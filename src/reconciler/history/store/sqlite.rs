//! The store in a SQLite file.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::types::Value as SqliteValue;
use rusqlite::{TransactionBehavior, params_from_iter};

use super::migrations::{self, MIGRATIONS};
use super::sql::{Sql, Value};
use super::{Connection, Result};
use crate::disk::create_private_dir;
use crate::history::HistoryError;
use crate::sync::lock;

/// How long a statement waits for another program's lock on the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);

/// With these settings the file shrinks when runs are removed, and a commit is on disk before its
/// spool file is removed.
const SETTINGS: &str = "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304";
const SETTINGS_OF_NEW_FILE: &str = "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL";

/// Held while connecting, since two connections that set up a new file at once would lock each
/// other out.
static OPENING: Mutex<()> = Mutex::new(());

pub struct Sqlite {
    path: PathBuf,
    inode: u64,
    connection: Arc<Mutex<rusqlite::Connection>>,
}

pub async fn connect(path: &Path) -> Result<Sqlite> {
    let path = path.to_owned();
    blocking(move || {
        let _opening = lock(&OPENING);
        let inode = create_private_file(&path).map_err(HistoryError::file("open", &path))?;
        let mut connection = rusqlite::Connection::open(&path).map_err(failure(&path))?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failure(&path))?;
        migrate(&mut connection, &path)?;
        Ok(Sqlite { path, inode, connection: Arc::new(Mutex::new(connection)) })
    })
    .await
}

/// Creates the database file if need be, and returns its inode. SQLite gives its other files the
/// mode of this file.
fn create_private_file(path: &Path) -> std::io::Result<u64> {
    // An existing file is not opened: closing any descriptor of it would release this process's
    // locks on it.
    if !path.try_exists()? {
        create_private_dir(path.parent().unwrap_or(path))?;
        File::options().append(true).create(true).mode(0o600).open(path)?;
    }
    Ok(fs::metadata(path)?.ino())
}

fn migrate(connection: &mut rusqlite::Connection, path: &Path) -> Result<()> {
    let failed = failure(path);
    let version = connection.pragma_query_value(None, "user_version", |row| row.get(0));
    let version: i64 = version.map_err(&failed)?;
    let Some(steps) = migrations::after(version) else {
        return Err(HistoryError::Newer(path.display().to_string()));
    };
    if version == 0 {
        connection.execute_batch(SETTINGS_OF_NEW_FILE).map_err(&failed)?;
    }
    connection.execute_batch(SETTINGS).map_err(&failed)?;
    if steps.is_empty() {
        return Ok(());
    }
    let steps: String = steps.iter().map(|step| step.sqlite).collect();
    let script = format!("BEGIN; {steps} PRAGMA user_version = {}; COMMIT", MIGRATIONS.len());
    connection.execute_batch(&script).map_err(&failed)
}

#[async_trait]
impl Connection for Sqlite {
    async fn select(&mut self, query: Sql) -> Result<Vec<String>> {
        self.with_connection(move |connection| {
            let mut statement = connection.prepare(&query.text(placeholder))?;
            let values = params_from_iter(query.values.into_iter().map(parameter));
            statement.query_map(values, |row| row.get(0))?.collect()
        })
        .await
    }

    async fn transact(&mut self, statements: Vec<Sql>) -> Result<()> {
        self.with_connection(move |connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for statement in statements {
                let text = statement.text(placeholder);
                let values = params_from_iter(statement.values.into_iter().map(parameter));
                transaction.execute(&text, values)?;
            }
            transaction.commit()
        })
        .await
    }

    /// True if the file has been removed or replaced, since writes to the old file would be lost.
    fn is_closed(&self) -> bool {
        !fs::metadata(&self.path).is_ok_and(|file| file.ino() == self.inode)
    }
}

impl Sqlite {
    async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut rusqlite::Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        let failed = failure(&self.path);
        blocking(move || work(&mut lock(&connection)).map_err(failed)).await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| HistoryError::NoAnswer)?
}

fn failure(path: &Path) -> impl Fn(rusqlite::Error) -> HistoryError + use<> {
    let path = path.to_owned();
    move |cause| HistoryError::Sqlite { path: path.clone(), cause }
}

fn placeholder(number: usize, value: &Value) -> String {
    match value {
        Value::Integer(_) | Value::Text(_) => format!("?{number}"),
        Value::OneOf(_) => format!("IN (SELECT value FROM json_each(?{number}))"),
        Value::Matches(_) => format!("GLOB ?{number}"),
    }
}

fn parameter(value: Value) -> SqliteValue {
    match value {
        Value::Integer(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::OneOf(texts) => serde_json::Value::from(texts).to_string().into(),
        Value::Matches(pattern) => pattern.replace('[', "[[]").replace('?', "[?]").into(),
    }
}
