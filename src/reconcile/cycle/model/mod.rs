//! Drives the pipeline through random edits, drift, approvals, suspends, failures and crashes, and
//! holds it to the invariants after each step.
//!
//! A failure prints its seed and its steps. `UNDRIFT_MODEL_SEEDS=FIRST..END` runs other seeds.

mod daemon;
mod invariants;
mod oracle;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::daemon::{Commit, Daemon};
use self::world::{Mishap, Remotes, Thing, World};
use crate::backend::LockInfo;
use crate::reconcile::View;
use crate::stack::{
    ApprovalScope, Event, GivenApproval, Pattern, Phase, Reason, Record, TOKEN_HOLDER, Transition,
};

const SEQUENCES: u64 = 1000;
const STEPS: usize = 6;
/// More than the writes of the longest cycle.
const WRITES: usize = 16;
/// One more than it takes to notice a fight, since the first correction may also carry an edit.
const FIGHT_ROUNDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    EditB,
    EditC,
    EditD,
    EditIgnored,
    EditComment,
    EditCode,
    EditDefaultTag,
    AddGuards,
    MakeOrMendTypo,
    SwitchAccount,
    TagA,
    RivalFightsOverC,
    TamperWithA,
    TamperWithC,
    DeleteC,
    Approve,
    ApproveOnlyF,
    ApproveTwiceAlone,
    Unapprove,
    ADayPasses,
    RemoteGoesDownOrUp,
    SuspendOrResume,
    PauseOrUnpauseC,
    DependencyWaitsOrGoes,
    Restart,
    ColleagueLocksOrUnlocks,
    ColleagueFixesC,
    ColleagueRemovesC,
    ColleaguePutsBackState,
}

/// Each is a story that leads to where faults hide. A sequence interleaves two, among other steps.
const STORIES: [&[Step]; 24] = {
    use Step::*;
    [
        &[EditD, Approve],
        &[EditD, ApproveTwiceAlone, Approve],
        &[TagA, EditC, Restart],
        &[PauseOrUnpauseC, TamperWithC, EditB, PauseOrUnpauseC],
        &[ColleagueFixesC, PauseOrUnpauseC, EditD, Approve, PauseOrUnpauseC],
        &[EditDefaultTag, EditDefaultTag],
        &[AddGuards, DeleteC, EditB],
        &[AddGuards, TamperWithA, Approve],
        &[RivalFightsOverC, ADayPasses],
        &[EditB, EditB, Approve],
        &[EditIgnored, EditComment, Approve],
        &[EditCode, EditD, ApproveOnlyF],
        &[EditD, SuspendOrResume, Approve, Unapprove],
        &[EditD, SuspendOrResume, Approve, ADayPasses],
        &[MakeOrMendTypo, TamperWithC, MakeOrMendTypo],
        &[DependencyWaitsOrGoes, EditB, TamperWithC],
        &[EditD, Approve, SuspendOrResume, SuspendOrResume],
        &[TamperWithA, TamperWithC, EditB],
        &[EditCode, EditComment, Approve],
        &[ColleagueFixesC, EditComment, EditC],
        &[ColleagueRemovesC, EditB, Approve],
        &[EditD, Approve, ColleaguePutsBackState, EditComment],
        &[EditD, Approve, SwitchAccount, SwitchAccount],
        &[EditC, ColleagueLocksOrUnlocks, ColleagueFixesC, ColleagueLocksOrUnlocks],
    ]
};
const OTHER_STEPS: [Step; 7] = {
    use Step::*;
    [
        TamperWithC,
        DeleteC,
        Restart,
        Approve,
        DependencyWaitsOrGoes,
        RemoteGoesDownOrUp,
        SwitchAccount,
    ]
};
const MISHAPS: [Mishap; 5] =
    [Mishap::CrashBefore, Mishap::CrashAfter, Mishap::Refusal, Mishap::LostAnswer, Mishap::Stop];

struct Model {
    world: World,
    daemon: Daemon,
    dir: PathBuf,
    disks: u32,
    commit: Commit,
    commits: Vec<Commit>,
    /// For each approval id, the account of the plan that first showed it.
    offers: BTreeMap<String, u32>,
    /// What the last approval has added to what is approved.
    last_approved: Vec<(char, String)>,
    now: Timestamp,
    suspended: bool,
    c_is_paused: bool,
    awaits_dependency: bool,
    /// The state that a colleague would put back.
    backup: Option<Vec<u8>>,
    /// Whether the last cycle has left the record and the state in step.
    is_settled: bool,
    /// Whether the stack may take a write for someone else's.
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
    /// Takes the world as it is.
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

