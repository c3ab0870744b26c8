//! The invariants that the world, the state and the status must satisfy after a cycle.

use std::collections::BTreeSet;

use super::Model;
use super::daemon::Commit;
use crate::stack::{Phase, Reason};
use crate::state::State;

impl Model {
    /// Checks the invariants after a cycle in which no fault was injected.
    pub(super) fn check_invariants(&mut self) {
        let view = self.view();
        let remotes = &mut *self.world.get();
        let is_locked_out = remotes.lock.as_ref().is_some_and(|info| info.id == "colleague");
        if self.suspended || is_locked_out {
            return;
        }
        assert_eq!(remotes.lock, None, "a lock is stuck");
        assert!(view.status.checked, "it has stopped looking");
        assert_eq!(view.status.source_error.is_some(), remotes.remote_is_down);
        let has_failed = view.reason == Some(Reason::PlanFailed);
        assert_eq!(has_failed, self.commit.has_typo, "{}", view.status.message);
        self.is_settled = true;
        self.may_see_foreign_write = false;

        let state = String::from_utf8(remotes.state.clone().unwrap()).unwrap();
        State::parse(state.as_bytes()).unwrap();
        for id in remotes.things.keys().filter(|id| !remotes.oracle.untracked.contains(*id)) {
            assert!(state.contains(&format!("\"{id}\"")), "{id} is lost to the state");
        }
        if view.status.message.contains("outcome of its create is unknown") {
            remotes.oracle.owed.clear();
        }
        if !self.awaits_dependency && !self.commit.has_typo {
            assert_eq!(remotes.oracle.owed, BTreeSet::new(), "a replacement is left half done");
        }
        let c = remotes.things.get(&remotes.oracle.current[&'c']);
        if c.is_some_and(|c| c.value == "by hand")
            && state.contains(&format!("\"{}\"", remotes.oracle.current[&'c']))
        {
            let is_listed = view.status.changes.iter().any(|it| it.address == "m_thing.c");
            assert!(is_listed, "drift is neither corrected nor shown");
        }
        let checked: usize = view.status.checked_revision.as_ref().unwrap().parse().unwrap();
        let checked = &self.commits[checked];
        let in_sight = |resource: char| {
            let id = &remotes.oracle.current[&resource];
            let is_stored = state.contains(&format!("\"{id}\""));
            let thing = remotes.things.get(id)?;
            (is_stored && thing.account == checked.account.to_string()).then_some(thing)
        };
        if let Some(a) = in_sight('a') {
            let is_tagged = self.tagged_a.as_ref() == Some(&remotes.oracle.current[&'a']);
            let watched: Vec<_> =
                view.status.watched_changes.iter().map(|it| &it.address).collect();
            assert_eq!(
                watched,
                ["m_thing.a"][..is_tagged.into()],
                "a watched change is misreported"
            );
            let check_fails = checked.has_guards && a.value != "a";
            assert_eq!(
                !view.status.failed_checks.is_empty(),
                check_fails,
                "a check is misreported"
            );
            if checked.has_guards && view.status.phase == Phase::InSync {
                assert_eq!(state.contains("\"fail\""), check_fails, "check_results are outdated");
            }
        }
        remotes.oracle.c_is_protected |= checked.has_guards && in_sight('c').is_some();
        if view.status.phase == Phase::InSync {
            let stored = |id: &&String| state.contains(&format!("\"{id}\""));
            let things = remotes.things.iter().filter(|(id, _)| stored(id));
            let found: Vec<_> = things.map(|(_, it)| format!("{} {}", it.name, it.value)).collect();
            let Commit { c, d, e, code, .. } = self.commit;
            let e = format!("e{} {e}", remotes.oracle.current[&'d']);
            assert!(
                !state.contains(&format!("\"{}\"", remotes.oracle.current[&'d']))
                    || found.contains(&e),
                "{e}: {found:?}"
            );
            for wanted in [format!("c {c}"), format!("d{d} "), format!("f {code}")] {
                assert!(found.contains(&wanted), "it is in sync, but has no {wanted:?}: {found:?}");
            }
        }
    }
}
