//! All replicas' stacks behind the HTTP API of any one of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::object::Stack;
use super::shards::shard_of;
use crate::backend::StateHistory;
use crate::cloud_events::{AuditRecord, Outcome};
use crate::history::{Query, Run, newest_first};
use crate::reconcile::{
    AllStates, Detail, EditReview, KeepRequest, Kept, Objection, OtherReplicas, PlanView,
    PolicyView, Preview, Refusal, SharedEdits,
};
use crate::server::{Command, ReplicaClient, Stacks};
use crate::stack::{Event, Status};
use crate::sync::lock;
use crate::unmanaged::{Gap, Holdings, HoldingsQuery, ImportText, Report};

/// The route on which replicas ask each other. It is under `/api`, takes only the daemon's own token,
/// and answers for one replica without asking another.
const ROUTE: &str = "/v1/replica";
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a replica takes to give up on its own states.
const HOLDINGS_TIMEOUT: Duration = Duration::from_secs(40);
/// A command may wait for a whole cycle.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum ReplicaRequest {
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
    /// Serialized under a name that earlier releases refuse, since they would ignore the command's
    /// terms.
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
    /// Replicas that answer with objections alone know this as `objections`, and so refuse it.
    ReviewEdits(Box<SharedEdits>),
    Pushed(Vec<String>),
    CloudRecords(Vec<AuditRecord>),
}

impl ReplicaRequest {
    fn timeout(&self) -> Duration {
        match self {
            Self::Holdings(_) => HOLDINGS_TIMEOUT,
            Self::Keep { .. }
            | Self::ReviewEdits(_)
            | Self::Command { .. }
            | Self::StateHistory(_)
            | Self::Unmanaged(_)
            | Self::ImportBlocks(_)
            | Self::Preview { .. } => COMMAND_TIMEOUT,
            _ => QUERY_TIMEOUT,
        }
    }
}

#[derive(Clone)]
pub struct Fleet {
    context: Arc<Context>,
    replicas: ReplicaClient,
}

impl Fleet {
    pub fn new(context: Arc<Context>, replicas: ReplicaClient) -> Self {
        Self { context, replicas }
    }

    fn local(&self) -> &dyn Stacks {
        &self.context.reconciler
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        peer: &str,
        request: &ReplicaRequest,
    ) -> Result<T, Refusal> {
        let path = format!("/api{ROUTE}");
        let post = self.replicas.post(peer, &path).json(request).timeout(request.timeout());
        let answer = async { post.send().await?.error_for_status()?.json().await };
        answer.await.unwrap_or_else(|error| {
            Err(Refusal::Unavailable(format!("the replica at {peer} does not answer: {error}")))
        })
    }

    /// The answer of each other active replica.
    async fn ask_each<T: DeserializeOwned>(
        &self,
        request: ReplicaRequest,
    ) -> Vec<Result<T, Refusal>> {
        let membership = lock(&self.context.membership).clone();
        let own = membership.term.map(|term| term.lease);
        let others = membership.shards.iter().filter(|(shard, _)| Some(*shard) != own.as_ref());
        join_all(others.filter_map(|(_, peer)| Some(self.ask(peer.as_ref()?, &request)))).await
    }

    fn reaches_every_shard(&self) -> bool {
        let membership = lock(&self.context.membership);
        let own = membership.term.as_ref().map(|term| &term.lease);
        let mut shards = membership.shards.iter();
        !membership.shards.is_empty()
            && shards.all(|(shard, peer)| peer.is_some() || Some(shard) == own)
    }

    /// Asks each other active replica, and leaves out those that fail to answer.
    async fn ask_all<T: DeserializeOwned>(&self, request: ReplicaRequest) -> Vec<T> {
        self.ask_each(request).await.into_iter().flatten().collect()
    }

    /// What the other replicas' own histories have. Each replica must answer, so that a part of the
    /// history does not pass for all of it.
    async fn ask_histories<T: DeserializeOwned>(
        &self,
        request: ReplicaRequest,
    ) -> Result<Vec<T>, Refusal> {
        let mut all = Vec::new();
        if !self.context.reconciler.history().is_shared() {
            for answer in self.ask_each::<Vec<T>>(request).await {
                all.extend(answer?);
            }
        }
        Ok(all)
    }

    /// Returns the local answer `here`, unless this replica does not run the stack. Then the request
    /// goes to the replica that should run it.
    async fn or_forward<T: DeserializeOwned>(
        &self,
        here: Result<T, Refusal>,
        request: ReplicaRequest,
    ) -> Result<T, Refusal> {
        let name = match &here {
            Err(Refusal::NoSuchStack(name)) if self.context.cache.get(name).is_some() => name,
            _ => return here,
        };
        let peer = {
            let shards = &lock(&self.context.membership).shards;
            shard_of(shards, name).and_then(|shard| shards.get(shard)?.clone())
        };
        let unassigned =
            || Refusal::Unavailable("no replica runs the stack just now; try again".into());
        match self.ask(&peer.ok_or_else(unassigned)?, &request).await {
            Err(Refusal::NoSuchStack(_)) => Err(unassigned()),
            answer => answer,
        }
    }
}

