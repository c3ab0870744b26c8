//! One listing: the objects that providers find, minus those that are ignored or that a state
//! holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::states::remove_held;
use crate::engine::{Control, Engine, ListedObject};
use crate::reconcile::{Entry, Shared};
use crate::stack::Unmanaged;
use crate::state::State;
use crate::unmanaged::{Candidate, Freshness, Gap, Matcher, Report};

pub(super) struct Listing {
    /// The stack's field `unmanaged` that the listing was made for.
    pub field: Unmanaged,
    /// The number of requested cycles when the listing began.
    pub requests: u64,
    /// The report's objects, in the same order.
    pub objects: Vec<ListedObject>,
    pub report: Arc<Report>,
}

/// What the providers have answered.
#[derive(Default)]
struct Found {
    objects: Vec<ListedObject>,
    types: BTreeSet<String>,
    gaps: BTreeSet<Gap>,
}

pub(super) fn control(entry: &Entry) -> Control {
    Control { parallelism: entry.definition().spec.parallelism as usize, ..Control::default() }
}

fn digest(object: &ListedObject) -> String {
    Candidate::new(object).object.digest()
}

impl Listing {
    pub async fn make(
        shared: &Shared,
        entry: &Entry,
        field: Unmanaged,
        previous: Option<&Self>,
    ) -> Self {
        let requests = entry.listings.last_cycle().requests;
        let found = match entry.listing_engine() {
            Ok((engine, state)) => {
                let lister = Lister { shared, entry, field: &field, engine, state };
                lister.find(previous, requests).await
            }
            Err(problem) => Found::failed(&field.distinct_types(), problem),
        };
        Self::new(field, requests, found, Timestamp::now())
    }

    /// The result of a listing that panicked.
    pub fn failed(entry: &Entry, field: Unmanaged) -> Self {
        let found = Found::failed(&field.distinct_types(), "undrift has met an internal error");
        Self::new(field, entry.listings.last_cycle().requests, found, Timestamp::now())
    }

    /// This listing without the objects that `state` has since gained. `None` if it has gained
    /// none.
    pub fn without_those_in(&self, state: &State) -> Option<Self> {
        let candidates: Vec<_> = self.objects.iter().map(Candidate::new).collect();
        let held = Matcher::new(&candidates).held_by(state, false);
        if held.is_empty() {
            return None;
        }
        let Report { listed, types, gaps, .. } = Report::clone(&self.report);
        let mut found = Found { objects: self.objects.clone(), types, gaps };
        remove_held(&mut found.objects, &held);
        Some(Self::new(self.field.clone(), self.requests, found, listed))
    }

    fn new(field: Unmanaged, requests: u64, found: Found, listed: Timestamp) -> Self {
        let Found { mut objects, types, gaps } = found;
        objects.sort_by_cached_key(|listed| {
            let object = Candidate::new(listed).object;
            (listed.type_name.clone(), object.name.clone(), object.identity_text())
        });
        let shown = objects.iter().map(|listed| Candidate::new(listed).object).collect();
        let report = Arc::new(Report { listed, types, objects: shown, gaps });
        Self { field, requests, objects, report }
    }
}

impl Found {
    fn failed(types: &[String], problem: &str) -> Self {
        let gaps = types.iter().map(|type_name| Gap::of_type(type_name, problem)).collect();
        Self { gaps, ..Self::default() }
    }

    fn has_failed(&self, type_name: &str) -> bool {
        self.gaps.iter().any(|gap| gap.type_name.as_deref() == Some(type_name))
    }
}

struct Lister<'a> {
    shared: &'a Shared,
    entry: &'a Entry,
    field: &'a Unmanaged,
    engine: Engine,
    state: Arc<State>,
}

impl Lister<'_> {
    /// Lists the unmanaged objects. States are read afresh only if the result would otherwise
    /// change, or if a cycle was requested.
    async fn find(&self, previous: Option<&Listing>, requests: u64) -> Found {
        let name = &self.entry.name;
        let mut found = self.list(&self.field.distinct_types()).await;
        let subtracted =
            self.shared.subtract_states(name, &mut found.objects, Freshness::LastCycle);
        let mut gaps = subtracted.await;

        let known: BTreeSet<_> = previous.iter().flat_map(|it| &it.objects).map(digest).collect();
        let is_new = |object: &ListedObject| !known.contains(&digest(object));
        let is_settled =
            previous.is_some_and(|it| it.requests == requests && !it.report.lacks_a_state());
        if !is_settled || found.objects.iter().any(is_new) {
            gaps = self.shared.subtract_states(name, &mut found.objects, Freshness::Now).await;
        }
        let new = found.objects.iter().filter(|object| is_new(object));
        let types: BTreeSet<_> = new.map(|object| object.type_name.to_string()).collect();
        if !types.is_empty() {
            self.drop_deleted(&mut found, types).await;
        }
        found.gaps.extend(gaps);
        found
    }

    /// Lists `types` again, and drops the objects that are gone. A run may have deleted an object
    /// between the listing and the reading of that run's state.
    async fn drop_deleted(&self, found: &mut Found, types: BTreeSet<String>) {
        let again = self.list(&Vec::from_iter(types.iter().cloned())).await;
        let remaining: BTreeSet<_> = again.objects.iter().map(digest).collect();
        found.objects.retain(|object| {
            let is_rechecked =
                types.contains(&*object.type_name) && !again.has_failed(&object.type_name);
            !is_rechecked || remaining.contains(&digest(object))
        });
    }

    async fn list(&self, types: &[String]) -> Found {
        let control = control(self.entry);
        let listings = match self.engine.list(&self.state, types, &control).await {
            Ok(listings) => listings,
            Err(errors) => return Found::failed(types, &errors.to_string()),
        };
        let mut found = Found::default();
        for listing in listings {
            if listing.errors.has_errors() {
                found.gaps.insert(Gap::of_type(&listing.type_name, &listing.errors));
            }
            if !listing.errors.has_errors() || !listing.objects.is_empty() {
                found.types.insert(listing.type_name);
            }
            let is_wanted = |it: &ListedObject| !Candidate::new(it).is_ignored(self.field);
            found.objects.extend(listing.objects.into_iter().filter(is_wanted));
        }
        found
    }
}
