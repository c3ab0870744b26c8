//! The task that looks after one `StackSet`, on the replica whose shard its name falls in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Api;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::children::Children;
use super::object::{SetObject, SetStatus, SyncResult};
use crate::controller::api::{ApiError, ApiResult, replace_status};
use crate::controller::context::Context;
use crate::controller::inputs::Inputs;
use crate::controller::object::Stack;
use crate::discover::{Scanner, StackSet};
use crate::reconcile::Problem;
use crate::stack::{Phase, Platform, StackSpec};
use crate::sync::lock;

/// How often the task looks at what is in memory: the shard, and the phases of the set's Stacks.
const TICK: Duration = Duration::from_secs(1);
/// How often the task asks the API server, to mend edited Stacks and to read credentials again.
const RESYNC: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

struct SetTask {
    context: Arc<Context>,
    key: String,
    scanned: Arc<Notify>,
    scanner: Option<Scanner>,
    /// The result of the last sync, with the set's generation at that time.
    last_result: Option<(i64, SyncResult)>,
    next_sync: Instant,
    last_sync: Instant,
    written: Option<SetStatus>,
}

impl Drop for SetTask {
    fn drop(&mut self) {
        self.context.reconciler.count_discovered(&self.key, None);
    }
}

pub async fn run(context: Arc<Context>, object: watch::Receiver<SetObject>) {
    let now = Instant::now();
    let mut task = SetTask {
        context,
        key: object.borrow().key(),
        scanned: Arc::default(),
        scanner: None,
        last_result: None,
        next_sync: now,
        last_sync: now,
        written: None,
    };
    loop {
        let set = object.borrow().clone();
        if let Err(error) = task.step(&set).await {
            tracing::warn!(set = task.key, "{error}");
            tokio::time::sleep(RETRY).await;
        }
        if tokio::time::timeout(TICK, task.scanned.notified()).await.is_ok() {
            task.next_sync = Instant::now();
        }
    }
}

impl SetTask {
    async fn step(&mut self, set: &SetObject) -> ApiResult {
        if lock(&self.context.membership).term_for(&self.key).is_none() {
            self.scanner = None;
            self.last_result = None;
            self.written = None;
            self.context.reconciler.count_discovered(&self.key, None);
            return Ok(());
        }
        let generation = set.metadata.generation.unwrap_or_default();
        let is_edited = self.last_result.as_ref().is_some_and(|(of, _)| *of != generation);
        let has_lost_a_stack =
            self.last_sync.elapsed() > RETRY && self.stacks(set).any(|it| it.is_none());
        let is_unstarted = self.scanner.is_none() && self.last_result.is_none();
        if is_edited || is_unstarted || has_lost_a_stack || Instant::now() >= self.next_sync {
            let result = match self.sync_stacks(set).await {
                Err(ApiError::Refused(problem)) => {
                    let stacks = Children::list(&self.context, set).await?.names();
                    Some(SyncResult {
                        stacks,
                        problems: vec![problem],
                        revision: None,
                        child_modules: self.child_modules(set),
                    })
                }
                other => other?,
            };
            let has_problem = result.as_ref().is_some_and(|it| !it.problems.is_empty());
            self.last_result = result.map(|result| (generation, result));
            self.last_sync = Instant::now();
            // Nothing else tells the task that a Flux source has a new artifact.
            let follows_flux = self.scanner.iter().any(|it| it.set.spec.source.flux.is_some());
            self.next_sync =
                self.last_sync + if has_problem || follows_flux { RETRY } else { RESYNC };
        }
        self.report(set).await
    }

    fn child_modules(&self, set: &SetObject) -> BTreeSet<String> {
        let known = self.last_result.iter().flat_map(|(_, result)| result.child_modules.clone());
        known.chain(set.status().child_modules).collect()
    }

    /// The set's Stacks as the cache has them, with `None` for each that is missing.
    fn stacks(&self, set: &SetObject) -> impl Iterator<Item = Option<Arc<Stack>>> {
        let names = self.last_result.iter().flat_map(|(_, result)| &result.stacks);
        names.map(|name| self.context.cache.get(&format!("{}/{name}", set.namespace())))
    }

    /// Returns `None` until the source has been read, or has failed.
    async fn sync_stacks(&mut self, set: &SetObject) -> ApiResult<Option<SyncResult>> {
        let outcome = self.scanner_for(set).await?.outcome();
        let Some((scan, revision)) = outcome.scan else {
            return outcome.error.map_or(Ok(None), |error| Err(ApiError::Refused(error)));
        };
        let mut children = Children::list(&self.context, set).await?;
        let mut problems: Vec<_> = outcome.error.into_iter().chain(scan.problems.clone()).collect();
        let child_modules = &self.child_modules(set) | &scan.child_modules;
        problems.extend(children.make_equal_to(&scan, &child_modules).await?);
        Ok(Some(SyncResult {
            revision: Some(revision),
            stacks: children.names(),
            problems,
            child_modules,
        }))
    }

    async fn scanner_for(&mut self, object: &SetObject) -> ApiResult<&Scanner> {
        let Context { client, settings, reconciler, .. } = &*self.context;
        let invalid = |problem| ApiError::Refused(format!("spec.{problem}"));
        let spec = object.spec().map_err(|error| invalid(error.to_string()))?;
        let tree =
            Stack::unsaved(object.namespace(), object.name(), StackSpec::new(spec.source.clone()));
        let set = StackSet::new(
            spec,
            Default::default(),
            Platform::Kubernetes,
            reconciler.default_mode(),
        );
        let set = set.map_err(|error| invalid(error.to_string()))?;

        let mut inputs = Inputs::default();
        inputs.refresh(client, &tree).await?;
        let tree = inputs.define(&tree, None, client, &settings.confinement);
        if let Some(Problem::Failed(problem)) = tree.resolved.problem {
            return Err(ApiError::Refused(problem));
        }
        let source = reconciler.source_of_set(&tree);
        self.scanner.take_if(|scanner| *scanner.set != set || scanner.source != source);
        Ok(self
            .scanner
            .get_or_insert_with(|| reconciler.start_scanner(set, source, self.scanned.clone())))
    }

    async fn report(&mut self, set: &SetObject) -> ApiResult {
        let Some((generation, result)) = &self.last_result else { return Ok(()) };
        let counts = (result.stacks.len(), result.problems.len());
        self.context.reconciler.count_discovered(&self.key, Some(counts));
        let stacks = self.stacks(set).flatten();
        let in_sync = stacks.filter(|stack| stack.status.stack.phase == Phase::InSync).count();
        let before = self.written.take().unwrap_or_else(|| set.status());
        let status = before.next(*generation, result, in_sync, Timestamp::now());
        if status != before {
            let api = Api::<SetObject>::namespaced(self.context.client.clone(), set.namespace());
            let purpose = "write the StackSet's status";
            replace_status(purpose, &api, set.name(), set.uid(), &status).await?;
        }
        self.written = Some(status);
        Ok(())
    }
}
