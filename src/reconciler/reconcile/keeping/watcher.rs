//! Ends the pauses of a pull request once it is closed, or once the stack has planned its merge.
//!
//! This runs beside the stack's cycles, so a forge that is down delays none of them. The pauses
//! then stay in force.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::git::publisher;
use crate::forge::{ForgeError, PullRequest, PullState};
use crate::reconcile::{Entry, Reconciler, loader};
use crate::source::Origin;

pub async fn watch_pull_requests(reconciler: Reconciler, entry: Arc<Entry>) {
    let mut last_error = None;
    loop {
        let cycle_ended = entry.keeping.cycle_ended.notified();
        match poll_interval(&entry) {
            Some(interval) => drop(timeout(interval, cycle_ended).await),
            None => cycle_ended.await,
        }
        if reconciler.active(&entry.name).is_err() {
            continue;
        }
        let mut error = None;
        for url in awaited_pull_requests(&entry) {
            error = check_pull_request(&reconciler, &entry, &url).await.err().or(error);
        }
        if error != last_error
            && let Some(error) = &error
        {
            tracing::warn!(stack = entry.name, "its pauses for a pull request stay: {error}");
        }
        last_error = error;
    }
}

/// The URLs of the pull requests that the stack has pauses for.
fn awaited_pull_requests(entry: &Entry) -> BTreeSet<String> {
    entry.peek(|view| view.status.pauses.iter().filter_map(|it| it.pull_request.clone()).collect())
}

/// `None` if the stack has no pull request to wait for.
fn poll_interval(entry: &Entry) -> Option<Duration> {
    if awaited_pull_requests(entry).is_empty() {
        return None;
    }
    let Origin::Git(origin) = loader::origin(&entry.definition()) else { return None };
    Some(origin.interval)
}

async fn check_pull_request(
    reconciler: &Reconciler,
    entry: &Entry,
    url: &str,
) -> Result<(), ForgeError> {
    let elsewhere = || ForgeError::Settings(format!("no longer names the repository of {url}"));
    let forge = reconciler.forge_of(&entry.definition())?.ok_or_else(elsewhere)?;
    let number = url.rsplit('/').next().and_then(|it| it.parse().ok()).ok_or_else(elsewhere)?;
    let pull = forge.pull_request(number).await?;
    if pull.url != url {
        return Err(elsewhere());
    }
    let why = match pull.state {
        PullState::Closed => "its pull request was closed",
        PullState::Merged if has_planned(reconciler, entry, &pull).await => {
            "its pull request was merged"
        }
        PullState::Open | PullState::Merged => return Ok(()),
    };
    // If the record cannot be read or saved, the pauses stay until the next poll.
    if let Ok(record) = entry.record.get().await {
        let mut pauses = record.pauses().to_vec();
        pauses.retain(|pause| pause.pull_request.as_deref() == Some(url));
        let _ = reconciler.0.end_pauses(entry, &pauses, why, None).await;
    }
    Ok(())
}

/// Whether the stack has planned a revision that contains the merge. Until then its configuration
/// has the old value, and it would revert the object to that.
async fn has_planned(reconciler: &Reconciler, entry: &Entry, pull: &PullRequest) -> bool {
    let stack = entry.definition();
    let merge = pull.merge_commit.as_ref().unwrap_or(&pull.head_commit);
    match (entry.status().checked_revision, publisher(reconciler, &stack)) {
        (Some(checked), Ok(clone)) => clone.has_in_history(&checked, merge).await,
        _ => false,
    }
}
