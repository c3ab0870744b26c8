//! The settings `historyUrl` and `historyRetention`.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de};

use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::history::{HistoryOptions, PostgresUrl};

const DAY_SECONDS: u64 = 24 * 3600;
const SHORTEST_RETENTION: Duration = Duration::from_secs(1);
const LONGEST_RETENTION: Duration = Duration::from_secs(36_500 * DAY_SECONDS);

/// The URL of the history's database. The flag accepts any text and is checked later, since clap's
/// error would quote the password.
#[derive(Clone, PartialEq)]
pub struct HistoryUrl {
    text: String,
    /// The directory against which the paths of certificates in the URL are resolved.
    pub base: PathBuf,
}

/// How long the history keeps a run. Unlike a [`Period`](crate::stack::Period), it may be longer
/// than a year.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Retention(Duration);

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a duration from 1s to 36500d, such as 90d")]
pub struct InvalidRetention {
    text: String,
}

impl From<String> for HistoryUrl {
    fn from(text: String) -> Self {
        Self { text: text.trim_start_matches('\u{feff}').trim().to_owned(), base: PathBuf::new() }
    }
}

impl<'de> Deserialize<'de> for HistoryUrl {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let url = Self::from(String::deserialize(from)?);
        if !url.text.is_empty() {
            PostgresUrl::check_form(&url.text).map_err(de::Error::custom)?;
        }
        Ok(url)
    }
}

impl FromStr for Retention {
    type Err = InvalidRetention;

    fn from_str(text: &str) -> Result<Self, InvalidRetention> {
        let span = text.parse::<Span>();
        let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match signed.and_then(Duration::try_from) {
            Ok(length) if (SHORTEST_RETENTION..=LONGEST_RETENTION).contains(&length) => {
                Ok(Self(length))
            }
            _ => Err(InvalidRetention { text: text.to_owned() }),
        }
    }
}

impl TryFrom<String> for Retention {
    type Error = InvalidRetention;

    fn try_from(text: String) -> Result<Self, InvalidRetention> {
        text.parse()
    }
}

pub fn history_options(
    url: Option<&HistoryUrl>,
    retention: Option<Retention>,
    env: &Environment,
) -> Result<HistoryOptions, Diagnostic> {
    let mut options = HistoryOptions::default();
    if let Some(Retention(length)) = retention {
        options.retention = length;
    }
    if let Some(url) = url.filter(|url| !url.text.is_empty()) {
        let invalid = |error| Diagnostic::error(format!("cannot use --history-url: {error}"));
        options.url = Some(PostgresUrl::new(&url.text, &url.base, env).map_err(invalid)?);
    }
    Ok(options)
}
