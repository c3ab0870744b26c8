//! Queries for runs: a `Filter` as people write it, and the `Query` that the store takes.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Run, RunResult};
use crate::limits::{HISTORY_FILTER_BYTES, HISTORY_PAGE_RUNS};

pub const DEFAULT_PAGE_RUNS: usize = 100;

/// The parameters of a request. An empty string means that the parameter is not given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub stack: String,
    pub since: String,
    pub until: String,
    pub address: String,
    pub drifted: String,
    pub result: String,
    pub actor: String,
    pub commands: String,
    pub limit: String,
    /// The id of the last run on the previous page.
    pub before: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error(
        "{name}: {given:?} is not a duration such as 24h, a date such as 2026-01-31, or a time \
         such as 2026-01-31T22:00:00Z"
    )]
    Time { name: &'static str, given: String },
    #[error("result: {0:?} is not one of applied, waiting, drifted, failed and command")]
    Result(String),
    #[error("limit: {0:?} is not a number from 1 to {HISTORY_PAGE_RUNS}")]
    Limit(String),
    #[error("{name}: {given:?} is not true or false")]
    Switch { name: &'static str, given: String },
    #[error("a filter may have at most {HISTORY_FILTER_BYTES} bytes")]
    TooLong,
}

/// A position in the order of runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The run's start, in microseconds since the epoch.
    pub started: i64,
    pub id: String,
}

/// Selects the runs that match every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Query {
    /// Selects only this run, and includes its `text`.
    pub id: Option<String>,
    pub stacks: Option<Vec<String>>,
    pub since: Option<Timestamp>,
    pub before: Option<Position>,
    /// An address pattern that one of the run's changes must match.
    pub address: Option<String>,
    /// Whether the change that matches `address` must have drifted.
    pub drifted: bool,
    pub result: Option<RunResult>,
    pub actor: Option<String>,
    pub with_commands: bool,
    pub limit: usize,
}

impl Filter {
    /// Parses every parameter but `before`, which needs a lookup in the store.
    pub fn to_query(&self, now: Timestamp) -> Result<Query, FilterError> {
        let Self { stack, since, until, address, drifted, result, actor, commands, limit, before } =
            self;
        let all = [stack, since, until, address, drifted, result, actor, commands, limit, before];
        if all.iter().any(|text| text.len() > HISTORY_FILTER_BYTES) {
            return Err(FilterError::TooLong);
        }
        let until = given(until).map(|text| parse_time("until", text, now)).transpose()?;
        let drifted = parse_switch("drifted", drifted)?;
        let result = given(result).map(parse_result).transpose()?;
        let actor = given(actor).map(str::to_lowercase);
        Ok(Query {
            id: None,
            stacks: (!stack.is_empty()).then(|| vec![stack.clone()]),
            since: given(since).map(|text| parse_time("since", text, now)).transpose()?,
            before: until.map(|time| Position::at(time.as_microsecond())),
            address: given(address).or(drifted.then_some("*")).map(str::to_owned),
            drifted,
            with_commands: parse_switch("commands", commands)? || actor.is_some(),
            result,
            actor,
            limit: given(limit).map_or(Ok(DEFAULT_PAGE_RUNS), parse_limit)?,
        })
    }
}

fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Parses a timestamp, a duration back from `now`, or a date, which means midnight UTC.
fn parse_time(name: &'static str, text: &str, now: Timestamp) -> Result<Timestamp, FilterError> {
    let ago = || {
        let length = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours());
        now.checked_sub(length.ok()?.abs()).ok()
    };
    let midnight = || {
        let date = Date::strptime("%Y-%m-%d", text).ok()?;
        Some(date.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp())
    };
    // A plus sign that was not escaped in a URL arrives as a space.
    let with_offset = || text.replace(' ', "+").parse().ok();
    let time = text.parse().ok().or_else(ago).or_else(midnight).or_else(with_offset);
    time.ok_or_else(|| FilterError::Time { name, given: text.to_owned() })
}

fn parse_switch(name: &'static str, text: &str) -> Result<bool, FilterError> {
    match text.trim().to_lowercase().as_str() {
        "" | "false" | "0" => Ok(false),
        "true" | "1" => Ok(true),
        _ => Err(FilterError::Switch { name, given: text.to_owned() }),
    }
}

fn parse_result(text: &str) -> Result<RunResult, FilterError> {
    let found = RunResult::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(text));
    found.ok_or_else(|| FilterError::Result(text.to_owned()))
}

fn parse_limit(text: &str) -> Result<usize, FilterError> {
    let limit = text.parse().ok().filter(|limit| (1..=HISTORY_PAGE_RUNS).contains(limit));
    limit.ok_or_else(|| FilterError::Limit(text.to_owned()))
}

impl Position {
    pub fn of(run: &Run) -> Self {
        Self { started: run.started.as_microsecond(), id: run.id.clone() }
    }

    /// The position before every run that started at this time.
    pub(super) fn at(started: i64) -> Self {
        Self { started, id: String::new() }
    }
}

impl Query {
    /// Selects the run with this id, if it belongs to one of `stacks`.
    pub fn one(id: &str, stacks: Option<Vec<String>>) -> Self {
        Self { id: Some(id.to_owned()), stacks, with_commands: true, limit: 1, ..Self::default() }
    }

    /// Also excludes the runs at or after `position`.
    pub fn end_before(&mut self, position: Position) {
        self.before = self.before.take().into_iter().chain([position]).min();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_duration_a_date_or_a_timestamp() {
        let now = "2026-02-01T12:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("24h", "2026-01-31T12:00:00Z"),
            ("1d12h", "2026-01-31T00:00:00Z"),
            ("2026-01-30", "2026-01-30T00:00:00Z"),
            ("2026-01-30T10:00:00+02:00", "2026-01-30T08:00:00Z"),
            ("2026-01-30T10:00:00 02:00", "2026-01-30T08:00:00Z"),
        ] {
            assert_eq!(parse_time("since", text, now).unwrap().to_string(), expected);
        }
        // A time without a zone could mean any of them.
        for bad in ["24", "yesterday", "2026-01-30T10:00:00", "2026-13-01", "7000000d"] {
            assert!(parse_time("since", bad, now).is_err(), "{bad}");
        }
    }
}
