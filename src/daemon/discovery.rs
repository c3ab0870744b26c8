//! Keeps the reconciler's stacks equal to the listed stacks plus the discovered stacks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::file_error;
use crate::diagnostic::Diagnostic;
use crate::discover::{Candidate, KnownStack, ResolvedStack, Scanner, StackSet, resolve};
use crate::disk::{if_present, write_private};
use crate::paths::shortest;
use crate::reconcile::{Definition, Problem, Reconciler};
use crate::stack::{StackSpec, origin_digest};

const VERSION: u32 = 1;

/// The contents of `discovered.json` in the data directory. It lets a stack's move be noticed
/// across a restart.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Index {
    version: u32,
    stacks: Vec<KnownStack>,
    /// The directories that are or have been child modules.
    child_modules: BTreeSet<String>,
}

pub struct Discovery {
    reconciler: Reconciler,
    /// The directory against which the sets' relative paths are resolved.
    base: PathBuf,
    listed: Vec<Definition>,
    scanners: Vec<Scanner>,
    scan_finished: Arc<Notify>,
    index: Index,
    /// The discovered stacks that were last given to the reconciler, by the scope of their set.
    running: BTreeMap<String, Vec<Definition>>,
    problems: Vec<String>,
}

impl Discovery {
    pub fn new(reconciler: &Reconciler) -> Result<Self, Diagnostic> {
        let path = index_path(reconciler);
        let bytes = if_present(std::fs::read(&path)).map_err(|e| file_error("read", &path, e))?;
        let index = match bytes.map(|bytes| serde_json::from_slice(&bytes)) {
            None => Index { version: VERSION, stacks: Vec::new(), child_modules: BTreeSet::new() },
            Some(Ok(index @ Index { version: VERSION, .. })) => index,
            Some(_) => {
                let problem = "it is damaged, or from a newer undrift; remove it";
                return Err(file_error("read", &path, problem));
            }
        };
        Ok(Self {
            reconciler: reconciler.clone(),
            base: PathBuf::new(),
            listed: Vec::new(),
            scanners: Vec::new(),
            scan_finished: Arc::default(),
            index,
            running: BTreeMap::new(),
            problems: Vec::new(),
        })
    }

    /// Replaces the listed stacks and the sets. A set that has not changed keeps its scanner. The
    /// reconciler sees no change until [`Self::apply`] is called.
    pub fn configure(&mut self, listed: Vec<Definition>, sets: Vec<StackSet>, base: PathBuf) {
        let mut old: Vec<_> = std::mem::take(&mut self.scanners).into_iter().map(Some).collect();
        for (index, set) in sets.into_iter().enumerate() {
            let name = format!("{index} {}", set.scope());
            let tree = Definition::new(name, StackSpec::new(set.spec.source.clone()), base.clone());
            let source = self.reconciler.source_of_set(&tree);
            let before = old.get_mut(index).and_then(Option::take);
            let scanner = match before.filter(|it| *it.set == set && it.source == source) {
                Some(scanner) => scanner,
                None => self.reconciler.start_scanner(set, source, self.scan_finished.clone()),
            };
            self.scanners.push(scanner);
        }
        self.listed = listed;
        self.base = base;
    }

    pub async fn first_scans(&self) {
        join_all(self.scanners.iter().map(Scanner::first_outcome)).await;
    }

    /// Waits until a scan finishes. Safe to cancel.
    pub async fn scanned(&self) {
        self.scan_finished.notified().await;
    }

