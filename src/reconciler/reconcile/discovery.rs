//! What discovery needs from the reconciler: sources to scan, a way to rename a stack, and metrics.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use super::records::{RecordCell, RecordFailure, home};
use super::{Definition, Reconciler, loader};
use crate::discover::{Scanner, StackSet};
use crate::source::{CheckoutScope, SourceOptions};
use crate::stack::{Mode, Transition};
use crate::sync::lock;

/// Why a stack cannot take over the record and the state that it had under another name.
#[derive(Debug, thiserror::Error)]
pub enum TakeOverError {
    #[error(
        "its directory has moved from that of the stack {old}, but an earlier stack {new} has \
         left its data in {}; move that away to go on with the state of {old}, or move {} away \
         to go on with the earlier one",
        to.display(),
        from.display()
    )]
    DataInTheWay { old: String, new: String, from: PathBuf, to: PathBuf },
    #[error(transparent)]
    Record(#[from] RecordFailure),
    #[error("cannot move {}: {cause}", from.display())]
    Move { from: PathBuf, cause: io::Error },
}

impl Reconciler {
    /// The options for reading the source of a stack set. `tree` must have the set's source, and a
    /// name that no other set has.
    pub fn source_of_set(&self, tree: &Definition) -> SourceOptions {
        let options = &self.0.options;
        let directory = format!("{:.32}", hex::encode(Sha256::digest(&tree.name)));
        SourceOptions {
            origin: loader::origin(tree),
            home: options.data_dir.join("discovery").join(directory),
            env: options.env.clone(),
            confined: tree.resolved.confinement.is_some(),
            extent: CheckoutScope::Configuration,
        }
    }

    pub fn start_scanner(
        &self,
        set: StackSet,
        source: SourceOptions,
        news: Arc<Notify>,
    ) -> Scanner {
        Scanner::start(set, source, self.0.sources.clone(), news)
    }

    /// The mode of stacks that do not set one.
    pub fn default_mode(&self) -> Mode {
        self.0.options.mode
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.options.data_dir.clone()
    }

    pub fn has_record(&self, stack: &str) -> bool {
        home(&self.0.options.data_dir, stack).join("record.json").exists()
    }

    /// Stops the stack `old`, and moves its record and the state in its data directory to the next
    /// stack named `new`, whose next plan is then a first plan. Safe to repeat.
    pub async fn take_over(&self, old: &str, new: &str) -> Result<(), TakeOverError> {
        self.remove(old).await;
        self.remove(new).await;
        let data_dir = &self.0.options.data_dir;
        let from = home(data_dir, old);
        let to = home(data_dir, new);
        if !from.exists() {
            return Ok(());
        }
        if from != to && ["record.json", "state"].iter().any(|kept| to.join(kept).exists()) {
            return Err(TakeOverError::DataInTheWay {
                old: old.to_owned(),
                new: new.to_owned(),
                from,
                to,
            });
        }
        let record = RecordCell::new(old, self.0.records.clone());
        record.advance(Transition::Moved).await?;
        if from == to {
            return Ok(());
        }
        let moved = crate::disk::if_present(std::fs::remove_dir_all(&to))
            .and_then(|_| std::fs::rename(&from, &to));
        moved.map_err(|cause| TakeOverError::Move { from, cause })
    }

    pub fn set_has_unscanned_sets(&self, has_any: bool) {
        self.0.has_unscanned_sets.store(has_any, std::sync::atomic::Ordering::SeqCst);
    }

    /// Updates the metrics with a set's numbers of stacks and errors. `None` means that the set is
    /// gone.
    pub fn count_discovered(&self, set: &str, stacks_and_errors: Option<(usize, usize)>) {
        let metrics = &self.0.metrics;
        let mut sets = lock(&metrics.sets);
        match stacks_and_errors {
            Some(counts) => sets.insert(set.to_owned(), counts),
            None => sets.remove(set),
        };
        metrics.discovered.set(sets.values().map(|(stacks, _)| *stacks as i64).sum());
        metrics.discovery_errors.set(sets.values().map(|(_, errors)| *errors as i64).sum());
    }
}
