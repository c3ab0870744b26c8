//! The order of a plan's operations.
//!
//! Creates and updates follow the configuration's graph. For the rest, where X depends on A:
//! X is removed before A is. A removal is *early*, and comes before the other's create or update,
//! unless `create_before_destroy` makes it *late*, and it comes after.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::{Action, Change, Invocation, Reason, Step, Task};
use crate::address::{
    ConfigResource, InstanceAddress, ModuleInstance, ProviderConfigAddress, ResourceAddress,
};
use crate::diagnostic::Diagnostic;
use crate::engine::Node;
use crate::engine::graph::{Graph, Reach};
use crate::engine::walk::components;

/// What the order of a change rests on, beyond its block.
#[derive(Default)]
pub struct Ties {
    /// What the state says that the object depends on.
    pub stored: Arc<BTreeSet<ConfigResource>>,
    pub late: bool,
}

/// How readily an edge is given up where the rules contradict each other; the first most readily.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Strength {
    /// An old object is ordered by a dependency that only its successor has.
    Presumed,
    /// An object is to go before a change that its provider's configuration waits for.
    AcrossProviders,
    /// Between one resource's removal and another's create, where neither rests on the other.
    Customary,
    Firm,
}

struct Edge {
    step: usize,
    after: usize,
    /// Whether `step` cannot do without it.
    needed: bool,
    strength: Strength,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Put,
    Early,
    Late,
}

/// Steps that are ordered alike against other resources', so that edges need not join every pair.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group<'a> {
    resource: ConfigResource,
    module: &'a ModuleInstance,
    class: Class,
    stored: &'a BTreeSet<ConfigResource>,
    provider: &'a ProviderConfigAddress,
}

type Blocks<'a> = HashMap<usize, Vec<&'a ResourceAddress>>;

#[derive(Default)]
struct Order {
    tasks: Vec<Task>,
    edges: Vec<Edge>,
    /// For each node, the step that starts it and the one after which its value is there.
    nodes: HashMap<usize, (usize, usize)>,
    /// The same, for a resource in one instance of its module.
    blocks: HashMap<ResourceAddress, (usize, usize)>,
    puts: HashMap<InstanceAddress, usize>,
}

pub fn steps(
    graph: &Graph,
    selected: &[bool],
    blocks: &BTreeSet<ResourceAddress>,
    changes: &[Change],
    ties: &[Ties],
) -> Result<Vec<Step>, Diagnostic> {
    let mut order = Order::default();
    let blocks = order.add_nodes(graph, selected, blocks);
    let groups = order.add_changes(graph, changes, ties);
    order.add_references(graph, &blocks);
    if groups.keys().any(|group| group.class != Class::Put) {
        order.relate(graph, groups);
        order.untangle(changes)?;
    }
    let step = |task| Step { task, needs: Vec::new(), follows: Vec::new() };
    let mut steps: Vec<Step> = order.tasks.into_iter().map(step).collect();
    for edge in order.edges {
        let step = &mut steps[edge.step];
        if edge.needed { &mut step.needs } else { &mut step.follows }.push(edge.after);
    }
    Ok(steps)
}

impl Order {
    fn add(&mut self, task: Task) -> usize {
        self.tasks.push(task);
        self.tasks.len() - 1
    }

    fn need(&mut self, step: usize, after: usize) {
        self.edges.push(Edge { step, after, needed: true, strength: Strength::Firm });
    }

    fn follow(&mut self, step: usize, after: usize) {
        self.edges.push(Edge { step, after, needed: false, strength: Strength::Customary });
    }

