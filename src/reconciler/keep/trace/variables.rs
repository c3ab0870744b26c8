//! Follows a goal through a module's locals, variables and module calls, and into variable files.

use super::scope::{Namespace, TraceScope};
use super::{TraceResult, Tracer, any_of, null};
use crate::address::{InstanceKey, ModuleInstance, Name};
use crate::config::{Repetition, Variable};
use crate::diagnostic::Span;
use crate::keep::Reason;
use crate::keep::edit::Goal;
use crate::syntax::{Attribute, Expr, parse_file};

/// Splits a goal into the name that its path starts with, and the goal for the value of that name.
pub fn split_name(goal: &Goal) -> Option<(Name, Goal)> {
    let (step, inner) = goal.split()?;
    Some((step.key()?, inner))
}

impl Tracer<'_> {
    /// Traces a reference that starts with the name `root`. Returns `None` if its value is
    /// computed.
    pub(super) fn trace_module_reference(
        &self,
        at: &ModuleInstance,
        root: &str,
        goal: &Goal,
    ) -> Option<TraceResult> {
        let module = self.module(at)?;
        let (name, inner) = split_name(goal)?;
        let scope = TraceScope::new(Namespace::Module(at.clone()));
        match root {
            "local" => Some(self.trace_expression(module.locals.get(&name)?, &scope, &inner)),
            "var" => self.trace_variable(at, module.variables.get(&name)?, &inner),
            "module" => {
                let (key, inner) = match module.calls.get(&name)?.repetition {
                    Repetition::Count(_) => {
                        let (index, inner) = split_name(&inner)?;
                        (InstanceKey::Index(index.parse().ok()?), inner)
                    }
                    Repetition::ForEach(_) => {
                        let (key, inner) = split_name(&inner)?;
                        (InstanceKey::Key(key), inner)
                    }
                    Repetition::Single | Repetition::Enabled(_) => (InstanceKey::None, inner),
                };
                let called = at.child(&name, key);
                let (output, inner) = split_name(&inner)?;
                let output = self.module(&called)?.outputs.get(&output)?;
                let scope = TraceScope::new(Namespace::Module(called));
                Some(self.trace_expression(&output.value, &scope, &inner))
            }
            _ => None,
        }
    }

    fn trace_variable(
        &self,
        at: &ModuleInstance,
        variable: &Variable,
        goal: &Goal,
    ) -> Option<TraceResult> {
        if variable.sensitive || variable.ephemeral {
            return Some(Err(Reason::Sensitive));
        }
        let Some((caller, step)) = at.split_last() else {
            return Some(self.trace_root_variable(variable, goal));
        };
        let call = self.module(&caller)?.calls.get(&step.name)?;
        let scope = self.instance_scope(&caller, &call.repetition, &step.key);
        if let Some(argument) = call.arguments.get(&variable.name) {
            return Some(self.trace_expression(argument, &scope, goal));
        }
        // A new argument affects only this call, whereas a new default affects every caller.
        let base = variable.default.clone().unwrap_or_else(null);
        let in_call = self.add_argument(&call.span, &scope, &variable.name, base, goal);
        Some(any_of([in_call, self.trace_default(at, variable, goal)]))
    }

    fn trace_root_variable(&self, variable: &Variable, goal: &Goal) -> TraceResult {
        let name = &variable.name;
        let root = ModuleInstance::root();
        let constant = TraceScope::new(Namespace::Constant(root.clone()));
        let strongest = self.inputs.sources().filter(|(given, _)| *given == name).last();
        match strongest {
            Some((_, Some(expr))) => return self.trace_expression(expr, &constant, goal),
            Some((_, None)) => {
                let given_by_stack = || Err(Reason::GivenByStack(name.to_string()));
                return self.trace_unit_input(name, goal).unwrap_or_else(given_by_stack);
            }
            None => {}
        }
        let base = variable.default.clone().unwrap_or_else(null);
        let mut alternatives = Vec::from_iter(self.add_unit_input(name, &base, goal));
        alternatives.push(self.trace_default(&root, variable, goal));
        // Stacks that share the default may each have their own variable file.
        if let Some(last) = self.inputs.sources().filter_map(|(_, expr)| expr).last() {
            let file = Span::new(&last.span.file, 0..0);
            alternatives.push(self.add_argument(&file, &constant, name, base, goal));
        }
        any_of(alternatives)
    }

    fn trace_default(&self, at: &ModuleInstance, variable: &Variable, goal: &Goal) -> TraceResult {
        let written = written_default(variable).ok_or(Reason::NoEffect)?;
        self.trace_expression(&written, &TraceScope::new(Namespace::Constant(at.clone())), goal)
    }
}

fn written_default(variable: &Variable) -> Option<Expr> {
    let body = parse_file(&variable.span.file).ok()?;
    let blocks = body.blocks(&|name| (name == "variable").then_some(1)).ok()?;
    let block =
        blocks.iter().find(|it| it.labels.iter().any(|label| label.text == variable.name))?;
    block.body.attribute("default").map(Attribute::literal)
}
