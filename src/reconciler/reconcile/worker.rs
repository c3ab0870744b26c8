//! The one task that runs a stack's cycles, so that they never overlap, and publishes their reports.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::cloud_records::CloudCheck;
use super::cycle::{self, Context, CycleError, Loader, Memory};
use super::fleet::CycleFleet;
use super::keeping::{self, Job, JobContext};
use super::loader::{LoadCache, SourceLoader};
use super::repair::{RepairJob, Repairer};
use super::report::{Ending, NextRun, RunReport, Scrubber, Trigger, longest_wait, next_run};
use super::schedule::Schedule;
use super::slots::Slot;
use super::{Definition, Reconciler};
use super::{Entry, Shared, unmanaged};
use crate::engine::Control;
use crate::history::Run;
use crate::stack::Policy;
use crate::sync::lock;

struct Worker {
    shared: Arc<Shared>,
    entry: Arc<Entry>,
    cache: LoadCache,
    memory: Memory,
    schedule: Schedule,
    /// Whether audit records may start a cycle. False after a run that could not check or whose
    /// apply failed, so that a record cannot bring the retry forward.
    reacts_to_audit_records: bool,
}

/// A slot in which to run a cycle now.
struct Turn {
    slot: Slot,
    /// Whether the cycle was started by audit records.
    is_for_audit_records: bool,
}

enum Work {
    Cycle(Turn),
    Keep(Job),
}

/// Which run this is, and why it takes place.
struct RunOrigin<'a> {
    id: &'a str,
    trigger: Trigger,
    actor: Option<&'a str>,
}

/// Runs a stack's worker until the stack is removed. `predecessor` is a removed stack of the same
/// name, which must release its files and providers first.
pub(super) async fn run(
    shared: Arc<Shared>,
    entry: Arc<Entry>,
    predecessor: Option<Arc<Entry>>,
    schedule: Schedule,
) {
    let _gone = entry.gone.clone().drop_guard();
    if let Some(predecessor) = predecessor {
        predecessor.gone.cancelled().await;
    }
    let removed = entry.removed.clone();
    let _lister = unmanaged::spawn(&shared, &entry);
    let watcher = keeping::watch_pull_requests(Reconciler(shared.clone()), entry.clone());
    let _watcher = AbortOnDropHandle::new(tokio::spawn(watcher));
    let mut worker = Worker {
        shared,
        entry,
        cache: LoadCache::default(),
        memory: Memory::default(),
        schedule,
        reacts_to_audit_records: false,
    };
    while let Some(work) = removed.run_until_cancelled(worker.next_work()).await {
        let turn = match work {
            Work::Cycle(turn) => turn,
            Work::Keep(job) => {
                worker.keep(job).await;
                continue;
            }
        };
        let run_id = Run::new_id();
        let span = tracing::error_span!("run", stack = worker.entry.name, run = run_id);
        worker.turn(&run_id, turn).instrument(span).await;
    }
    let Worker { shared, entry, cache, .. } = worker;
    cache.close().await;
    entry.take_demand();
    shared.calls.forget(&entry.name);
    shared.history.forget_conditions(&entry.name);
    lock(&shared.claims).retain(|_, owner| *owner != entry.name);
    lock(&shared.leaving).retain(|_, other| !Arc::ptr_eq(other, &entry));
}

impl Worker {
    /// Waits for the next job or cycle. A request to keep drift goes before the cycle that could
    /// correct that drift.
    async fn next_work(&self) -> Work {
        tokio::select! {
            biased;
            job = self.entry.keeping.next_job() => Work::Keep(job),
            turn = self.next_turn() => Work::Cycle(turn),
        }
    }

    async fn keep(&mut self, job: Job) {
        let Self { shared, entry, cache, schedule, .. } = self;
        let _slot = shared.slots.take(true).await;
        let span = tracing::error_span!("keep", stack = entry.name);
        JobContext::new(shared, entry, cache).run(job).instrument(span).await;
        cache.rest(schedule.due);
    }

