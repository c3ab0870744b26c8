//! Adds runs and removes old runs. Each operation is one transaction, and is safe to repeat.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::sql::{Sql, Value};
use super::{Result, Store};
use crate::address::InstanceAddress;
use crate::history::{Conditions, Entry, EntryKind, Run};

/// The most bytes of an indexed text, since a PostgreSQL index entry must be smaller than a third
/// of a page. The run's summary has the whole text.
const INDEXED_BYTES: usize = 1000;
const ROWS_PER_INSERT: usize = 200;
const RUNS_PER_PRUNE: i64 = if cfg!(test) { 7 } else { 1000 };

impl Store {
    /// Stores an entry. Its run is left out if it only observed conditions that the store already
    /// has.
    pub async fn add(&self, entry: &Entry) -> Result<()> {
        let known = self.conditions(&entry.stack).await?;
        let is_new = entry.kind != EntryKind::Observed || entry.conditions.has_new(&known);
        let mut statements = Vec::new();
        if let Some(run) = &entry.run {
            statements = if is_new { insert(run)? } else { remove_if_applying(run) };
            let text = "DELETE FROM undrift_applying WHERE id = ?";
            statements.push(Sql::new(text, [run.id.as_str().into()]));
        }
        let conditions = known.updated(&entry.conditions).without_empty_topics();
        if conditions != known {
            statements.push(Sql::new(
                "UPDATE undrift_stacks SET conditions = ? WHERE stack = ?",
                [Value::Text(serde_json::to_string(&conditions)?), entry.stack.as_str().into()],
            ));
        }
        if statements.is_empty() {
            return Ok(());
        }
        self.transact(statements).await
    }

    /// Stores a run that is still applying, hidden from queries until `hidden_until`.
    pub async fn begin(&self, run: &Run, hidden_until: Timestamp) -> Result<()> {
        let mut statements = insert(run)?;
        statements.push(hide(&run.id, hidden_until));
        self.transact(statements).await
    }

    pub async fn hide(&self, id: &str, until: Timestamp) -> Result<()> {
        self.transact(vec![hide(id, until)]).await
    }

    /// Removes one batch of the runs that started before `oldest`. Returns true if more are left.
    pub async fn prune(&self, oldest: Timestamp) -> Result<bool> {
        let oldest = oldest.as_microsecond();
        let text = "SELECT CAST(started AS text) FROM undrift_runs r WHERE started < ? \
                    ORDER BY r.started LIMIT ?";
        let old = self.select(Sql::new(text, [oldest.into(), RUNS_PER_PRUNE.into()])).await?;
        let Some(last) = old.last().and_then(|text| text.parse::<i64>().ok()) else {
            return Ok(false);
        };
        let mut statements = vec![
            Sql::new("DELETE FROM undrift_runs WHERE started <= ?", [last.into()]),
            Sql::new("DELETE FROM undrift_changes WHERE started <= ?", [last.into()]),
        ];
        let has_more = i64::try_from(old.len()) == Ok(RUNS_PER_PRUNE);
        if !has_more {
            let unused_stacks = "DELETE FROM undrift_stacks WHERE NOT EXISTS \
                (SELECT 1 FROM undrift_runs r WHERE r.stack = undrift_stacks.stack)";
            statements.extend([
                Sql::new("DELETE FROM undrift_addresses WHERE newest < ?", [oldest.into()]),
                Sql::new("DELETE FROM undrift_applying WHERE expires < ?", [oldest.into()]),
                Sql::new(unused_stacks, []),
            ]);
        }
        self.transact(statements).await.map(|()| has_more)
    }

    /// The stack's stored conditions. Unreadable conditions count as none, which at worst stores a
    /// run again.
    async fn conditions(&self, stack: &str) -> Result<Conditions> {
        let query =
            Sql::new("SELECT conditions FROM undrift_stacks WHERE stack = ?", [stack.into()]);
        let stored = self.select(query).await?.pop().unwrap_or_default();
        Ok(serde_json::from_str(&stored).unwrap_or_default())
    }
}

fn hide(id: &str, until: Timestamp) -> Sql {
    let text = "INSERT INTO undrift_applying VALUES (?, ?) \
                ON CONFLICT (id) DO UPDATE SET expires = excluded.expires";
    Sql::new(text, [id.into(), until.as_microsecond().into()])
}

