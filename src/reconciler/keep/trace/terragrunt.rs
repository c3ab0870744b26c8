//! Follows a goal through a Terragrunt unit's inputs, locals and includes.

use std::rc::Rc;

use super::scope::{Namespace, TraceScope};
use super::variables::split_name;
use super::{TraceResult, Tracer, any_of, null};
use crate::address::Name;
use crate::diagnostic::Span;
use crate::keep::edit::{Goal, Step};
use crate::terragrunt::UnitFile;
use crate::value::Value;

impl Tracer<'_> {
    /// Traces `goal` into the unit's input `name`. Returns `None` if the stack is not a Terragrunt
    /// unit, or has no such input.
    pub(super) fn trace_unit_input(&self, name: &Name, goal: &Goal) -> Option<TraceResult> {
        self.trace_inputs(self.unit?.unit_files(), &goal.prefixed([Step::Key(name.clone())]))
    }

    /// Adds an input to the unit's own file. Returns `None` if the stack is not a Terragrunt unit.
    pub(super) fn add_unit_input(
        &self,
        name: &Name,
        base: &Value,
        goal: &Goal,
    ) -> Option<TraceResult> {
        let file = Rc::new(self.unit?.unit_files().into_iter().next()?);
        let scope = TraceScope::new(Namespace::Unit(file.clone()));
        let goal = Goal::whole(goal.applied_to(base)).prefixed([Step::Key(name.clone())]);
        Some(match file.body.attribute("inputs") {
            Some(inputs) => self.trace_expression(&inputs.expr, &scope, &goal),
            None => {
                let start = Span::new(&file.body.span.file, 0..0);
                self.add_argument(&start, &scope, &"inputs".into(), null(), &goal)
            }
        })
    }

    /// Traces `goal` into the `inputs` of `files`, which are in order of precedence, highest first.
    /// Returns `None` if no file has the input.
    fn trace_inputs(&self, files: Vec<UnitFile>, goal: &Goal) -> Option<TraceResult> {
        let mut alternatives = Vec::new();
        let mut deepest = 0;
        for file in files.into_iter().filter(|file| file.is_merged) {
            let Some(inputs) = file.body.attribute("inputs").map(|it| it.expr.clone()) else {
                continue;
            };
            let scope = TraceScope::new(Namespace::Unit(Rc::new(file)));
            let depth = self.evaluate(&inputs, &scope).map_or(0, |it| depth_in(&it, &goal.path));
            // In a deep merge, a file of lower precedence sets the entries that the others lack.
            if depth > deepest {
                deepest = depth;
                alternatives.insert(0, self.trace_expression(&inputs, &scope, goal));
            }
        }
        (deepest > 0).then(|| any_of(alternatives))
    }

    /// Traces a reference that starts with the name `root`. Returns `None` if its value is
    /// computed.
    pub(super) fn trace_unit_reference(
        &self,
        file: &Rc<UnitFile>,
        root: &str,
        goal: &Goal,
    ) -> Option<TraceResult> {
        match root {
            "local" => {
                let (name, inner) = split_name(goal)?;
                let scope = TraceScope::new(Namespace::Unit(file.clone()));
                Some(self.trace_expression(file.locals.get(&name)?, &scope, &inner))
            }
            "include" => {
                let (label, inner) = split_name(goal)?;
                for mut included in self.unit?.files_beside(file) {
                    let goal = match included.label.as_deref() {
                        Some("") => goal,
                        Some(own) if own == &*label => &inner,
                        _ => continue,
                    };
                    // An exposed file has inputs even if they are not merged into the unit's.
                    included.is_merged = true;
                    return self.trace_unit_config(vec![included], goal);
                }
                None
            }
            _ => None,
        }
    }

    /// Traces `goal` into the value that `read_terragrunt_config` returns for `files`.
    pub(super) fn trace_unit_config(
        &self,
        files: Vec<UnitFile>,
        goal: &Goal,
    ) -> Option<TraceResult> {
        let (part, inner) = split_name(goal)?;
        match &*part {
            "locals" => {
                self.trace_unit_reference(&Rc::new(files.into_iter().next()?), "local", &inner)
            }
            "inputs" => self.trace_inputs(files, &inner),
            _ => None,
        }
    }
}

/// How many of the leading keys of `path` exist in `value`. An unknown value counts as having the
/// next key.
fn depth_in(value: &Value, path: &[Step]) -> usize {
    let Some((step, rest)) = path.split_first() else { return 0 };
    if !value.is_known() {
        return 1;
    }
    let inner = step.key().and_then(|key| value.get(&key));
    inner.map_or(0, |inner| 1 + depth_in(inner, rest))
}
