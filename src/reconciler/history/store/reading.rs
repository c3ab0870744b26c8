//! Finds a page of runs. Their ids are found from indexes alone, and only those runs are then read.

use jiff::Timestamp;

use super::sql::{Sql, Value};
use super::{READ_TIMEOUT, Result, Store};
use crate::history::{HistoryError, Position, Query, Run, RunResult, newest_first};

/// An address pattern is first tried on this many of the newest changes. A common pattern fills its
/// page there, which avoids collecting all its runs, a step that PostgreSQL cannot cut short.
const RECENT_CHANGES: usize = if cfg!(test) { 25 } else { 5000 };
/// If an address pattern has at most this many runs, they are collected and sorted. If it has more,
/// they are dense enough that a scan back in time soon fills a page.
const FEW_RUNS: usize = if cfg!(test) { 10 } else { 2000 };

impl Store {
    pub async fn runs(&self, query: &Query, now: Timestamp) -> Result<Vec<Run>> {
        let permit = tokio::time::timeout(READ_TIMEOUT, self.readers.acquire()).await;
        let _permit = permit.map_err(|_| HistoryError::NoAnswer)?;
        let ids = match &query.address {
            Some(pattern) => self.ids_by_address(pattern, query, now).await?,
            None => self.select(ids_of_runs(query, now)).await?,
        };
        let summaries =
            Sql::new("SELECT summary FROM undrift_runs WHERE id ?", [Value::OneOf(ids)]);
        let mut runs = Vec::new();
        for summary in self.select(summaries).await? {
            let mut run: Run = serde_json::from_str(&summary)?;
            // A run of another stack may have the same id.
            if query.stacks.as_ref().is_some_and(|stacks| !stacks.contains(&run.stack)) {
                continue;
            }
            if query.id.is_some() {
                run.text = self.select(plan_text(&run)).await?.pop();
            }
            runs.push(run);
        }
        Ok(newest_first(runs, query.limit))
    }

    pub async fn stacks(&self) -> Result<Vec<String>> {
        let permit = tokio::time::timeout(READ_TIMEOUT, self.readers.acquire()).await;
        let _permit = permit.map_err(|_| HistoryError::NoAnswer)?;
        self.select(Sql::new("SELECT stack FROM undrift_stacks ORDER BY stack", [])).await
    }

    async fn ids_by_address(
        &self,
        pattern: &str,
        query: &Query,
        now: Timestamp,
    ) -> Result<Vec<String>> {
        let recent =
            self.select(ids_from_changes(recent_changes(query), pattern, query, now)).await?;
        if recent.len() == query.limit {
            return Ok(recent);
        }
        let mut ids = self.select(ids_from_addresses(pattern, query, now)).await?;
        if ids.len() <= FEW_RUNS {
            ids.truncate(query.limit);
            return Ok(ids);
        }
        // Start the scan at the newest change to a matching address.
        let newest = self.select(newest_start(pattern, query)).await?;
        let mut query = query.clone();
        if let Some(newest) = newest.first().and_then(|text| text.parse::<i64>().ok()) {
            query.end_before(Position::at(newest.saturating_add(1)));
        }
        let all_changes = Sql::new("undrift_changes", []);
        self.select(ids_from_changes(all_changes, pattern, &query, now)).await
    }
}

fn plan_text(run: &Run) -> Sql {
    let text = "SELECT plan_text FROM undrift_runs WHERE id = ? AND stack = ?";
    Sql::new(text, [run.id.as_str().into(), run.stack.as_str().into()])
}

fn ids_of_runs(query: &Query, now: Timestamp) -> Sql {
    let mut sql = Sql::new("SELECT id FROM undrift_runs r WHERE", []);
    push_run_filters(&mut sql, query, now);
    match &query.id {
        Some(id) => sql.push("AND r.id = ?", [id.as_str().into()]),
        None => {
            push_stacks(&mut sql, "r", query);
            sql.push("ORDER BY started DESC, id DESC LIMIT ?", [count(query.limit)]);
        }
    }
    sql
}