fn remove(run: &Run) -> Vec<Sql> {
    let id = || Value::from(run.id.as_str());
    let started = run.started.as_microsecond().into();
    vec![
        Sql::new(
            "DELETE FROM undrift_runs WHERE id = ? AND stack = ?",
            [id(), run.stack.as_str().into()],
        ),
        Sql::new("DELETE FROM undrift_changes WHERE id = ? AND started = ?", [id(), started]),
    ]
}

/// Removes a run that was stored as applying, so that an apply which failed just like the previous
/// apply leaves nothing. A finished run stays: if its entry is delivered again, it looks like a
/// repeat of itself.
fn remove_if_applying(run: &Run) -> Vec<Sql> {
    let mut statements = remove(run);
    for statement in &mut statements {
        let is_applying = "AND EXISTS (SELECT 1 FROM undrift_applying a WHERE a.id = ?)";
        statement.push(is_applying, [run.id.as_str().into()]);
    }
    statements
}

/// The statements that store a run, replacing any earlier version of it.
fn insert(run: &Run) -> Result<Vec<Sql>> {
    let id = Value::from(run.id.as_str());
    let stack = Value::from(run.stack.as_str());
    let started = Value::from(run.started.as_microsecond());
    let result = Value::Text(run.result.to_string());
    let actor = Value::from(indexed(&run.actor.as_deref().unwrap_or_default().to_lowercase()));

    let mut changes = Vec::new();
    let mut addresses = Vec::new();
    for (address, drifted) in indexed_addresses(run) {
        let resource = Value::Text(resource_of(address));
        addresses.push(vec![address.into(), stack.clone(), resource.clone(), started.clone()]);
        changes.push(vec![
            started.clone(),
            id.clone(),
            address.into(),
            resource,
            stack.clone(),
            result.clone(),
            actor.clone(),
            i64::from(drifted).into(),
        ]);
    }
    let mut summary = run.clone();
    let plan_text = Value::Text(summary.text.take().unwrap_or_default());
    let summary = Value::Text(serde_json::to_string(&summary)?);

    let mut statements = remove(run);
    let new_stack = "INSERT INTO undrift_stacks VALUES (?, '{}') ON CONFLICT DO NOTHING";
    statements.push(Sql::new(new_stack, [stack.clone()]));
    let row = vec![id, stack, started, result, actor, summary, plan_text];
    statements.extend(insert_rows("undrift_runs", &[row], ""));
    statements.extend(insert_rows("undrift_changes", &changes, ""));
    let keep_newest = "ON CONFLICT (address, stack) DO UPDATE SET newest = excluded.newest \
                       WHERE undrift_addresses.newest < excluded.newest";
    statements.extend(insert_rows("undrift_addresses", &addresses, keep_newest));
    Ok(statements)
}

fn insert_rows(table: &str, rows: &[Vec<Value>], on_conflict: &str) -> Vec<Sql> {
    let statement = |rows: &[Vec<Value>]| {
        let tuple = |row: &Vec<Value>| format!("({})", vec!["?"; row.len()].join(", "));
        let tuples = rows.iter().map(tuple).collect::<Vec<_>>().join(", ");
        Sql::new(&format!("INSERT INTO {table} VALUES {tuples} {on_conflict}"), rows.concat())
    };
    rows.chunks(ROWS_PER_INSERT).map(statement).collect()
}

/// The run's addresses without duplicates, each with whether it had drifted.
fn indexed_addresses(run: &Run) -> BTreeMap<&str, bool> {
    let mut addresses = BTreeMap::new();
    for change in &run.changes {
        *addresses.entry(indexed(&change.address)).or_default() |= change.drifted;
    }
    addresses
}

fn indexed(text: &str) -> &str {
    &text[..text.floor_char_boundary(INDEXED_BYTES)]
}

/// The address without its instance key. An output's address stays as it is.
fn resource_of(address: &str) -> String {
    match address.parse::<InstanceAddress>() {
        Ok(instance) => instance.resource_address().to_string(),
        Err(_) => address.to_owned(),
    }
}
