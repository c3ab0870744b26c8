//! The times at which changes may be made without approval.

use chrono::NaiveDateTime;
use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Period;

/// A recurring stretch of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// When it opens: minute, hour, day of month, month and day of week.
    pub cron: String,
    /// How long it stays open, such as 8h.
    pub duration: Period,
    /// The zone of the cron expression, such as Europe/Paris. By default UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum WindowError {
    #[error("{cron:?} is not a cron expression: {problem}")]
    InvalidCron { cron: String, problem: String },
    #[error("the cron expression {0:?} never matches")]
    NeverOpens(String),
    #[error("this system's time zone database has no {0:?}")]
    UnknownTimeZone(String),
}

impl Window {
    pub(super) fn check(&self) -> Result<(), WindowError> {
        let (cron, _) = self.parsed()?;
        let first = cron.find_next_occurrence(&NaiveDateTime::default(), true);
        first.map(drop).map_err(|_| WindowError::NeverOpens(self.cron.clone()))
    }

    fn parsed(&self) -> Result<(Cron, TimeZone), WindowError> {
        let cron = (self.cron.parse::<Cron>()).map_err(|error| WindowError::InvalidCron {
            cron: self.cron.clone(),
            problem: error.to_string(),
        })?;
        let zone = match self.time_zone.as_deref() {
            None | Some("UTC") => TimeZone::UTC,
            Some(name) => {
                TimeZone::get(name).map_err(|_| WindowError::UnknownTimeZone(name.to_owned()))?
            }
        };
        Ok((cron, zone))
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        let opened = self.parsed().ok().and_then(|(cron, zone)| {
            instant(&zone, cron.find_previous_occurrence(&wall_clock(&zone, now)?, true).ok()?)
        });
        opened
            .is_some_and(|at| at <= now && now.duration_since(at).unsigned_abs() < self.duration.0)
    }

    pub fn next_opening(&self, now: Timestamp) -> Option<Timestamp> {
        let (cron, zone) = self.parsed().ok()?;
        instant(&zone, cron.find_next_occurrence(&wall_clock(&zone, now)?, false).ok()?)
    }
}

fn wall_clock(zone: &TimeZone, at: Timestamp) -> Option<NaiveDateTime> {
    let seconds = at.as_second() + i64::from(zone.to_offset(at).seconds());
    Some(chrono::DateTime::from_timestamp(seconds, 0)?.naive_utc())
}

fn instant(zone: &TimeZone, wall_clock: NaiveDateTime) -> Option<Timestamp> {
    let as_if_utc = Timestamp::from_second(wall_clock.and_utc().timestamp()).ok()?;
    zone.to_timestamp(TimeZone::UTC.to_datetime(as_if_utc)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_follows_the_wall_clock_of_its_zone() {
        let yaml = "{cron: '0 9 * * 1-5', duration: 8h, timeZone: Europe/Paris}";
        let window: Window = serde_yaml::from_str(yaml).unwrap();
        for (now, open, next) in [
            ("2026-01-05T07:59:59Z", false, "2026-01-05T08:00:00Z"),
            ("2026-01-05T08:00:00Z", true, "2026-01-06T08:00:00Z"),
            ("2026-01-05T15:59:59Z", true, "2026-01-06T08:00:00Z"),
            ("2026-01-05T16:00:00Z", false, "2026-01-06T08:00:00Z"),
            ("2026-03-28T10:00:00Z", false, "2026-03-30T07:00:00Z"),
            ("2026-07-06T07:30:00Z", true, "2026-07-07T07:00:00Z"),
        ] {
            let now = now.parse().unwrap();
            assert_eq!(window.is_open(now), open, "{now}");
            assert_eq!(window.next_opening(now), next.parse().ok(), "{now}");
        }
    }
}
