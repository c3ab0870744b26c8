//! A run as it is stored and as the API gives it. Nothing in it is sensitive.

use std::cmp::Reverse;
use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::stack::{Action, Cause, ChangeDecision, ChangedBy, Pattern};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    pub stack: String,
    pub started: Timestamp,
    pub finished: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The state's serial when the run ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_serial: Option<u64>,
    pub trigger: Trigger,
    /// Who requested the run, if anyone did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    pub result: RunResult,
    /// For the result `command`: what was requested, usually as the reason of its event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// What `changes` does not show, such as an error.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The id under which the run's changes wait for approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    /// The approvals that the run used.
    pub approvals: Vec<RunApproval>,
    pub changes: Vec<RunChange>,
    /// The run's plan as text, without sensitive values. Lists of runs leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    Timer,
    Source,
    Approval,
    Request,
    Dependency,
    CloudEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunResult {
    Applied,
    Waiting,
    Drifted,
    Failed,
    /// The entry records a person's command, not a cycle.
    Command,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunApproval {
    pub id: String,
    pub by: String,
    pub time: Timestamp,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub comment: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<Pattern>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunChange {
    pub address: String,
    pub action: Action,
    pub cause: Cause,
    /// Whether the object was changed or removed outside Terraform.
    pub drifted: bool,
    pub attributes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<ChangeDecision>,
    pub result: ChangeResult,
    /// Who caused the drift, if a cloud's audit record has said so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<ChangedBy>,
}

/// What became of a change. The order is from most to least notable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeResult {
    Failed,
    Applied,
    Waiting,
}

impl Run {
    /// A run with no details besides its result.
    pub fn new(id: &str, stack: &str, trigger: Trigger, result: RunResult, at: Timestamp) -> Self {
        Self {
            id: id.to_owned(),
            stack: stack.to_owned(),
            started: at,
            finished: at,
            revision: None,
            state_serial: None,
            trigger,
            actor: None,
            result,
            command: None,
            message: String::new(),
            approval_id: None,
            approvals: Vec::new(),
            changes: Vec::new(),
            text: None,
        }
    }

    /// The entry for a person's command, outside any cycle.
    pub fn of_command(stack: &str, command: &str, message: &str, actor: &str) -> Self {
        Self {
            actor: Some(actor.to_owned()),
            command: Some(command.to_owned()),
            message: message.to_owned(),
            ..Self::new(
                &Self::new_id(),
                stack,
                Trigger::Request,
                RunResult::Command,
                Timestamp::now(),
            )
        }
    }

    pub fn new_id() -> String {
        format!("{:012x}", rand::random::<u64>() >> 16)
    }

    /// The names of the run's approvers, sorted and without duplicates.
    pub fn approvers(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.approvals.iter().map(|it| it.by.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

/// Merges the runs of several stores into one page, newest first.
pub fn newest_first(mut runs: Vec<Run>, limit: usize) -> Vec<Run> {
    runs.sort_by_cached_key(|run| Reverse((run.started.as_microsecond(), run.id.clone())));
    runs.dedup_by(|a, b| a.id == b.id && a.stack == b.stack);
    runs.truncate(limit);
    runs
}

impl RunResult {
    pub const ALL: [Self; 5] =
        [Self::Applied, Self::Waiting, Self::Drifted, Self::Failed, Self::Command];
}

impl Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for ChangeResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