/// Selects at most one more id than [`FEW_RUNS`], newest first. `CROSS JOIN` makes SQLite keep the
/// order of the tables.
fn ids_from_addresses(pattern: &str, query: &Query, now: Timestamp) -> Sql {
    let mut sql = Sql::new(
        "SELECT id FROM (SELECT DISTINCT r.started, r.id \
         FROM undrift_addresses a CROSS JOIN undrift_changes r \
         WHERE r.address = a.address AND r.stack = a.stack AND",
        [],
    );
    push_address_filters(&mut sql, pattern, query);
    sql.push("AND", []);
    push_run_filters(&mut sql, query, now);
    sql.push("LIMIT ?) AS found ORDER BY started DESC, id DESC", [count(FEW_RUNS + 1)]);
    sql
}

fn newest_start(pattern: &str, query: &Query) -> Sql {
    let text = "SELECT CAST(coalesce(max(newest), 0) AS text) FROM undrift_addresses a WHERE";
    let mut sql = Sql::new(text, []);
    push_address_filters(&mut sql, pattern, query);
    sql
}

fn recent_changes(query: &Query) -> Sql {
    let mut sql = Sql::new("(SELECT * FROM undrift_changes r WHERE TRUE", []);
    push_time_filters(&mut sql, query);
    sql.push("ORDER BY started DESC, id DESC LIMIT ?)", [count(RECENT_CHANGES)]);
    sql
}

/// Selects a page of ids from `changes`, which is the table `undrift_changes` or a subquery of it.
fn ids_from_changes(changes: Sql, pattern: &str, query: &Query, now: Timestamp) -> Sql {
    let mut sql = Sql::new("SELECT id FROM", []);
    sql.append(changes);
    sql.push(
        "r WHERE (r.address ? OR r.resource ?) AND",
        [Value::Matches(pattern.into()), Value::Matches(pattern.into())],
    );
    push_run_filters(&mut sql, query, now);
    push_stacks(&mut sql, "r", query);
    sql.push("GROUP BY started, id ORDER BY started DESC, id DESC LIMIT ?", [count(query.limit)]);
    sql
}

/// Adds conditions on `undrift_addresses a`. A pattern that matches a resource matches each of its
/// instances.
fn push_address_filters(sql: &mut Sql, pattern: &str, query: &Query) {
    sql.push(
        "(a.address ? OR a.resource ?)",
        [Value::Matches(pattern.into()), Value::Matches(pattern.into())],
    );
    // In both cases the address starts with the pattern's literal prefix, which an index can find.
    if let Some(start) = pattern.split('*').next().filter(|start| !start.is_empty()) {
        sql.push("AND a.address ?", [Value::Matches(format!("{start}*"))]);
    }
    if let Some(since) = query.since {
        sql.push("AND a.newest >= ?", [since.as_microsecond().into()]);
    }
    push_stacks(sql, "a", query);
}

/// Adds conditions on the table `r`: `undrift_changes` if the query has an address, and otherwise
/// `undrift_runs`.
fn push_run_filters(sql: &mut Sql, query: &Query, now: Timestamp) {
    let has_ended = "r.id NOT IN (SELECT id FROM undrift_applying WHERE expires > ?)";
    sql.push(has_ended, [now.as_microsecond().into()]);
    push_time_filters(sql, query);
    match query.result {
        Some(result) => sql.push("AND r.result = ?", [Value::Text(result.to_string())]),
        None if query.with_commands => {}
        None => sql.push("AND r.result <> ?", [Value::Text(RunResult::Command.to_string())]),
    }
    if let Some(actor) = &query.actor {
        sql.push("AND r.actor = ?", [actor.as_str().into()]);
    }
    if query.drifted && query.address.is_some() {
        sql.push("AND r.drifted = 1", []);
    }
}

fn push_time_filters(sql: &mut Sql, query: &Query) {
    if let Some(since) = query.since {
        sql.push("AND r.started >= ?", [since.as_microsecond().into()]);
    }
    if let Some(Position { started, id }) = &query.before {
        sql.push("AND (r.started, r.id) < (?, ?)", [(*started).into(), id.as_str().into()]);
    }
}

fn push_stacks(sql: &mut Sql, table: &str, query: &Query) {
    match query.stacks.as_deref() {
        None => {}
        Some([stack]) => sql.push(&format!("AND {table}.stack = ?"), [stack.as_str().into()]),
        Some(stacks) => sql.push(&format!("AND {table}.stack ?"), [Value::OneOf(stacks.to_vec())]),
    }
}

fn count(count: usize) -> Value {
    Value::Integer(i64::try_from(count).unwrap_or(i64::MAX))
}
