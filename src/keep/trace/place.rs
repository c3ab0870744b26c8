//! What names stand for where an expression is written, and where their values come from.

use std::rc::Rc;

use super::Tracer;
use crate::address::{InstanceKey, ModuleInstance, Name};
use crate::config::Repetition;
use crate::diagnostic::{Diagnostic, Span};
use crate::eval::{Host, ProviderFunction, Scope, evaluate, evaluate_constant};
use crate::keep::edit::Step;
use crate::syntax::{Expr, Traversal};
use crate::terragrunt::UnitFile;
use crate::value::{Kind, Value};

#[derive(Clone)]
pub struct Place {
    pub names: Names,
    /// The innermost last.
    bindings: Vec<Rc<Binding>>,
}

#[derive(Clone)]
pub enum Names {
    Module(ModuleInstance),
    /// No names at all, as in a variable's default or a file of variables.
    Constant(ModuleInstance),
    Unit(Rc<UnitFile>),
}

/// `each`, `count`, the iterator of a `dynamic` block, or a name that `for` binds.
pub struct Binding {
    name: Name,
    value: Value,
    /// Whether it is an object with `key` and `value`, and not the element itself.
    pub is_iterator: bool,
    pub element: Option<Element>,
}

/// One element of the collection that some expression gives.
#[derive(Clone)]
pub struct Element {
    pub collection: Expr,
    pub place: Place,
    pub step: Step,
    pub key: Value,
    pub value: Value,
}

impl Place {
    pub fn new(names: Names) -> Self {
        Self { names, bindings: Vec::new() }
    }

    pub fn binding(&self, name: &str) -> Option<&Binding> {
        self.bindings.iter().rfind(|binding| &*binding.name == name).map(|binding| &**binding)
    }

    fn with(&self, binding: Binding) -> Self {
        let mut place = self.clone();
        place.bindings.push(Rc::new(binding));
        place
    }

    /// Binds a value that cannot be followed further.
    pub fn with_value(&self, name: &str, value: Value) -> Self {
        self.with(Binding { name: name.into(), value, is_iterator: false, element: None })
    }

    pub fn with_element(&self, name: &str, element: Element) -> Self {
        let value = element.value.clone();
        self.with(Binding { name: name.into(), value, is_iterator: false, element: Some(element) })
    }

    pub fn with_iterator(&self, name: &str, element: Element) -> Self {
        let value = Value::object([("key", element.key.clone()), ("value", element.value.clone())]);
        self.with(Binding { name: name.into(), value, is_iterator: true, element: Some(element) })
    }
}

impl Tracer<'_> {
    /// None if it fails.
    pub(super) fn evaluate(&self, expr: &Expr, place: &Place) -> Option<Value> {
        let within = |outer: &dyn Scope| evaluate(expr, &Bound { outer, place }).ok();
        match &place.names {
            Names::Module(module) => within(&self.evaluation.scope(module)),
            Names::Constant(_) => evaluate_constant(expr).ok(),
            Names::Unit(file) => self.unit?.with_scope(file, within)?,
        }
    }

    /// None unless the collection is known.
    pub(super) fn elements(&self, collection: &Expr, place: &Place) -> Option<Vec<Element>> {
        let all = self.evaluate(collection, place)?;
        let element = |step, key, value: &Value| Element {
            collection: collection.clone(),
            place: place.clone(),
            step,
            key,
            value: value.clone(),
        };
        if let Some(entries) = all.entries() {
            let entry = |(key, value): (&Name, _)| {
                element(Step::Key(key.clone()), Value::string(key), value)
            };
            return Some(entries.iter().map(entry).collect());
        }
        let item = |(index, value): (usize, &Value)| match all.kind() {
            Kind::Set(..) => element(Step::Element(value.clone()), value.clone(), value),
            _ => element(Step::Index(index), Value::count(index), value),
        };
        Some(all.items()?.iter().enumerate().map(item).collect())
    }

    /// Inside one instance of a resource or a module call.
    pub(super) fn instance_place(
        &self,
        module: &ModuleInstance,
        repetition: &Repetition,
        key: &InstanceKey,
    ) -> Place {
        let place = Place::new(Names::Module(module.clone()));
        match (repetition, key) {
            (_, InstanceKey::Index(index)) => {
                let index = Value::count(usize::try_from(*index).unwrap_or(usize::MAX));
                place.with_value("count", Value::object([("index", index)]))
            }
            (Repetition::ForEach(collection), InstanceKey::Key(key)) => {
                let elements = self.elements(collection, &place).unwrap_or_default();
                match elements.into_iter().find(|it| it.key.as_str() == Some(key)) {
                    // To edit an element of a set would be to rename the instance.
                    Some(Element { step: Step::Element(_), key, value, .. }) => {
                        place.with_value("each", Value::object([("key", key), ("value", value)]))
                    }
                    Some(element) => place.with_iterator("each", element),
                    None => place,
                }
            }
            _ => place,
        }
    }
}

/// A scope with a place's bindings laid over it.
struct Bound<'a> {
    outer: &'a dyn Scope,
    place: &'a Place,
}

impl Scope for Bound<'_> {
    fn resolve(&self, traversal: &Traversal, span: &Span) -> Result<(Value, usize), Diagnostic> {
        match self.place.binding(&traversal.root) {
            Some(binding) => Ok((binding.value.clone(), 0)),
            None => self.outer.resolve(traversal, span),
        }
    }

    fn host(&self) -> &dyn Host {
        self.outer.host()
    }

    fn provider_function(
        &self,
        provider: &str,
        name: &str,
    ) -> Result<Box<dyn ProviderFunction + '_>, Diagnostic> {
        self.outer.provider_function(provider, name)
    }

    fn forgivable_absence(&self, name: &str) -> Option<Diagnostic> {
        self.outer.forgivable_absence(name).filter(|_| self.place.binding(name).is_none())
    }

    fn own_function(&self, name: &str) -> Option<Box<dyn ProviderFunction + '_>> {
        self.outer.own_function(name)
    }
}
