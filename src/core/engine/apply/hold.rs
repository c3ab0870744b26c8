//! Applying part of a plan without losing the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::address::{InstanceAddress, Name, ObjectAddress};
use crate::diagnostic::Diagnostic;
use crate::engine::{Action, Change, Node, OutputChange, Plan, Step, Task};
use crate::state::{Attributes, Object, State};
use crate::value::Value;

/// What an apply is to leave for later. What depends on it, and on an unread object, is left too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hold {
    pub changes: BTreeSet<ObjectAddress>,
    /// The root outputs that keep their stored values.
    pub outputs: BTreeSet<Name>,
}

/// A hold, spread to all that it affects. Both are by position in the plan.
pub(super) struct Held {
    pub changes: Vec<bool>,
    pub steps: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Change(usize),
    Step(usize),
}

impl Plan {
    /// The effective changes and changed outputs that cannot go unless `held` do.
    pub fn waiting(&self, held: &BTreeSet<ObjectAddress>) -> Hold {
        let spread = self.spread(held);
        let changes = self.changes.iter().zip(&spread.changes);
        let changes = changes.filter(|(change, waits)| **waits && change.is_effective());
        let changed =
            |name: &&Name| self.outputs.get(*name).is_some_and(|o| o.action != Action::NoOp);
        Hold {
            changes: changes.map(|(change, _)| change.address.clone()).collect(),
            outputs: self.outputs_in(&spread).filter(changed).cloned().collect(),
        }
    }

    /// The effective changes that `wanted` cannot go without, those included.
    pub fn prerequisites(&self, wanted: &BTreeSet<ObjectAddress>) -> BTreeSet<ObjectAddress> {
        let mut needs: HashMap<Item, Vec<Item>> = HashMap::new();
        for (item, dependents) in self.drags() {
            for dependent in dependents {
                needs.entry(dependent).or_default().push(item);
            }
        }
        let reached = self.reach(&needs, wanted.iter());
        let changes = self.changes.iter().enumerate();
        let needed =
            changes.filter(|(at, it)| it.is_effective() && reached.contains(&Item::Change(*at)));
        needed.map(|(_, change)| change.address.clone()).collect()
    }

    /// A copy that is only good for [`Plan::waiting`] and [`Plan::prerequisites`], and safe to keep.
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

    /// Of the objects that are to change, only what they depend on.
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

    fn reach<'a>(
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

    fn outputs_in(&self, held: &Held) -> impl Iterator<Item = &Name> {
        self.order.iter().zip(&held.steps).filter_map(|(step, waits)| match &step.task {
            Task::Evaluate(Node::Output(module, name)) if *waits && module.is_root() => Some(name),
            _ => None,
        })
    }

    /// A plan from a file may have been damaged.
    pub(super) fn check_order(&self) -> Result<(), Diagnostic> {
        let sound = |step: &Step| {
            step.needs.iter().chain(&step.follows).all(|other| *other < self.order.len())
                && step.task.change().is_none_or(|at| at < self.changes.len())
        };
        self.order
            .iter()
            .all(sound)
            .then_some(())
            .ok_or_else(|| Diagnostic::error("the plan is damaged"))
    }

    pub(super) fn spread(&self, held: &BTreeSet<ObjectAddress>) -> Held {
        let reached = self.reach(&self.drags(), self.unread().chain(held));
        Held {
            changes: (0..self.changes.len()).map(|i| reached.contains(&Item::Change(i))).collect(),
            steps: (0..self.order.len()).map(|i| reached.contains(&Item::Step(i))).collect(),
        }
    }

    /// For each item, those that must wait if it does.
    fn drags(&self) -> HashMap<Item, Vec<Item>> {
        let mut drags: HashMap<Item, Vec<Item>> = HashMap::new();
        let mut add = |waits: Item, too: Item| drags.entry(waits).or_default().push(too);
        for (index, step) in self.order.iter().enumerate() {
            step.needs.iter().for_each(|need| add(Item::Step(*need), Item::Step(index)));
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
            // Applied alone, a trigger would leave no trace of the replacement that it calls for.
            let triggers = change.triggered_by.iter();
            // The objects of an instance move together, and what takes their place comes after.
            let moved =
                change.previous_address.iter().flat_map(|old| [old, &change.address.instance]);
            for other in triggers.chain(moved).filter_map(|a| objects.get(a)).flatten() {
                add(Item::Change(index), *other);
            }
        }
        self.users_of_deleted().for_each(|(user, at)| add(Item::Change(user), Item::Change(at)));
        drags
    }

    /// Pairs of an update and a delete of what the object uses until it is updated.
    fn users_of_deleted(&self) -> impl Iterator<Item = (usize, usize)> {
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

    /// The state that an apply starts from: the prior state, less all that is held.
    pub(super) fn starting_state(&self, held: &Held, outputs: &BTreeSet<Name>) -> State {
        let mut state = self.prior.clone();
        let moved_away: HashSet<_> =
            self.changes.iter().filter_map(|change| change.previous_address.as_ref()).collect();
        let waiting = || self.changes.iter().zip(&held.changes).filter(|(_, waits)| **waits);
        for (change, _) in waiting() {
            state.set_object(&change.address, &change.provider, None);
        }
        for (change, _) in waiting() {
            let instance = match &change.previous_address {
                Some(previous) => previous,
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
        // What could not be read may follow from this drift, and must still be seen to.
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
        for name in self.outputs_in(held).chain(outputs) {
            match self.stored.outputs.get(name) {
                Some(output) => state.outputs.insert(name.clone(), output.clone()),
                None => state.outputs.remove(name),
            };
        }
        state
    }
}
