//! Reads a stack's objects once, and then plans edits of its files against what was read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::JobContext;
use crate::address::InstanceAddress;
use crate::backend::{BackendError, Holder, Store};
use crate::disk::{resolve, write_private};
use crate::engine::{Engine, Plan, PlanOptions, Query};
use crate::keep::{FileEdit, Planner, Reason};
use crate::reconcile::cycle::{CycleError, Loader, StartedEngine};
use crate::reconcile::loader::Location;
use crate::reconcile::report::Scrubber;
use crate::reconcile::trial::ScratchDir;
use crate::reconcile::{Problem, Refusal};
use crate::state::State;
use crate::value::Value;

pub struct Loaded {
    revision: String,
    store: Store,
    state: State,
    started: StartedEngine,
}

/// A stack's configuration and objects as they were just read.
pub struct StackReading {
    pub engine: Arc<Engine>,
    /// The plan that has read the objects.
    pub plan: Plan,
    /// A plan of the unedited files against the objects as they were read. The plan of each edit is
    /// compared with this one.
    pub reference: Plan,
    pub location: Location,
    pub revision: String,
    /// The options for later plans, which read no object.
    options: PlanOptions,
    queries: HashMap<Query, Option<Value>>,
}

impl JobContext<'_> {
    pub(super) async fn read(&mut self) -> Result<StackReading, Refusal> {
        let loaded = self.load_newest().await?;
        let mut reading = self.plan(loaded).await;
        if let Err(error) = &reading
            && self.loader.check_out_more_after(error).await
        {
            let loaded = self.load_newest().await?;
            reading = self.plan(loaded).await;
        }
        reading.map_err(|error| self.refusal(error))
    }

    /// Loads the stack, and refuses if the source may have newer files.
    async fn load_newest(&mut self) -> Result<Loaded, Refusal> {
        let loaded = self.load().await.map_err(|error| self.refusal(error))?;
        // An edit of outdated files cannot be proved against what other stacks read by now.
        if let Some(why) = self.loader.source().and_then(|source| source.error) {
            return Err(self.refusal(CycleError::Inputs(why)));
        }
        if self.loader.is_fetch_overdue() {
            let why = "the stack's source has not answered in time, so its files may be outdated";
            return Err(Refusal::Unavailable(why.into()));
        }
        Ok(loaded)
    }

    pub(super) fn refusal(&self, error: CycleError) -> Refusal {
        let message = self.describe(&error);
        match error {
            CycleError::Backend(_) | CycleError::StateMoved | CycleError::Interrupted => {
                Refusal::Unavailable(message)
            }
            _ => Refusal::Failed(format!("the stack's newest files cannot be planned: {message}")),
        }
    }

    fn describe(&self, error: &CycleError) -> String {
        let scrubber = Scrubber { of_inputs: self.loader.secrets(), engine: self.loader.engine() };
        match error {
            CycleError::Configuration(errors) => scrubber.failure(errors).message,
            error => scrubber.scrub(&error.to_string()),
        }
    }

    /// Loads the stack's newest files, and reads no object.
    pub(super) async fn load(&mut self) -> Result<Loaded, CycleError> {
        let stack = self.stack.clone();
        stack.spec.validate(stack.resolved.platform)?;
        if let Some(Problem::Failed(message) | Problem::Blocked(message)) = &stack.resolved.problem
        {
            return Err(CycleError::Inputs(message.clone()));
        }
        let source = self.loader.read_source(true).await?;
        let upstreams = self.shared.upstreams(&stack, &source, Instant::now());
        let upstreams = upstreams.map_err(CycleError::Dependency)?;
        let store = self.loader.open(&upstreams.outputs, false).await?.store;
        let state = store.read().await?.unwrap_or_default();
        let started = self.loader.start(&state).await?;
        Ok(Loaded { revision: source.revision, store, state, started })
    }

    pub(super) async fn plan(&mut self, loaded: Loaded) -> Result<StackReading, CycleError> {
        let Loaded { revision, store, state, started } = loaded;
        let engine = started.engine;

        let rules = self.stack.spec.ignore_drift.clone();
        let ignored = move |address: &InstanceAddress| {
            let rules = rules.iter().filter(|rule| rule.pattern.matches(address));
            rules.flat_map(|rule| &rule.attributes).map(|path| path.0.clone()).collect::<Vec<_>>()
        };
        let options = PlanOptions {
            ignore: Some(Arc::new(ignored)),
            tolerate_failed_reads: true,
            time: Some(jiff::Timestamp::now()),
            ..PlanOptions::default()
        };
        let plan = engine.plan(&state, &options, &self.control).await;
        if let Ok(plan) = &plan {
            self.loader.track_plans(&[plan]).await?;
        }
        // Changes made by someone else's running apply are not drift, and can make a plan fail.
        if let Holder::Somebody(holder) = store.holder().await? {
            return Err(BackendError::Locked(holder).into());
        }
        if store.read().await?.unwrap_or_default().serial != state.serial {
            return Err(CycleError::StateMoved);
        }
        let plan = plan.map_err(CycleError::Configuration)?;

        let explain = Some(started.explain);
        let options = PlanOptions { skip_refresh: true, check: true, explain, ..options };
        let reference = engine.plan(&plan.prior, &options, &self.control).await;
        let reference = reference.map_err(CycleError::Configuration)?;
        self.loader.track_plans(&[&plan, &reference]).await?;
        let queries = self.queries(&engine, &plan).await?;
        let location = self.loader.location()?;
        Ok(StackReading { engine, plan, reference, location, revision, options, queries })
    }

    async fn queries(
        &self,
        engine: &Engine,
        plan: &Plan,
    ) -> Result<HashMap<Query, Option<Value>>, CycleError> {
        let evaluation = Box::pin(engine.evaluation(&plan.prior, plan.timestamp, &self.control));
        Ok(evaluation.await.map_err(CycleError::Configuration)?.queries())
    }
}

