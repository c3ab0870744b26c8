//! Detects a provider that may be looking for its objects in the wrong account or region.

use std::collections::BTreeMap;

use super::{Doubt, KnownDestination, Record, Revision, Subject};
use crate::address::{Mode, ProviderConfigAddress};
use crate::engine::{Destination, Drift, Plan};

/// The fewest missing objects that raise [`Doubt::ManyGone`]. With fewer, wrong credentials cannot
/// be told from someone deleting objects on purpose.
const MANY_GONE_THRESHOLD: usize = 10;

/// Returns the destination of each provider configuration, keyed by its address.
pub(super) fn destinations(plan: &Plan, record: &Record) -> BTreeMap<String, KnownDestination> {
    let known = |it: &Destination| KnownDestination::of(it, |digest| record.short_digest(digest));
    let all = plan.explanation.destinations.iter();
    all.map(|(provider, it)| (provider.to_string(), known(it))).collect()
}

/// Returns a reason to suspect that the objects which the plan read as gone still exist.
pub(super) fn doubt(
    plan: &Plan,
    destinations: &BTreeMap<String, KnownDestination>,
    record: &Record,
    revision: &Revision,
) -> Option<Doubt> {
    // Counts the missing objects for each pair of the provider configuration that created them and
    // the one that has now looked for them.
    let mut gone: BTreeMap<(ProviderConfigAddress, &ProviderConfigAddress), usize> =
        BTreeMap::new();
    for drift in plan.drift.iter().filter(|drift| drift.after.is_null()) {
        if let Some(creator) = stored_provider(plan, drift) {
            // A delete that was running when the process died explains its object's absence.
            let key = record.key_of(&Subject::Object(drift.address.current()));
            let was_deleted = record.unfinished().get(&key).is_some_and(|change| change.begun);
            *gone.entry((creator, &drift.provider)).or_default() += usize::from(!was_deleted);
        }
    }
    let has_moved = |(creator, reader): &(ProviderConfigAddress, &ProviderConfigAddress)| {
        let Some(now) = destinations.get(&reader.to_string()) else { return false };
        match record.destination(&creator.to_string()) {
            Some(known) => now.may_differ_from(known),
            // The first release recorded no destinations, so any edit may have changed the
            // provider's.
            None => record.is_adopted() && record.has_other_inputs(revision),
        }
    };
    let is_most = |((creator, _), count): (&(ProviderConfigAddress, _), &usize)| {
        *count >= MANY_GONE_THRESHOLD && 2 * count > stored_instances(plan, creator)
    };
    if gone.iter().any(is_most) {
        Some(Doubt::ManyGone)
    } else if gone.keys().any(has_moved) {
        Some(Doubt::NewDestination)
    } else {
        None
    }
}

fn stored_provider(plan: &Plan, drift: &Drift) -> Option<ProviderConfigAddress> {
    plan.stored.provider_of(drift.previous_address.as_ref().unwrap_or(&drift.address))
}

fn stored_instances(plan: &Plan, provider: &ProviderConfigAddress) -> usize {
    let block = provider.block();
    let resources = plan.stored.resources.iter().filter(|(address, stored)| {
        address.resource.mode == Mode::Managed && stored.provider == block
    });
    let instances = resources.flat_map(|(_, stored)| stored.instances.values());
    instances.filter(|instance| instance.provider_key == provider.key).count()
}
