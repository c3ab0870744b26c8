//! What one run found, decided and did, as plain data without secrets.
//!
//! The status, the events and the metrics are each a function of the previous ones and a report.

mod events;
mod failure;
pub mod hints;
mod history;
pub mod messages;
mod plan_view;
mod policy;
mod source_excerpt;
mod status;
mod watching;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use events::{Announced, without_volatile_words};
pub use failure::{Failure, Scrubber};
pub use history::{history_entry, settle_unfinished};
pub use plan_view::{plan_view, whole_plan_text};
pub use status::{NextRun, longest_wait, next_run, next_view};

use super::calls::{QuotaWarning, ReadLoad};
use super::upstreams::UpstreamSummary;
use super::view::ShownOutputs;
use super::{CallBudget, PlanView};
use crate::address::ObjectAddress;
use crate::backend::LockInfo;
use crate::diagnostic::Diagnostics;
use crate::engine::{Engine, Plan, Secrets};
use crate::stack::{
    Action, Applied, ApprovalSummary, ChangedAttribute, Expired, FailedCheck, Findings,
    GivenApproval, LastFailure, LastKnown, Outputs, Pause, Proposal, Reason, Record, Stuck,
    Suspension,
};
use crate::state::State;

/// What started a run. If several triggers apply, the one declared last counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    #[default]
    Timer,
    /// Only audit records requested the run, so its check reads only the instances that they name.
    CloudEvent,
    Dependency,
    /// The files or the definition have changed.
    Source,
    Approval,
    /// A person requested the run, so a git remote is fetched first.
    Request,
}

#[derive(Clone)]
pub struct RunReport {
    pub id: String,
    pub trigger: Trigger,
    /// Who asked for the run, if a person did.
    pub actor: Option<String>,
    pub started: Timestamp,
    /// Equal to `started` until the run has ended.
    pub finished: Timestamp,
    /// The pauses and the suspension that expired before the run.
    pub expired: Expired,
    /// None if the source was not read.
    pub revision: Option<String>,
    /// Why the files may not be the newest.
    pub source_error: Option<String>,
    pub upstreams: UpstreamSummary,
    /// Whether only the server's own runs may change the workspace, so that the stack was only
    /// observed.
    pub runs_remotely: bool,
    /// Whether the state is encrypted. No value from such a state may reach a disk unencrypted,
    /// sensitive or not.
    pub is_state_encrypted: bool,
    /// The objects that a dead run may have created without recording them in the state.
    pub unknown_outcomes: BTreeSet<ObjectAddress>,
    pub state_news: Vec<StateNews>,
    /// The last state that the run read or wrote.
    pub state: Option<StateSummary>,
    /// The findings of the last plan before any change, if they can be relied on.
    pub found: Option<Arc<Findings>>,
    pub apply: Option<ApplyReport>,
    /// The outside changes that the record tracks after the run, if the record could be read.
    pub changed_outside: Option<Vec<ChangedAttribute>>,
    /// The budget that a call of the run has had to wait for.
    pub awaited_budget: Option<CallBudget>,
    /// None unless the run has read everything that a check reads.
    pub quota_warnings: Option<Vec<QuotaWarning>>,
    pub ending: Ending,
    /// What is wrong with the newest revision. The rest of the report is then about the revision
    /// last planned, if that could be checked in its place.
    pub problem: Option<RevisionProblem>,
    /// The record after the run, if it could be read.
    pub record: Option<RecordSummary>,
    /// The record's approvals after the run, if it could be read.
    pub approvals: Option<ApprovalSummary>,
}

#[derive(Clone)]
pub enum RevisionProblem {
    Failed(Failure),
    /// The revision is valid, but its plan fails while it waits for a dependency. Holds the message
    /// that says which.
    AwaitsDependency(String),
}

/// What the status takes from the record.
#[derive(Clone)]
pub struct RecordSummary {
    pub applied_revision: Option<String>,
    pub suspension: Option<Suspension>,
    pub pauses: Vec<Pause>,
    pub next_expiry: Option<Timestamp>,
    pub last_known: Option<LastKnown>,
    pub last_failure: Option<LastFailure>,
}

/// Something unexpected that a run found about the state.
#[derive(Clone, Debug)]
pub enum StateNews {
    /// Someone else has written the state.
    Written { from: u64, to: u64, went_back: bool },
    /// This approval has accepted an unexpected state, from which the stack starts over.
    Accepted { id: String, given: Vec<GivenApproval> },
}

#[derive(Clone)]
pub struct StateSummary {
    pub serial: u64,
    /// The addresses of the state's managed instances.
    pub resources: Arc<[String]>,
    /// The outputs, for dependants. These are the only sensitive values in a report.
    pub outputs: Arc<Outputs>,
    /// Set only after a plan, because only a plan finds all the secrets that an output may have
    /// copied.
    pub shown_outputs: Option<Arc<ShownOutputs>>,
}

#[derive(Clone)]
pub struct ApplyReport {
    /// The plan that was made under the lock.
    pub findings: Arc<Findings>,
    /// That plan as text, without sensitive values.
    pub text: Arc<str>,
    pub applied: Applied,
    pub failure: Option<Failure>,
    pub warnings: Diagnostics,
}

/// How a run ended.
#[derive(Clone)]
pub enum Ending {
    /// The run has not ended. This is the only report that is published during a run.
    Applying,
    Checked(Box<Remaining>),
    NothingToDestroy,
    Suspended,
    Interrupted,
    Failed(Reason, Failure),
    /// The state is not the one that was known. Approving the id accepts it.
    StateLost {
        message: String,
        id: String,
    },
    Locked(Option<Box<LockInfo>>),
    /// The stack waits for another stack.
    Blocked(String),
    /// What was found cannot be relied on yet.
    Unsure(String),
    StateKeepsMoving,
    /// A service has rate-limited a call that the plan needs.
    Throttled(Failure),
}

