//! What a provider says of its configuration, resources and functions, in one model for both
//! protocols.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use crate::address::{Mode, Name};
use crate::diagnostic::Diagnostic;
use crate::eval::Signature;
use crate::value::{Marks, ObjectType, Path, PathStep, Type, Value};

type Decoded = Result<Arc<Schema>, Diagnostic>;
type Pending = LazyLock<Decoded, Box<dyn FnOnce() -> Decoded + Send>>;

/// Resource schemas are decoded when first asked for.
pub struct ProviderSchema {
    pub provider: Arc<Schema>,
    pub provider_meta: Option<Arc<Schema>>,
    pub functions: BTreeMap<Name, Arc<Signature>>,
    /// Whether deletes are to be planned with the provider too.
    pub plans_destroy: bool,
    types: BTreeMap<Mode, BTreeMap<Name, Pending>>,
    /// For each managed type that can be listed, the arguments of its list.
    lists: BTreeMap<Name, Pending>,
}

impl ProviderSchema {
    /// That of a provider with this configuration and, so far, nothing else.
    pub fn new(configuration: Block) -> Self {
        Self {
            provider: Arc::new(Schema::new("", configuration)),
            provider_meta: None,
            functions: BTreeMap::new(),
            plans_destroy: false,
            types: BTreeMap::new(),
            lists: BTreeMap::new(),
        }
    }

    pub fn add(
        &mut self,
        mode: Mode,
        type_name: Name,
        decode: impl FnOnce() -> Result<Schema, Diagnostic> + Send + 'static,
    ) {
        let pending = Pending::new(Box::new(|| decode().map(Arc::new)));
        self.types.entry(mode).or_default().insert(type_name, pending);
    }

    pub fn add_list(
        &mut self,
        type_name: Name,
        decode: impl FnOnce() -> Result<Schema, Diagnostic> + Send + 'static,
    ) {
        let pending = Pending::new(Box::new(|| decode().map(Arc::new)));
        self.lists.insert(type_name, pending);
    }

    pub fn listable_types(&self) -> impl Iterator<Item = &Name> {
        self.lists.keys()
    }

    /// None if the type cannot be listed.
    pub fn list_arguments(&self, type_name: &str) -> Option<Result<Arc<Schema>, Diagnostic>> {
        self.lists.get(type_name).map(|pending| LazyLock::force(pending).clone())
    }

    /// An unknown type is an error that suggests a near one.
    pub fn resource(&self, mode: Mode, type_name: &str) -> Result<Arc<Schema>, Diagnostic> {
        let of_mode = self.types.get(&mode);
        if let Some(pending) = of_mode.and_then(|types| types.get(type_name)) {
            return LazyLock::force(pending).clone();
        }
        let error =
            Diagnostic::error(format!("the provider has no {} \"{type_name}\"", words(mode).0));
        Err(match self.types.iter().find(|(_, types)| types.contains_key(type_name)) {
            Some((other, _)) => error.with_label(format!("did you mean {}?", words(*other).1)),
            None => error.suggest(type_name, of_mode.into_iter().flat_map(BTreeMap::keys)),
        })
    }
}

/// What a type of this mode is called, and the block that uses one.
fn words(mode: Mode) -> (&'static str, &'static str) {
    match mode {
        Mode::Managed => ("resource type", "a `resource` block"),
        Mode::Data => ("data source", "a `data` block"),
        Mode::Ephemeral => ("ephemeral resource type", "an `ephemeral` block"),
        Mode::Action => ("action type", "an `action` block"),
    }
}

#[derive(Debug)]
pub struct Schema {
    /// The resource type; empty for a provider's own configuration.
    pub name: Name,
    pub version: u64,
    pub block: Block,
    /// The version and type of a managed resource's identity.
    pub identity: Option<(u64, Type)>,
    /// The attributes of the identity that an import may leave out.
    pub optional_in_identity: BTreeSet<Name>,
}

impl Schema {
    /// At version zero, without an identity.
    pub fn new(name: impl Into<Name>, block: Block) -> Self {
        Self {
            name: name.into(),
            version: 0,
            block,
            identity: None,
            optional_in_identity: BTreeSet::new(),
        }
    }