    async fn take(&mut self, step: Step) {
        self.log.push(format!("{step:?}"));
        let before = self.commit.clone();
        match step {
            Step::EditB => self.commit.b += 1,
            Step::EditC => self.edit_c(),
            Step::EditD => self.commit.d += 1,
            Step::EditIgnored => self.commit.e += 1,
            Step::EditComment => self.commit.comment += 1,
            Step::EditCode => self.commit.code += 1,
            Step::EditDefaultTag => self.commit.has_default_tag ^= true,
            Step::AddGuards => self.commit.has_guards = true,
            Step::MakeOrMendTypo => self.commit.has_typo ^= true,
            Step::TagA => self.tag_a(),
            Step::RivalFightsOverC => self.fight_over_c().await,
            Step::ApproveTwiceAlone if self.world.get().approvals.count > 1 => {
                self.give_approvals(&[TOKEN_HOLDER; 2], None).await;
            }
            Step::ApproveTwiceAlone => {}
            Step::SwitchAccount => self.commit.account ^= 1,
            Step::TamperWithA => self.tamper('a', Some(format!("by hand at {}", self.now))),
            Step::TamperWithC => self.tamper('c', Some("by hand".into())),
            Step::DeleteC => self.tamper('c', None),
            Step::Approve => self.approve(None).await,
            Step::ApproveOnlyF => self.approve(Some("m_thing.f")).await,
            Step::Unapprove | Step::ADayPasses => self.end_unused_approval(step).await,
            Step::RemoteGoesDownOrUp => self.world.get().remote_is_down ^= true,
            Step::SuspendOrResume => {
                self.suspended ^= true;
                let transition = if self.suspended {
                    Transition::Suspended(Default::default())
                } else {
                    Transition::Resumed
                };
                self.daemon.record.advance(transition).await.unwrap();
            }
            Step::PauseOrUnpauseC => self.pause_or_unpause_c().await,
            Step::DependencyWaitsOrGoes => self.awaits_dependency ^= true,
            Step::Restart => self.restart().await,
            Step::ColleagueLocksOrUnlocks => {
                let lock = &mut self.world.get().lock;
                if lock.take_if(|info| info.id == "colleague").is_none() {
                    lock.get_or_insert(LockInfo { id: "colleague".into(), ..LockInfo::default() });
                }
            }
            Step::ColleagueFixesC | Step::ColleagueRemovesC | Step::ColleaguePutsBackState => {
                self.colleague_writes(step);
            }
        }
        self.c_may_have_drifted |= self.commit.account != before.account;
        if self.commit != before {
            self.commit.id += 1;
            self.commits.push(self.commit.clone());
        }
        if self.commit.d != before.d
            || self.commit.e != before.e
            || self.commit.account != before.account
        {
            self.world.get().oracle.owed.clear();
        }
    }

    async fn pause_or_unpause_c(&mut self) {
        self.c_is_paused ^= true;
        let pause = serde_json::json!({"match": "m_thing.c", "by": "someone"});
        let pauses = &[serde_json::from_value(pause).unwrap()];
        let transition = if self.c_is_paused {
            Transition::Paused(pauses)
        } else {
            Transition::Unpaused(pauses)
        };
        self.daemon.record.advance(transition).await.unwrap();
    }

    fn edit_c(&mut self) {
        self.commit.c += 1;
        let oracle = &mut self.world.get().oracle;
        oracle.may_make_c_again |= oracle.has_hotfix;
        oracle.has_hotfix = false;
    }

    fn tag_a(&mut self) {
        let remotes = &mut *self.world.get();
        let id = remotes.oracle.current[&'a'].clone();
        if let Some(thing) = remotes.things.get_mut(&id) {
            thing.tag = "by hand".into();
            self.tagged_a = Some(id);
        }
    }

    /// Someone undoes each correction at once, which must not go on unremarked.
    async fn fight_over_c(&mut self) {
        let mut corrections = 0;
        for _ in 0..FIGHT_ROUNDS {
            self.tamper('c', Some("by hand".into()));
            self.cycle(None, false).await;
            let remotes = self.world.get();
            let c = remotes.things.get(&remotes.oracle.current[&'c']);
            if c.is_none_or(|c| c.value == "by hand") {
                break;
            }
            corrections += 1;
        }
        if corrections == FIGHT_ROUNDS {
            assert!(self.view().status.message.contains("m_thing.c"), "a fight is not reported");
        }
    }

