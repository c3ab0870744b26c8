//! Merges the defaults that several stacks share into the fields of one stack.

use serde_yaml::{Mapping, Value};

/// Fills `stack` in from `defaults`. Maps merge by key, and any other field that the stack sets
/// replaces the default. The stack's rules go before the default rules, so that adding an exception
/// does not drop a safeguard.
pub fn inherit(stack: &mut Mapping, defaults: &Mapping) {
    for (field, default) in defaults {
        match (field.as_str(), stack.get_mut(field), default) {
            (_, None, _) => drop(stack.insert(field.clone(), default.clone())),
            (Some("rules"), Some(Value::Sequence(own)), Value::Sequence(shared)) => {
                own.extend(shared.iter().cloned());
            }
            (Some("source"), Some(own), _) => {
                if let (Some(Value::Mapping(own)), Some(Value::Mapping(shared))) =
                    (own.get_mut("git"), default.get("git"))
                {
                    fill(own, shared);
                }
            }
            (_, Some(Value::Mapping(own)), Value::Mapping(shared)) => fill(own, shared),
            _ => {}
        }
    }
}

fn fill(own: &mut Mapping, shared: &Mapping) {
    for (key, value) in shared {
        own.entry(key.clone()).or_insert_with(|| value.clone());
    }
}
