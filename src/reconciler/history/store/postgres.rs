//! The store in PostgreSQL, which any number of replicas may share.

use std::path::Path;

use async_trait::async_trait;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, GenericClient, Row};

use super::migrations::{self, MIGRATIONS};
use super::sql::{Sql, Value};
use super::{Connection, Result};
use crate::backend::{BackendError, PostgresServer, Surroundings};
use crate::environment::Environment;
use crate::history::HistoryError;

/// Keeps other replicas out of a migration. An advisory lock with two keys never collides with the
/// locks of the `pg` backend.
const BEGIN_MIGRATION: &str = "SELECT pg_advisory_xact_lock(1970168946, 1); \
    CREATE TABLE IF NOT EXISTS undrift_version (version bigint NOT NULL)";
const VERSION: &str = "SELECT CAST(max(version) AS text) FROM undrift_version HAVING count(*) > 0";

/// Makes the server time out when the client does, so that abandoned sessions do not pile up.
const SESSION_SETTINGS: &str =
    "SET statement_timeout = '60s'; SET idle_in_transaction_session_timeout = '60s'";

/// A checked PostgreSQL URL. It may hold a password, so it has no `Debug` or `Display`.
#[derive(Clone)]
pub struct PostgresUrl {
    url: String,
    surroundings: Surroundings,
}

impl PostgresUrl {
    /// Certificate paths are relative to `base`. The `PG…` variables of `env` supply what the URL
    /// leaves out.
    pub fn new(url: &str, base: &Path, env: &Environment) -> Result<Self> {
        Self::check_form(url)?;
        let surroundings = Surroundings::new(base.to_owned(), env.clone(), base.to_owned());
        let checked = Self { url: url.to_owned(), surroundings };
        checked.server()?;
        Ok(checked)
    }

    /// Checks the URL's syntax, without reading any file.
    pub fn check_form(url: &str) -> Result<()> {
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
        let Some(rest) = rest else {
            let problem = "it must begin with postgres://; leave it out to use SQLite";
            return Err(HistoryError::Url(problem.into()));
        };
        // If a password has a slash, the rest of it is parsed as the database's name, which errors
        // show.
        let path = rest.split('?').next().and_then(|it| it.split_once('/'));
        if path.is_some_and(|(_, database)| database.contains('@')) {
            return Err(HistoryError::Url("a slash in its password must be written as %2F".into()));
        }
        Ok(())
    }

    /// The server's settings, built for each connection so that a renewed certificate is used.
    fn server(&self) -> Result<PostgresServer> {
        PostgresServer::at(&self.url, &self.surroundings).map_err(|error| match error {
            BackendError::Settings { problem, .. } => {
                HistoryError::Url(problem.replace("\"conn_str\"", "it"))
            }
            other => other.into(),
        })
    }
}

pub struct Postgres {
    server: PostgresServer,
    client: Client,
}

pub async fn connect(url: &PostgresUrl) -> Result<Postgres> {
    let server = url.server()?;
    let client = server.connect().await?;
    client.batch_execute(SESSION_SETTINGS).await.map_err(server.failure("set up a session of"))?;
    let mut connection = Postgres { server, client };
    // Migrate only if needed, so that a role that may not create tables can use existing tables.
    let version = connection.select(Sql::new(VERSION, [])).await.unwrap_or_default();
    if version != [MIGRATIONS.len().to_string()] {
        connection.migrate().await?;
    }
    Ok(connection)
}

impl Postgres {
    async fn migrate(&mut self) -> Result<()> {
        let failed = self.server.failure("set up the history's tables in");
        let transaction = self.client.transaction().await.map_err(&failed)?;
        transaction.batch_execute(BEGIN_MIGRATION).await.map_err(&failed)?;
        let version = select(&transaction, Sql::new(VERSION, [])).await.map_err(&failed)?;
        let version = version.first().and_then(|text| text.parse().ok()).unwrap_or(0);
        let Some(steps) = migrations::after(version) else {
            return Err(HistoryError::Newer(format!("the history in {}", self.server.name)));
        };
        let steps: String = steps.iter().map(|step| step.postgres).collect();
        let script = format!(
            "{steps} DELETE FROM undrift_version; INSERT INTO undrift_version VALUES ({})",
            MIGRATIONS.len()
        );
        transaction.batch_execute(&script).await.map_err(&failed)?;
        Ok(transaction.commit().await.map_err(&failed)?)
    }
}

#[async_trait]
impl Connection for Postgres {
    async fn select(&mut self, query: Sql) -> Result<Vec<String>> {
        Ok(select(&self.client, query).await.map_err(self.server.failure("query"))?)
    }

    async fn transact(&mut self, statements: Vec<Sql>) -> Result<()> {
        let failed = self.server.failure("write to");
        let transaction = self.client.transaction().await.map_err(&failed)?;
        for statement in statements {
            select(&transaction, statement).await.map_err(&failed)?;
        }
        Ok(transaction.commit().await.map_err(&failed)?)
    }

    fn is_closed(&self) -> bool {
        self.client.is_closed()
    }
}

async fn select(
    client: &(impl GenericClient + Sync),
    sql: Sql,
) -> std::result::Result<Vec<String>, tokio_postgres::Error> {
    let text = sql.text(placeholder);
    let owned: Vec<_> = sql.values.into_iter().map(parameter).collect();
    let mut parameters: Vec<(&(dyn ToSql + Sync), Type)> = Vec::new();
    for (value, kind) in &owned {
        parameters.push((&**value, kind.clone()));
    }
    let rows: Vec<Row> = client.query_typed(&text, &parameters).await?;
    rows.iter().map(|row| row.try_get(0)).collect()
}

fn placeholder(number: usize, value: &Value) -> String {
    match value {
        Value::Integer(_) | Value::Text(_) => format!("${number}"),
        Value::OneOf(_) => format!("= ANY (${number})"),
        Value::Matches(_) => format!("LIKE ${number}"),
    }
}

fn parameter(value: Value) -> (Box<dyn ToSql + Send + Sync>, Type) {
    // PostgreSQL text cannot hold a NUL, and one refused run would hold up all the others.
    let storable = |text: String| text.replace('\0', "\u{fffd}");
    match value {
        Value::Integer(number) => (Box::new(number), Type::INT8),
        Value::Text(text) => (Box::new(storable(text)), Type::TEXT),
        Value::OneOf(texts) => {
            (Box::new(texts.into_iter().map(storable).collect::<Vec<_>>()), Type::TEXT_ARRAY)
        }
        Value::Matches(pattern) => {
            let escaped = pattern.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
            (Box::new(storable(escaped.replace('*', "%"))), Type::TEXT)
        }
    }
}
