//! Scans one set's source, and again whenever that changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{Scan, ScanOptions, StackSet, scan};
use crate::disk::create_private_dir;
use crate::source::{Source, SourceOptions, Sources};

/// Changes are noticed as they happen. This is for a source that could not be read or watched.
const RESCAN: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);

/// What a scanner knows.
#[derive(Clone, Default)]
pub struct Outcome {
    /// The last that succeeded, and of which revision. A source that fails takes no stack away.
    pub scan: Option<(Arc<Scan>, String)>,
    /// Why that may not be of the newest files.
    pub error: Option<String>,
}

/// Ends its work when it is dropped.
pub struct Scanner {
    pub set: Arc<StackSet>,
    pub source: SourceOptions,
    outcome: watch::Receiver<Outcome>,
    _task: AbortOnDropHandle<()>,
}

impl Scanner {
    /// `news` is told after each scan.
    pub fn start(
        set: StackSet,
        source: SourceOptions,
        sources: Sources,
        news: Arc<Notify>,
    ) -> Self {
        let set = Arc::new(set);
        let (sender, outcome) = watch::channel(Outcome::default());
        let task = follow(set.clone(), source.clone(), sources, sender, news);
        Self { set, source, outcome, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.borrow().clone()
    }

    /// Ends once the first scan has succeeded or failed.
    pub async fn first_outcome(&self) {
        let mut outcome = self.outcome.clone();
        // An error means that the task has ended, and so nothing is to be waited for.
        let _ = outcome.wait_for(|it| it.scan.is_some() || it.error.is_some()).await;
    }
}

async fn follow(
    set: Arc<StackSet>,
    options: SourceOptions,
    sources: Sources,
    outcome: watch::Sender<Outcome>,
    news: Arc<Notify>,
) {
    let fail = |error: String| {
        outcome.send_modify(|outcome| outcome.error = Some(error));
        news.notify_one();
    };
    let opened = create_private_dir(&options.home).map_err(|error| error.to_string());
    let source =
        match opened.and_then(|()| sources.open(options.clone()).map_err(|e| e.to_string())) {
            Ok(source) => source,
            Err(error) => return fail(error),
        };
    let mut last: Option<Arc<Scan>> = None;
    loop {
        let pause = match scan_source(&set, &source, &options).await {
            Ok((mut scan, revision, stale)) => {
                let earlier = last.iter().flat_map(|last| &last.candidates);
                let is_found = |name: &String| scan.candidates.iter().any(|it| it.name == *name);
                let missed =
                    earlier.filter(|it| scan.may_have_missed(&it.path) && !is_found(&it.name));
                let missed: Vec<_> = missed.cloned().collect();
                scan.candidates.extend(missed);
                let scan = Arc::new(scan);
                // What was written in a directory before it was watched has raised no notice.
                let is_watched = last.as_ref().is_some_and(|last| {
                    scan.others.is_subset(&last.others) && scan.modules.is_subset(&last.modules)
                });
                last = Some(scan.clone());
                outcome.send_replace(Outcome { scan: Some((scan, revision)), error: stale });
                news.notify_one();
                if is_watched || set.spec.source.path.is_none() { RESCAN } else { Duration::ZERO }
            }
            Err(error) => {
                fail(error);
                RETRY
            }
        };
        let _ = tokio::time::timeout(pause, source.changed()).await;
    }
}

/// Also gives the revision, and why that may not be the newest.
async fn scan_source(
    set: &Arc<StackSet>,
    source: &Source,
    options: &SourceOptions,
) -> Result<(Scan, String, Option<String>), String> {
    let mut snapshot = source.snapshot().await.map_err(|error| error.to_string())?;
    let is_directory = snapshot.tree.is_none();
    let (set, env, is_confined) = (set.clone(), options.env.clone(), options.confined);
    let (top, checkout) = (snapshot.root.clone(), snapshot.checkout.clone());
    let work =
        move || scan(&set, &ScanOptions { top: &top, checkout: &checkout, env: &env, is_confined });
    let scan = tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())??;
    if is_directory {
        let tracked = source.track(&mut snapshot, &scan.modules, &scan.others).await;
        tracked.map_err(|error| error.to_string())?;
    }
    Ok((scan, snapshot.revision(), snapshot.stale))
}
