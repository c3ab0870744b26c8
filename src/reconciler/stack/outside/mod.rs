//! Finds, in a plan, the changes that were made outside of undrift and that no plan undoes.

mod digest;
mod noise;
mod reading;
#[cfg(test)]
mod tests;

pub use self::noise::Noise;
pub use self::reading::read_attributes;
use super::{ChangedAttribute, OutsideChange};

/// Groups attributes into one entry for each object. `attributes` must be sorted by address.
pub fn by_object<'a>(attributes: impl Iterator<Item = &'a ChangedAttribute>) -> Vec<OutsideChange> {
    let mut changes: Vec<OutsideChange> = Vec::new();
    for ChangedAttribute { address, name, .. } in attributes {
        match changes.last_mut() {
            Some(last) if last.address == *address => last.attributes.push(name.clone()),
            _ => changes
                .push(OutsideChange { address: address.clone(), attributes: vec![name.clone()] }),
        }
    }
    changes
}
