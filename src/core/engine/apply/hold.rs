//! Works out what must wait along with the held changes, so that applying part of a plan loses none
//! of the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::address::{InstanceAddress, Name, ObjectAddress};
use crate::diagnostic::Diagnostic;
use crate::engine::{Action, Change, Hold, Node, OutputChange, Plan, Step, Task};
use crate::state::{Attributes, Object, State};
use crate::value::Value;

/// Whether each change and each step waits, by position in the plan, once a [`Hold`] is expanded to
/// everything that it blocks.
pub(super) struct ExpandedHold {
    pub changes: Vec<bool>,
    pub steps: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Change(usize),
    Step(usize),
}

impl Plan {
    /// The changes and changed outputs that must wait, because the changes in `held` wait or because
    /// a read failed. A change without effect (see `Change::is_effective`) is left out.
    pub fn waiting(&self, held: &BTreeSet<ObjectAddress>) -> Hold {
        let expanded = self.expand_hold(held);
        let changes = self.changes.iter().zip(&expanded.changes);
        let changes = changes.filter(|(change, waits)| **waits && change.is_effective());
        let changed =
            |name: &&Name| self.outputs.get(*name).is_some_and(|o| o.action != Action::NoOp);
        Hold {
            changes: changes.map(|(change, _)| change.address.clone()).collect(),
            outputs: self.held_outputs(&expanded).filter(changed).cloned().collect(),
        }
    }

    /// The effective changes that must be applied in order to apply `wanted`, including `wanted`
    /// itself.
    pub fn prerequisites(&self, wanted: &BTreeSet<ObjectAddress>) -> BTreeSet<ObjectAddress> {
        let mut needs: HashMap<Item, Vec<Item>> = HashMap::new();
        for (item, dependents) in self.blocked_dependents() {
            for dependent in dependents {
                needs.entry(dependent).or_default().push(item);
            }
        }
        let reached = self.reachable_items(&needs, wanted.iter());
        let changes = self.changes.iter().enumerate();
        let needed =
            changes.filter(|(at, it)| it.is_effective() && reached.contains(&Item::Change(*at)));
        needed.map(|(_, change)| change.address.clone()).collect()
    }

    /// A copy without any values, so that it holds no secret and is safe to keep. The copy supports
    /// only [`Plan::waiting`] and [`Plan::prerequisites`].
    pub fn without_values(&self) -> Self {
        let blank = Value::dynamic;
        let change = |change: &Change| Change {
            before: blank(),
            after: blank(),
            importing: change.importing.as_ref().map(|_| String::new()),
            private: Vec::new(),
            invocations: Vec::new(),
            ..change.clone()
        };
        let output = |(name, output): (&Name, &OutputChange)| {
            (name.clone(), OutputChange { before: blank(), after: blank(), ..output.clone() })
        };
        Self {
            changes: self.changes.iter().map(change).collect(),
            outputs: self.outputs.iter().map(output).collect(),
            variables: Default::default(),
            drift: Vec::new(),
            invocations: Vec::new(),
            stored: State::default(),
            prior: self.prior_dependencies(),
            explanation: Default::default(),
            ..self.clone()
        }
    }

    /// The prior state of the objects that are to change, with their attributes removed and their
    /// dependencies kept.
    fn prior_dependencies(&self) -> State {
        let mut state = State::default();
        for change in self.changes.iter().filter(|change| change.is_effective()) {
            let blank = |object: &Arc<Object>| Object {
                attributes: Attributes::Flat(Default::default()),
                private: Vec::new(),
                identity: None,
                extra: Default::default(),
                ..Object::clone(object)
            };
            let object = self.prior.object(&change.address).map(blank).map(Arc::new);
            state.set_object(&change.address, &change.provider, object);
        }
        state
    }

