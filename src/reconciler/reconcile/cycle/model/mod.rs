//! Drives the pipeline through random edits, drift, approvals, suspensions, failures and crashes,
//! and checks the invariants after each step.
//!
//! A failure prints its seed and its steps. `UNDRIFT_MODEL_SEEDS=FIRST..END` runs other seeds.

mod actions;
mod daemon;
mod fault;
mod invariants;
mod oracle;
mod sequences;
mod steps;
mod world;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use self::daemon::{Commit, Daemon};
use self::fault::Fault;
use self::oracle::Thing;
use self::steps::Step;
use self::world::World;
use crate::reconcile::View;
use crate::stack::{Event, Phase, Reason};

/// A daemon, the world around it, and what the test knows about both.
struct Model {
    world: World,
    daemon: Daemon,
    dir: PathBuf,
    disks: u32,
    commit: Commit,
    commits: Vec<Commit>,
    /// For each approval id, the account of the plan that first showed it.
    offers: BTreeMap<String, u32>,
    /// What the last approval added to the oracle's approved changes.
    last_approved: Vec<(char, String)>,
    now: Timestamp,
    suspended: bool,
    c_is_paused: bool,
    awaits_dependency: bool,
    /// The old state that a colleague may restore.
    backup: Option<Vec<u8>>,
    /// Whether the last cycle left the record and the state consistent with each other.
    is_settled: bool,
    /// Whether the stack may report a state write as someone else's.
    may_see_foreign_write: bool,
    /// Whether anything but the stack's own complete applies has touched `c` or its state.
    c_may_have_drifted: bool,
    /// The id of an `a` whose tag was set by hand while it was in the state.
    tagged_a: Option<String>,
    log: Vec<String>,
}

impl Drop for Model {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

impl Model {
    /// Starts a daemon on the world as it currently is.
    fn new(world: &World, dir: &Path) -> Self {
        std::fs::create_dir_all(dir).unwrap();
        Self {
            daemon: Daemon::start(world, dir, "0"),
            world: world.clone(),
            dir: dir.to_owned(),
            disks: 0,
            commit: Commit::default(),
            commits: vec![Commit::default()],
            offers: BTreeMap::new(),
            last_approved: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
            suspended: false,
            c_is_paused: false,
            awaits_dependency: false,
            backup: world.get().state.clone(),
            is_settled: true,
            may_see_foreign_write: false,
            c_may_have_drifted: false,
            tagged_a: None,
            log: Vec::new(),
        }
    }

    fn view(&self) -> View {
        self.daemon.observer.view.lock().unwrap().clone()
    }

    async fn restart(&mut self) {
        self.daemon = Daemon::start(&self.world, &self.dir, &self.disks.to_string());
        // Let the dead process's tasks end and release its journal.
        tokio::time::sleep(Duration::from_secs(1)).await;
        self.world.get().crashed = Default::default();
    }

    async fn cycle(&mut self, fault: Option<(usize, Fault)>, loses_disk: bool) {
        self.now += Duration::from_secs(60);
        self.world.get().fault = fault;
        let crashed = self.world.get().crashed.clone();
        let things_before = self.world.get().things.clone();
        let cycle = self.daemon.cycle(&self.commits, self.awaits_dependency, self.now);
        crashed.run_until_cancelled(cycle).await;
        // The world clears the fault when it injects it.
        let was_injected = fault.is_some() && self.world.get().fault.take().is_none();
        let injected = if was_injected { fault } else { None };
        let status = self.view().status;
        self.log.push(format!("  cycle, {injected:?}: {} {}", status.phase, status.message));
        if let Some(id) = status.approval_id {
            let checked = status.checked_revision.map(|id| id.parse::<usize>().unwrap());
            self.offers.entry(id).or_insert(self.commits[checked.unwrap()].account);
        }

        let events = std::mem::take(&mut *self.daemon.observer.events.lock().unwrap());
        let saw_foreign_write = events.iter().any(|event| event.reason == Reason::StateChanged);
        assert!(!saw_foreign_write || self.may_see_foreign_write, "its own write was reported");
        if self.suspended {
            assert_eq!(self.world.get().things, things_before, "it changed things while suspended");
        }
        if self.c_is_paused {
            let of_c = |things: &BTreeMap<String, Thing>| -> Vec<Thing> {
                things.values().filter(|thing| thing.name.starts_with('c')).cloned().collect()
            };
            assert_eq!(of_c(&self.world.get().things), of_c(&things_before), "a pause was ignored");
        }
        let is_new = |it: &&Event| {
            it.message.ends_with("cause: config")
                && !it.address.iter().any(|it| it.ends_with(['d', 'e']))
        };
        if self.awaits_dependency || self.commit.has_typo {
            assert_eq!(events.iter().find(is_new), None, "a commit went out of turn");
        }
        if let Some(failed) = events.iter().find(|event| event.reason == Reason::ApplyFailed)
            && failed.message.contains("the cloud did not answer")
        {
            assert!(self.view().status.last_failure.is_some(), "a failure is not in the status");
        }
        let is_drift_of_c = |event: &Event| {
            event.reason == Reason::DriftDetected && event.address.as_deref() == Some("m_thing.c")
        };
        assert!(
            self.c_may_have_drifted || !events.iter().any(is_drift_of_c),
            "an edit was called drift"
        );
        self.c_may_have_drifted |= injected.is_some();
        self.is_settled = false;
        match injected {
            None => self.check_invariants(),
            Some((_, Fault::Stop)) => {}
            Some((_, fault)) => {
                // If the record missed a write, only the running process knows that the write was
                // its own.
                self.may_see_foreign_write |= fault == Fault::Refusal;
                // After these faults a create may have an unknown outcome, or an approval may be
                // used up.
                if fault != Fault::CrashAfter || loses_disk {
                    self.world.get().oracle.owed.clear();
                }
            }
        }
        if crashed.is_cancelled() {
            if loses_disk {
                self.log.push("  the disk is lost".into());
                self.disks += 1;
                let remotes = &mut *self.world.get();
                remotes.oracle.untracked.extend(remotes.things.keys().cloned());
            }
            self.restart().await;
        }
    }

    /// Removes every obstacle, approves everything, and checks that the stack gets in sync.
    async fn settle(&mut self) {
        self.awaits_dependency = false;
        self.world.get().lock.take_if(|info| info.id == "colleague");
        if self.commit.b == 2 {
            self.take(Step::EditB).await;
        }
        if self.commit.has_typo {
            self.take(Step::AddOrFixTypo).await;
        }
        if self.suspended {
            self.take(Step::SuspendOrResume).await;
        }
        if self.c_is_paused {
            self.take(Step::PauseOrUnpauseC).await;
        }
        // Skip past the back-off after a correction that does not last.
        self.now += Duration::from_secs(3600);
        for _ in 0..4 {
            let status = self.view().status;
            let is_current = status.checked_revision == Some(self.commit.id.to_string());
            if self.is_settled && is_current && status.phase == Phase::InSync {
                return;
            }
            self.take(Step::Approve).await;
            self.cycle(None, false).await;
        }
        assert_eq!(self.view().status.phase, Phase::InSync);
    }
}
