//! Follows a goal through a Terragrunt unit's inputs, locals and includes.

use std::rc::Rc;

use super::place::{Names, Place};
use super::variables::named;
use super::{Traced, Tracer, any_of, null};
use crate::address::Name;
use crate::diagnostic::Span;
use crate::keep::edit::{Goal, Step};
use crate::terragrunt::UnitFile;
use crate::value::Value;

impl Tracer<'_> {
    /// None if the stack is no unit, or has no such input.
    pub(super) fn unit_input(&self, name: &Name, goal: &Goal) -> Option<Traced> {
        self.in_inputs(self.unit?.unit_files(), &goal.below([Step::Key(name.clone())]))
    }

    /// Adds an input to the unit's own file. None if the stack is no unit.
    pub(super) fn new_unit_input(&self, name: &Name, base: &Value, goal: &Goal) -> Option<Traced> {
        let file = Rc::new(self.unit?.unit_files().into_iter().next()?);
        let place = Place::new(Names::Unit(file.clone()));
        let goal = Goal::whole(goal.applied_to(base)).below([Step::Key(name.clone())]);
        Some(match file.body.attribute("inputs") {
            Some(inputs) => self.expression(&inputs.expr, &place, &goal),
            None => {
                let start = Span::new(&file.body.span.file, 0..0);
                self.add_argument(&start, &place, &"inputs".into(), null(), &goal)
            }
        })
    }

    /// `files` are in order, the strongest first. None if none of them has the input.
    fn in_inputs(&self, files: Vec<UnitFile>, goal: &Goal) -> Option<Traced> {
        let mut alternatives = Vec::new();
        let mut deepest = 0;
        for file in files.into_iter().filter(|file| file.is_merged) {
            let Some(inputs) = file.body.attribute("inputs").map(|it| it.expr.clone()) else {
                continue;
            };
            let place = Place::new(Names::Unit(Rc::new(file)));
            let depth = self.evaluate(&inputs, &place).map_or(0, |it| depth_in(&it, &goal.path));
            // If it is merged deeply, a weaker file sets the entries that a stronger one lacks.
            if depth > deepest {
                deepest = depth;
                alternatives.insert(0, self.expression(&inputs, &place, goal));
            }
        }
        (deepest > 0).then(|| any_of(alternatives))
    }

    /// `goal` starts at the name `root`. None if that stands for something computed.
    pub(super) fn in_unit_file(
        &self,
        file: &Rc<UnitFile>,
        root: &str,
        goal: &Goal,
    ) -> Option<Traced> {
        match root {
            "local" => {
                let (name, inner) = named(goal)?;
                let place = Place::new(Names::Unit(file.clone()));
                Some(self.expression(file.locals.get(&name)?, &place, &inner))
            }
            "include" => {
                let (label, inner) = named(goal)?;
                for mut included in self.unit?.files_beside(file) {
                    let goal = match included.label.as_deref() {
                        Some("") => goal,
                        Some(own) if own == &*label => &inner,
                        _ => continue,
                    };
                    // An exposed file has inputs even if they are not merged into the unit's.
                    included.is_merged = true;
                    return self.in_unit_config(vec![included], goal);
                }
                None
            }
            _ => None,
        }
    }

    /// `goal` starts at the value that `read_terragrunt_config` gives for `files`.
    pub(super) fn in_unit_config(&self, files: Vec<UnitFile>, goal: &Goal) -> Option<Traced> {
        let (part, inner) = named(goal)?;
        match &*part {
            "locals" => self.in_unit_file(&Rc::new(files.into_iter().next()?), "local", &inner),
            "inputs" => self.in_inputs(files, &inner),
            _ => None,
        }
    }
}

/// How many of the keys of `path` are there in `value`. What is unknown may have the next one.
fn depth_in(value: &Value, path: &[Step]) -> usize {
    let Some((step, rest)) = path.split_first() else { return 0 };
    if !value.is_known() {
        return 1;
    }
    let inner = step.key().and_then(|key| value.get(&key));
    inner.map_or(0, |inner| 1 + depth_in(inner, rest))
}
