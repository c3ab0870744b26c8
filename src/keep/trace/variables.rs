//! Follows a goal through a module's locals, variables and calls, and into files of variables.

use super::place::{Names, Place};
use super::{Traced, Tracer, any_of, null};
use crate::address::{InstanceKey, ModuleInstance, Name};
use crate::config::{Repetition, Variable};
use crate::diagnostic::Span;
use crate::keep::Reason;
use crate::keep::edit::Goal;
use crate::syntax::{Attribute, Expr, parse_file};

/// The name that a goal starts with, and the goal for what has that name.
pub fn named(goal: &Goal) -> Option<(Name, Goal)> {
    let (step, inner) = goal.split()?;
    Some((step.key()?, inner))
}

impl Tracer<'_> {
    /// `goal` starts at the name `root`. None if that stands for something computed.
    pub(super) fn in_module(&self, at: &ModuleInstance, root: &str, goal: &Goal) -> Option<Traced> {
        let module = self.module(at)?;
        let (name, inner) = named(goal)?;
        let place = Place::new(Names::Module(at.clone()));
        match root {
            "local" => Some(self.expression(module.locals.get(&name)?, &place, &inner)),
            "var" => self.variable(at, module.variables.get(&name)?, &inner),
            "module" => {
                let (key, inner) = match module.calls.get(&name)?.repetition {
                    Repetition::Count(_) => {
                        let (index, inner) = named(&inner)?;
                        (InstanceKey::Index(index.parse().ok()?), inner)
                    }
                    Repetition::ForEach(_) => {
                        named(&inner).map(|it| (InstanceKey::Key(it.0), it.1))?
                    }
                    Repetition::Single | Repetition::Enabled(_) => (InstanceKey::None, inner),
                };
                let called = at.child(&name, key);
                let (output, inner) = named(&inner)?;
                let output = self.module(&called)?.outputs.get(&output)?;
                Some(self.expression(&output.value, &Place::new(Names::Module(called)), &inner))
            }
            _ => None,
        }
    }

    fn variable(&self, at: &ModuleInstance, variable: &Variable, goal: &Goal) -> Option<Traced> {
        if variable.sensitive || variable.ephemeral {
            return Some(Err(Reason::Sensitive));
        }
        let Some((caller, step)) = at.split_last() else {
            return Some(self.root_variable(variable, goal));
        };
        let call = self.module(&caller)?.calls.get(&step.name)?;
        let place = self.instance_place(&caller, &call.repetition, &step.key);
        if let Some(argument) = call.arguments.get(&variable.name) {
            return Some(self.expression(argument, &place, goal));
        }
        // A new argument concerns only this call, where a new default concerns every caller.
        let base = variable.default.clone().unwrap_or_else(null);
        let in_call = self.add_argument(&call.span, &place, &variable.name, base, goal);
        Some(any_of([in_call, self.default(at, variable, goal)]))
    }

    fn root_variable(&self, variable: &Variable, goal: &Goal) -> Traced {
        let name = &variable.name;
        let root = ModuleInstance::root();
        let constant = Place::new(Names::Constant(root.clone()));
        let strongest = self.inputs.sources().filter(|(given, _)| *given == name).last();
        match strongest {
            Some((_, Some(expr))) => return self.expression(expr, &constant, goal),
            Some((_, None)) => {
                let given_by_stack = || Err(Reason::GivenByStack(name.to_string()));
                return self.unit_input(name, goal).unwrap_or_else(given_by_stack);
            }
            None => {}
        }
        let base = variable.default.clone().unwrap_or_else(null);
        let mut alternatives = Vec::from_iter(self.new_unit_input(name, &base, goal));
        alternatives.push(self.default(&root, variable, goal));
        // Stacks that share the default may each have a file of their own.
        if let Some(last) = self.inputs.sources().filter_map(|(_, expr)| expr).last() {
            let file = Span::new(&last.span.file, 0..0);
            alternatives.push(self.add_argument(&file, &constant, name, base, goal));
        }
        any_of(alternatives)
    }

    fn default(&self, at: &ModuleInstance, variable: &Variable, goal: &Goal) -> Traced {
        let written = written_default(variable).ok_or(Reason::NoEffect)?;
        self.expression(&written, &Place::new(Names::Constant(at.clone())), goal)
    }
}

fn written_default(variable: &Variable) -> Option<Expr> {
    let body = parse_file(&variable.span.file).ok()?;
    let blocks = body.blocks(&|name| (name == "variable").then_some(1)).ok()?;
    let block =
        blocks.iter().find(|it| it.labels.iter().any(|label| label.text == variable.name))?;
    block.body.attribute("default").map(Attribute::literal)
}