    /// What the `identity` of an `import` block is converted to, if the type has an identity.
    pub fn identity_constraint(&self) -> Option<Type> {
        let (_, Type::Object(object)) = self.identity.as_ref()? else { return None };
        let mut object = ObjectType::clone(object);
        object.optional.extend(self.optional_in_identity.iter().cloned());
        Some(Type::Object(Arc::new(object)))
    }
}

#[derive(Clone, Debug)]
pub struct Block {
    pub attributes: BTreeMap<Name, Attribute>,
    pub blocks: BTreeMap<Name, NestedBlock>,
    /// The object type of its values.
    pub ty: Type,
    has_sensitive: bool,
    has_write_only: bool,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    /// The type of its values.
    pub ty: Type,
    /// What configuration is converted to: `ty`, but with optional attributes where it is nested.
    pub constraint: Type,
    /// Protocol 6: attributes within it. That block has no blocks.
    pub nested: Option<(Nesting, Block)>,
    pub required: bool,
    pub optional: bool,
    pub computed: bool,
    pub sensitive: bool,
    pub write_only: bool,
    pub deprecated: bool,
}

#[derive(Clone, Debug)]
pub struct NestedBlock {
    pub nesting: Nesting,
    pub block: Block,
    pub min_items: usize,
    /// Zero for no limit.
    pub max_items: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    Single,
    Group,
    List,
    Set,
    Map,
}

impl Nesting {
    fn around(self, object: Type) -> Type {
        match self {
            Self::Single | Self::Group => object,
            Self::List => Type::list(object),
            Self::Set => Type::set(object),
            Self::Map => Type::map(object),
        }
    }

    /// Changes each of the objects that `value` holds.
    pub(super) fn map(self, value: &Value, change: impl Fn(&Value) -> Value) -> Value {
        match self {
            Self::Single | Self::Group => change(value),
            Self::List | Self::Set | Self::Map => value.map_parts(|_, object| change(object)),
        }
    }
}

impl Attribute {
    /// One that is neither required, optional nor computed, to be completed by the caller.
    pub fn of(ty: Type) -> Self {
        Self {
            constraint: ty.clone(),
            ty,
            nested: None,
            required: false,
            optional: false,
            computed: false,
            sensitive: false,
            write_only: false,
            deprecated: false,
        }
    }

    /// As [`Attribute::of`], for one with attributes of its own.
    pub fn nesting(nesting: Nesting, block: Block) -> Self {
        let mut object = ObjectType::default();
        for (name, attribute) in &block.attributes {
            object.attributes.insert(name.clone(), attribute.constraint.clone());
            if attribute.optional || attribute.computed {
                object.optional.insert(name.clone());
            }
        }
        let plain = Self::of(nesting.around(block.ty.clone()));
        let constraint = nesting.around(Type::Object(Arc::new(object)));
        Self { constraint, nested: Some((nesting, block)), ..plain }
    }
}

impl NestedBlock {
    /// The type of all these blocks together. Where they can differ in type, they are a tuple or an
    /// object, whose own type only the value tells.
    pub fn ty(&self) -> Type {
        match self.nesting {
            Nesting::List | Nesting::Map if self.block.ty.has_dynamic() => Type::Dynamic,
            nesting => nesting.around(self.block.ty.clone()),
        }
    }

    /// The value where none of these blocks is written.
    pub fn empty_value(&self) -> Value {
        let ty = self.block.ty.clone();
        match self.nesting {
            Nesting::Single => Value::null(ty),
            Nesting::Group => self.block.empty_value(),
            Nesting::List if ty.has_dynamic() => Value::tuple([]),
            Nesting::List => Value::list(ty, []),
            Nesting::Set => Value::set(ty, []),
            Nesting::Map if ty.has_dynamic() => Value::empty_object(),
            Nesting::Map => Value::map::<Name>(ty, []),
        }
    }
}

impl Block {
    pub fn new(attributes: BTreeMap<Name, Attribute>, blocks: BTreeMap<Name, NestedBlock>) -> Self {
        let of_blocks = blocks.iter().map(|(name, nested)| (name.clone(), nested.ty()));
        let of_attributes = attributes.iter().map(|(name, a)| (name.clone(), a.ty.clone()));
        let inner = || {
            let nested = attributes.values().filter_map(|a| Some(&a.nested.as_ref()?.1));
            nested.chain(blocks.values().map(|nested| &nested.block))
        };
        Self {
            ty: Type::object(of_blocks.chain(of_attributes)),
            has_sensitive: attributes.values().any(|a| a.sensitive)
                || inner().any(|block| block.has_sensitive),
            has_write_only: attributes.values().any(|a| a.write_only)
                || inner().any(|block| block.has_write_only),
            attributes,
            blocks,
        }
    }

