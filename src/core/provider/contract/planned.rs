//! Whether a plan does what the configuration says.

use super::{count, element, elements, fault, field, inside, same};
use crate::provider::{Attribute, Block, Nesting};
use crate::value::{Path, PathStep, Value, ValueError};

type Check = fn(&Block, &Value, &Value, &Value) -> Vec<ValueError>;

/// The ways in which a provider's plan contradicts the configuration.
pub fn check_planned(
    block: &Block,
    prior: &Value,
    config: &Value,
    planned: &Value,
) -> Vec<ValueError> {
    check_presence(config, planned).unwrap_or_else(|| check_fields(block, prior, config, planned))
}

/// The verdict, if either is null.
fn check_presence(config: &Value, planned: &Value) -> Option<Vec<ValueError>> {
    match (config.is_null(), planned.is_null()) {
        (true, true) => Some(Vec::new()),
        (true, false) => Some(fault("planned, but not configured")),
        (false, true) => Some(fault("configured, but missing from the plan")),
        (false, false) => None,
    }
}

fn check_fields(block: &Block, prior: &Value, config: &Value, planned: &Value) -> Vec<ValueError> {
    let all = |name: &str| [prior, config, planned].map(|object| field(block, object, name));
    let attributes = block.attributes.iter().map(|(name, attribute)| {
        let [prior, config, planned] = all(name);
        (name, check_attribute(attribute, &prior, &config, &planned))
    });
    let blocks = block.blocks.iter().map(|(name, nested)| {
        let [prior, config, planned] = all(name);
        (name, check_blocks(nested.nesting, &nested.block, &prior, &config, &planned))
    });
    let found = attributes.chain(blocks);
    found.flat_map(|(name, faults)| inside(PathStep::Attribute(name.clone()), faults)).collect()
}

fn check_attribute(
    attribute: &Attribute,
    prior: &Value,
    config: &Value,
    planned: &Value,
) -> Vec<ValueError> {
    // Keeping the prior value is how a provider says that the new spelling means the same.
    let respelt = || !prior.is_null() && !config.is_null() && same(planned, prior);
    let providers_choice = attribute.computed && (!attribute.optional || config.is_null());
    let withheld = attribute.write_only && planned.is_null();
    if providers_choice || withheld || same(planned, config) || respelt() {
        return Vec::new();
    }
    if config.is_null() {
        return fault("planned, but neither configured nor computed");
    }
    let Some((nesting, block)) = &attribute.nested else {
        return fault("the planned value is neither the configured nor the prior one");
    };
    let mut faults = check_presence(config, planned).unwrap_or_else(|| match nesting {
        _ if !planned.is_known() => fault("configured, but unknown in the plan"),
        Nesting::Single | Nesting::Group => check_fields(block, prior, config, planned),
        Nesting::Set if counts_can_agree(config, planned) => Vec::new(),
        Nesting::Set => miscounted(),
        Nesting::List | Nesting::Map => check_each(block, prior, config, planned, check_fields),
    });
    if attribute.sensitive {
        // The keys of a map are part of the secret.
        faults.iter_mut().for_each(|fault| fault.path = Path::default());
    }
    faults
}

fn check_blocks(
    nesting: Nesting,
    block: &Block,
    prior: &Value,
    config: &Value,
    planned: &Value,
) -> Vec<ValueError> {
    match nesting {
        _ if planned == config => Vec::new(),
        _ if !config.is_known() && !planned.is_known() => Vec::new(),
        _ if !config.is_known() => {
            fault("planned, although the configured blocks are not yet known")
        }
        _ if !planned.is_known() => fault("a block as a whole is unknown in the plan"),
        Nesting::Single | Nesting::Group => check_planned(block, prior, config, planned),
        _ if planned.is_null() => fault("the plan has null in place of no blocks"),
        _ if elements(planned).any(|(_, object)| !object.is_known()) => {
            fault("a block as a whole is unknown in the plan")
        }
        // Nothing says which planned element stands for which configured one.
        Nesting::Set => Vec::new(),
        Nesting::List | Nesting::Map => check_each(block, prior, config, planned, check_planned),
    }
}

/// Checks the objects of a list or map, position by position or key by key.
fn check_each(
    block: &Block,
    prior: &Value,
    config: &Value,
    planned: &Value,
    check: Check,
) -> Vec<ValueError> {
    if !config.is_known() || count(config) != count(planned) {
        return miscounted();
    }
    let absent = Value::null(block.ty.clone());
    let mut faults = Vec::new();
    for (step, planned) in elements(planned) {
        let Some(config) = element(config, &step) else {
            return fault("the plan has a key that is not configured");
        };
        let found = check(block, element(prior, &step).unwrap_or(&absent), config, planned);
        faults.extend(inside(step, found));
    }
    faults
}

fn counts_can_agree(a: &Value, b: &Value) -> bool {
    let ((a_least, a_most), (b_least, b_most)) = (a.length_bounds(), b.length_bounds());
    b_most.is_none_or(|most| a_least <= most) && a_most.is_none_or(|most| b_least <= most)
}

fn miscounted() -> Vec<ValueError> {
    fault("the plan and the configuration differ in the number of elements")
}
