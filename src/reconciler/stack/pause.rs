//! A person's request to leave some resources, or a whole stack, alone for a while.

use std::fmt::{self, Display};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Pattern;

/// The resources that fit are checked as usual, but not changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    /// The addresses that are left alone.
    #[serde(rename = "match")]
    pub pattern: Pattern,
    /// When it ends. A pause for a pull request ends with that instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub until: Option<Timestamp>,
    /// Why it was asked for.
    #[serde(default)]
    pub reason: String,
    /// Who asked for it.
    pub by: String,
    /// The address of the pull request that keeps the drift.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// True if the pattern fits none of the stack's resources, which suggests a typing error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unused: bool,
}

/// The terms on which a stack was suspended by a command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suspension {
    /// When it ends by itself, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub until: Option<Timestamp>,
    /// Why it was asked for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Who asked for it.
    pub by: String,
}

impl Pause {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// Like [`Pause::covers`], for an address in the text form that a status has.
    pub fn fits_address(&self, address: &str) -> bool {
        match address.parse() {
            Ok(instance) => self.pattern.matches(&instance),
            Err(_) => self.pattern.fits(address),
        }
    }
}

impl Suspension {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    pub fn outlasts(&self, other: &Self) -> bool {
        self.until.unwrap_or(Timestamp::MAX) > other.until.unwrap_or(Timestamp::MAX)
    }
}

impl Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is paused by {}", self.pattern.0, self.by)?;
        if let Some(until) = self.until {
            write!(f, " until {until:.0}")?;
        }
        if let Some(url) = &self.pull_request {
            write!(f, " while {url} is open")?;
        }
        if !self.reason.is_empty() {
            write!(f, " ({})", self.reason)?;
        }
        Ok(())
    }
}

impl Display for Suspension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.until {
            Some(until) => write!(f, "nothing is checked or changed until {until:.0}")?,
            None => write!(f, "nothing is checked or changed until it is resumed")?,
        }
        if !self.by.is_empty() {
            write!(f, "; suspended by {}", self.by)?;
        }
        if !self.reason.is_empty() {
            write!(f, " ({})", self.reason)?;
        }
        Ok(())
    }
}