    /// Gives the `blocks` by their node.
    fn add_nodes<'a>(
        &mut self,
        graph: &Graph,
        selected: &[bool],
        blocks: &'a BTreeSet<ResourceAddress>,
    ) -> Blocks<'a> {
        let mut by_node = Blocks::new();
        for block in blocks {
            if let Some(position) = graph.position(&Node::Resource(block.config())) {
                by_node.entry(position).or_default().push(block);
            }
        }
        for (position, node) in graph.nodes.iter().enumerate().filter(|(at, _)| selected[*at]) {
            let start = self.add(Task::Evaluate(node.clone()));
            let mut end = start;
            if let Some(blocks) = by_node.get(&position) {
                end = self.add(Task::Join);
                for &block in blocks {
                    let (ready, gather) =
                        (self.add(Task::Join), self.add(Task::Gather(block.clone())));
                    self.need(ready, start);
                    self.need(gather, ready);
                    self.need(end, gather);
                    self.blocks.insert(block.clone(), (ready, gather));
                }
            }
            self.nodes.insert(position, (start, end));
        }
        by_node
    }

    fn add_references(&mut self, graph: &Graph, blocks: &Blocks) {
        for (node, needs) in graph.needs.iter().enumerate() {
            for needed in needs {
                let (Some(&(start, _)), Some(&(_, end))) =
                    (self.nodes.get(&node), self.nodes.get(needed))
                else {
                    continue;
                };
                match (graph.reach.get(&(node, *needed)), blocks.get(needed), &graph.nodes[node]) {
                    (Some(reach), Some(others), Node::Resource(own)) if reach.own_module => {
                        for other in others {
                            let (module, resource) = (other.module.clone(), own.resource.clone());
                            if let Some(&(ready, _)) =
                                self.blocks.get(&ResourceAddress { module, resource })
                            {
                                self.need_block(ready, other, reach);
                            }
                        }
                        if others.len() > 1 && reach.keys.is_none() {
                            self.follow_sources(graph, start, *needed);
                        }
                    }
                    (Some(reach), Some(others), _) if reach.keys.is_some() => {
                        others.iter().for_each(|other| self.need_block(start, other, reach));
                    }
                    _ => self.need(start, end),
                }
            }
        }
    }

    /// In OpenTofu a failure two references away stops `step` in every instance of the module.
    fn follow_sources(&mut self, graph: &Graph, step: usize, resource: usize) {
        for source in &graph.needs[resource] {
            let whole = graph.reach.get(&(resource, *source)).is_some_and(|it| it.keys.is_none());
            if let Some(&(_, end)) = self.nodes.get(source).filter(|_| whole) {
                self.follow(step, end);
            }
        }
    }

    fn need_block(&mut self, step: usize, block: &ResourceAddress, reach: &Reach) {
        let Some(&(ready, gather)) = self.blocks.get(block) else { return };
        self.need(step, if reach.keys.is_some() { ready } else { gather });
        for key in reach.keys.iter().flatten() {
            if let Some(put) = self.puts.get(&block.instance(key.clone())) {
                self.need(step, *put);
            }
        }
    }

    fn add_changes<'a>(
        &mut self,
        graph: &Graph,
        changes: &'a [Change],
        ties: &'a [Ties],
    ) -> BTreeMap<Group<'a>, Vec<usize>> {
        let mut groups: BTreeMap<Group, Vec<usize>> = BTreeMap::new();
        let (mut current_put, mut check_reads) = (None, Vec::new());
        for (index, (change, ties)) in changes.iter().zip(ties).enumerate() {
            let resource = change.address.instance.config();
            let block = self.blocks.get(&change.address.instance.resource_address()).copied();
            let provider = graph.provider_position(&change.provider);
            let provider = provider.and_then(|at| self.nodes.get(&at)).copied();
            let ends = matches!(change.action, Action::Delete | Action::Forget);
            let put = (!ends).then(|| self.add(Task::Put(index)));
            // An object that could not be read may yet need what it depends on.
            let removes = ends || change.action.is_replace() || (change.unread && block.is_none());
            let remove = removes.then(|| self.add(Task::Remove(index)));
            if let Some((put, (start, end))) = put.zip(block) {
                self.need(put, start);
                self.need(end, put);
                self.puts.entry(change.address.instance.clone()).or_insert(put);
            }
            if let Some((remove, (_, configured))) = remove.zip(provider) {
                self.need(remove, configured);
            }
            match (put, remove, change.action) {
                (Some(put), Some(remove), Action::DeleteThenCreate) => self.need(put, remove),
                (Some(put), Some(remove), _) => self.need(remove, put),
                (None, Some(remove), _)
                    if let Some((instance, put)) = current_put
                        && instance == &change.address.instance =>
                {
                    self.follow(remove, put);
                }
                _ => {}
            }
            if let Some(put) = put {
                self.add_invocations(graph, index, change, put, remove);
            }
            let put = put.filter(|_| change.action != Action::NoOp);
            current_put = put.map(|put| (&change.address.instance, put)).or(current_put);
            if change.reason == Some(Reason::ReadBecauseCheckNested) {
                check_reads.extend(put);
                continue;
            }
            for (step, class) in
                [(put, Class::Put), (remove, if ties.late { Class::Late } else { Class::Early })]
            {
                if let Some(step) = step {
                    let group = Group {
                        resource: resource.clone(),
                        module: &change.address.instance.module,
                        class,
                        stored: &ties.stored,
                        provider: &change.provider,
                    };
                    groups.entry(group).or_default().push(step);
                }
            }
        }
        if !check_reads.is_empty() {
            // Checks look at what the apply has left.
            let in_check = |group: &Group| {
                graph.resources.get(&group.resource).is_some_and(|r| r.block.check.is_some())
            };
            let done = self.add(Task::Join);
            groups
                .iter()
                .filter(|(g, _)| !in_check(g))
                .flat_map(|(_, steps)| steps)
                .for_each(|step| self.follow(done, *step));
            check_reads.into_iter().for_each(|read| self.need(read, done));
        }
        groups
    }

    /// What depends on the resource does not wait for the actions after it, which may refer to that.
    fn add_invocations(
        &mut self,
        graph: &Graph,
        index: usize,
        change: &Change,
        put: usize,
        remove: Option<usize>,
    ) {
        let instance = &change.address.instance;
        let (before, after): (Vec<_>, Vec<_>) =
            change.invocations.iter().partition(|invocation| invocation.is_before());
        if !before.is_empty() {
            let step = self.add_invoking(graph, Task::InvokeBefore(index), &before);
            self.need(put, step);
            // It is neither to run for a change that cannot start, nor to find the old object
            // gone. Where a dependency is replaced too, only the second can be had.
            if let Some(&(ready, _)) = self.blocks.get(&instance.resource_address()) {
                let strength = Strength::Presumed;
                self.edges.push(Edge { step, after: ready, needed: true, strength });
            }
            if let Some(remove) = remove {
                let strength = Strength::AcrossProviders;
                self.edges.push(Edge { step: remove, after: step, needed: true, strength });
            }
        }
        if !after.is_empty() {
            let step = self.add_invoking(graph, Task::InvokeAfter(index), &after);
            self.need(step, put);
            // Whatever waits for the whole module waits for these too.
            if let Some((triggers, _)) = self.steps_of(graph, &Node::Triggers(instance.config())) {
                self.follow(triggers, step);
            }
        }
    }

    fn add_invoking(&mut self, graph: &Graph, task: Task, invocations: &[&Invocation]) -> usize {
        let step = self.add(task);
        for invocation in invocations {
            let action = Node::Resource(invocation.address.config());
            if let Some((_, expanded)) = self.steps_of(graph, &action) {
                self.need(step, expanded);
            }
        }
        step
    }

    fn steps_of(&self, graph: &Graph, node: &Node) -> Option<(usize, usize)> {
        self.nodes.get(&graph.position(node)?).copied()
    }

    fn relate(&mut self, graph: &Graph, groups: BTreeMap<Group, Vec<usize>>) {
        // For each block, whole and in each instance of its module: a start and an end by class.
        let mut blocks: HashMap<_, Vec<(Class, usize, usize)>> = HashMap::new();
        let mut bounded = Vec::new();
        for (group, steps) in &groups {
            let (start, end) = (self.add(Task::Join), self.add(Task::Join));
            for step in steps {
                self.need(*step, start);
                self.need(end, *step);
            }
            let part = (group.class, start, end);
            blocks.entry((&group.resource, Some(group.module))).or_default().push(part);
            let whole = blocks.entry((&group.resource, None)).or_default();
            let known = whole.iter().find(|(class, ..)| *class == group.class).copied();
            let (_, first, last) = known.unwrap_or_else(|| {
                let bounds = (group.class, self.add(Task::Join), self.add(Task::Join));
                whole.push(bounds);
                bounds
            });
            self.need(start, first);
            self.need(last, end);
            bounded.push((group, start, end));
        }
        for (group, start, end) in bounded {
            let declared = graph
                .resources
                .get(&group.resource)
                .into_iter()
                .flat_map(|r| r.dependencies.iter());
            let provider = graph.provider_position(group.provider);
            for other in
                group.stored.iter().chain(declared.filter(|other| !group.stored.contains(other)))
            {
                let module = (other.module == group.resource.module).then_some(group.module);
                let others = blocks.get(&(other, module)).filter(|_| *other != group.resource);
                for &(class, other_start, other_end) in others.into_iter().flatten() {
                    let (step, after, needed) = match (group.class, class) {
                        (Class::Put, Class::Put) => continue,
                        (Class::Put, Class::Early) | (Class::Late, Class::Put) => {
                            (start, other_end, false)
                        }
                        (Class::Early, Class::Put) => (other_start, end, false),
                        (Class::Put, Class::Late) | (_, Class::Early | Class::Late) => {
                            (other_start, end, true)
                        }
                    };
                    let strength = if group.class != Class::Put && !group.stored.contains(other) {
                        Strength::Presumed
                    } else if provider.is_some_and(|node| graph.upstream[node].contains(other)) {
                        Strength::AcrossProviders
                    } else if needed {
                        Strength::Firm
                    } else {
                        Strength::Customary
                    };
                    self.edges.push(Edge { step, after, needed, strength });
                }
            }
        }
    }

    /// Breaks cycles at their weakest edges.
    fn untangle(&mut self, changes: &[Change]) -> Result<(), Diagnostic> {
        for weakest in
            [Strength::Presumed, Strength::AcrossProviders, Strength::Customary, Strength::Firm]
        {
            let mut needs = vec![Vec::new(); self.tasks.len()];
            self.edges.iter().for_each(|edge| needs[edge.step].push(edge.after));
            let cycles: Vec<_> =
                components(&needs).into_iter().filter(|group| group.len() > 1).collect();
            let Some(first) = cycles.first() else { break };
            if weakest == Strength::Firm {
                let address = |step: &usize| match self.tasks[*step] {
                    Task::Put(change) | Task::Remove(change) => {
                        Some(changes[change].address.to_string())
                    }
                    _ => None,
                };
                let names: Vec<_> =
                    first.iter().filter_map(address).collect::<BTreeSet<_>>().into_iter().collect();
                return Err(Diagnostic::error(format!("dependency cycle among the changes to {}", names.join(", ")))
                    .with_detail("What the state and the configuration say of their order cannot both hold. Apply a part first, with -target."));
            }
            let cycle_of: HashMap<usize, usize> = cycles
                .iter()
                .enumerate()
                .flat_map(|(cycle, steps)| steps.iter().map(move |step| (*step, cycle)))
                .collect();
            let on_a_cycle = |edge: &Edge| {
                cycle_of
                    .get(&edge.step)
                    .is_some_and(|cycle| cycle_of.get(&edge.after) == Some(cycle))
            };
            self.edges.retain(|edge| edge.strength != weakest || !on_a_cycle(edge));
        }
        Ok(())
    }
}
