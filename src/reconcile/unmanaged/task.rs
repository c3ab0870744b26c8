//! The task that lists for one stack at its own interval, and raises the events.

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
use crate::reconcile::entry::Entry;
use crate::reconcile::reconciler::Shared;
use crate::reconcile::records::home;
use crate::stack::{Event, Reason, Unmanaged};
use crate::state::State;
use crate::unmanaged::{Announced, Report};

/// After a partial answer. It doubles with each further one, up to the interval.
const FIRST_RETRY: Duration = Duration::from_secs(10);
/// How long new objects wait for their event while some state cannot be read.
const DOUBT_TIME: Duration = Duration::from_secs(10 * 60);

struct Task {
    shared: Arc<Shared>,
    entry: Arc<Entry>,
    due: Instant,
    retry: Duration,
    /// The last listing failed for want of an engine, so the next need not wait once there is one.
    lacked_engine: bool,
    /// Since when every listing has lacked a state.
    doubted_since: Option<Instant>,
    /// The types whose failure has had its event.
    failing: BTreeSet<String>,
    /// Read from its file at the first listing.
    announced: Option<Announced>,
    /// The stack's own state, as the last listing was compared with it.
    compared: Option<Arc<State>>,
}

/// The task runs until its handle is dropped.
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
        doubted_since: None,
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
    /// False if the stack is not to list until a cycle has changed that.
    async fn turn(&mut self) -> bool {
        let stack = self.entry.definition();
        let is_leading = self.shared.leading.load(SeqCst);
        let Some(field) = stack.spec.unmanaged.as_ref().filter(|_| is_leading) else {
            self.entry.listings.last_listing.send_replace(None);
            return false;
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
        match current.filter(|_| !is_due) {
            Some(listing) => self.follow_state(listing, cycle.state),
            None => {
                self.lacked_engine = !has_engine;
                self.list(field, last.as_deref()).await;
            }
        }
        true
    }

    /// An object that the stack has imported leaves the list at once.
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
        if !self.is_doubtful(&listing.report) {
            self.announce_objects(&listing.report);
        }
        self.entry.listings.last_listing.send_replace(Some(Arc::new(listing)));
    }

    fn is_doubtful(&mut self, report: &Report) -> bool {
        if !report.lacks_a_state() {
            self.doubted_since = None;
            return false;
        }
        self.doubted_since.get_or_insert_with(Instant::now).elapsed() < DOUBT_TIME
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
            let (more, stack) = (new.len() - UNMANAGED_EVENTS, &self.entry.name);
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