/// What is left to do after a run that ran to its end.
#[derive(Clone)]
pub struct Remaining {
    pub findings: Arc<Findings>,
    pub plan: Arc<PlanView>,
    pub read_failure: Option<Failure>,
    /// The reads that a service has rate-limited. They are not part of `read_failure`.
    pub throttled_reads: Option<Failure>,
    pub read_loads: Vec<ReadLoad>,
    pub stuck: Vec<Stuck>,
    pub failed_checks: Vec<FailedCheck>,
    /// Whether the backend keeps others out during an apply.
    pub has_lock: bool,
}

impl RunReport {
    pub fn new(id: &str, trigger: Trigger, started: Timestamp) -> Self {
        Self {
            id: id.to_owned(),
            trigger,
            actor: None,
            expired: Expired::default(),
            started,
            finished: started,
            revision: None,
            source_error: None,
            runs_remotely: false,
            is_state_encrypted: false,
            upstreams: UpstreamSummary::default(),
            unknown_outcomes: BTreeSet::new(),
            state_news: Vec::new(),
            state: None,
            found: None,
            apply: None,
            changed_outside: None,
            awaited_budget: None,
            quota_warnings: None,
            ending: Ending::Applying,
            problem: None,
            record: None,
            approvals: None,
        }
    }

    pub fn remaining(&self) -> Option<&Remaining> {
        if let Ending::Checked(remaining) = &self.ending { Some(remaining) } else { None }
    }

    /// Whether anything has failed that a provider's expired credentials could have caused.
    pub fn may_have_expired_credentials(&self) -> bool {
        self.apply_failure().is_some()
            || self.problem.is_some()
            || matches!(self.ending, Ending::Failed(..))
            || self.remaining().is_some_and(|remaining| !remaining.failed_checks.is_empty())
    }

    /// The errors with which a service has asked for fewer calls.
    pub fn throttling(&self) -> Option<&Failure> {
        match &self.ending {
            Ending::Throttled(failure) => Some(failure),
            Ending::Checked(remaining) => remaining.throttled_reads.as_ref(),
            _ => None,
        }
    }

    /// The time until a pause or the suspension expires. An expiry that was already due, but that
    /// the run could not act on, is left to the next run.
    pub fn time_to_next_expiry(&self) -> Option<Duration> {
        let expiry = self.record.as_ref()?.next_expiry.filter(|it| *it > self.started)?;
        Some(expiry.duration_since(self.finished).try_into().unwrap_or_default())
    }

    /// The errors of the run's apply.
    pub fn apply_failure(&self) -> Option<&Failure> {
        self.apply.as_ref()?.failure.as_ref()
    }
}

impl RevisionProblem {
    /// The ending of a run that has found nothing but this problem.
    pub fn to_ending(&self) -> Ending {
        match self {
            Self::Failed(failure) => Ending::Failed(Reason::PlanFailed, failure.clone()),
            Self::AwaitsDependency(wait) => Ending::Blocked(wait.clone()),
        }
    }
}

impl RecordSummary {
    pub fn of(record: &Record) -> Self {
        Self {
            applied_revision: record.applied_revision().map(str::to_owned),
            suspension: record.suspension(),
            pauses: record.pauses().to_vec(),
            next_expiry: record.next_expiry(),
            last_known: record.last_known().cloned(),
            last_failure: record.last_failure().cloned(),
        }
    }
}

impl ApplyReport {
    pub fn new(findings: Arc<Findings>) -> Self {
        Self {
            findings,
            text: Arc::default(),
            applied: Applied::default(),
            failure: None,
            warnings: Diagnostics::new(),
        }
    }

    pub fn completed(&self) -> impl Iterator<Item = &Proposal> {
        self.findings.proposals.iter().filter(|it| self.applied.completed.contains(&it.subject))
    }

    /// The operations that were carried out for changes that were not completed.
    pub fn partial(&self) -> impl Iterator<Item = (&Proposal, Action)> {
        self.applied.partial.iter().filter_map(|(subject, action)| {
            Some((self.findings.proposals.iter().find(|it| it.subject == *subject)?, *action))
        })
    }

    /// The changes that were not completed.
    pub fn left(&self) -> impl Iterator<Item = &Proposal> {
        self.findings.proposals.iter().filter(|it| !self.applied.completed.contains(&it.subject))
    }
}

impl StateSummary {
    pub fn new(
        state: &State,
        resources: Arc<[String]>,
        engine: Option<&Engine>,
        secrets: &Secrets,
        hidden: &BTreeSet<String>,
    ) -> Self {
        let outputs = Arc::new(plan_view::published_outputs(state, engine, secrets, hidden));
        Self { serial: state.serial, resources, outputs, shown_outputs: None }
    }

    /// Summarises the state that `plan` was made from. `before` is the summary of that state from
    /// before the plan.
    pub fn of_plan(
        plan: &Plan,
        engine: &Engine,
        hidden: &BTreeSet<String>,
        before: Option<Self>,
    ) -> Self {
        let resources = before.map(|summary| summary.resources).unwrap_or_default();
        let mut summary =
            Self::new(&plan.stored, resources, Some(engine), engine.secrets(), hidden);
        let shown = plan_view::shown_outputs(&summary.outputs, engine.secrets());
        summary.shown_outputs = Some(Arc::new(shown));
        summary
    }
}
