//! `count`, `for_each` and `enabled`: which instances a block has.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Phase, Place, Run};
use crate::address::{InstanceAddress, InstanceKey, ModuleInstance, ResourceAddress};
use crate::config::Repetition;
use crate::diagnostic::Diagnostic;
use crate::engine::graph::BoundResource;
use crate::eval::evaluate;
use crate::limits;
use crate::syntax::{Expr, ExprKind, Step};
use crate::value::convert::convert;
use crate::value::{Entries, Kind, Type, Value};

#[derive(Clone)]
pub enum Expansion {
    Single,
    Disabled,
    Count(u64),
    ForEach(Arc<Entries>),
    /// One stand-in for any number of instances, with what it sees of them.
    Unknown(Each),
}

/// What `count.index`, `each.key` and `each.value` stand for.
#[derive(Clone, Default)]
pub struct Each {
    pub index: Option<Value>,
    pub key: Option<Value>,
    pub value: Option<Value>,
}

impl Each {
    /// All that a key tells by itself.
    pub fn of_key(key: &InstanceKey) -> Self {
        match key {
            InstanceKey::None => Self::default(),
            InstanceKey::Index(index) => {
                Self { index: i64::try_from(*index).ok().map(Value::from), ..Self::default() }
            }
            InstanceKey::Key(key) => Self { key: Some(Value::string(key)), ..Self::default() },
        }
    }
}

impl Expansion {
    /// In order.
    pub fn keys(&self) -> Vec<InstanceKey> {
        match self {
            Self::Single | Self::Unknown(_) => vec![InstanceKey::None],
            Self::Disabled => Vec::new(),
            Self::Count(count) => (0..*count).map(InstanceKey::Index).collect(),
            Self::ForEach(entries) => entries.keys().cloned().map(InstanceKey::Key).collect(),
        }
    }

    pub fn contains(&self, key: &InstanceKey) -> bool {
        match (self, key) {
            (Self::Single, InstanceKey::None) => true,
            (Self::Count(count), InstanceKey::Index(index)) => index < count,
            (Self::ForEach(entries), InstanceKey::Key(key)) => entries.contains_key(key),
            _ => false,
        }
    }

    pub fn each(&self, key: &InstanceKey) -> Each {
        match (self, key) {
            (Self::Unknown(each), _) => each.clone(),
            (Self::ForEach(entries), InstanceKey::Key(name)) => {
                Each { value: entries.get(name).cloned(), ..Each::of_key(key) }
            }
            _ => Each::of_key(key),
        }
    }

    /// The value that a reference to the whole block sees.
    pub fn gather(&self, mut instance: impl FnMut(&InstanceKey) -> Value) -> Value {
        match self {
            Self::Single => instance(&InstanceKey::None),
            Self::Disabled => Value::null(Type::Dynamic),
            Self::Count(count) => {
                Value::tuple((0..*count).map(|i| instance(&InstanceKey::Index(i))))
            }
            Self::ForEach(entries) => Value::object(
                entries.keys().map(|key| (key.clone(), instance(&InstanceKey::Key(key.clone())))),
            ),
            Self::Unknown(_) => Value::dynamic(),
        }
    }

    /// The same, up to the last instance for which `exists` holds.
    fn existing(&self, exists: impl Fn(&InstanceKey) -> bool) -> Self {
        match self {
            Self::Count(count) => Self::Count(
                (0..*count).rfind(|i| exists(&InstanceKey::Index(*i))).map_or(0, |i| i + 1),
            ),
            Self::ForEach(entries) => {
                let kept =
                    entries.iter().filter(|(key, _)| exists(&InstanceKey::Key((*key).clone())));
                Self::ForEach(Arc::new(kept.map(|(k, v)| (k.clone(), v.clone())).collect()))
            }
            other => other.clone(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Count(count) => usize::try_from(*count).unwrap_or(usize::MAX),
            Self::ForEach(entries) => entries.len(),
            _ => 1,
        }
    }

    fn unknown(repetition: &Repetition) -> Self {
        Self::Unknown(match repetition {
            Repetition::Count(_) => {
                Each { index: Some(Value::unknown(Type::Number)), ..Each::default() }
            }
            Repetition::ForEach(_) => Each {
                index: None,
                key: Some(Value::unknown(Type::String)),
                value: Some(Value::dynamic()),
            },
            _ => Each::default(),
        })
    }
}

impl Run<'_> {
    pub fn expand(&self, repetition: &Repetition, place: &Place) -> Result<Expansion, Diagnostic> {
        let (argument, expr, read): (_, _, Reader) = match repetition {
            Repetition::Single => return self.admit(Expansion::Single),
            Repetition::Count(expr) => ("count", expr, count),
            Repetition::ForEach(expr) => ("for_each", expr, for_each),
            Repetition::Enabled(expr) => ("enabled", expr, enabled),
        };
        let value = evaluate(expr, place)?;
        let expansion = if value.is_null() { Err("it is null".into()) } else { read(&value) };
        let expansion = expansion.map_err(|problem| {
            Diagnostic::error(format!("invalid {argument}: {problem}")).at(&expr.span)
        })?;
        match (expansion, self.phase) {
            (_, Phase::Validate) | (None, Phase::Inspect) => Ok(Expansion::unknown(repetition)),
            (Some(expansion), _) => self.admit(expansion).map_err(|error| error.at(&expr.span)),
            (None, _) => Err(Diagnostic::error(format!("{argument} is not known until the apply"))
                .at(&expr.span)
                .with_detail(
                    "The instances must be known when planning. Take them from values that are, \
                     or first apply what this depends on with -target.",
                )),
        }
    }

