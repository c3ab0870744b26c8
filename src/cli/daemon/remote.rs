//! The verbs that ask a running daemon.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde::Serialize;

use super::connection::Target;
use super::history::HistoryArguments;
use super::{report, unmanaged};
use crate::cli::Fallible;
use crate::cli::terminal::Terminal;
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::server::{Client, ClientError, Command};
use crate::stack::{ApprovalResult, Event, Pattern, Period, Phase, Status};

const FOLLOW_PERIOD: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum Remote {
    /// Show whether anything is wrong with the daemon's stacks, and what to do
    Status {
        /// Only this stack
        stack: Option<String>,
        #[command(flatten)]
        link: Link,
    },
    /// Show what has happened to the daemon's stacks
    Events {
        /// Only this stack
        stack: Option<String>,
        /// Go on showing new events
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        link: Link,
    },
    /// Show past runs: what was found and changed, why, and who approved it
    History {
        #[command(flatten)]
        arguments: Box<HistoryArguments>,
        #[command(flatten)]
        link: Link,
    },
    /// Show the changes that remain to be made in a stack
    Diff {
        /// The stack's name
        stack: String,
        #[command(flatten)]
        link: Link,
    },
    /// Let the changes that ID stands for be applied
    Approve {
        /// The stack's name
        stack: String,
        /// As `undrift status` and `undrift diff` show it
        id: String,
        /// Only the changes whose addresses fit; the rest go on waiting
        #[arg(long, value_name = "PATTERN", num_args = 1..)]
        only: Vec<String>,
        /// Why, for the events and the history
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
        /// Show the status afterwards, and exit 1 if the stack or the approval has failed
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        link: Link,
    },
    /// Withdraw an approval that has not been used yet
    Unapprove {
        /// The stack's name
        stack: String,
        #[command(flatten)]
        link: Link,
    },
    /// Show what a stack would do once a branch has been merged
    Preview {
        /// The stack's name
        stack: String,
        /// A branch, tag or commit of the stack's repository
        #[arg(value_name = "REF")]
        reference: String,
        #[command(flatten)]
        link: Link,
    },
    /// Show a stack's rules, and the addresses that each fits
    Policy {
        /// The stack's name
        stack: String,
        #[command(flatten)]
        link: Link,
    },
    /// Show the objects that a stack's providers list and that no state holds
    Unmanaged {
        /// The stack's name
        stack: String,
        /// Print import and resource blocks that would adopt them
        #[arg(long)]
        import_blocks: bool,
        #[command(flatten)]
        link: Link,
    },
    /// Run a cycle of a stack now
    Reconcile {
        /// The stack's name
        stack: String,
        /// Show the status afterwards, and exit 1 if the stack has failed
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        link: Link,
    },
    /// Take what was changed outside of undrift as it is now, which ends its alert
    Accept(Selection),
    /// Stop checking and changing a stack, also after a restart
    Suspend {
        #[command(flatten)]
        which: Selection,
        /// Resume it after this time, such as 2h
        #[arg(long = "for", value_name = "DURATION")]
        period: Option<Period>,
        /// Why, for the status and the history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Go on with a suspended stack
    Resume(Selection),
    /// Leave some resources alone for a while; their drift is still reported
    Pause {
        /// The stack's name
        stack: String,
        /// The addresses to leave alone; * stands for any text
        pattern: String,
        /// For how long, such as 2h
        #[arg(long = "for", value_name = "DURATION")]
        period: Period,
        /// Why, for the status and the history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        #[command(flatten)]
        link: Link,
    },
    /// End a pause early
    Unpause {
        /// The stack's name
        stack: String,
        /// As it was given to `undrift pause`
        pattern: String,
        #[command(flatten)]
        link: Link,
    },
}

#[derive(Args)]
pub struct Selection {
    /// The stack's name
    #[arg(required_unless_present = "all")]
    stack: Option<String>,
    /// Every stack
    #[arg(long, conflicts_with = "stack")]
    all: bool,
    #[command(flatten)]
    link: Link,
}

#[derive(Args)]
pub struct Link {
    /// The daemon's address [default: the one that it left in its data directory]
    #[arg(long, env = "UNDRIFT_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
    /// The daemon's data directory, which holds the token unless UNDRIFT_TOKEN is set
    #[arg(long, env = "UNDRIFT_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Trust the daemon's certificate if it, or its authority, is in this PEM file
    #[arg(long, env = "UNDRIFT_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Print the API's answer as JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Link {
    pub(super) fn target(&self, root: &Path) -> Target {
        Target {
            server: self.server.clone(),
            data_dir: self.data_dir.as_ref().map(|dir| root.join(dir)),
            ca_file: self.ca_file.as_ref().map(|file| root.join(file)),
        }
    }
}

struct Session<'a> {
    client: &'a Client,
    terminal: &'a Terminal,
    json: bool,
}