/// The status on the Stack object, for when the replica that runs the Stack cannot be asked.
fn last_written(stack: &Stack) -> Status {
    Status { name: stack.key.clone(), ..stack.status.stack.clone() }
}

#[async_trait]
impl AllStates for Fleet {
    async fn holdings(&self, query: &HoldingsQuery) -> Holdings {
        let (mut all, theirs) = tokio::join!(
            self.context.reconciler.holdings(query),
            self.ask_all::<Holdings>(ReplicaRequest::Holdings(query.clone())),
        );
        for holdings in theirs {
            all.add(holdings);
        }
        // A Stack that has not been listed is in no answer, and not in the cache either.
        if !self.context.has_listed_stacks() {
            all.gaps.insert(Gap::of_hidden_stack());
        }
        for stack in self.context.cache.all() {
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
        let written = self.context.cache.all().into_iter().map(|stack| last_written(&stack));
        let theirs =
            self.ask_all::<Vec<Status>>(ReplicaRequest::Statuses).await.into_iter().flatten();
        let all = written.chain(theirs).chain(self.local().statuses().await);
        all.map(|it| (it.name.clone(), it)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    async fn names(&self) -> Vec<String> {
        self.context.cache.all().iter().map(|stack| stack.key.clone()).collect()
    }

    async fn status(&self, name: &str) -> Result<Status, Refusal> {
        let here = self.local().status(name).await;
        let found = self.or_forward(here, ReplicaRequest::Status(name.into())).await;
        found.or_else(|refusal| match self.context.cache.get(name) {
            Some(stack) => Ok(last_written(&stack)),
            None => Err(refusal),
        })
    }

    async fn plan(&self, name: &str) -> Result<Arc<PlanView>, Refusal> {
        self.or_forward(self.local().plan(name).await, ReplicaRequest::Plan(name.into())).await
    }

    async fn detail(&self, name: &str) -> Result<Detail, Refusal> {
        self.or_forward(self.local().detail(name).await, ReplicaRequest::Detail(name.into())).await
    }

    async fn policy(&self, name: &str) -> Result<PolicyView, Refusal> {
        self.or_forward(self.local().policy(name).await, ReplicaRequest::Policy(name.into())).await
    }

    async fn state_history(&self, name: &str) -> Result<StateHistory, Refusal> {
        let here = self.local().state_history(name).await;
        self.or_forward(here, ReplicaRequest::StateHistory(name.into())).await
    }

    async fn unmanaged(&self, name: &str) -> Result<Arc<Report>, Refusal> {
        let here = self.local().unmanaged(name).await;
        self.or_forward(here, ReplicaRequest::Unmanaged(name.into())).await
    }

    async fn import_blocks(&self, name: &str) -> Result<ImportText, Refusal> {
        let here = self.local().import_blocks(name).await;
        self.or_forward(here, ReplicaRequest::ImportBlocks(name.into())).await
    }

    async fn events(&self, stack: Option<&str>) -> Result<Vec<Event>, Refusal> {
        let theirs =
            self.ask_all::<Vec<Event>>(ReplicaRequest::Events(stack.map(Into::into))).await;
        let mut events = self.local().events(stack).await?;
        events.extend(theirs.into_iter().flatten());
        events.sort_by_key(|event| event.time);
        Ok(events)
    }

    async fn runs(&self, query: &Query) -> Result<Vec<Run>, Refusal> {
        let mut runs = self.local().runs(query).await?;
        runs.extend(self.ask_histories::<Run>(ReplicaRequest::Runs(query.clone())).await?);
        Ok(newest_first(runs, query.limit))
    }

    async fn stacks_with_runs(&self) -> Result<Vec<String>, Refusal> {
        let mut names = self.local().stacks_with_runs().await?;
        names.extend(self.ask_histories::<String>(ReplicaRequest::StacksWithRuns).await?);
        Ok(names)
    }

    async fn command(&self, name: &str, command: Command, actor: &str) -> Result<Status, Refusal> {
        let here = self.local().command(name, command.clone(), actor).await;
        let request = ReplicaRequest::Command { stack: name.into(), command, actor: actor.into() };
        self.or_forward(here, request).await
    }

    async fn preview(&self, name: &str, reference: &str) -> Result<Preview, Refusal> {
        let request = ReplicaRequest::Preview { stack: name.into(), reference: reference.into() };
        self.or_forward(self.local().preview(name, reference).await, request).await
    }

    async fn keep(&self, name: &str, request: KeepRequest, actor: &str) -> Result<Kept, Refusal> {
        let here = self.context.reconciler.keep(name, request.clone(), actor, Some(self)).await;
        let forwarded = ReplicaRequest::Keep { stack: name.into(), request, actor: actor.into() };
        self.or_forward(here, forwarded).await
    }

    async fn notify_push(&self, urls: &[String]) -> usize {
        let here = self.local().notify_push(urls).await;
        let elsewhere = self.ask_all::<usize>(ReplicaRequest::Pushed(urls.to_vec())).await;
        here + elsewhere.iter().sum::<usize>()
    }

    /// Only the replica that runs a stack knows its identifiers, so every active replica must get the
    /// records.
    async fn take_cloud_records(&self, records: &[AuditRecord]) -> Result<Vec<Outcome>, Refusal> {
        let mut outcomes = self.local().take_cloud_records(records).await?;
        let request = ReplicaRequest::CloudRecords(records.to_vec());
        // A shard that gains its leader while the others are asked has not been asked.
        let reached_all_before = self.reaches_every_shard();
        for answer in self.ask_each::<Vec<Outcome>>(request).await {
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
        self.local().is_ready() && self.context.has_listed_stacks()
    }

    fn routes(&self) -> Router {
        // Only replicas get this far, and a request may hold every object of a listing.
        let any_size = DefaultBodyLimit::disable();
        Router::new().route(ROUTE, post(answer)).layer(any_size).with_state(self.clone())
    }
}

#[async_trait]
impl OtherReplicas for Fleet {
    /// An edit is not proven in a Stack that was not asked. That every known replica has answered is
    /// not enough: a Stack may be moving between two of them, or be with one that has just started.
    async fn all_objections(
        &self,
        edits: &SharedEdits,
        own: EditReview,
    ) -> Result<Vec<Objection>, Refusal> {
        let EditReview { mut stacks, mut objections } = own;
        let request = ReplicaRequest::ReviewEdits(Box::new(edits.clone()));
        for answer in self.ask_each::<EditReview>(request).await {
            let review = answer?;
            stacks.extend(review.stacks);
            objections.extend(review.objections);
        }
        if !self.context.has_listed_stacks() {
            let why = "the Stacks of some namespace have not been listed yet; try again";
            return Err(Refusal::Unavailable(why.into()));
        }
        let all = self.context.cache.all();
        let mut unasked = all.iter().filter(|it| it.needs_running() && !stacks.contains(&it.key));
        let Some(stack) = unasked.find(|it| edits.may_share_source(&it.key, &it.spec.source))
        else {
            return Ok(objections);
        };
        // The caller may not be allowed to know of this Stack, so only the log names it.
        tracing::warn!(stack = stack.key, "holds up keep: it is with no replica that answers");
        let why = "a Stack with the same source is with no replica that answers, so the patch \
                   cannot be tried there; try again, or find its name in the controller's log";
        Err(Refusal::Unavailable(why.into()))
    }

    fn have_dependants(&self, stack: &str) -> bool {
        !self.context.cache.dependants(stack).is_empty()
    }
}

async fn answer(
    State(fleet): State<Fleet>,
    Json(request): Json<ReplicaRequest>,
) -> Json<serde_json::Value> {
    fn json(answer: Result<impl Serialize, Refusal>) -> serde_json::Value {
        serde_json::to_value(answer).unwrap_or_default()
    }
    // The request gets its own task, so that a peer that hangs up leaves no command half done.
    let answered = tokio::spawn(async move {
        let reconciler = &fleet.context.reconciler;
        let local: &dyn Stacks = reconciler;
        match request {
            ReplicaRequest::Statuses => json(Ok(local.statuses().await)),
            ReplicaRequest::Status(name) => json(local.status(&name).await),
            ReplicaRequest::Plan(name) => json(local.plan(&name).await),
            ReplicaRequest::Detail(name) => json(local.detail(&name).await),
            ReplicaRequest::Policy(name) => json(local.policy(&name).await),
            ReplicaRequest::StateHistory(name) => json(local.state_history(&name).await),
            ReplicaRequest::Unmanaged(name) => json(local.unmanaged(&name).await),
            ReplicaRequest::ImportBlocks(name) => json(local.import_blocks(&name).await),
            ReplicaRequest::Holdings(query) => json(Ok(reconciler.holdings(&query).await)),
            ReplicaRequest::Events(stack) => json(local.events(stack.as_deref()).await),
            ReplicaRequest::Command { stack, command, actor } => {
                json(local.command(&stack, command, &actor).await)
            }
            ReplicaRequest::Preview { stack, reference } => {
                json(local.preview(&stack, &reference).await)
            }
            ReplicaRequest::Runs(query) => json(local.runs(&query).await),
            ReplicaRequest::StacksWithRuns => json(local.stacks_with_runs().await),
            ReplicaRequest::Keep { stack, request, actor } => {
                json(reconciler.keep(&stack, request, &actor, Some(&fleet)).await)
            }
            ReplicaRequest::ReviewEdits(edits) => json(reconciler.review_edits(&edits).await),
            ReplicaRequest::CloudRecords(records) => json(local.take_cloud_records(&records).await),
            ReplicaRequest::Pushed(urls) => json(Ok(local.notify_push(&urls).await)),
        }
    });
    Json(answered.await.unwrap_or_default())
}
