//! Partial approval: approving only some of the changes that an id covers.

use std::collections::BTreeMap;

use super::order::Order;
use crate::engine::Plan;
use crate::stack::{GivenApproval, Pattern, Subject, Subjects};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartRefused {
    #[error("{0:?} fits none of the changes that wait for approval")]
    FitsNothing(String),
    #[error("{chosen} cannot be applied without {needed}; approve that too")]
    Needs { chosen: String, needed: String },
}

/// The changes that wait for approval, with enough of their plan to tell which can be applied
/// without the others.
#[derive(Debug)]
pub struct Offer {
    subjects: Subjects,
    order: Plan,
}

impl Offer {
    pub fn new(subjects: Subjects, plan: &Plan) -> Self {
        Self { subjects, order: plan.without_values() }
    }

    /// The changes that an approval limited to the patterns in `only` would cover.
    pub fn part(&self, only: &[Pattern]) -> Result<Subjects, PartRefused> {
        part(&self.subjects, only, &self.order)
    }
}

/// Returns the changes in `asked` that match `only`, plus the outputs that depend on those changes
/// alone. An empty `only` selects every change.
fn part(asked: &Subjects, only: &[Pattern], order: &dyn Order) -> Result<Subjects, PartRefused> {
    if only.is_empty() {
        return Ok(asked.clone());
    }
    let mut chosen = Subjects::new();
    for pattern in only {
        let fitting: Vec<_> = asked.iter().filter(|subject| fits(pattern, subject)).collect();
        if fitting.is_empty() {
            return Err(PartRefused::FitsNothing(pattern.0.clone()));
        }
        chosen.extend(fitting.into_iter().cloned());
    }
    let rest: Subjects = asked.difference(&chosen).filter(|it| is_object(it)).cloned().collect();
    let blocked = order.blocked_dependents(&rest);
    if let Some(subject) = chosen.intersection(&blocked).next() {
        let prerequisites = order.prerequisites(&[subject.clone()].into());
        let needed = prerequisites.intersection(&rest).next();
        return Err(PartRefused::Needs {
            chosen: subject.to_string(),
            needed: needed.map_or("a change that was left out".into(), ToString::to_string),
        });
    }
    let followers = &(&order.blocked_dependents(&chosen) & asked) - &blocked;
    chosen.extend(followers.into_iter().filter(|it| !is_object(it)));
    Ok(chosen)
}

/// Returns the changes that at least `count` people have approved, and the reason if someone's
/// approval did not count. Each person's selection includes its prerequisites, so the result does
/// too.
pub(super) fn approved_by_enough(
    asked: &Subjects,
    given: &[GivenApproval],
    count: u32,
    order: &dyn Order,
) -> (Subjects, Option<PartRefused>) {
    let mut people = BTreeMap::<Subject, u32>::new();
    let mut refused = None;
    for approval in given {
        match part(asked, &approval.only, order) {
            Ok(part) => part.into_iter().for_each(|it| *people.entry(it).or_default() += 1),
            Err(why) => refused = Some(why),
        }
    }
    people.retain(|_, people| *people >= count);
    (people.into_keys().collect(), refused)
}

fn is_object(subject: &Subject) -> bool {
    subject.object().is_some()
}

fn fits(pattern: &Pattern, subject: &Subject) -> bool {
    pattern.fits(subject) || subject.object().is_some_and(|it| pattern.matches(&it.instance))
}
