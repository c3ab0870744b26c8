//! An API call that changed something, in the same form for every cloud.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::identifier::{AwsScope, Identifier};
use crate::environment::Environment;
use crate::limits::CLOUD_NAME_CHARACTERS;
use crate::net::USER_AGENT;

/// The providers for AWS and Google Cloud add this variable's value to the user agent of each call.
const USER_AGENT_VARIABLE: &str = "TF_APPEND_USER_AGENT";

/// The record of one call. It keeps none of the call's arguments, which may be secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditRecord {
    /// The cloud's id for the record, which is the same in a repeated delivery.
    pub(super) id: String,
    /// Who made the call. Empty if the record does not say.
    pub(super) principal: String,
    pub(super) operation: String,
    pub(super) time: Option<Timestamp>,
    pub(super) caller: Caller,
    pub(super) scope: Option<AwsScope>,
    pub(super) identifiers: Vec<Identifier>,
}

/// Which program made a call, by its user agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Caller {
    Undrift,
    Other,
    Unknown,
}

/// The result of parsing one entry of a delivery.
pub(super) enum Parsed {
    Change(AuditRecord),
    /// The call only read, or it failed.
    NoChange,
    Invalid,
}

/// What became of a record. If stacks or replicas differ, the greatest outcome counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Invalid,
    Unmatched,
    Own,
    Matched,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Invalid, Self::Unmatched, Self::Own, Self::Matched];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Unmatched => "unmatched",
            Self::Own => "own",
            Self::Matched => "matched",
        }
    }
}

impl AuditRecord {
    /// Whether the call's user agent is that of a daemon or of a daemon's provider.
    pub fn is_own(&self) -> bool {
        self.caller == Caller::Undrift
    }
}

impl Caller {
    pub fn of(user_agent: &Json) -> Self {
        let Some(user_agent) = user_agent.as_str() else { return Self::Unknown };
        // S3 puts the user agent in brackets, Google appends ",gzip(gfe)", and AWS's SDK may
        // replace a slash.
        let is_own = |product: &str| {
            let version = product.strip_prefix("undrift/").or(product.strip_prefix("undrift-"));
            version.is_some_and(|it| it.starts_with(char::is_numeric) && it.contains('.'))
        };
        if user_agent.split([' ', '[', ']', ',']).any(is_own) { Self::Undrift } else { Self::Other }
    }
}

/// The environment for providers whose calls are to be recognised as the daemon's own.
pub fn with_own_user_agent(env: &Environment) -> Environment {
    let user_agent = match env.get(USER_AGENT_VARIABLE) {
        Some(given) => format!("{USER_AGENT} {given}"),
        None => USER_AGENT.to_owned(),
    };
    let mut env = env.clone();
    env.set(USER_AGENT_VARIABLE, user_agent);
    env
}

/// The first non-empty string among `candidates`, as one line of bounded length. Empty if there is
/// none.
pub(super) fn first_text(candidates: &[&Json]) -> String {
    let text = candidates.iter().filter_map(|it| it.as_str()).find(|text| !text.is_empty());
    let is_shown = |c: &char| {
        let sets_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        !c.is_control() && !sets_direction
    };
    text.unwrap_or_default().chars().filter(is_shown).take(CLOUD_NAME_CHARACTERS).collect()
}

pub(super) fn time_of(text: &Json) -> Option<Timestamp> {
    text.as_str()?.parse().ok()
}
