//! Pauses the resources whose drift is being kept, so that no cycle corrects it meanwhile.

use jiff::Timestamp;

use super::failed;
use crate::keep::SearchResult;
use crate::limits::KEEP_TIME;
use crate::reconcile::records::RecordFailure;
use crate::reconcile::{Entry, Refusal, Shared};
use crate::stack::{Pattern, Pause, Transition};

const PROVISIONAL_REASON: &str = "a pull request that keeps its drift is being opened";

pub fn pauses_for(choice: &SearchResult, actor: &str, reason: &str) -> Vec<Pause> {
    let pause = |address: &crate::address::InstanceAddress| Pause {
        pattern: Pattern(address.to_string()),
        until: None,
        reason: reason.into(),
        by: actor.into(),
        pull_request: None,
        unused: false,
    };
    choice.spared.iter().map(pause).collect()
}

/// Pauses the kept resources, so that no cycle corrects the drift while other stacks and the forge
/// are consulted. If the daemon dies meanwhile, these pauses expire by themselves.
pub async fn pause_provisionally(
    entry: &Entry,
    choice: &SearchResult,
    actor: &str,
) -> Result<(), Refusal> {
    let record = entry.record.get().await?;
    let until = Timestamp::now().checked_add(KEEP_TIME).ok();
    let mut pauses = pauses_for(choice, actor, PROVISIONAL_REASON);
    // Skip resources that are already paused, because a new pause would replace the one with the
    // same pattern.
    pauses.retain(|new| record.pauses().iter().all(|pause| pause.pattern != new.pattern));
    pauses.iter_mut().for_each(|pause| pause.until = until);
    match entry.record.advance(Transition::Paused(&pauses)).await {
        Err(RecordFailure::Refused(why)) => Err(failed(why)),
        saved => Ok(saved?),
    }
}

pub async fn end_provisional_pauses(shared: &Shared, entry: &Entry) {
    let Ok(record) = entry.record.get().await else { return };
    let mut pauses = record.pauses().to_vec();
    pauses.retain(|pause| pause.reason == PROVISIONAL_REASON);
    if !pauses.is_empty()
        && entry.record.advance(Transition::Unpaused(&pauses)).await.is_ok()
        && let Ok(record) = entry.record.get().await
    {
        shared.publish(entry, |view| view.show_pauses(record.pauses()));
    }
}
