//! All replicas' stacks behind the HTTP API of any one of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::object::Stack;
use super::shards::shard_of;
use crate::backend::StateHistory;
use crate::cloud_events::{AuditRecord, Outcome};
use crate::history::{Query, Run, newest_first};
use crate::reconcile::{
    AllStates, Detail, KeepRequest, Kept, Objection, OtherReplicas, PlanView, PolicyView, Preview,
    Refusal, SharedEdits,
};
use crate::server::{Command, ReplicaClient, Stacks};
use crate::stack::{Event, Status};
use crate::sync::lock;
use crate::unmanaged::{Holdings, HoldingsQuery, ImportText, Report};

/// Under `/api`, and only for the daemon's own token. It answers for one replica, and asks no other.
const ROUTE: &str = "/v1/replica";
const QUERY_TIME: Duration = Duration::from_secs(5);
/// Longer than a replica takes to give up on its own states.
const HOLDINGS_TIME: Duration = Duration::from_secs(40);
/// A command may wait for a whole cycle.
const COMMAND_TIME: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Question {
    Statuses,
    Status(String),
    Plan(String),
    Detail(String),
    Policy(String),
    Preview {
        stack: String,
        reference: String,
    },
    StateHistory(String),
    Unmanaged(String),
    ImportBlocks(String),
    Holdings(HoldingsQuery),
    Events(Option<String>),
    Runs(Query),
    StacksWithRuns,
    /// Under a name that replicas of earlier releases refuse, since they would ignore its terms.
    #[serde(rename = "commandBy")]
    Command {
        stack: String,
        command: Command,
        actor: String,
    },
    Keep {
        stack: String,
        request: KeepRequest,
        actor: String,
    },
    Objections(Box<SharedEdits>),
    Pushed(Vec<String>),
    CloudRecords(Vec<AuditRecord>),
}

#[derive(Clone)]
pub struct Fleet {
    shared: Arc<Shared>,
    replicas: ReplicaClient,
}

impl Fleet {
    pub fn new(shared: Arc<Shared>, replicas: ReplicaClient) -> Self {
        Self { shared, replicas }
    }

    fn local(&self) -> &dyn Stacks {
        &self.shared.reconciler
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        peer: &str,
        question: &Question,
    ) -> Result<T, Refusal> {
        let is_slow = matches!(
            question,
            Question::Keep { .. }
                | Question::Objections(_)
                | Question::Command { .. }
                | Question::StateHistory(_)
                | Question::Unmanaged(_)
                | Question::ImportBlocks(_)
                | Question::Preview { .. }
        );
        let time = match question {
            Question::Holdings(_) => HOLDINGS_TIME,
            _ if is_slow => COMMAND_TIME,
            _ => QUERY_TIME,
        };
        let request =
            self.replicas.post(peer, &format!("/api{ROUTE}")).json(question).timeout(time);
        let answer = async { request.send().await?.error_for_status()?.json().await };
        answer.await.unwrap_or_else(|error| {
            Err(Refusal::Unavailable(format!("the replica at {peer} does not answer: {error}")))
        })
    }

    /// The answer of each other active replica.
    async fn ask_each<T: DeserializeOwned>(&self, question: Question) -> Vec<Result<T, Refusal>> {
        let standing = lock(&self.shared.standing).clone();
        let own = standing.term.map(|term| term.lease);
        let others = standing.shards.iter().filter(|(shard, _)| Some(*shard) != own.as_ref());
        join_all(others.filter_map(|(_, peer)| Some(self.ask(peer.as_ref()?, &question)))).await
    }

    fn reaches_every_shard(&self) -> bool {
        let standing = lock(&self.shared.standing);
        let own = standing.term.as_ref().map(|term| &term.lease);
        let mut shards = standing.shards.iter();
        !standing.shards.is_empty()
            && shards.all(|(shard, peer)| peer.is_some() || Some(shard) == own)
    }

    /// The answers of those that give one.
    async fn ask_all<T: DeserializeOwned>(&self, question: Question) -> Vec<T> {
        self.ask_each(question).await.into_iter().flatten().collect()
    }

    /// What the other replicas' own histories have. Each must answer, so that a part of the history
    /// does not pass for all of it.
    async fn ask_histories<T: DeserializeOwned>(
        &self,
        question: Question,
    ) -> Result<Vec<T>, Refusal> {
        let mut all = Vec::new();
        if !self.shared.reconciler.history().is_shared() {
            for answer in self.ask_each::<Vec<T>>(question).await {
                all.extend(answer?);
            }
        }
        Ok(all)
    }

