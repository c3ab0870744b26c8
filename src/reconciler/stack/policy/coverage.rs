//! Lists the addresses that each rule matches, so that a rule which matches nothing can be pointed
//! out.

use serde::{Deserialize, Serialize};

use super::rule_name;
use crate::address::Mode;
use crate::engine::{Change, Plan};
use crate::stack::{AttributePath, Pattern, Rule};
use crate::value::PathStep;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleCoverage {
    /// The rule's name, as in `changes[].rule`.
    pub name: String,
    #[serde(flatten)]
    pub rule: Rule,
    /// The addresses that the rule's `match` and `attributes` fit, whether or not they have a
    /// change. `None` until a plan has been made with this rule.
    pub addresses: Option<Vec<String>>,
    /// If the rule matches nothing: why, and what to write instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl RuleCoverage {
    pub fn unplanned(index: usize, rule: &Rule) -> Self {
        Self { name: rule_name(index), rule: rule.clone(), addresses: None, warning: None }
    }
}

pub fn coverage(rules: &[Rule], plan: &Plan) -> Vec<RuleCoverage> {
    rules.iter().enumerate().map(|(index, rule)| coverage_of(index, rule, plan)).collect()
}

fn coverage_of(index: usize, rule: &Rule, plan: &Plan) -> RuleCoverage {
    let everything = Pattern("*".into());
    let pattern = rule.pattern.as_ref().unwrap_or(&everything);
    let fitting = matching(pattern, plan).filter(|change| {
        let has_one = |paths: &Vec<AttributePath>| paths.iter().any(|it| may_have(change, it));
        rule.attributes.as_ref().is_none_or(has_one)
    });
    let mut addresses: Vec<_> = fitting.map(|it| it.address.instance.to_string()).collect();
    addresses.dedup();
    if rule.attributes.is_none() {
        let outputs = plan.outputs.keys().map(|name| format!("output.{name}"));
        addresses.extend(outputs.filter(|address| pattern.fits(address)));
    }
    let is_narrowed = rule.pattern.is_some() || rule.attributes.is_some();
    let warning = (is_narrowed && addresses.is_empty())
        .then(|| format!("{} fits nothing: {}", rule_name(index), why_unused(pattern, plan)));
    RuleCoverage { addresses: Some(addresses), warning, ..RuleCoverage::unplanned(index, rule) }
}

fn matching<'a>(pattern: &'a Pattern, plan: &'a Plan) -> impl Iterator<Item = &'a Change> {
    let managed =
        plan.changes.iter().filter(|it| it.address.instance.resource.mode == Mode::Managed);
    managed.filter(|change| pattern.matches(&change.address.instance))
}

fn may_have(change: &Change, path: &AttributePath) -> bool {
    let object = if change.before.is_null() { &change.after } else { &change.before };
    match (object.entries(), path.0.0.first()) {
        (Some(entries), Some(PathStep::Attribute(name))) => entries.contains_key(name),
        _ => true,
    }
}

fn why_unused(pattern: &Pattern, plan: &Plan) -> String {
    let text = &pattern.0;
    if matching(pattern, plan).next().is_some() {
        return format!("no resource that {text:?} matches has any of its attributes");
    }
    for wider in
        [format!("*{text}"), format!("{text}.*"), format!("*{text}.*"), format!("*{text}*")]
    {
        let wider = Pattern(wider);
        if let Some(change) = matching(&wider, plan).next() {
            return format!("{text:?} misses {}, which {:?} would fit", change.address, wider.0);
        }
    }
    format!("the stack has no address like {text:?}")
}