    async fn next_turn(&self) -> Turn {
        let Self { shared, entry, cache, schedule, .. } = self;
        let automatic = !shared.options.once && shared.leading.load(SeqCst);
        let urgent = async {
            tokio::select! {
                biased;
                () = cache.changed(), if automatic => entry.wake(Trigger::Source),
                () = entry.demanded(shared.options.once) => {}
                () = entry.inbox.due(), if automatic && self.reacts_to_audit_records => return true,
            }
            false
        };
        let periodic = async {
            sleep_until(schedule.due).await;
            shared.slots.take(false).await
        };
        let (due, turn) = tokio::select! {
            biased;
            is_for_audit_records = urgent => {
                (Instant::now(), Turn { slot: shared.slots.take(true).await, is_for_audit_records })
            }
            slot = periodic, if automatic => (schedule.due, Turn { slot, is_for_audit_records: false }),
        };
        shared.metrics.lag.observe(due.elapsed().as_secs_f64());
        turn
    }

    async fn turn(&mut self, run_id: &str, Turn { slot, is_for_audit_records }: Turn) {
        // Renew the token before reading the demand and the leadership, so that anything that
        // should stop the cycle is either seen below or cancels the token.
        let stop = self.entry.renew_stop();
        let mut demand = self.entry.take_demand();
        if is_for_audit_records && !demand.any && self.schedule.due > Instant::now() {
            demand.trigger = Trigger::CloudEvent;
        }
        let leadership_lost = self.shared.leadership_lost();
        if !self.shared.leading.load(SeqCst) {
            return;
        }
        let started = Instant::now();
        let stack = self.entry.definition();
        for job in demand.repairs {
            self.repair(job, &stack, &stop).await;
        }
        // A cycle that was requested is expected to see what has just happened, so it must not use
        // a provider's cached reads.
        if !matches!(demand.trigger, Trigger::Timer | Trigger::CloudEvent) {
            self.cache.renew_caching_providers();
        }
        self.entry.calls.begin_cycle();
        let cloud_check = CloudCheck::begin(&self.entry.inbox);
        self.memory.cloud_check = Some(cloud_check.clone());
        let origin =
            RunOrigin { id: run_id, trigger: demand.trigger, actor: demand.actor.as_deref() };
        let cycle = self.cycle(&stack, origin, [stop, leadership_lost], slot);
        let mut report = match AssertUnwindSafe(Box::pin(cycle)).catch_unwind().await {
            Ok(report) => report,
            Err(_) => {
                self.memory = Memory::default();
                std::mem::take(&mut self.cache).close().await;
                let ending = CycleError::Internal.into_ending(&Scrubber::default());
                RunReport { ending, ..RunReport::new(run_id, demand.trigger, Timestamp::now()) }
            }
        };
        cloud_check.end(&report);
        self.add_call_usage(&mut report, &stack);
        self.reacts_to_audit_records = report.remaining().is_some()
            && report.apply_failure().is_none()
            && report.throttling().is_none();
        self.shared.publish_report(&self.entry, &report, &stack);
        self.entry.note_cycle_for_listings(&report, &self.memory);
        self.entry.keeping.note_cycle_ended();
        self.shared.note_run_for_previews(&self.entry, &stack, &report);
        tracing::debug!(trigger = ?report.trigger, started = %report.started, "the run has ended");

        self.schedule_next_cycle(&report, &stack);
        if std::mem::take(&mut self.memory.needs_full_plan) {
            self.entry.wake(Trigger::Source);
        }
        self.shared.metrics.duration.observe(started.elapsed().as_secs_f64());
        self.cache.rest(self.schedule.due);
        if report.may_have_expired_credentials() {
            self.cache.renew_old_providers();
        }
        for waiter in demand.waiters {
            let _ = waiter.send(self.entry.status());
        }
    }

