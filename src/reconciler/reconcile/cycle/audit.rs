//! What audit records add to a plan: which instances it reads, and who caused its drift.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::load::LoadedStack;
use super::planned::{PlanPhase, Planned};
use super::{Context, CycleError, Memory};
use crate::address::InstanceAddress;
use crate::cloud_events::{Observation, SeenDrift};
use crate::engine::{Plan, PlanOptions};
use crate::reconcile::report::Trigger;
use crate::stack::{Change, ChangedBy, Findings, Proposal, Record};

/// Whether the plan reads only the instances that audit records have named. The plan under the lock
/// is never partial.
pub fn is_partial(context: &Context<'_>, phase: PlanPhase<'_>) -> bool {
    context.trigger == Trigger::CloudEvent && phase == PlanPhase::Unlocked
}

/// Whether the cycle may take the lock. An audit record by itself may cause only a read, so its
/// cycle takes the lock only to correct drift, or to find out whether what it saw was someone
/// else's run in progress.
pub fn may_take_lock(context: &Context<'_>, planned: &Planned) -> bool {
    context.trigger != Trigger::CloudEvent
        || !planned.is_reliable
        || planned.findings.going().any(|proposal| proposal.drifted)
}

/// Makes a check read the instances that audit records have named, even those under `skipCheck`.
pub fn choose_reads(options: &mut PlanOptions, is_partial: bool, memory: &Memory) {
    let Some(check) = memory.cloud_check.clone() else { return };
    let usual = options.skip_check.take();
    options.skip_check = Some(Arc::new(move |address: &InstanceAddress| {
        let is_skipped = is_partial || usual.as_ref().is_some_and(|skips| skips(address));
        is_skipped && !check.named.contains(address)
    }));
}

/// Fills in `changed_by`. This runs after the policy has decided, so an audit record cannot affect
/// a decision.
pub async fn attribute_drift(
    context: &Context<'_>,
    stack: &LoadedStack,
    plan: &Plan,
    phase: PlanPhase<'_>,
    started: Timestamp,
    findings: &mut Findings,
    memory: &Memory,
) -> Result<(), CycleError> {
    let Some(check) = memory.cloud_check.as_ref().filter(|it| it.inbox.is_in_use()) else {
        return Ok(());
    };
    let record = context.record.get().await?;
    let inherited: &[Change] = match record.last_known() {
        Some(known) if check.inbox.is_new() => &known.changes,
        _ => &[],
    };
    let mut drifts = BTreeMap::new();
    for proposal in &findings.proposals {
        if let Some(address) = drifted_instance(proposal) {
            drifts.insert(address.clone(), seen_drift(proposal, inherited, &record));
        }
    }
    let observation = Observation {
        started,
        finished: context.now(),
        only_read: is_partial(context, phase).then_some(&check.named),
        unread: findings.unread.iter().map(|address| address.instance.clone()).collect(),
        drifts,
    };
    let mut authors = check.inbox.observe(&plan.stored, &observation);
    let secrets = stack.engine.secrets();
    for proposal in &mut findings.proposals {
        let author = drifted_instance(proposal).and_then(|address| authors.remove(address));
        proposal.changed_by = author.map(|author| ChangedBy {
            principal: secrets.scrub(&author.principal),
            operation: secrets.scrub(&author.operation),
            time: author.time,
        });
    }
    Ok(())
}

fn drifted_instance(proposal: &Proposal) -> Option<&InstanceAddress> {
    let address = proposal.subject.object()?;
    (proposal.drifted && address.deposed.is_none()).then_some(&address.instance)
}

/// Describes a drift for matching against audit records. `inherited` are the changes that the
/// previous daemon process left in the record.
fn seen_drift(proposal: &Proposal, inherited: &[Change], record: &Record) -> SeenDrift {
    let address = proposal.subject.to_string();
    let earlier = inherited.iter().find(|change| change.drifted && change.address == address);
    let is_unchanged = record.has_pending(proposal);
    SeenDrift {
        version: proposal.fingerprint.clone(),
        is_inherited: earlier.is_some(),
        inherited_author: match earlier {
            Some(change) if is_unchanged => change.changed_by.clone(),
            _ => None,
        },
    }
}