    /// The problems that keep a set, or one of its directories, from running, as of the last
    /// [`Self::apply`].
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Gives the reconciler the listed stacks and the stacks of the latest scans.
    pub async fn apply(&mut self) {
        let mut problems = Vec::new();
        let mut candidates = Vec::new();
        // Until a set has been scanned, the stacks that it had stay as they are.
        let mut unscanned = BTreeSet::new();
        let mut child_modules = self.index.child_modules.clone();
        for (index, scanner) in self.scanners.iter().enumerate() {
            let outcome = scanner.outcome();
            let scan_problems = outcome.scan.iter().flat_map(|(scan, _)| &scan.problems);
            let all = outcome.error.iter().chain(scan_problems);
            problems.extend(all.map(|problem| format!("discover[{index}]: {problem}")));
            match outcome.scan {
                Some((scan, _)) => {
                    candidates.extend(scan.candidates.iter().cloned());
                    child_modules.extend(scan.child_modules.iter().cloned());
                }
                None => {
                    unscanned.insert(scanner.set.scope());
                }
            }
        }
        candidates.retain(|it| !unscanned.contains(&it.scope));
        let candidates = self.unlisted(candidates.into_iter(), &mut problems);
        let (mut known, compared): (Vec<_>, Vec<_>) =
            self.index.stacks.iter().cloned().partition(|it| unscanned.contains(&it.scope));
        let (settled, nameless) = resolve(candidates, &compared, &child_modules);
        problems.extend(nameless);

        self.running.retain(|scope, _| unscanned.contains(scope));
        let mut errors = problems.len();
        // The stacks of a removed set may yet turn up in a set that has not been scanned, so they
        // are remembered.
        if !unscanned.is_empty() {
            let scopes: BTreeSet<_> = self.scanners.iter().map(|it| it.set.scope()).collect();
            let is_taken = |old: &KnownStack| {
                let name = Some(&old.name);
                settled.iter().any(|it| it.stack.name == old.name || it.moved_from.as_ref() == name)
            };
            let orphans = compared.iter().filter(|it| !scopes.contains(&it.scope) && !is_taken(it));
            known.extend(orphans.cloned());
        }
        for mut settled in settled {
            self.take_over_data(&mut settled, &compared).await;
            let ResolvedStack { stack, conflict, known: remembered, .. } = settled;
            known.extend(remembered);
            errors += usize::from(conflict.is_some());
            let scope = stack.scope;
            let mut definition = Definition::new(stack.name, stack.spec, self.base.clone());
            definition.resolved.problem = conflict.map(Problem::Failed);
            self.running.entry(scope).or_default().push(definition);
        }
        let index = Index { version: VERSION, stacks: known, child_modules };
        if let Err(error) = self.save_index(index) {
            problems.push(error.to_string());
        }

        let discovered: Vec<_> = self.running.values().flatten().cloned().collect();
        self.reconciler.count_discovered("", Some((discovered.len(), errors)));
        // The flag is set around the update, so that no listing of unmanaged objects takes the
        // stacks for complete before they are all there.
        self.reconciler.set_has_unscanned_sets(true);
        self.reconciler.set_all(discovered.into_iter().chain(self.listed.clone()).collect());
        self.reconciler.set_has_unscanned_sets(!unscanned.is_empty());
        for problem in problems.iter().filter(|it| !self.problems.contains(it)) {
            tracing::warn!("{problem}");
        }
        self.problems = problems;
    }

    /// Gives a moved stack the data stored under its former name. A new stack that finds data under
    /// its own name must have it reviewed.
    async fn take_over_data(&self, settled: &mut ResolvedStack, known: &[KnownStack]) {
        let name = settled.stack.name.clone();
        let old = match &settled.moved_from {
            Some(old) => {
                tracing::info!(stack = name, "it goes on from the stack {old}");
                old.clone()
            }
            None if settled.is_new
                && settled.conflict.is_none()
                && self.reconciler.has_record(&name) =>
            {
                settled.require_review();
                name.clone()
            }
            None => return,
        };
        if let Err(problem) = self.reconciler.take_over(&old, &name).await {
            // Keep the old entry, so that the takeover is retried after the next scan.
            settled.known = known.iter().find(|it| it.name == old).cloned();
            settled.conflict = Some(problem.to_string());
        }
    }

    /// Drops each candidate whose directory a listed stack already has. A candidate that only
    /// shares a listed stack's name is dropped with a problem.
    fn unlisted(
        &self,
        candidates: impl Iterator<Item = Candidate>,
        problems: &mut Vec<String>,
    ) -> Vec<Candidate> {
        let source_key = |spec: &StackSpec| match &spec.source.path {
            Some(path) => Some(shortest(&self.base.join(path)).display().to_string()),
            None => origin_digest(&StackSpec::new(spec.source.clone())),
        };
        let listed_sources: BTreeSet<_> =
            self.listed.iter().map(|it| source_key(&it.spec)).collect();
        let mut unlisted = Vec::new();
        for candidate in candidates.filter(|it| !listed_sources.contains(&source_key(&it.spec))) {
            if self.listed.iter().any(|it| it.name == candidate.name) {
                let Candidate { name, path, .. } = candidate;
                problems.push(format!(
                    "{path} would be named {name}, as a listed stack is; set a prefix"
                ));
            } else {
                unlisted.push(candidate);
            }
        }
        unlisted
    }

    fn save_index(&mut self, index: Index) -> Result<(), Diagnostic> {
        if index == self.index {
            return Ok(());
        }
        self.index = index;
        let path = index_path(&self.reconciler);
        let bytes = serde_json::to_vec(&self.index);
        let written = bytes.map_err(Into::into).and_then(|bytes| write_private(&path, &bytes));
        written.map_err(|error| file_error("write", &path, error))
    }
}

fn index_path(reconciler: &Reconciler) -> PathBuf {
    reconciler.data_dir().join("discovered.json")
}