    /// For each instance of its module.
    pub fn expand_resource(
        &self,
        resource: &BoundResource,
    ) -> Result<Vec<(ResourceAddress, Expansion)>, Diagnostic> {
        let expand = |module: &ModuleInstance| {
            let address = ResourceAddress {
                module: module.clone(),
                resource: resource.address.resource.clone(),
            };
            let expansion = self.expand(&resource.block.repetition, &self.place(module));
            expansion.map_err(|error| error.about(&address)).map(|expansion| (address, expansion))
        };
        self.module_instances(&resource.address.module).iter().map(expand).collect()
    }

    /// Sets what references to a resource see. An instance without a value is unknown, or left out if
    /// `only_existing`.
    pub fn gather(
        &self,
        resource: &BoundResource,
        address: &ResourceAddress,
        expansion: &Expansion,
        only_existing: bool,
        value: impl Fn(&InstanceAddress) -> Option<Value>,
    ) {
        let value = |key: &InstanceKey| value(&address.instance(key.clone()));
        let existing = only_existing.then(|| expansion.existing(|key| value(key).is_some()));
        let unknown = || Value::unknown(resource.schema.block.ty.clone());
        let all =
            existing.as_ref().unwrap_or(expansion).gather(|key| value(key).unwrap_or_else(unknown));
        self.set_resource(address, all);
    }

    fn admit(&self, expansion: Expansion) -> Result<Expansion, Diagnostic> {
        let more = expansion.len().min(limits::INSTANCES + 1);
        if self.instances.fetch_add(more, Ordering::Relaxed) + more <= limits::INSTANCES {
            return Ok(expansion);
        }
        Err(Diagnostic::error(format!("more than {} instances in one stack", limits::INSTANCES))
            .with_detail("Check count and for_each, or split the stack."))
    }
}

/// The key that a value stands for in an address.
pub fn instance_key(value: &Value) -> Result<InstanceKey, Diagnostic> {
    let index = value.as_number().and_then(|number| u64::try_from(number.to_i64()?).ok());
    let key =
        value.as_str().map(|key| InstanceKey::Key(key.into())).or(index.map(InstanceKey::Index));
    key.filter(|_| !value.marks().any()).ok_or_else(|| {
        Diagnostic::error(
            "a key must be a string or a whole number, known when planning and not sensitive",
        )
    })
}

/// The key that the first of `steps` spells out.
pub fn literal_key(steps: &[Step]) -> Option<InstanceKey> {
    let Step::Index(Expr { kind: ExprKind::Literal(key), .. }) = steps.first()? else {
        return None;
    };
    instance_key(key).ok()
}

/// Gives no expansion for a value that is not known well enough, or else what is wrong with it.
type Reader = fn(&Value) -> Result<Option<Expansion>, String>;

fn count(value: &Value) -> Result<Option<Expansion>, String> {
    if value.marks().ephemeral {
        return Err("it is ephemeral".into());
    }
    let value = convert(value, &Type::Number).map_err(|error| error.to_string())?;
    let Some(number) = value.as_number() else { return Ok(None) };
    let count = number.to_i64().and_then(|count| u64::try_from(count).ok());
    Ok(Some(Expansion::Count(count.ok_or("it must be a whole number, zero or more")?)))
}

fn enabled(value: &Value) -> Result<Option<Expansion>, String> {
    unmarked(value)?;
    let value = convert(value, &Type::Bool).map_err(|error| error.to_string())?;
    Ok(value.as_bool().map(|on| if on { Expansion::Single } else { Expansion::Disabled }))
}

fn for_each(value: &Value) -> Result<Option<Expansion>, String> {
    unmarked(value)?;
    match value.kind() {
        Kind::Map(_, entries) | Kind::Object(entries) => {
            Ok(Some(Expansion::ForEach(entries.clone())))
        }
        Kind::Set(..) if !value.is_wholly_known() => Ok(None),
        Kind::Set(element, items) if items.is_empty() || *element == Type::String => {
            let entry = |item: &Value| Some((item.as_str()?.into(), item.clone()));
            let entries = items.iter().map(entry).collect::<Option<_>>();
            Ok(Some(Expansion::ForEach(Arc::new(entries.ok_or("the set holds a null")?))))
        }
        Kind::Unknown(Type::Dynamic | Type::Map(_) | Type::Object(_) | Type::Set(_), _) => Ok(None),
        _ => Err(format!("it must be a map or a set of strings, not {}", value.ty())),
    }
}

fn unmarked(value: &Value) -> Result<(), String> {
    let kind = match value.marks() {
        marks if marks.sensitive => "sensitive",
        marks if marks.ephemeral => "ephemeral",
        _ => return Ok(()),
    };
    Err(format!("it is {kind}, and the instances' addresses would show it"))
}
