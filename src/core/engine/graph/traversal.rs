//! Checks a reference to a resource against its schema, even where it is never evaluated.

use super::BoundResource;
use crate::config::Repetition;
use crate::diagnostic::Diagnostic;
use crate::provider::{Block, Nesting};
use crate::syntax::{ExprKind, Step};

/// `steps` are those after the resource's name.
pub fn check(resource: &BoundResource, steps: &[Step]) -> Result<(), Diagnostic> {
    let name = &resource.address.resource;
    let key = match &resource.block.repetition {
        Repetition::Count(_) => Some(("count", "count.index")),
        Repetition::ForEach(_) => Some(("for_each", "each.key")),
        Repetition::Single | Repetition::Enabled(_) => None,
    };
    let steps = match (key, steps) {
        (Some((argument, key)), [Step::Attribute(attribute), ..]) => {
            return Err(Diagnostic::error(format!("{name} has {argument}, so it needs a key"))
                .with_label(format!("write, for example, {name}[{key}].{attribute}")));
        }
        (Some(_), [step, rest @ ..]) if is_constant_key(step) => rest,
        (Some(_), _) => return Ok(()),
        (None, steps) => steps,
    };
    check_block(&resource.schema.block, steps, &name.to_string())
}

fn is_constant_key(step: &Step) -> bool {
    matches!(step, Step::Index(key) if matches!(key.kind, ExprKind::Literal(_)))
}

fn check_block(block: &Block, steps: &[Step], owner: &str) -> Result<(), Diagnostic> {
    let [Step::Attribute(name), rest @ ..] = steps else { return Ok(()) };
    if block.attributes.contains_key(name) {
        return Ok(());
    }
    let Some(nested) = block.blocks.get(name) else {
        return Err(Diagnostic::error(format!("{owner} has no attribute \"{name}\""))
            .suggest(name, block.attributes.keys().chain(block.blocks.keys())));
    };
    let rest = match (nested.nesting, rest) {
        (Nesting::Single | Nesting::Group, rest) => rest,
        (Nesting::List | Nesting::Map, [step, rest @ ..]) if is_constant_key(step) => rest,
        _ => return Ok(()),
    };
    check_block(&nested.block, rest, &format!("the {name} block of {owner}"))
}