    fn tamper(&mut self, resource: char, value: Option<String>) {
        self.c_may_have_drifted |= resource == 'c';
        let remotes = &mut *self.world.get();
        let Some(id) = remotes.oracle.current.get(&resource) else { return };
        match (value, remotes.things.get_mut(id)) {
            (Some(value), Some(thing)) => thing.value = value,
            _ => drop(remotes.things.remove(id)),
        }
    }

    /// Whether they are on record.
    async fn give_approvals(&self, people: &[&str], only: Option<&str>) -> bool {
        let Some(id) = &self.view().status.approval_id else { return false };
        for person in people {
            let only = only.map(|pattern| Pattern(pattern.into())).into_iter().collect();
            let given = GivenApproval { only, ..GivenApproval::new(person, self.now) };
            if self.daemon.record.advance(Transition::ApprovalGiven { id, given }).await.is_err() {
                return false;
            }
        }
        true
    }

    async fn approve(&mut self, only: Option<&str>) {
        let view = self.view();
        let Some(id) = &view.status.approval_id else { return };
        let asked = view.plan.diffs.changes.iter().filter(|diff| diff.asked);
        let addresses = asked.map(|diff| diff.change.address.as_str());
        let chosen: Vec<_> = addresses.filter(|it| only.is_none_or(|only| only == *it)).collect();
        let count = self.world.get().approvals.count as usize;
        if chosen.is_empty() || !self.give_approvals(&[TOKEN_HOLDER, "second"][..count], only).await
        {
            return;
        }
        let remotes = &mut *self.world.get();
        let account = self.offers[id].to_string();
        self.last_approved.clear();
        for address in chosen {
            let approval = (address.chars().last().unwrap(), account.clone());
            if remotes.oracle.approved.insert(approval.clone()) {
                self.last_approved.push(approval);
            }
        }
        // To approve another account is to leave behind what is in the old one.
        let left_behind = remotes.things.iter().filter(|(_, thing)| thing.account != account);
        remotes.oracle.untracked.extend(left_behind.map(|(id, _)| id.clone()));
    }

    async fn end_unused_approval(&mut self, step: Step) {
        let withdrawal = Transition::ApprovalWithdrawn { now: self.now };
        let record = self.daemon.record.get().await.unwrap();
        if Record::clone(&record).after(withdrawal.clone()).is_ok() {
            self.world.get().oracle.approved.retain(|it| !self.last_approved.contains(it));
        }
        match step {
            Step::Unapprove => drop(self.daemon.record.advance(withdrawal).await),
            _ => self.now += Duration::from_secs(25 * 3600),
        }
    }

    fn colleague_writes(&mut self, step: Step) {
        let remotes = &mut *self.world.get();
        let is_free = remotes.lock.as_ref().is_none_or(|info| info.id == "colleague");
        let mut state: serde_json::Value =
            serde_json::from_slice(remotes.state.as_ref().unwrap()).unwrap();
        let resources = state["resources"].as_array_mut().unwrap();
        let id = remotes.oracle.current[&'c'].clone();
        let Some(position) =
            resources.iter().position(|it| it["instances"][0]["attributes"]["id"] == id)
        else {
            return;
        };
        match (step, remotes.things.get_mut(&id)) {
            // The record cannot tell that a state went back before it has seen the later one.
            (Step::ColleaguePutsBackState, _) if is_free && self.is_settled => {
                remotes.state.clone_from(&self.backup);
                remotes.oracle.has_hotfix = false;
                remotes.oracle.untracked.extend(remotes.things.keys().cloned());
            }
            (_, Some(thing))
                if is_free && remotes.state != self.backup.clone().filter(|_| !self.is_settled) =>
            {
                match step {
                    Step::ColleagueFixesC => {
                        thing.value = format!("hotfix at {}", self.now);
                        resources[position]["instances"][0]["attributes"]["value"] =
                            thing.value.clone().into();
                    }
                    Step::ColleagueRemovesC => drop(resources.remove(position)),
                    _ => return,
                }
                state["serial"] = (state["serial"].as_u64().unwrap() + 1).into();
                remotes.state = Some(state.to_string().into_bytes());
                remotes.oracle.has_hotfix = true;
                remotes.oracle.untracked.insert(id);
            }
            _ => return,
        }
        remotes.oracle.owed.clear();
        self.is_settled = false;
        self.may_see_foreign_write = true;
        self.c_may_have_drifted = true;
    }