pub struct EditPlanner<'a> {
    pub context: &'a JobContext<'a>,
    pub reading: &'a StackReading,
}

#[async_trait]
impl Planner for EditPlanner<'_> {
    async fn plan(&self, edits: &[FileEdit]) -> Result<Plan, Reason> {
        let Self { context, reading } = self;
        let rejected = |error: CycleError| Reason::Rejected(context.describe(&error));
        let failed = |error: &dyn std::fmt::Display| Reason::Rejected(error.to_string());
        let scratch =
            ScratchDir::new(&context.shared.options.data_dir).map_err(|it| failed(&it))?;
        let mut edited = BTreeMap::new();
        for (number, edit) in edits.iter().enumerate() {
            let original = resolve(&reading.location.top.join(&edit.path));
            let content = std::fs::read_to_string(&original).ok().and_then(|it| edit.apply(&it));
            let content = content.ok_or_else(|| failed(&format!("{} has changed", edit.path)))?;
            let copy = scratch.as_ref().join(number.to_string());
            write_private(&copy, content.as_bytes()).map_err(|it| failed(&it))?;
            edited.insert(original, copy);
        }
        let state = &reading.plan.prior;
        let (engine, _) = context.loader.load_edited(edited, state).await.map_err(rejected)?;

        // Whoever caused the drift chose the value. It must not reach a provider's configuration,
        // or a program that a data source runs, before a person has merged it.
        let queries = context.queries(&engine, &reading.plan).await.map_err(rejected)?;
        let is_new =
            |(query, arguments): &(&Query, _)| reading.queries.get(*query) != Some(*arguments);
        let changed = queries.iter().filter(is_new).map(|(query, _)| match query {
            Query::Provider(address) => address.to_string(),
            Query::Read(address) => address.to_string(),
        });
        if let Some(block) = changed.min() {
            return Err(Reason::ChangesSetting(block));
        }
        let plan = engine.plan(state, &reading.options, &context.control).await;
        plan.map_err(|errors| rejected(CycleError::Configuration(errors)))
    }
}
