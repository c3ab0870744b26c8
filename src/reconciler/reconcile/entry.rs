//! A stack's entry: reading and replacing its definition and view, and requesting its cycles.

use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::keeping::Keeping;
use super::records::RecordCell;
use super::repair::RepairJob;
use super::report::{Announced, RunReport, Trigger, next_view};
use super::unmanaged::Listings;
use super::{Definition, Entry, Notice, Shared, View};
use crate::cloud_events::Inbox;
use crate::stack::{Reason, Status};
use crate::sync::lock;

/// The part of an [`Entry`] that only the methods in this file may touch.
pub(super) struct EntryState {
    definition: Mutex<Arc<Definition>>,
    view: Mutex<View>,
    announced: Mutex<Announced>,
    demand: Mutex<Demand>,
    demanded: Notify,
    /// Stops the running cycle.
    stop: Mutex<CancellationToken>,
}

/// The requests for a cycle that have arrived since the last cycle began.
#[derive(Default)]
pub(super) struct Demand {
    pub any: bool,
    pub trigger: Trigger,
    /// The first person who requested the cycle in the way that `trigger` names.
    pub actor: Option<String>,
    pub waiters: Vec<oneshot::Sender<Status>>,
    /// Repairs to run before the cycle.
    pub repairs: Vec<RepairJob>,
}

impl Entry {
    pub fn new(shared: &Shared, definition: Definition) -> Self {
        let name = definition.name.clone();
        let mode = shared.options.mode_of(&definition.spec);
        let message = "its first cycle is yet to run".to_owned();
        let status = Status {
            name: name.clone(),
            path: definition.path(),
            mode,
            message,
            ..Status::default()
        };
        let mut view = View { status, ..View::default() };
        view.upstream.depends_on = definition.dependencies();
        Self {
            added: jiff::Timestamp::now(),
            record: RecordCell::new(&name, shared.records.clone()),
            counts: Mutex::default(),
            calls: shared.calls.of_stack(&name),
            inbox: Arc::new(Inbox::new(shared.recent_records.clone())),
            engine: Mutex::default(),
            keeping: Keeping::default(),
            baseline: Mutex::default(),
            previews: Default::default(),
            store: Mutex::default(),
            listings: Listings::default(),
            removed: shared.closing.child_token(),
            gone: CancellationToken::new(),
            state: EntryState {
                definition: Mutex::new(Arc::new(definition)),
                announced: Mutex::default(),
                view: Mutex::new(view),
                demand: Mutex::default(),
                demanded: Notify::new(),
                stop: Mutex::default(),
            },
            name,
        }
    }

    pub fn definition(&self) -> Arc<Definition> {
        lock(&self.state.definition).clone()
    }

    pub fn view(&self) -> View {
        self.peek(View::clone)
    }

    pub fn status(&self) -> Status {
        self.peek(|view| view.status.clone())
    }

    /// Reads part of the view without cloning all of it.
    pub fn peek<T>(&self, read: impl FnOnce(&View) -> T) -> T {
        read(&lock(&self.state.view))
    }

    /// Replaces the definition and starts a cycle. If the policy has changed, the running cycle is
    /// interrupted.
    pub fn redefine(&self, definition: Definition) {
        let mut current = lock(&self.state.definition);
        if current.same_as(&definition) {
            return;
        }
        let interrupts = !current.same_policy(&definition);
        *current = Arc::new(definition);
        drop(current);
        if interrupts {
            self.interrupt();
        }
        self.wake(Trigger::Source);
    }

    /// Requests a cycle ahead of the periodic ones.
    pub fn wake(&self, trigger: Trigger) {
        self.add_demand(trigger, None, |_| ());
    }

    /// Like [`Entry::wake`], on behalf of the person `actor`.
    pub fn wake_for(&self, trigger: Trigger, actor: &str) {
        self.add_demand(trigger, Some(actor), |_| ());
    }

    /// Like [`Entry::wake`], and returns a receiver for the status after that cycle.
    pub fn ask(&self, trigger: Trigger, actor: Option<&str>) -> oneshot::Receiver<Status> {
        let (sender, receiver) = oneshot::channel();
        self.add_demand(trigger, actor, |demand| {
            demand.waiters.retain(|waiter| !waiter.is_closed());
            if !self.removed.is_cancelled() {
                demand.waiters.push(sender);
            }
        });
        receiver
    }

    /// Requests a repair, followed by a cycle.
    pub fn submit(&self, job: RepairJob, actor: &str) {
        self.add_demand(Trigger::Request, Some(actor), |demand| {
            if !self.removed.is_cancelled() {
                demand.repairs.push(job);
            }
        });
    }

    fn add_demand(&self, trigger: Trigger, actor: Option<&str>, add: impl FnOnce(&mut Demand)) {
        let mut demand = lock(&self.state.demand);
        demand.any = true;
        if actor.is_some() && (demand.actor.is_none() || trigger > demand.trigger) {
            demand.actor = actor.map(str::to_owned);
        }
        demand.trigger = demand.trigger.max(trigger);
        add(&mut demand);
        self.state.demanded.notify_one();
    }

    /// Waits until a cycle has been requested. With `only_awaited`, only a request whose caller
    /// waits for the result counts.
    pub async fn demanded(&self, only_awaited: bool) {
        let wanted = |it: &Demand| if only_awaited { !it.waiters.is_empty() } else { it.any };
        while !wanted(&lock(&self.state.demand)) {
            self.state.demanded.notified().await;
        }
    }

    pub fn take_demand(&self) -> Demand {
        std::mem::take(&mut lock(&self.state.demand))
    }

    /// Creates the stop token for a new cycle. [`Entry::interrupt`] cancels it.
    pub fn renew_stop(&self) -> CancellationToken {
        let stop = self.removed.child_token();
        *lock(&self.state.stop) = stop.clone();
        stop
    }

    /// Stops the running cycle from starting anything more.
    pub fn interrupt(&self) {
        lock(&self.state.stop).cancel();
    }
}

impl Shared {
    /// Updates the stack's history, events, metrics and status from a report. The status comes
    /// last, so that whoever sees the new status also finds the rest.
    pub fn publish_report(&self, entry: &Entry, report: &RunReport, stack: &Definition) {
        self.record_run(report, stack);
        let mode = self.options.mode_of(&stack.spec);
        let (announced, events) = lock(&entry.state.announced).next(report, stack, mode);
        *lock(&entry.state.announced) = announced;
        lock(&entry.counts).add(report, &events, stack);
        for event in events {
            self.announce(event);
        }
        self.publish(entry, |view| *view = next_view(view, report, stack, mode));
    }

    /// Changes a stack's view, notifies subscribers, and wakes the stack's dependants if the change
    /// affects them.
    pub fn publish(&self, entry: &Entry, change: impl FnOnce(&mut View)) {
        let concerns_dependants = {
            let mut view = lock(&entry.state.view);
            let upstream = view.upstream.clone();
            let phase = view.status.phase;
            let was_locked = view.reason == Some(Reason::StateLocked);
            change(&mut view);
            if view.status.phase != phase {
                tracing::info!(phase = %view.status.phase, "{}", view.status.message);
            }
            view.upstream != upstream || (was_locked && view.reason != Some(Reason::StateLocked))
        };
        if self.entry(&entry.name).is_some_and(|current| std::ptr::eq(&*current, entry)) {
            self.notify(Notice::Changed(entry.name.clone()));
        }
        if concerns_dependants {
            self.wake_dependants(&entry.name);
        }
    }
}
