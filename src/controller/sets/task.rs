//! The task that looks after one `StackSet`, on the replica whose shard its name falls in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::children::Children;
use super::object::{Findings, SetObject, SetStatus};
use crate::controller::Shared;
use crate::controller::calls::{Fault, Outcome, call};
use crate::controller::inputs::Inputs;
use crate::controller::object::Stack;
use crate::discover::{Scanner, StackSet};
use crate::reconcile::Problem;
use crate::stack::{Phase, Platform, StackSpec};
use crate::sync::lock;

/// How often it looks at what is in memory: the shard, and the phases of its Stacks.
const TICK: Duration = Duration::from_secs(1);
/// How often it asks the API server, to mend edited Stacks and to read credentials again.
const RESYNC: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

struct SetTask {
    shared: Arc<Shared>,
    key: String,
    news: Arc<Notify>,
    scanner: Option<Scanner>,
    /// Of the last pass, with the generation that it was for.
    findings: Option<(i64, Findings)>,
    next_pass: Instant,
    last_pass: Instant,
    written: Option<SetStatus>,
}

impl Drop for SetTask {
    fn drop(&mut self) {
        self.shared.reconciler.count_discovered(&self.key, None);
    }
}

pub async fn run(shared: Arc<Shared>, object: watch::Receiver<SetObject>) {
    let now = Instant::now();
    let mut task = SetTask {
        shared,
        key: object.borrow().key(),
        news: Arc::default(),
        scanner: None,
        findings: None,
        next_pass: now,
        last_pass: now,
        written: None,
    };
    loop {
        let set = object.borrow().clone();
        if let Err(fault) = task.step(&set).await {
            tracing::warn!(set = task.key, "{fault}");
            tokio::time::sleep(RETRY).await;
        }
        if tokio::time::timeout(TICK, task.news.notified()).await.is_ok() {
            task.next_pass = Instant::now();
        }
    }
}

impl SetTask {
    async fn step(&mut self, set: &SetObject) -> Outcome {
        if lock(&self.shared.standing).term_for(&self.key).is_none() {
            self.scanner = None;
            self.findings = None;
            self.written = None;
            self.shared.reconciler.count_discovered(&self.key, None);
            return Ok(());
        }
        let generation = set.metadata.generation.unwrap_or_default();
        let is_new = self.findings.as_ref().is_some_and(|(of, _)| *of != generation);
        let has_lost_one =
            self.last_pass.elapsed() > RETRY && self.stacks(set).any(|it| it.is_none());
        let is_unstarted = self.scanner.is_none() && self.findings.is_none();
        if is_new || is_unstarted || has_lost_one || Instant::now() >= self.next_pass {
            let findings = match self.pass(set).await {
                Err(Fault::Refused(problem)) => {
                    let stacks = Children::list(&self.shared, set).await?.names();
                    Some(Findings {
                        stacks,
                        problems: vec![problem],
                        revision: None,
                        child_modules: self.child_modules(set),
                    })
                }
                other => other?,
            };
            let has_problem = findings.as_ref().is_some_and(|it| !it.problems.is_empty());
            self.findings = findings.map(|findings| (generation, findings));
            self.last_pass = Instant::now();
            // Nothing else tells it that a Flux source has a new artifact.
            let follows_flux = self.scanner.iter().any(|it| it.set.spec.source.flux.is_some());
            self.next_pass =
                self.last_pass + if has_problem || follows_flux { RETRY } else { RESYNC };
        }
        self.report(set).await
    }

    fn child_modules(&self, set: &SetObject) -> BTreeSet<String> {
        let known = self.findings.iter().flat_map(|(_, findings)| findings.child_modules.clone());
        known.chain(set.status().child_modules).collect()
    }

    /// Its Stacks as the watch has them.
    fn stacks(&self, set: &SetObject) -> impl Iterator<Item = Option<Arc<Stack>>> {
        let names = self.findings.iter().flat_map(|(_, findings)| &findings.stacks);
        names.map(|name| self.shared.directory.get(&format!("{}/{name}", set.namespace())))
    }

    /// None until the source has been read, or has failed.
    async fn pass(&mut self, set: &SetObject) -> Outcome<Option<Findings>> {
        let outcome = self.scanner_for(set).await?.outcome();
        let Some((scan, revision)) = outcome.scan else {
            return outcome.error.map_or(Ok(None), |error| Err(Fault::Refused(error)));
        };
        let mut children = Children::list(&self.shared, set).await?;
        let mut problems: Vec<_> = outcome.error.into_iter().chain(scan.problems.clone()).collect();
        let child_modules = &self.child_modules(set) | &scan.child_modules;
        problems.extend(children.make_equal_to(&scan, &child_modules).await?);
        Ok(Some(Findings {
            revision: Some(revision),
            stacks: children.names(),
            problems,
            child_modules,
        }))
    }

    async fn scanner_for(&mut self, object: &SetObject) -> Outcome<&Scanner> {
        let Shared { client, settings, reconciler, .. } = &*self.shared;
        let invalid = |problem| Fault::Refused(format!("spec.{problem}"));
        let spec = object.spec().map_err(invalid)?;
        let tree =
            Stack::unsaved(object.namespace(), object.name(), StackSpec::new(spec.source.clone()));
        let set = StackSet::new(
            spec,
            Default::default(),
            Platform::Kubernetes,
            reconciler.default_mode(),
        );
        let set = set.map_err(invalid)?;

        let mut inputs = Inputs::default();
        inputs.refresh(client, &tree).await?;
        let tree = inputs.define(&tree, None, client, &settings.confinement);
        if let Some(Problem::Failed(problem)) = tree.resolved.problem {
            return Err(Fault::Refused(problem));
        }
        let source = reconciler.source_of_set(&tree);
        self.scanner.take_if(|scanner| *scanner.set != set || scanner.source != source);
        Ok(self
            .scanner
            .get_or_insert_with(|| reconciler.start_scanner(set, source, self.news.clone())))
    }

    async fn report(&mut self, set: &SetObject) -> Outcome {
        let Some((generation, findings)) = &self.findings else { return Ok(()) };
        let counts = (findings.stacks.len(), findings.problems.len());
        self.shared.reconciler.count_discovered(&self.key, Some(counts));
        let stacks = self.stacks(set).flatten();
        let in_sync = stacks.filter(|stack| stack.status.stack.phase == Phase::InSync).count();
        let before = self.written.take().unwrap_or_else(|| set.status());
        let status = before.next(*generation, findings, in_sync, Timestamp::now());
        if status != before {
            // The test keeps it from a later set of the same name.
            let patch = serde_json::from_value(json!([
                {"op": "test", "path": "/metadata/uid", "value": set.uid()},
                {"op": "add", "path": "/status", "value": status},
            ]));
            let patch =
                Patch::<()>::Json(patch.map_err(|error| Fault::Refused(error.to_string()))?);
            let api = Api::<SetObject>::namespaced(self.shared.client.clone(), set.namespace());
            let how = PatchParams::default();
            call("write the StackSet's status", api.patch_status(set.name(), &how, &patch)).await?;
        }
        self.written = Some(status);
        Ok(())
    }
}