    async fn restart(&mut self) {
        self.daemon = Daemon::start(&self.world, &self.dir, &self.disks.to_string());
        // The dead process's tasks end, and let go of its journal.
        tokio::time::sleep(Duration::from_secs(1)).await;
        self.world.get().crashed = Default::default();
    }

    async fn cycle(&mut self, mishap: Option<(usize, Mishap)>, loses_disk: bool) {
        self.now += Duration::from_secs(60);
        self.world.get().mishap = mishap;
        let crashed = self.world.get().crashed.clone();
        let things_before = self.world.get().things.clone();
        let cycle = self.daemon.cycle(&self.commits, self.awaits_dependency, self.now);
        crashed.run_until_cancelled(cycle).await;
        let befell = mishap.filter(|_| self.world.get().mishap.take().is_none());
        let status = self.view().status;
        self.log.push(format!("  cycle, {befell:?}: {} {}", status.phase, status.message));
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
        self.c_may_have_drifted |= befell.is_some();
        self.is_settled = false;
        match befell {
            None => self.hold_invariants(),
            Some((_, Mishap::Stop)) => {}
            Some((_, mishap)) => {
                // If the record has missed a write, only the process knows it for its own.
                self.may_see_foreign_write |= mishap == Mishap::Refusal;
                // After these a create may have an unknown outcome, or an approval be used up.
                if mishap != Mishap::CrashAfter || loses_disk {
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

    /// With every obstacle out of the way and all approved, the stack must come to rest.
    async fn settle(&mut self) {
        self.awaits_dependency = false;
        self.world.get().lock.take_if(|info| info.id == "colleague");
        if self.commit.b == 2 {
            self.take(Step::EditB).await;
        }
        if self.commit.has_typo {
            self.take(Step::MakeOrMendTypo).await;
        }
        if self.suspended {
            self.take(Step::SuspendOrResume).await;
        }
        if self.c_is_paused {
            self.take(Step::PauseOrUnpauseC).await;
        }
        // Longer than the pause after a correction that does not last.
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

fn steps(random: &mut SmallRng) -> Vec<Step> {
    let mut stories = [(); 2].map(|()| STORIES.choose(random).unwrap().iter());
    let mut steps = Vec::new();
    while steps.len() < STEPS {
        let from_story = stories.get_mut(random.random_range(0..5) / 2).and_then(Iterator::next);
        steps.push(*from_story.or(OTHER_STEPS.choose(random)).unwrap());
    }
    steps
}

/// Each sequence begins with the world as it is after the first apply.
async fn run_sequences(seeds: impl Iterator<Item = u64>) {
    // A journal is synced to its disk many times in each apply.
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let world = World::default();
    Model::new(&world, dir.path()).cycle(None, false).await;
    let applied = world.get().clone();
    for seed in seeds {
        let engines = std::mem::take(&mut world.get().engines);
        *world.get() = Remotes { engines, crashed: Default::default(), ..applied.clone() };
        run_sequence(&world, &dir.path().join(seed.to_string()), seed).await;
    }
}

async fn run_sequence(world: &World, dir: &Path, seed: u64) {
    let random = &mut SmallRng::seed_from_u64(seed);
    world.get().is_lax = random.random_bool(0.5);
    world.get().approvals.count = random.random_range(1..=2);
    if random.random_bool(0.3) {
        world.get().approvals.scope = ApprovalScope::Change;
    }
    let mut model = Model::new(world, dir);
    model.log.push(format!("seed {seed}"));
    for step in steps(random) {
        model.take(step).await;
        if step != Step::Approve && random.random_bool(0.2) {
            continue;
        }
        let mishap = (random.random_range(0..WRITES), *MISHAPS.choose(random).unwrap());
        model.cycle(random.random_bool(0.6).then_some(mishap), random.random_bool(0.25)).await;
    }
    model.settle().await;
}

#[expect(clippy::disallowed_methods, reason = "a person may ask for other seeds")]
fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("UNDRIFT_MODEL_SEEDS") else { return 0..SEQUENCES };
    let (first, end) = given.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_sequence_of_events_breaks_an_invariant() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run_share = |share: usize| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(run_sequences(seeds().skip(share).step_by(threads)));
    };
    std::thread::scope(|scope| {
        for share in 0..threads {
            let thread = std::thread::Builder::new().stack_size(crate::limits::THREAD_STACK_BYTES);
            thread.spawn_scoped(scope, move || run_share(share)).unwrap();
        }
    });
}