    /// Puts a question that `here` has not answered to the replica that should have the stack.
    async fn or_elsewhere<T: DeserializeOwned>(
        &self,
        here: Result<T, Refusal>,
        question: Question,
    ) -> Result<T, Refusal> {
        let name = match &here {
            Err(Refusal::NoSuchStack(name)) if self.shared.directory.get(name).is_some() => name,
            _ => return here,
        };
        let peer = {
            let shards = &lock(&self.shared.standing).shards;
            shard_of(shards, name).and_then(|shard| shards.get(shard)?.clone())
        };
        let between =
            || Refusal::Unavailable("no replica runs the stack just now; try again".into());
        match self.ask(&peer.ok_or_else(between)?, &question).await {
            Err(Refusal::NoSuchStack(_)) => Err(between()),
            answer => answer,
        }
    }
}

/// For when the replica that runs it cannot be asked.
fn last_written(stack: &Stack) -> Status {
    Status { name: stack.key.clone(), ..stack.status.stack.clone() }
}

#[async_trait]
impl AllStates for Fleet {
    async fn holdings(&self, query: &HoldingsQuery) -> Holdings {
        let (mut all, theirs) = tokio::join!(
            self.shared.reconciler.holdings(query),
            self.ask_all::<Holdings>(Question::Holdings(query.clone())),
        );
        for holdings in theirs {
            all.add(holdings);
        }
        for stack in self.shared.directory.all() {
            if stack.needs_running() && !all.stacks.contains(&stack.key) {
                all.gaps.insert(query.gap(&stack.key, "is with no replica that answers"));
            }
        }
        all
    }
}

