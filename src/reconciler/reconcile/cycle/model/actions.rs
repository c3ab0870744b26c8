//! Carries out each step on the model: edits, drift, approvals, and a colleague's writes.

use std::time::Duration;

use super::Model;
use super::steps::Step;
use crate::backend::LockInfo;
use crate::stack::{GivenApproval, Pattern, Record, TOKEN_HOLDER, Transition};

/// One more round than it takes to detect a correction that does not last, because the first
/// correction may also apply an edit.
const FIGHT_ROUNDS: usize = 4;

impl Model {
    pub(super) async fn take(&mut self, step: Step) {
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
            Step::AddOrFixTypo => self.commit.has_typo ^= true,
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

    /// Reverts each correction of `c` at once, and checks that the stack reports this.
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

    /// Gives each person's approval, and returns whether the record accepted them all.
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
        // Approving a plan for another account abandons the objects in the old account.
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
        let unseen_backup = if self.is_settled { None } else { self.backup.clone() };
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
            (_, Some(thing)) if is_free && remotes.state != unseen_backup => {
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
}
