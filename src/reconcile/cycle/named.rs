//! What audit records add to a plan: the instances that it reads, and the authors of its drift.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::load::LoadedStack;
use super::plan::{PlanPhase, Planned};
use super::{Context, CycleError, Memory};
use crate::address::InstanceAddress;
use crate::cloud_events::{Observation, SeenDrift};
use crate::engine::{Plan, PlanOptions};
use crate::reconcile::report::Trigger;
use crate::stack::{Change, ChangedBy, Findings, Proposal, Record};

/// Whether the plan reads only what records have named. The plan under the lock never does.
pub fn is_partial(context: &Context<'_>, phase: PlanPhase<'_>) -> bool {
    context.trigger == Trigger::CloudEvent && phase == PlanPhase::Unlocked
}

/// A record alone may cause only a read, so its cycle goes on only to correct drift, or to learn
/// under the lock whether what it has found is someone's run.
pub fn may_take_lock(context: &Context<'_>, planned: &Planned) -> bool {
    context.trigger != Trigger::CloudEvent
        || !planned.is_reliable
        || planned.findings.going().any(|proposal| proposal.drifted)
}

/// Has a check read the named instances, even those under `skipCheck`.
pub fn choose_reads(options: &mut PlanOptions, is_partial: bool, memory: &Memory) {
    let Some(check) = memory.cloud_check.clone() else { return };
    let usual = options.skip_check.take();
    options.skip_check = Some(Arc::new(move |address: &InstanceAddress| {
        let is_skipped = is_partial || usual.as_ref().is_some_and(|skips| skips(address));
        is_skipped && !check.named.contains(address)
    }));
}

/// Fills in `changed_by`. The policy has already decided, so a record has no say in that.
pub async fn name_authors(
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

/// `inherited` are the changes that the stack's last daemon left.
fn seen_drift(proposal: &Proposal, inherited: &[Change], record: &Record) -> SeenDrift {
    let address = proposal.subject.to_string();
    let earlier = inherited.iter().find(|change| change.drifted && change.address == address);
    let is_unchanged = record.has_pending(proposal);
    SeenDrift {
        version: proposal.fingerprint.clone(),
        is_inherited: earlier.is_some(),
        inherited_author: earlier.filter(|_| is_unchanged).and_then(|it| it.changed_by.clone()),
    }
}