    fn reachable_items<'a>(
        &self,
        edges: &HashMap<Item, Vec<Item>>,
        start: impl Iterator<Item = &'a ObjectAddress>,
    ) -> HashSet<Item> {
        let mut queue: Vec<Item> =
            start.filter_map(|address| self.position(address)).map(Item::Change).collect();
        let mut reached: HashSet<Item> = queue.iter().copied().collect();
        while let Some(item) = queue.pop() {
            queue.extend(edges.get(&item).into_iter().flatten().filter(|i| reached.insert(**i)));
        }
        reached
    }

    fn held_outputs(&self, held: &ExpandedHold) -> impl Iterator<Item = &Name> {
        self.order.iter().zip(&held.steps).filter_map(|(step, waits)| match &step.task {
            Task::Evaluate(Node::Output(module, name)) if *waits && module.is_root() => Some(name),
            _ => None,
        })
    }

    /// Checks that the positions in the steps are in range, since a plan file may have been
    /// damaged.
    pub(super) fn check_order(&self) -> Result<(), Diagnostic> {
        let is_in_range = |step: &Step| {
            step.needs.iter().chain(&step.follows).all(|other| *other < self.order.len())
                && step.task.change().is_none_or(|at| at < self.changes.len())
        };
        if self.order.iter().all(is_in_range) {
            return Ok(());
        }
        Err(Diagnostic::error("the plan is damaged"))
    }

    pub(super) fn expand_hold(&self, held: &BTreeSet<ObjectAddress>) -> ExpandedHold {
        let reached = self.reachable_items(&self.blocked_dependents(), self.unread().chain(held));
        ExpandedHold {
            changes: (0..self.changes.len()).map(|i| reached.contains(&Item::Change(i))).collect(),
            steps: (0..self.order.len()).map(|i| reached.contains(&Item::Step(i))).collect(),
        }
    }

    /// For each item, the items that must wait if it waits.
    fn blocked_dependents(&self) -> HashMap<Item, Vec<Item>> {
        let mut blocked_dependents: HashMap<Item, Vec<Item>> = HashMap::new();
        let mut add =
            |waits: Item, blocked: Item| blocked_dependents.entry(waits).or_default().push(blocked);
        for (index, step) in self.order.iter().enumerate() {
            for need in &step.needs {
                add(Item::Step(*need), Item::Step(index));
            }
            // Half a replacement is never applied, nor a change without its actions.
            if let Some(change) = step.task.change() {
                add(Item::Change(change), Item::Step(index));
                add(Item::Step(index), Item::Change(change));
            }
        }
        let mut objects: HashMap<&InstanceAddress, Vec<Item>> = HashMap::new();
        for (index, change) in self.changes.iter().enumerate() {
            objects.entry(&change.address.instance).or_default().push(Item::Change(index));
        }
        for (index, change) in self.changes.iter().enumerate() {
            // A change that triggers a replacement waits with that replacement. Applied alone, the
            // trigger would leave the next plan no reason to replace.
            let triggers = change.triggered_by.iter();
            // The objects of an instance move together, and a new object at the old address must
            // wait for the move.
            let moved =
                change.previous_address.iter().flat_map(|old| [old, &change.address.instance]);
            for other in triggers.chain(moved).filter_map(|a| objects.get(a)).flatten() {
                add(Item::Change(index), *other);
            }
        }
        for (update, delete) in self.updates_before_deletes() {
            add(Item::Change(update), Item::Change(delete));
        }
        blocked_dependents
    }

    /// Pairs of positions: an update, and the delete of an object that the updated object depends
    /// on until the update is applied.
    fn updates_before_deletes(&self) -> impl Iterator<Item = (usize, usize)> {
        let with_action = |action| {
            self.changes.iter().enumerate().filter(move |(_, change)| change.action == action)
        };
        let mut deletes: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (at, change) in with_action(Action::Delete) {
            if change.address.deposed.is_none() {
                deletes.entry(change.address.instance.config()).or_default().push(at);
            }
        }
        with_action(Action::Update).flat_map(move |(user, change)| {
            let object = self.prior.object(&change.address);
            let used = object.into_iter().flat_map(|object| object.dependencies.iter());
            let deleted = used.filter_map(|resource| deletes.get(resource)).flatten();
            deleted.map(|at| (user, *at)).collect::<Vec<_>>()
        })
    }

    /// The state that an apply starts from: the prior state, except that held objects and outputs
    /// keep their stored values.
    pub(super) fn starting_state(&self, held: &ExpandedHold, outputs: &BTreeSet<Name>) -> State {
        let mut state = self.prior.clone();
        let moved_away: HashSet<_> =
            self.changes.iter().filter_map(|change| change.previous_address.as_ref()).collect();
        let waiting = || self.changes.iter().zip(&held.changes).filter(|(_, waits)| **waits);
        // All are removed first, since one object's old address may be another's new address.
        for (change, _) in waiting() {
            state.set_object(&change.address, &change.provider, None);
        }
        for (change, _) in waiting() {
            let instance = match &change.previous_address {
                Some(previous) => previous,
                // What is stored at this address belongs to the object that moves away.
                None if moved_away.contains(&change.address.instance) => continue,
                None => &change.address.instance,
            };
            let address = ObjectAddress { instance: instance.clone(), ..change.address.clone() };
            if let Some(object) = self.stored.object(&address)
                && let Some(provider) = self.stored.provider_of(instance)
            {
                state.set_object(&address, &provider, Some(object.clone()));
            }
        }
        // An object that could not be read may need a change because of this drift. The drift is
        // therefore not stored, so that the next plan still finds it.
        if self.unread().next().is_some() {
            for address in self.drift.iter().map(|drift| drift.address.current()) {
                if let Some(change) = self.change(&address)
                    && !change.is_effective()
                    && let Some(object) = self.stored.object(&address)
                {
                    state.set_object(&address, &change.provider, Some(object.clone()));
                }
            }
        }
        for name in self.held_outputs(held).chain(outputs) {
            match self.stored.outputs.get(name) {
                Some(output) => state.outputs.insert(name.clone(), output.clone()),
                None => state.outputs.remove(name),
            };
        }
        state
    }
}
