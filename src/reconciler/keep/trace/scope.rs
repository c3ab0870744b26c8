//! The scope in which an expression is written: what its names refer to, and where their values
//! come from.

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
pub struct TraceScope {
    pub namespace: Namespace,
    /// The names bound around the expression, innermost last.
    bindings: Vec<Rc<Binding>>,
}

#[derive(Clone)]
pub enum Namespace {
    Module(ModuleInstance),
    /// No names are in scope, as in a variable's default or a variable file.
    Constant(ModuleInstance),
    Unit(Rc<UnitFile>),
}

/// `each`, `count`, the iterator of a `dynamic` block, or a name that `for` binds.
pub struct Binding {
    name: Name,
    value: Value,
    /// Whether the name refers to an object with `key` and `value`, and not to the element itself.
    pub is_iterator: bool,
    pub element: Option<Element>,
}

/// One element of the collection that some expression gives.
#[derive(Clone)]
pub struct Element {
    pub collection: Expr,
    pub scope: TraceScope,
    pub step: Step,
    pub key: Value,
    pub value: Value,
}

impl TraceScope {
    pub fn new(namespace: Namespace) -> Self {
        Self { namespace, bindings: Vec::new() }
    }

    pub fn binding(&self, name: &str) -> Option<&Binding> {
        self.bindings.iter().rfind(|binding| &*binding.name == name).map(|binding| &**binding)
    }

    fn with(&self, binding: Binding) -> Self {
        let mut scope = self.clone();
        scope.bindings.push(Rc::new(binding));
        scope
    }

    /// Binds a value that cannot be traced further.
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
    /// Evaluates `expr`, or returns `None` if evaluation fails.
    pub(super) fn evaluate(&self, expr: &Expr, scope: &TraceScope) -> Option<Value> {
        let within = |outer: &dyn Scope| evaluate(expr, &BoundScope { outer, scope }).ok();
        match &scope.namespace {
            Namespace::Module(module) => within(&self.evaluation.scope(module)),
            Namespace::Constant(_) => evaluate_constant(expr).ok(),
            Namespace::Unit(file) => self.unit?.with_scope(file, within)?,
        }
    }

    /// The elements of a collection, or `None` unless the collection is known.
    pub(super) fn elements(&self, collection: &Expr, scope: &TraceScope) -> Option<Vec<Element>> {
        let all = self.evaluate(collection, scope)?;
        let element = |step, key, value: &Value| Element {
            collection: collection.clone(),
            scope: scope.clone(),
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

    /// The scope inside one instance of a resource or module call.
    pub(super) fn instance_scope(
        &self,
        module: &ModuleInstance,
        repetition: &Repetition,
        key: &InstanceKey,
    ) -> TraceScope {
        let scope = TraceScope::new(Namespace::Module(module.clone()));
        match (repetition, key) {
            (_, InstanceKey::Index(index)) => {
                let index = Value::count(usize::try_from(*index).unwrap_or(usize::MAX));
                scope.with_value("count", Value::object([("index", index)]))
            }
            (Repetition::ForEach(collection), InstanceKey::Key(key)) => {
                let elements = self.elements(collection, &scope).unwrap_or_default();
                match elements.into_iter().find(|it| it.key.as_str() == Some(key)) {
                    // Editing an element of a set would rename the instance, so it is not traced.
                    Some(Element { step: Step::Element(_), key, value, .. }) => {
                        scope.with_value("each", Value::object([("key", key), ("value", value)]))
                    }
                    Some(element) => scope.with_iterator("each", element),
                    None => scope,
                }
            }
            _ => scope,
        }
    }
}

/// An evaluation scope with the bindings of a `TraceScope` laid over it.
struct BoundScope<'a> {
    outer: &'a dyn Scope,
    scope: &'a TraceScope,
}

impl Scope for BoundScope<'_> {
    fn resolve(&self, traversal: &Traversal, span: &Span) -> Result<(Value, usize), Diagnostic> {
        match self.scope.binding(&traversal.root) {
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
        let absence = self.outer.forgivable_absence(name)?;
        if self.scope.binding(name).is_some() {
            return None;
        }
        Some(absence)
    }

    fn own_function(&self, name: &str) -> Option<Box<dyn ProviderFunction + '_>> {
        self.outer.own_function(name)
    }
}