    fn add_call_usage(&self, report: &mut RunReport, stack: &Definition) {
        let calls = &self.shared.calls;
        let interval = self.shared.options.interval_of(&stack.spec);
        report.awaited_budget = self.entry.calls.awaited_budget();
        report.quota_warnings = match &report.ending {
            Ending::Checked(checked) => {
                Some(calls.assess(&stack.name, &checked.read_loads, interval))
            }
            Ending::Suspended | Ending::NothingToDestroy => {
                calls.forget(&stack.name);
                Some(Vec::new())
            }
            _ => None,
        };
    }

    fn schedule_next_cycle(&mut self, report: &RunReport, stack: &Definition) {
        let interval = self.shared.options.interval_of(&stack.spec);
        let timer = self.schedule.due;
        let is_partial = report.trigger == Trigger::CloudEvent;
        match next_run(report, stack) {
            NextRun::Within(Some(sooner)) if is_partial => {
                self.schedule.due = Instant::now() + sooner
            }
            NextRun::Within(None) | NextRun::BackOffWithinInterval
                if is_partial && self.reacts_to_audit_records => {}
            NextRun::Within(sooner) => self.schedule.succeeded(interval, sooner),
            NextRun::AsIfSkipped => self.schedule.succeeded(interval, None),
            NextRun::Throttled => self.schedule.throttled(interval),
            NextRun::BackOff => self.schedule.failed(interval),
            NextRun::BackOffWithinInterval => {
                self.schedule.failed(interval);
                self.schedule.due = self.schedule.due.min(Instant::now() + interval);
            }
        }
        // A check of only some instances never postpones the next check of all of them.
        if is_partial {
            self.schedule.due = self.schedule.due.min(timer);
        }
        if let Some(wait) = longest_wait(report) {
            self.schedule.due = self.schedule.due.min(Instant::now() + wait);
        }
    }

    async fn repair(&mut self, job: RepairJob, stack: &Arc<Definition>, stop: &CancellationToken) {
        let Self { shared, entry, cache, memory, .. } = self;
        let loader =
            &mut SourceLoader::new(shared, stack.clone(), &entry.record, cache, stop.clone());
        let control =
            Control { stop: stop.child_token(), abort: shared.abort.clone(), ..Control::default() };
        let known_store = memory.known_store.clone();
        job.run(Repairer { shared, stack, loader, known_store, control }).await;
    }

    async fn cycle(
        &mut self,
        stack: &Arc<Definition>,
        RunOrigin { id: run_id, trigger, actor }: RunOrigin<'_>,
        [stop, leadership_lost]: [CancellationToken; 2],
        slot: Slot,
    ) -> RunReport {
        let Self { shared, entry, cache, memory, .. } = self;
        let options = &shared.options;
        let started = Instant::now();
        let fleet = CycleFleet { shared, entry, stack, started, slot: Mutex::new(slot) };
        let context = Context {
            run_id,
            trigger,
            actor,
            stack,
            policy: Policy {
                spec: &stack.spec,
                mode: options.mode_of(&stack.spec),
                max_mode: options.max_mode,
                destroying: stack.resolved.destroying,
            },
            interval: options.interval_of(&stack.spec),
            record: &entry.record,
            fleet: &fleet,
            disk: &shared.disk,
            once: options.once,
            control: Control {
                parallelism: stack.spec.parallelism as usize,
                observer: memory.cloud_check.clone().map(|check| check as _),
                stop: stop.clone(),
                abort: shared.abort.clone(),
                abandon_replacements: Some(leadership_lost),
            },
            clock: &Timestamp::now,
        };
        let mut loader = SourceLoader::new(shared, stack.clone(), &entry.record, cache, stop);
        let report = tokio::select! {
            report = cycle::run(&context, &mut loader, memory) => report,
            never = fleet.release_slot_if_throttled() => match never {},
        };
        lock(&entry.store).clone_from(&memory.opened_store);
        entry.keeping.note_files(&loader);
        *lock(&entry.engine) = loader.engine().as_ref().map(Arc::downgrade).unwrap_or_default();
        if stack.spec.previews.enabled {
            let baseline = lock(&entry.baseline).clone();
            let baseline = loader.next_baseline(baseline).await;
            *lock(&entry.baseline) = baseline;
        }
        report
    }
}
