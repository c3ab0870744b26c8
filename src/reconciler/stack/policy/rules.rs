//! Finds the rule that decides a change.
//!
//! `attributes` and `when` need values, which a [`Proposal`] does not hold. So [`ValueTests`]
//! evaluates them while the plan is read, and the proposal keeps only the results.

use std::collections::BTreeMap;

use super::Fit;
use super::attributes::{any_changes, others_change};
use super::condition::{ChangeValues, Condition};
use crate::engine::{self, Plan};
use crate::stack::proposal::ValueFits;
use crate::stack::{Action, AttributePath, Cause, Proposal, Rule, Subject, Then};

/// The verdict of one rule on a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub index: usize,
    pub then: Then,
    /// It is not known whether the rule matches, so `then` is `approve` whatever the rule says.
    pub in_doubt: bool,
}

/// How statuses and messages refer to a rule.
pub fn rule_name(index: usize) -> String {
    format!("rules[{index}]")
}

/// Returns the verdict of the first rule that matches the change, as if `cause` were its only
/// cause.
pub(super) fn ruling(rules: &[Rule], proposal: &Proposal, cause: Cause) -> Option<Ruling> {
    let mut doubt = None;
    for (index, rule) in rules.iter().enumerate() {
        if !fits_without_values(rule, proposal, cause) {
            continue;
        }
        let fit = match proposal.value_fits.get(&(index, cause)) {
            Some(fit) => *fit,
            None if rule.tests_values() => Fit::Unknown,
            None => Fit::Yes,
        };
        match fit {
            Fit::No => {}
            Fit::Unknown => {
                doubt.get_or_insert(Ruling { index, then: Then::Approve, in_doubt: true });
            }
            Fit::Yes if doubt.is_some() && rule.then != Then::Deny => break,
            Fit::Yes => return Some(Ruling { index, then: rule.then, in_doubt: false }),
        }
    }
    doubt
}

fn fits_without_values(rule: &Rule, proposal: &Proposal, cause: Cause) -> bool {
    let action = action_for_rules(proposal);
    let fits_address = rule.pattern.as_ref().is_none_or(|pattern| match &proposal.subject {
        Subject::Object(address) => {
            // A rule that restricts an address must still apply to an object that is moved away
            // from that address and changed in the same plan.
            let guarded_before = rule.then != Then::Apply
                && proposal.moved_from.as_ref().is_some_and(|old| pattern.matches(old));
            pattern.matches(&address.instance) || guarded_before
        }
        Subject::Output(_) => pattern.fits(&proposal.subject),
    });
    let is_listed = |all: &Vec<Action>| all.contains(&action) || all.contains(&action.class());
    fits_address
        && rule.actions.as_ref().is_none_or(is_listed)
        && rule.cause.is_none_or(|it| it == cause)
}

fn action_for_rules(proposal: &Proposal) -> Action {
    proposal.subject.object().map_or(Action::Update, |_| proposal.action)
}

impl Rule {
    fn tests_values(&self) -> bool {
        self.attributes.is_some() || self.when.is_some()
    }

    pub(super) fn names_outputs(&self) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.0.starts_with("output."))
    }
}

/// A stack's rules, parsed so that they can be evaluated on the values of a plan.
pub struct ValueTests<'a> {
    rules: &'a [Rule],
    /// The parsed `when` of each rule, by index. A condition that does not parse is missing, which
    /// puts its rule in doubt.
    conditions: BTreeMap<usize, Condition>,
}

impl<'a> ValueTests<'a> {
    pub fn new(rules: &'a [Rule]) -> Self {
        let parse = |(index, rule): (usize, &Rule)| {
            Some((index, Condition::parse(rule.when.as_ref()?).ok()?))
        };
        Self { rules, conditions: rules.iter().enumerate().filter_map(parse).collect() }
    }

    pub fn fits(&self, proposal: &Proposal, plan: &Plan) -> ValueFits {
        let mut fits = ValueFits::new();
        for (index, rule) in self.rules.iter().enumerate().filter(|it| it.1.tests_values()) {
            for cause in proposal.causes.iter() {
                if !fits_without_values(rule, proposal, cause) {
                    continue;
                }
                let mut fit = Fit::Yes;
                if let Some(paths) = &rule.attributes {
                    fit = fit_of_attributes(paths, rule.then, proposal, plan);
                }
                if rule.when.is_some() && fit != Fit::No {
                    let of_when = self.fit_of_when(index, proposal, cause, plan);
                    fit = fit.min(of_when.unwrap_or(Fit::Unknown));
                }
                fits.insert((index, cause), fit);
            }
        }
        fits
    }

    fn fit_of_when(
        &self,
        index: usize,
        proposal: &Proposal,
        cause: Cause,
        plan: &Plan,
    ) -> Option<Fit> {
        let (before, after) = match &proposal.subject {
            Subject::Object(address) => plan.change(address).map(|it| (&it.before, &it.after))?,
            Subject::Output(name) => plan.outputs.get(name).map(|it| (&it.before, &it.after))?,
        };
        let address = &proposal.subject.to_string();
        let action = action_for_rules(proposal);
        let change = ChangeValues { address, action, cause, before, after };
        Some(self.conditions.get(&index)?.fit(&change))
    }
}

/// A rule that approves or denies matches if one of the attributes changes. A rule that applies
/// also requires that nothing else changes. Otherwise an edit of a tag would carry any other edit
/// past the later rules.
fn fit_of_attributes(paths: &[AttributePath], then: Then, proposal: &Proposal, plan: &Plan) -> Fit {
    let Some(change) = proposal.subject.object().and_then(|address| plan.change(address)) else {
        return Fit::No;
    };
    let fit = any_changes(paths, &change.before, &change.after);
    if then != Then::Apply {
        return fit;
    }
    let is_for_attributes = match proposal.action {
        Action::Update => true,
        Action::Replace => change.reason == Some(engine::Reason::ReplaceBecauseCannotUpdate),
        _ => false,
    };
    // If the plan shows every argument in full, what is unknown is only computed by the provider.
    let details = plan.explanation.objects.get(&change.address);
    let ignore_unknown = details.is_some_and(|details| details.effects_of_put.is_none());
    if is_for_attributes && !others_change(paths, &change.before, &change.after, ignore_unknown) {
        fit
    } else {
        Fit::No
    }
}