#[async_trait]
impl Stacks for Fleet {
    async fn statuses(&self) -> Vec<Status> {
        let written = self.shared.directory.all().into_iter().map(|stack| last_written(&stack));
        let theirs = self.ask_all::<Vec<Status>>(Question::Statuses).await.into_iter().flatten();
        let all = written.chain(theirs).chain(self.local().statuses().await);
        all.map(|it| (it.name.clone(), it)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    async fn names(&self) -> Vec<String> {
        self.shared.directory.all().iter().map(|stack| stack.key.clone()).collect()
    }

    async fn status(&self, name: &str) -> Result<Status, Refusal> {
        let here = self.local().status(name).await;
        let found = self.or_elsewhere(here, Question::Status(name.into())).await;
        found.or_else(|no| self.shared.directory.get(name).map(|it| last_written(&it)).ok_or(no))
    }

    async fn plan(&self, name: &str) -> Result<Arc<PlanView>, Refusal> {
        self.or_elsewhere(self.local().plan(name).await, Question::Plan(name.into())).await
    }

    async fn detail(&self, name: &str) -> Result<Detail, Refusal> {
        self.or_elsewhere(self.local().detail(name).await, Question::Detail(name.into())).await
    }

    async fn policy(&self, name: &str) -> Result<PolicyView, Refusal> {
        self.or_elsewhere(self.local().policy(name).await, Question::Policy(name.into())).await
    }

    async fn state_history(&self, name: &str) -> Result<StateHistory, Refusal> {
        let here = self.local().state_history(name).await;
        self.or_elsewhere(here, Question::StateHistory(name.into())).await
    }

    async fn unmanaged(&self, name: &str) -> Result<Arc<Report>, Refusal> {
        let here = self.local().unmanaged(name).await;
        self.or_elsewhere(here, Question::Unmanaged(name.into())).await
    }

    async fn import_blocks(&self, name: &str) -> Result<ImportText, Refusal> {
        let here = self.local().import_blocks(name).await;
        self.or_elsewhere(here, Question::ImportBlocks(name.into())).await
    }

    async fn events(&self, stack: Option<&str>) -> Result<Vec<Event>, Refusal> {
        let theirs = self.ask_all::<Vec<Event>>(Question::Events(stack.map(Into::into))).await;
        let mut events = self.local().events(stack).await?;
        events.extend(theirs.into_iter().flatten());
        events.sort_by_key(|event| event.time);
        Ok(events)
    }

    async fn runs(&self, query: &Query) -> Result<Vec<Run>, Refusal> {
        let mut runs = self.local().runs(query).await?;
        runs.extend(self.ask_histories::<Run>(Question::Runs(query.clone())).await?);
        Ok(newest_first(runs, query.limit))
    }

    async fn stacks_with_runs(&self) -> Result<Vec<String>, Refusal> {
        let mut names = self.local().stacks_with_runs().await?;
        names.extend(self.ask_histories::<String>(Question::StacksWithRuns).await?);
        Ok(names)
    }

    async fn command(&self, name: &str, command: Command, actor: &str) -> Result<Status, Refusal> {
        let here = self.local().command(name, command.clone(), actor).await;
        let question = Question::Command { stack: name.into(), command, actor: actor.into() };
        self.or_elsewhere(here, question).await
    }

    async fn preview(&self, name: &str, reference: &str) -> Result<Preview, Refusal> {
        let question = Question::Preview { stack: name.into(), reference: reference.into() };
        self.or_elsewhere(self.local().preview(name, reference).await, question).await
    }

    async fn keep(&self, name: &str, request: KeepRequest, actor: &str) -> Result<Kept, Refusal> {
        let here = self.shared.reconciler.keep(name, request.clone(), actor, Some(self)).await;
        let question = Question::Keep { stack: name.into(), request, actor: actor.into() };
        self.or_elsewhere(here, question).await
    }

    async fn pushed(&self, urls: &[String]) -> usize {
        let here = self.local().pushed(urls).await;
        here + self.ask_all::<usize>(Question::Pushed(urls.to_vec())).await.iter().sum::<usize>()
    }

    /// Only the replica that runs a stack knows its identifiers, so each active one must get them.
    async fn take_cloud_records(&self, records: &[AuditRecord]) -> Result<Vec<Outcome>, Refusal> {
        let mut outcomes = self.local().take_cloud_records(records).await?;
        let question = Question::CloudRecords(records.to_vec());
        // A shard that gains its leader while the others are asked has not been asked.
        let reached_all_before = self.reaches_every_shard();
        for answer in self.ask_each::<Vec<Outcome>>(question).await {
            for (outcome, theirs) in outcomes.iter_mut().zip(answer?) {
                *outcome = theirs.max(*outcome);
            }
        }
        if !(reached_all_before && self.reaches_every_shard()) {
            let why = "a shard has no leader that this replica can reach; try again";
            return Err(Refusal::Unavailable(why.into()));
        }
        Ok(outcomes)
    }

    /// A standby is ready too, or a rolling update could never end.
    fn is_ready(&self) -> bool {
        self.local().is_ready() && self.shared.unlisted.load(SeqCst) == 0
    }

    fn routes(&self) -> Router {
        // Only replicas get this far, and a question may hold every object of a listing.
        let any_size = DefaultBodyLimit::disable();
        Router::new().route(ROUTE, post(answer)).layer(any_size).with_state(self.clone())
    }
}

#[async_trait]
impl OtherReplicas for Fleet {
    /// Each must answer, since an edit is not proven in a stack that was not asked.
    async fn objections(&self, edits: &SharedEdits) -> Result<Vec<Objection>, Refusal> {
        let mut all = Vec::new();
        let question = Question::Objections(Box::new(edits.clone()));
        for answer in self.ask_each::<Vec<Objection>>(question).await {
            all.extend(answer?);
        }
        Ok(all)
    }

    fn have_dependants(&self, stack: &str) -> bool {
        !self.shared.directory.dependants(stack).is_empty()
    }
}

async fn answer(
    State(fleet): State<Fleet>,
    Json(question): Json<Question>,
) -> Json<serde_json::Value> {
    fn json(answer: Result<impl Serialize, Refusal>) -> serde_json::Value {
        serde_json::to_value(answer).unwrap_or_default()
    }
    // In a task of its own, so that a peer that hangs up does not leave a command half done.
    let answered = tokio::spawn(async move {
        let reconciler = &fleet.shared.reconciler;
        let local: &dyn Stacks = reconciler;
        match question {
            Question::Statuses => json(Ok(local.statuses().await)),
            Question::Status(name) => json(local.status(&name).await),
            Question::Plan(name) => json(local.plan(&name).await),
            Question::Detail(name) => json(local.detail(&name).await),
            Question::Policy(name) => json(local.policy(&name).await),
            Question::StateHistory(name) => json(local.state_history(&name).await),
            Question::Unmanaged(name) => json(local.unmanaged(&name).await),
            Question::ImportBlocks(name) => json(local.import_blocks(&name).await),
            Question::Holdings(query) => json(Ok(reconciler.holdings(&query).await)),
            Question::Events(stack) => json(local.events(stack.as_deref()).await),
            Question::Command { stack, command, actor } => {
                json(local.command(&stack, command, &actor).await)
            }
            Question::Preview { stack, reference } => json(local.preview(&stack, &reference).await),
            Question::Runs(query) => json(local.runs(&query).await),
            Question::StacksWithRuns => json(local.stacks_with_runs().await),
            Question::Keep { stack, request, actor } => {
                json(reconciler.keep(&stack, request, &actor, Some(&fleet)).await)
            }
            Question::Objections(edits) => json(reconciler.objections(&edits).await),
            Question::CloudRecords(records) => json(local.take_cloud_records(&records).await),
            Question::Pushed(urls) => json(Ok(local.pushed(&urls).await)),
        }
    });
    Json(answered.await.unwrap_or_default())
}