type Asked<T = ExitCode> = Result<T, ClientError>;

impl Remote {
    pub async fn execute(
        &self,
        env: &Environment,
        root: &Path,
        terminal: &Terminal,
    ) -> Fallible<ExitCode> {
        let link = self.link();
        let connection = link.target(root).connect(env)?;
        let session = Session { client: &connection.client, terminal, json: link.json };
        self.ask(&session).await.map_err(|error| connection.explain(&error).into())
    }

    fn link(&self) -> &Link {
        match self {
            Self::Status { link, .. }
            | Self::Events { link, .. }
            | Self::History { link, .. }
            | Self::Diff { link, .. }
            | Self::Approve { link, .. }
            | Self::Unapprove { link, .. }
            | Self::Preview { link, .. }
            | Self::Policy { link, .. }
            | Self::Unmanaged { link, .. }
            | Self::Reconcile { link, .. }
            | Self::Accept(Selection { link, .. })
            | Self::Pause { link, .. }
            | Self::Unpause { link, .. }
            | Self::Suspend { which: Selection { link, .. }, .. }
            | Self::Resume(Selection { link, .. }) => link,
        }
    }

    async fn ask(&self, session: &Session<'_>) -> Asked {
        let (client, colour) = (session.client, session.terminal.colour);
        match self {
            Self::Status { stack: None, .. } => {
                let statuses = client.statuses().await?;
                session.show(&statuses, || report::fleet(&statuses, Timestamp::now(), colour));
                let warnings = client.about().await?.warnings.into_iter().map(Diagnostic::warning);
                session.terminal.report(&warnings.collect::<Vec<_>>());
            }
            Self::Status { stack: Some(name), .. } => {
                let status = client.status(name).await?;
                session.show(&status, || report::stack(&status, Timestamp::now(), colour));
            }
            Self::Events { stack, follow, .. } => session.events(stack.as_deref(), *follow).await?,
            Self::History { arguments, .. } => {
                arguments.show(client, session.terminal, session.json).await?;
            }
            Self::Diff { stack, .. } => {
                let (plan, status) = (client.plan(stack).await?, client.status(stack).await?);
                session.show(&plan, || report::plan(&plan, &status, colour));
            }
            Self::Approve { stack, id, only, comment, wait, .. } => {
                let command = Command::Approve {
                    id: id.clone(),
                    only: only.iter().cloned().map(Pattern).collect(),
                    comment: comment.clone().unwrap_or_default(),
                };
                if *wait {
                    return session.approve_and_wait(stack, id, &command).await;
                }
                session.tell(stack, &command).await?;
            }
            Self::Unapprove { stack, .. } => session.tell(stack, &Command::Unapprove).await?,
            Self::Preview { stack, reference, .. } => {
                let preview = client.preview(stack, reference).await?;
                session.show(&preview, || super::preview::text(&preview, colour));
                if preview.read_error.is_some() {
                    return Ok(ExitCode::FAILURE);
                }
            }
            Self::Policy { stack, .. } => {
                let policy = client.policy(stack).await?;
                session.show(&policy, || report::policy(&policy, colour));
            }
            Self::Unmanaged { stack, import_blocks: false, .. } => {
                return unmanaged::list(client, session.terminal, stack, session.json).await;
            }
            Self::Unmanaged { stack, .. } => {
                return unmanaged::import_blocks(client, session.terminal, stack, session.json)
                    .await;
            }
            Self::Reconcile { stack, wait: false, .. } => {
                session.tell(stack, &Command::Reconcile { wait: false }).await?;
            }
            Self::Reconcile { stack, .. } => return Ok(exit_code(&session.cycle(stack).await?)),
            Self::Accept(which) => return session.tell_each(which, &Command::Accept).await,
            Self::Suspend { which, period, reason } => {
                let reason = reason.clone().unwrap_or_default();
                let command = Command::Suspend { period: *period, reason };
                return session.tell_each(which, &command).await;
            }
            Self::Pause { stack, pattern, period, reason, .. } => {
                let command = Command::Pause {
                    pattern: Pattern(pattern.clone()),
                    period: *period,
                    reason: reason.clone().unwrap_or_default(),
                };
                session.tell(stack, &command).await?;
            }
            Self::Unpause { stack, pattern, .. } => {
                session
                    .tell(stack, &Command::Unpause { pattern: Pattern(pattern.clone()) })
                    .await?;
            }
            Self::Resume(which) => return session.tell_each(which, &Command::Resume).await,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Session<'_> {
    fn show(&self, answer: &impl Serialize, text: impl FnOnce() -> String) {
        match self.json {
            true => self.terminal.json(&serde_json::json!(answer)),
            false => self.terminal.print(text()),
        }
    }

    async fn tell(&self, name: &str, command: &Command) -> Asked<()> {
        let status = self.client.command(name, command).await?;
        self.show(&status, || format!("{name}: {}\n", confirmation(command, &status)));
        if let Command::Pause { pattern, .. } = command
            && status.pauses.iter().any(|pause| pause.unused && pause.pattern == *pattern)
        {
            let warning = format!("{:?} fits none of the resources of {name}", pattern.0);
            let advice =
                "A pattern is a whole address, in which * stands for any text: module.db.*";
            self.terminal.report([&Diagnostic::warning(warning).with_detail(advice)]);
        }
        Ok(())
    }

    /// One stack's refusal does not keep the command from the others.
    async fn tell_each(&self, which: &Selection, command: &Command) -> Asked {
        if let (Some(name), false) = (&which.stack, which.all) {
            return self.tell(name, command).await.map(|()| ExitCode::SUCCESS);
        }
        let mut code = ExitCode::SUCCESS;
        for status in self.client.statuses().await? {
            if let Err(error) = self.tell(&status.name, command).await {
                code = self.terminal.fail(Diagnostic::error(format!("{}: {error}", status.name)));
            }
        }
        Ok(code)
    }

    async fn approve_and_wait(&self, name: &str, id: &str, command: &Command) -> Asked {
        self.client.command(name, command).await?;
        let status = self.cycle(name).await?;
        let problem =
            match status.last_approval.as_ref().filter(|it| it.id == id).map(|it| it.result) {
                None | Some(ApprovalResult::Applied) => return Ok(exit_code(&status)),
                Some(ApprovalResult::Failed) => "was used, but not all of its changes were made",
                Some(ApprovalResult::Stale) => "went stale, and its changes were not made",
                Some(ApprovalResult::Withdrawn) => "was withdrawn",
            };
        Ok(self.terminal.fail(Diagnostic::error(format!("the approval {id} {problem}"))))
    }

    async fn cycle(&self, name: &str) -> Asked<Status> {
        let status = self.client.command(name, &Command::Reconcile { wait: true }).await?;
        self.show(&status, || report::stack(&status, Timestamp::now(), self.terminal.colour));
        Ok(status)
    }

    async fn events(&self, stack: Option<&str>, follow: bool) -> Asked<()> {
        let mut events = self.client.events(stack).await?;
        if let (Some(name), true) = (stack, events.is_empty()) {
            // A misspelt name must not pass for a quiet stack.
            self.client.status(name).await?;
        }
        let line = |event| report::event(event, self.terminal.colour);
        if !follow {
            self.show(&events, || events.iter().map(line).collect());
            return Ok(());
        }
        let mut shown = BTreeSet::new();
        while !self.terminal.is_unread() {
            let mut current = BTreeSet::new();
            for event in &events {
                let json = serde_json::json!(event).to_string();
                match (shown.contains(&json), self.json) {
                    (true, _) => {}
                    (false, true) => self.terminal.say(&json),
                    (false, false) => {
                        self.terminal.print(report::event(event, self.terminal.colour))
                    }
                }
                current.insert(json);
            }
            shown = current;
            events = self.next_events(stack).await?;
        }
        Ok(())
    }

    /// Rides out a restart of the daemon.
    async fn next_events(&self, stack: Option<&str>) -> Asked<Vec<Event>> {
        let mut said = false;
        loop {
            tokio::time::sleep(FOLLOW_PERIOD).await;
            match self.client.events(stack).await {
                Err(error @ ClientError::Unreachable { .. }) => {
                    if !std::mem::replace(&mut said, true) {
                        self.terminal.note(format_args!("{error}; still trying"));
                    }
                }
                answer => return answer,
            }
        }
    }
}

/// What has been done, given the status after the command.
fn confirmation(command: &Command, status: &Status) -> String {
    let done = match command {
        Command::Reconcile { .. } => "a cycle will run now",
        Command::Approve { .. } if status.approved.as_ref().is_some_and(|it| it.missing > 0) => {
            "approved, but it needs the approval of someone else too"
        }
        Command::Approve { .. } if status.phase == Phase::Suspended => {
            "approved; it is applied once the stack is resumed"
        }
        Command::Approve { .. } => "approved",
        Command::Unapprove => "the approval is withdrawn",
        Command::Suspend { period: None, .. } => "suspended",
        Command::Suspend { .. } => match status.suspension.as_ref().and_then(|it| it.until) {
            Some(until) => return format!("suspended until {until:.0}"),
            None => "it was already suspended without an end, and stays so",
        },
        Command::Resume => "resumed",
        Command::Pause { period, .. } => return format!("paused for {period}"),
        Command::Unpause { .. } => "the pause has ended",
        Command::Accept => "accepted",
        Command::ForceUnlock { .. } | Command::EditState { .. } => "done",
    };
    done.to_owned()
}

fn exit_code(status: &Status) -> ExitCode {
    if status.phase == Phase::Failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