    /// One without nested blocks.
    pub fn of<'a>(attributes: impl IntoIterator<Item = (&'a str, Attribute)>) -> Self {
        let attributes = attributes.into_iter().map(|(name, attribute)| (name.into(), attribute));
        Self::new(attributes.collect(), BTreeMap::new())
    }

    /// The value of a body with nothing in it.
    pub fn empty_value(&self) -> Value {
        self.object(|_, attribute| Value::null(attribute.ty.clone()), |_, b| b.empty_value())
    }

    /// An object of this block's type, made part by part.
    pub(super) fn object(
        &self,
        attribute: impl Fn(&str, &Attribute) -> Value,
        blocks: impl Fn(&str, &NestedBlock) -> Value,
    ) -> Value {
        let attributes = self.attributes.iter().map(|(name, a)| (name.clone(), attribute(name, a)));
        let blocks = self.blocks.iter().map(|(name, nested)| (name.clone(), blocks(name, nested)));
        Value::object(blocks.chain(attributes))
    }

    /// The schema inside the nested attribute or block `name`.
    pub(super) fn inner(&self, name: &str) -> Option<(Nesting, &Block)> {
        match self.attributes.get(name) {
            Some(attribute) => attribute.nested.as_ref().map(|(nesting, block)| (*nesting, block)),
            None => self.blocks.get(name).map(|nested| (nested.nesting, &nested.block)),
        }
    }

    /// `value` with the parts that the schema calls sensitive marked so.
    pub fn mark_sensitive(&self, value: &Value) -> Value {
        self.rewrite(
            value,
            |block| block.has_sensitive,
            |attribute, part| {
                if attribute.sensitive { part.marked(Marks::SENSITIVE) } else { part }
            },
        )
    }

    /// `value` with null for each write-only attribute. Other parts keep their marks.
    pub fn without_write_only(&self, value: &Value) -> Value {
        self.rewrite(
            value,
            |block| block.has_write_only,
            |attribute, part| match (attribute.write_only, part.is_null()) {
                (false, _) => part,
                (true, true) => part.unmarked(),
                (true, false) => Value::null(attribute.ty.clone()),
            },
        )
    }

    /// `value` with null for each attribute that no configuration can set.
    pub fn without_read_only(&self, value: &Value) -> Value {
        self.rewrite(
            value,
            |_| true,
            |attribute, part| match attribute.computed && !attribute.optional {
                true => Value::null(attribute.ty.clone()),
                false => part,
            },
        )
    }

    /// Whether `value` has anything but null in a write-only attribute.
    pub fn holds_write_only(&self, value: &Value) -> bool {
        self.has_write_only && self.without_write_only(value) != *value
    }

    /// Whether `path` leads to or into a write-only attribute. A provider's wish to replace for its
    /// sake stands although the prior and planned values, both null, are equal.
    pub fn is_write_only(&self, path: &Path) -> bool {
        let mut block = self;
        for step in &path.0 {
            let PathStep::Attribute(name) = step else { continue };
            if block.attributes.get(name).is_some_and(|attribute| attribute.write_only) {
                return true;
            }
            let Some((_, inner)) = block.inner(name) else { break };
            block = inner;
        }
        false
    }

    /// Passes every attribute through `change`, in the blocks that are `concerned`.
    fn rewrite(
        &self,
        value: &Value,
        concerned: fn(&Block) -> bool,
        change: fn(&Attribute, Value) -> Value,
    ) -> Value {
        if !concerned(self) {
            return value.clone();
        }
        value.map_parts(|step, part| {
            let PathStep::Attribute(name) = step else { return part.clone() };
            let part = match self.inner(&name).filter(|(_, inner)| concerned(inner)) {
                Some((nesting, inner)) => {
                    nesting.map(part, |object| inner.rewrite(object, concerned, change))
                }
                None => part.clone(),
            };
            match self.attributes.get(&name) {
                Some(attribute) => change(attribute, part),
                None => part,
            }
        })
    }
}
