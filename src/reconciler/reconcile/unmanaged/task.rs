//! The task that makes one stack's listings at their own interval, and raises their events.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::listing::Listing;
use crate::limits::UNMANAGED_EVENTS;
use crate::reconcile::records::home;
use crate::reconcile::{Entry, Shared};
use crate::stack::{Event, Reason, Unmanaged};
use crate::state::State;
use crate::unmanaged::{Announced, Report};

/// The delay after a partial listing. It doubles with each further one, up to the interval.
const FIRST_RETRY: Duration = Duration::from_secs(10);
/// How long the events for new objects are delayed while some state cannot be read.
const INCOMPLETE_GRACE: Duration = Duration::from_secs(10 * 60);

struct Task {
    shared: Arc<Shared>,
    entry: Arc<Entry>,
    due: Instant,
    retry: Duration,
    /// Whether the last listing failed for want of an engine, so that the next is due as soon as
    /// there is one.
    lacked_engine: bool,
    /// Since when every listing has lacked a state.
    incomplete_since: Option<Instant>,
    /// The types whose failure has already raised an event.
    failing: BTreeSet<String>,
    /// The objects that have raised an event. Read from their file at the first listing.
    announced: Option<Announced>,
    /// The version of the stack's own state that the last listing was compared with.
    compared: Option<Arc<State>>,
}

/// Starts the task, which runs until its handle is dropped.
pub fn spawn(shared: &Arc<Shared>, entry: &Arc<Entry>) -> AbortOnDropHandle<()> {
    let span = tracing::error_span!("unmanaged", stack = entry.name);
    AbortOnDropHandle::new(tokio::spawn(run(shared.clone(), entry.clone()).instrument(span)))
}

async fn run(shared: Arc<Shared>, entry: Arc<Entry>) {
    let mut cycles = entry.listings.last_cycle.subscribe();
    if shared.options.once || cycles.wait_for(Option::is_some).await.is_err() {
        return;
    }
    let mut task = Task {
        shared,
        entry,
        due: Instant::now(),
        retry: FIRST_RETRY,
        lacked_engine: false,
        incomplete_since: None,
        failing: BTreeSet::new(),
        announced: None,
        compared: None,
    };
    loop {
        let is_active = task.turn().await;
        tokio::select! {
            _ = cycles.changed() => {}
            () = sleep_until(task.due), if is_active => {}
        }
    }
}

impl Task {
    /// Makes a listing if one is due. Returns false if the stack should not list until after its
    /// next cycle.
    async fn turn(&mut self) -> bool {
        let stack = self.entry.definition();
        let is_leading = self.shared.leading.load(SeqCst);
        let field = match &stack.spec.unmanaged {
            Some(field) if is_leading => field,
            _ => {
                self.entry.listings.last_listing.send_replace(None);
                return false;
            }
        };
        if self.entry.is_shown_as_suspended() {
            return false;
        }
        let cycle = self.entry.listings.last_cycle();
        let last = self.entry.listings.last_listing.borrow().clone();
        let current =
            last.as_ref().filter(|it| it.field == *field && it.requests == cycle.requests);
        let has_engine = cycle.engine.is_some() && cycle.state.is_some();
        let is_due = Instant::now() >= self.due || (self.lacked_engine && has_engine);
        match current {
            Some(listing) if !is_due => self.follow_state(listing, cycle.state),
            _ => {
                self.lacked_engine = !has_engine;
                self.list(field, last.as_deref()).await;
            }
        }
        true
    }

    /// Removes from the listing the objects that the stack has since imported.
    fn follow_state(&mut self, listing: &Listing, state: Option<Arc<State>>) {
        let Some(state) = state else { return };
        if self.compared.as_ref().is_some_and(|it| Arc::ptr_eq(it, &state)) {
            return;
        }
        if let Some(shorter) = listing.without_those_in(&state) {
            self.entry.listings.last_listing.send_replace(Some(Arc::new(shorter)));
        }
        self.compared = Some(state);
    }

    async fn list(&mut self, field: &Unmanaged, previous: Option<&Listing>) {
        let make = Box::pin(Listing::make(&self.shared, &self.entry, field.clone(), previous));
        let made = AssertUnwindSafe(make).catch_unwind().await;
        let listing = made.unwrap_or_else(|_| Listing::failed(&self.entry, field.clone()));
        let mut wait = field.interval.0;
        if listing.report.is_partial() {
            wait = wait.min(self.retry);
            self.retry = wait.saturating_mul(2).max(FIRST_RETRY);
        } else {
            self.retry = FIRST_RETRY;
        }
        self.due = Instant::now() + wait;
        self.announce_failures(&listing.report);
        if !self.should_delay_events(&listing.report) {
            self.announce_objects(&listing.report);
        }
        self.entry.listings.last_listing.send_replace(Some(Arc::new(listing)));
    }

    fn should_delay_events(&mut self, report: &Report) -> bool {
        if !report.lacks_a_state() {
            self.incomplete_since = None;
            return false;
        }
        self.incomplete_since.get_or_insert_with(Instant::now).elapsed() < INCOMPLETE_GRACE
    }

    fn announce_failures(&mut self, report: &Report) {
        let before = std::mem::take(&mut self.failing);
        for gap in &report.gaps {
            let Some(type_name) = &gap.type_name else { continue };
            if !before.contains(type_name) {
                self.announce(Reason::ListFailed, gap.to_string());
            }
            self.failing.insert(type_name.clone());
        }
    }

    fn announce_objects(&mut self, report: &Report) {
        let path = home(&self.shared.options.data_dir, &self.entry.name).join("unmanaged.json");
        let before = self.announced.take().unwrap_or_else(|| Announced::load(&path));
        let mut announced = before.clone();
        let new = announced.update(report);
        let caveat = if report.lacks_a_state() { " that could be read" } else { "" };
        for object in new.iter().take(UNMANAGED_EVENTS) {
            self.announce(Reason::UnmanagedFound, format!("{object} is in no state{caveat}"));
        }
        if new.len() > UNMANAGED_EVENTS {
            let more = new.len() - UNMANAGED_EVENTS;
            let stack = &self.entry.name;
            let message = format!(
                "{more} more objects are in no state{caveat}; see `undrift unmanaged {stack}`"
            );
            self.announce(Reason::UnmanagedFound, message);
        }
        if announced != before
            && let Err(error) = announced.save(&path)
        {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
        self.announced = Some(announced);
    }

    fn announce(&self, reason: Reason, message: String) {
        self.shared.announce(Event::new(Timestamp::now(), &self.entry.name, reason, message));
    }
}
