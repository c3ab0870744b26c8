//! The moves that a configuration states or implies, in the order in which they are made.

use std::collections::BTreeSet;

use super::pattern::Pattern;
use crate::address::{InstanceKey, ModuleInstance, ModulePath, Target};
use crate::config::{Config, Moved, Repetition};
use crate::diagnostic::Diagnostic;
use crate::engine::walk::components;
use crate::state::State;

pub struct Statement {
    pub module: ModulePath,
    pub block: Moved,
    /// Whether all instances of a resource or a call move together.
    pub whole: bool,
    pub implied: bool,
    pub from: Pattern,
    pub to: Pattern,
}

impl Statement {
    fn new(module: &ModulePath, block: Moved, implied: bool) -> Self {
        let keyless = |target: &Target| match target {
            Target::Module(module) => {
                module.steps().last().is_some_and(|step| step.key == InstanceKey::None)
            }
            Target::Resource(_) => true,
            Target::Instance(_) => false,
        };
        let whole = keyless(&block.from) && keyless(&block.to);
        let (from, to) =
            (Pattern::new(module, &block.from, whole), Pattern::new(module, &block.to, whole));
        Self { module: module.clone(), block, whole, implied, from, to }
    }

    fn comes_after(&self, other: &Self) -> bool {
        // What is inside a module that only changes its key lies within both ends of that move.
        let empties = !self.from.same_names(&self.to)
            && (other.from.within(&self.from) || other.to.within(&self.from));
        self.from.meets(&other.to)
            || self.from.within(&other.to)
            || self.to.within(&other.to)
            || empties
    }

    fn conflict(&self, other: &Self) -> Option<Diagnostic> {
        let Moved { from, to, span } = &self.block;
        let problem = match (self.from == other.from, self.to == other.to) {
            (true, false) => format!("{from} cannot move both to {to} and to {}", other.block.to),
            (false, true) => format!("{from} and {} cannot both move to {to}", other.block.from),
            _ => return None,
        };
        Some(Diagnostic::error(format!("ambiguous moved blocks: {problem}")).at(span))
    }
}

pub fn in_order(config: &Config, state: &State) -> Result<Vec<Statement>, Diagnostic> {
    let mut all: Vec<Statement> = Vec::new();
    for (path, module) in &config.modules {
        for block in &module.moved {
            let statement = Statement::new(path, block.clone(), false);
            if statement.from == statement.to {
                return Err(
                    Diagnostic::error(format!("{} is moved to itself", block.from)).at(&block.span)
                );
            }
            all.iter().find_map(|other| statement.conflict(other)).map_or(Ok(()), Err)?;
            all.push(statement);
        }
    }
    let unmentioned = |implied: &Statement| {
        let whole = Pattern::new(&implied.module, &implied.block.from, true);
        !all.iter().any(|written| written.from.meets(&whole) || written.to.meets(&whole))
    };
    let implied: Vec<_> = implied(config, state).into_iter().filter(unmentioned).collect();
    all.extend(implied);
    let earlier = |(index, statement): (usize, &Statement)| {
        (0..all.len())
            .filter(|other| *other != index && statement.comes_after(&all[*other]))
            .collect()
    };
    let groups = components(&all.iter().enumerate().map(earlier).collect::<Vec<Vec<usize>>>());
    if let Some([first, ..]) = groups.iter().find(|group| group.len() > 1).map(Vec::as_slice) {
        return Err(Diagnostic::error(
            "the moved blocks form a cycle, so nothing has a final address",
        )
        .at(&all[*first].block.span));
    }
    let mut all: Vec<_> = all.into_iter().map(Some).collect();
    Ok(groups.concat().into_iter().filter_map(|index| all[index].take()).collect())
}

/// Adding `count` to a block, or taking it away, keeps its first instance.
fn implied(config: &Config, state: &State) -> Vec<Statement> {
    let first = InstanceKey::Index(0);
    let keys = |repetition: &Repetition| match repetition {
        Repetition::Count(_) => Some((InstanceKey::None, first.clone())),
        Repetition::Single | Repetition::Enabled(_) => Some((first.clone(), InstanceKey::None)),
        Repetition::ForEach(_) => None,
    };
    let mut moves = Vec::new();
    let mut modules: BTreeSet<ModuleInstance> = BTreeSet::new();
    for (address, stored) in &state.resources {
        let block = config
            .modules
            .get(&address.module.path())
            .and_then(|m| m.resources.get(&address.resource));
        if let Some(block) = block
            && let Some((from, to)) =
                keys(&block.repetition).filter(|(from, _)| stored.instances.contains_key(from))
        {
            let (from, to) = (address.instance(from).into(), address.instance(to).into());
            moves.push(Moved { from, to, span: block.span.clone() });
        }
        let mut module = address.module.clone();
        while modules.insert(module.clone())
            && let Some((parent, _)) = module.split_last()
        {
            module = parent;
        }
    }
    for module in &modules {
        if let Some((parent, step)) = module.split_last()
            && let Some(call) =
                config.modules.get(&parent.path()).and_then(|m| m.calls.get(&step.name))
            && let Some((_, to)) = keys(&call.repetition).filter(|(from, _)| *from == step.key)
        {
            let (from, to) =
                (Target::Module(module.clone()), Target::Module(parent.child(&step.name, to)));
            moves.push(Moved { from, to, span: call.span.clone() });
        }
    }
    moves.into_iter().map(|block| Statement::new(&ModulePath::root(), block, true)).collect()
}
