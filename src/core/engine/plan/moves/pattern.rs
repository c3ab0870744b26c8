//! The two ends of a move, as patterns over addresses.

use crate::address::{
    InstanceAddress, InstanceKey, ModuleInstance, ModulePath, ModuleStep, Name, Resource, Target,
};

#[derive(Clone, PartialEq)]
enum Part {
    Call(Name),
    Resource(Resource),
}

/// The steps from the root. One without a key stands for every instance.
#[derive(Clone, PartialEq)]
pub struct Pattern(Vec<(Part, Option<InstanceKey>)>);

impl Pattern {
    /// `target` as written in `module`. If `whole`, its last step stands for all instances.
    pub fn new(module: &ModulePath, target: &Target, whole: bool) -> Self {
        let outer = module.names().iter().map(|name| (Part::Call(name.clone()), None));
        let inner = target
            .module()
            .steps()
            .iter()
            .map(|s| (Part::Call(s.name.clone()), Some(s.key.clone())));
        let resource = match target {
            Target::Module(_) => None,
            Target::Resource(a) => {
                Some((Part::Resource(a.resource.clone()), Some(InstanceKey::None)))
            }
            Target::Instance(a) => Some((Part::Resource(a.resource.clone()), Some(a.key.clone()))),
        };
        let mut steps: Vec<_> = outer.chain(inner).chain(resource).collect();
        if let Some((_, key)) = steps.last_mut().filter(|_| whole) {
            *key = None;
        }
        Self(steps)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|((a, a_key), (b, b_key))| {
            a == b && (a_key.is_none() || b_key.is_none() || a_key == b_key)
        })
    }

    /// Whether the two may name the same thing.
    pub fn meets(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.overlaps(other)
    }

    /// Whether it may name something inside the module that `other` names.
    pub fn within(&self, other: &Self) -> bool {
        self.0.len() > other.0.len() && self.overlaps(other)
    }

    /// Whether the two differ in nothing but keys.
    pub fn same_names(&self, other: &Self) -> bool {
        self.0.iter().map(|(part, _)| part).eq(other.0.iter().map(|(part, _)| part))
    }

    /// Where `address` goes if what this names moves to `to`.
    pub fn carry(&self, address: &InstanceAddress, to: &Self) -> Option<InstanceAddress> {
        let calls = address
            .module
            .steps()
            .iter()
            .map(|step| (Part::Call(step.name.clone()), step.key.clone()));
        let mut steps =
            calls.chain([(Part::Resource(address.resource.clone()), address.key.clone())]);
        let mut free = Vec::new();
        for (part, wanted) in &self.0 {
            match (steps.next().filter(|(found, _)| found == part)?, wanted) {
                ((_, key), None) => free.push(key),
                ((_, key), Some(wanted)) if key == *wanted => {}
                _ => return None,
            }
        }
        let mut free = free.into_iter();
        let start = to.0.iter().map(|(part, key)| {
            (part.clone(), key.clone().or_else(|| free.next()).unwrap_or_default())
        });
        let mut module = Vec::new();
        for (part, key) in start.chain(steps) {
            match part {
                Part::Call(name) => module.push(ModuleStep { name, key }),
                Part::Resource(resource) => {
                    return Some(InstanceAddress {
                        module: ModuleInstance::from_iter(module),
                        resource,
                        key,
                    });
                }
            }
        }
        None
    }
}
