//! Scans one set's source, and scans it again whenever it changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::candidates::{Scan, scan};
use super::error::ScanError;
use super::options::ScanOptions;
use super::set::StackSet;
use crate::disk::create_private_dir;
use crate::source::{Source, SourceOptions, Sources};

/// The time between scans when no change is noticed, for a source that could not be read or
/// watched.
const RESCAN_INTERVAL: Duration = Duration::from_secs(300);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// The latest results of a scanner.
#[derive(Clone, Default)]
pub struct Outcome {
    /// The last successful scan and its revision. It outlasts errors, so that a failing source
    /// removes no stack.
    pub scan: Option<(Arc<Scan>, String)>,
    /// Why `scan` may not reflect the newest files.
    pub error: Option<String>,
}

/// A task that scans one set's source, until it is dropped.
pub struct Scanner {
    pub set: Arc<StackSet>,
    pub source: SourceOptions,
    outcome: watch::Receiver<Outcome>,
    _task: AbortOnDropHandle<()>,
}

impl Scanner {
    /// Starts the task, which notifies `on_scan` after each scan.
    pub fn start(
        set: StackSet,
        source: SourceOptions,
        sources: Sources,
        on_scan: Arc<Notify>,
    ) -> Self {
        let set = Arc::new(set);
        let (sender, outcome) = watch::channel(Outcome::default());
        let task = scan_continuously(set.clone(), source.clone(), sources, sender, on_scan);
        Self { set, source, outcome, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.borrow().clone()
    }

    /// Returns once the first scan has succeeded or failed.
    pub async fn first_outcome(&self) {
        let mut outcome = self.outcome.clone();
        // An error means that the task has ended, so there is nothing to wait for.
        let _ = outcome.wait_for(|it| it.scan.is_some() || it.error.is_some()).await;
    }
}

async fn scan_continuously(
    set: Arc<StackSet>,
    options: SourceOptions,
    sources: Sources,
    outcome: watch::Sender<Outcome>,
    on_scan: Arc<Notify>,
) {
    let fail = |error: ScanError| {
        outcome.send_modify(|outcome| outcome.error = Some(error.to_string()));
        on_scan.notify_one();
    };
    let source = match open_source(&sources, &options) {
        Ok(source) => source,
        Err(error) => return fail(error),
    };
    let mut last: Option<Arc<Scan>> = None;
    loop {
        let pause = match scan_source(&set, &source, &options).await {
            Ok(SourceScan { mut scan, revision, stale }) => {
                let earlier = last.iter().flat_map(|last| &last.candidates);
                let is_found = |name: &String| scan.candidates.iter().any(|it| it.name == *name);
                let missed =
                    earlier.filter(|it| scan.may_have_missed(&it.path) && !is_found(&it.name));
                let missed: Vec<_> = missed.cloned().collect();
                scan.candidates.extend(missed);
                let scan = Arc::new(scan);
                // A write to a directory before it was watched raised no event, so a scan that
                // finds new directories is repeated at once.
                let is_watched = last.as_ref().is_some_and(|last| {
                    scan.others.is_subset(&last.others) && scan.modules.is_subset(&last.modules)
                });
                last = Some(scan.clone());
                outcome.send_replace(Outcome { scan: Some((scan, revision)), error: stale });
                on_scan.notify_one();
                if is_watched || set.spec.source.path.is_none() {
                    RESCAN_INTERVAL
                } else {
                    Duration::ZERO
                }
            }
            Err(error) => {
                fail(error);
                RETRY_INTERVAL
            }
        };
        let _ = tokio::time::timeout(pause, source.changed()).await;
    }
}

fn open_source(sources: &Sources, options: &SourceOptions) -> Result<Source, ScanError> {
    create_private_dir(&options.home)?;
    Ok(sources.open(options.clone())?)
}

struct SourceScan {
    scan: Scan,
    revision: String,
    /// Why `revision` may not be the newest.
    stale: Option<String>,
}

async fn scan_source(
    set: &Arc<StackSet>,
    source: &Source,
    options: &SourceOptions,
) -> Result<SourceScan, ScanError> {
    let mut snapshot = source.snapshot().await?;
    let is_directory = snapshot.tree.is_none();
    let set = set.clone();
    let env = options.env.clone();
    let is_confined = options.confined;
    let top = snapshot.root.clone();
    let checkout = snapshot.checkout.clone();
    let work =
        move || scan(&set, &ScanOptions { top: &top, checkout: &checkout, env: &env, is_confined });
    let scan = tokio::task::spawn_blocking(work).await??;
    if is_directory {
        source.track(&mut snapshot, &scan.modules, &scan.others).await?;
    }
    Ok(SourceScan { scan, revision: snapshot.revision(), stale: snapshot.stale })
}
