//! A length of time as people write it: `500ms`, `1m30s`, `8h`.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

/// Like a [`Period`], but may be `0s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Delay(pub Duration);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeriodError {
    #[error("{0:?} is not a duration such as 30s, 5m or 1h30m")]
    NotADuration(String),
    #[error("{text:?} is not between {shortest} and a year")]
    OutOfRange { text: String, shortest: Period },
}

fn parse(text: &str, shortest: Duration) -> Result<Duration, PeriodError> {
    let span = text.parse::<Span>();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match signed.and_then(Duration::try_from) {
        Ok(length) if (shortest..=LONGEST).contains(&length) => Ok(length),
        Ok(_) => Err(PeriodError::OutOfRange { text: text.to_owned(), shortest: Period(shortest) }),
        Err(_) => Err(PeriodError::NotADuration(text.to_owned())),
    }
}

impl FromStr for Period {
    type Err = PeriodError;

    fn from_str(text: &str) -> Result<Self, PeriodError> {
        parse(text, SHORTEST).map(Self)
    }
}

impl TryFrom<String> for Delay {
    type Error = PeriodError;

    fn try_from(text: String) -> Result<Self, PeriodError> {
        parse(&text, Duration::ZERO).map(Self)
    }
}

impl From<Delay> for String {
    fn from(delay: Delay) -> Self {
        Period(delay.0).to_string()
    }
}

impl Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signed = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        f.write_str(&format!("{signed:#}").replace(' ', ""))
    }
}

impl TryFrom<String> for Period {
    type Error = PeriodError;

    fn try_from(text: String) -> Result<Self, PeriodError> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": r"^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_needs_a_unit_and_a_sensible_length() {
        for (text, millis) in
            [("200ms", 200), ("1m30s", 90_000), ("1.5s", 1500), ("1d", 86_400_000)]
        {
            let period: Period = text.parse().unwrap();
            assert_eq!(period.0, Duration::from_millis(millis));
            assert_eq!(period.to_string().parse(), Ok(period));
        }
        for bad in ["", "60", "0s", "-1m", "soon", "9999d", "1mo"] {
            assert!(bad.parse::<Period>().is_err(), "{bad}");
        }
    }
}
