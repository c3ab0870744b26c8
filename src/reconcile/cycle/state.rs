//! Reading the state: after what a dead run left, and only if it is the one that was known.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Cycle, Halt, Step, words};
use crate::address::{self, InstanceAddress, ObjectAddress};
use crate::backend::{Holder, LockRequest, Store};
use crate::disk::write_private;
use crate::render::outputs_json;
use crate::source::Snapshot;
use crate::stack::{Continuity, Mode, Reason, Run, SeenState, continuity, overwritten};
use crate::state::State;

pub fn managed(state: &State) -> impl Iterator<Item = InstanceAddress> {
    let resources =
        state.resources.iter().filter(|(at, _)| at.resource.mode == address::Mode::Managed);
    resources.flat_map(|(at, stored)| stored.instances.keys().map(|key| at.instance(key.clone())))
}

pub fn version(state: &State) -> (&str, u64) {
    (&state.lineage, state.serial)
}

/// What was found of a run of ours that died.
struct Recovered {
    /// Its journal was at hand.
    journalled: bool,
    /// Its lock still stood, and has been ended from outside.
    forced: bool,
}

impl Cycle<'_> {
    pub(super) async fn read_state(&mut self, store: &Store, snapshot: &Snapshot) -> Step<State> {
        let (name, identity) = (&self.stack.name, store.identity());
        let had_it = self.entry.record.has_seen(identity).await;
        self.shared.claim(name, identity, had_it).await.map_err(|other| {
            Halt::of_plan(format!(
                "the stack {other} has the same state ({identity}); give each its own"
            ))
        })?;
        let run = self.record().await?.run;
        let known = match &run {
            Some(run) => self.unless_stopped(store.was_last_written_under(&run.lock)).await?,
            None => false,
        };
        let Recovered { journalled, forced } = self.recover(store, run.as_ref()).await?;
        let (journalled, ours) = (journalled && had_it, known || forced);
        let state = self.unless_stopped(store.read()).await??.unwrap_or_default();
        let seen = self.seen(store, snapshot, &state);
        if let Some(run) = run {
            self.close_run(store, run, journalled, ours.then_some(&seen), &state).await?;
        }
        self.follow(store, seen, &state).await?;
        self.adopt_state(&state)?;
        Ok(state)
    }

    pub(super) fn seen(&self, store: &Store, snapshot: &Snapshot, state: &State) -> SeenState {
        // Any directory of that name makes such a stack, so another is no sign of a loss.
        let named_after = self.stack.spec.source.path.is_some()
            && snapshot.root.ends_with(&self.stack.name)
            && self.mode == Mode::Auto;
        SeenState {
            identity: store.identity().to_owned(),
            directory: named_after.then(|| snapshot.root.display().to_string()),
            lineage: state.lineage.clone(),
            serial: state.serial,
        }
    }

    /// Stores the results and ends the lock of a run of ours that died, here or on another replica.
    /// Ends the cycle if anyone else has the lock.
    async fn recover(&self, store: &Store, run: Option<&Run>) -> Step<Recovered> {
        let (pending, observing) = (store.needs_recovery().await?, self.mode == Mode::Observe);
        if pending && observing {
            return Err(Halt::of_plan(words::RECOVERY_IN_OBSERVE));
        }
        let mut journalled = run.is_none_or(|run| run.disk == self.shared.disk);
        let mut forced = false;
        if let Some(run) = run.filter(|_| !(observing || (journalled && pending))) {
            match self.unless_stopped(store.holder()).await?? {
                Holder::Somebody(Some(holder)) if holder.id == run.lock => {
                    store.force_unlock(&run.lock).await?;
                    tracing::info!(stack = self.stack.name, "took over the lock of an earlier run");
                    (journalled, forced) = (false, true);
                }
                // It ends only a lock with that id, and there may well be none.
                Holder::Unknown if !journalled => {
                    forced = store.force_unlock(&run.lock).await.is_ok()
                }
                _ => {}
            }
        }
        if pending {
            store.lock(&LockRequest::new("OperationTypeApply")).await?.unlock().await?;
        }
        match self.unless_stopped(store.holder()).await?? {
            Holder::Somebody(holder) => Err(Halt::Locked(holder)),
            Holder::Nobody | Holder::Unknown => Ok(Recovered { journalled, forced }),
        }
    }

    /// Accounts for a run that did not get to do so itself. `left` is the state as it left it,
    /// unless someone else may have written since.
    async fn close_run(
        &mut self,
        store: &Store,
        run: Run,
        journalled: bool,
        left: Option<&SeenState>,
        state: &State,
    ) -> Step<()> {
        let began = run.creating.is_some();
        let mut unknown: BTreeSet<ObjectAddress> =
            store.unknown_outcomes().await?.into_iter().collect();
        unknown.extend(run.creating.into_iter().flatten().filter(|_| !journalled));
        let absent: Vec<_> =
            unknown.iter().filter(|it| state.object(it).is_none()).cloned().collect();
        self.amend(|record| {
            let written = |it: &&_| continuity(record.state.as_ref(), it) == Continuity::Written;
            if let Some(left) = left.filter(written).filter(|_| began) {
                record.state = Some(left.clone());
            }
            record.unknown.extend(unknown);
            record.run = None;
        })
        .await?;
        absent.iter().for_each(|address| self.raise_unknown(address));
        Ok(())
    }

    async fn follow(&mut self, store: &Store, seen: SeenState, state: &State) -> Step<()> {
        let record = self.record().await?;
        let last = record.state.clone().unwrap_or_default();
        match continuity(record.state.as_ref(), &seen) {
            Continuity::Unbroken if last == seen => return Ok(()),
            Continuity::Unbroken => {}
            Continuity::AnotherStack => self.amend(|record| record.start_over()).await?,
            Continuity::Written => {
                let before = self.session.state.as_ref();
                let before = before.filter(|it| version(it) == (&last.lineage, last.serial));
                let written = overwritten(before, state);
                self.amend(|record| record.overwritten.add(written)).await?;
                self.found_written = true;
                let (from, to) = (last.serial, seen.serial);
                let message = format!("someone else has written the state (serial {from} to {to})");
                self.announce(Reason::StateChanged, None, message);
            }
            loss => {
                if !self.recheck(store, state).await? {
                    self.await_agreement(format!("{seen:?}"))?;
                }
                let id = record.approval_id_for(&("state", &seen.identity, &seen.lineage));
                if !record.grants(&id, self.stack.spec.approve.as_deref()) {
                    self.amend(|record| record.offer(Some(id.clone()))).await?;
                    let message =
                        words::loss(loss, &last, &seen, &words::how_to_approve(&self.stack, &id));
                    return Err(Halt::Lost { message, id });
                }
                self.amend(|record| record.start_over()).await?;
                self.announce(
                    Reason::Approved,
                    None,
                    format!("{id}: going on from the state as it is now"),
                );
            }
        }
        self.amend(|record| record.state = Some(seen)).await
    }

    /// Makes it the state that is shown, that dependants get, and that the next is compared with.
    pub(super) fn adopt_state(&mut self, state: &State) -> Step<()> {
        if self.session.state.as_ref().is_none_or(|last| last != state) {
            let resources: Arc<[String]> = managed(state).map(|it| it.to_string()).collect();
            let engine = self.session.loaded.as_ref().map(|loaded| &*loaded.engine);
            let outputs = super::shown::published_outputs(state, engine, &self.secrets);
            self.shared.publish(self.entry, |view| {
                view.status.resources = resources.len();
                view.resources = resources;
                view.upstream.outputs = Some(Arc::new(outputs));
            });
            self.session.state = Some(state.clone());
        }
        let target = self.stack.spec.outputs_to.as_ref().and_then(|to| to.file.as_ref());
        let Some(path) = target.filter(|_| !state.lineage.is_empty()) else { return Ok(()) };
        let (path, text) =
            (self.stack.base.join(path), format!("{:#}\n", outputs_json(&state.outputs)));
        let there = std::fs::read(&path).unwrap_or_default();
        if there == text.as_bytes() {
            return Ok(());
        }
        if !there.trim_ascii().is_empty() && State::parse(&there).is_ok() {
            return Err(Halt::of_plan(format!("outputsTo: {} holds a state", path.display())));
        }
        write_private(&path, text.as_bytes()).map_err(|error| {
            Halt::of_plan(format!("outputsTo: cannot write {}: {error}", path.display()))
        })
    }

    /// Ends the cycle if what was found may be someone's run in progress. False if the backend
    /// cannot say.
    pub(super) async fn recheck(&self, store: &Store, state: &State) -> Step<bool> {
        let holder = self.unless_stopped(store.holder()).await??;
        if let Holder::Somebody(holder) = holder {
            return Err(Halt::Locked(holder));
        }
        let again = self.unless_stopped(store.read()).await??.unwrap_or_default();
        if version(&again) == version(state) {
            Ok(holder == Holder::Nobody)
        } else {
            Err(Halt::Moved)
        }
    }

    /// Lets a finding stand only if the last cycle made the same.
    pub(super) fn await_agreement(&mut self, finding: String) -> Step<()> {
        if self.session.suspicion.replace(finding) == self.session.suspicion
            || self.shared.options.once
        {
            return Ok(());
        }
        Err(Halt::Unsure("confirming that what was found is not someone's run in progress".into()))
    }
}
