//! A `Stack` as the API server has it, and what the controller makes of one.

use std::borrow::Cow;
use std::collections::BTreeSet;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value as Json;

use super::names;
use super::sets::SET_KIND;
use super::status::ObjectStatus;
use crate::stack::{self, FluxKind, Source, StackSpec};

pub const GROUP: &str = "undrift.dev";
pub const VERSION: &str = "v1alpha1";
pub const KIND: &str = "Stack";
pub const PLURAL: &str = "stacks";
pub const FINALIZER: &str = "undrift.dev/destroy";

/// Untyped inside, since one object that does not parse would otherwise stop the watch of all.
#[derive(Clone, Deserialize)]
pub struct Object {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Json,
    #[serde(default)]
    status: Json,
}

impl Resource for Object {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        VERSION.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Object {
    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    pub fn spec_field(&self, name: &str) -> &Json {
        &self.spec[name]
    }
}

/// Not the spec, which may hold credentials.
impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple(KIND).field(&self.metadata.name).finish()
    }
}

/// An object in a Stack's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Neighbour {
    Secret(String),
    ConfigMap(String),
    Flux(FluxKind, String),
}

impl std::fmt::Display for Neighbour {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Secret(name) => write!(f, "the Secret {name:?}"),
            Self::ConfigMap(name) => write!(f, "the ConfigMap {name:?}"),
            Self::Flux(kind, name) => write!(f, "the {kind} {name:?}"),
        }
    }
}

pub struct Stack {
    /// `NAMESPACE/NAME`
    pub key: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub deleting: bool,
    pub has_finalizer: bool,
    pub spec: StackSpec,
    /// Why the spec does not parse. `spec` then holds only what deletion goes by.
    pub invalid: Option<String>,
    pub status: ObjectStatus,
    /// The keys of the Stacks that it depends on.
    pub dependencies: BTreeSet<String>,
    /// All whose change concerns it.
    pub neighbours: BTreeSet<Neighbour>,
}

impl From<Object> for Stack {
    fn from(Object { metadata, spec, status }: Object) -> Self {
        let namespace = metadata.namespace.unwrap_or_default();
        let name = metadata.name.unwrap_or_default();
        let key = format!("{namespace}/{name}");
        let (mut spec, invalid): (StackSpec, _) = match serde_path_to_error::deserialize(&spec) {
            Ok(spec) => (spec, None),
            Err(error) => (salvage(&spec), Some(format!("spec.{error}"))),
        };
        // It is deleted when its directory or its set goes, and neither may destroy anything.
        if metadata.owner_references.iter().flatten().any(|owner| owner.kind == SET_KIND) {
            spec.destroy_on_delete = false;
        }
        let own = [Some(names::record_secret(&name)), output_secret(&spec).map(str::to_owned)];
        let own = own.into_iter().flatten().map(Neighbour::Secret);
        Self {
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: metadata.finalizers.iter().flatten().any(|it| it == FINALIZER),
            status: ObjectStatus::parse(&status),
            dependencies: spec.dependencies().iter().map(|it| stack::sibling(&key, it)).collect(),
            neighbours: inputs(&spec).into_iter().chain(own).collect(),
            key,
            namespace,
            name,
            spec,
            invalid,
        }
    }
}

impl Stack {
    /// One that the API server does not have, by which to read the inputs of a spec.
    pub fn unsaved(namespace: &str, name: &str, spec: StackSpec) -> Self {
        let (namespace, name) = (Some(namespace.to_owned()), Some(name.to_owned()));
        let metadata = ObjectMeta { namespace, name, ..ObjectMeta::default() };
        Object { metadata, spec: serde_json::json!(spec), status: Json::Null }.into()
    }

    /// Whether the two differ in nothing but what the controller does not act on, such as status.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        let facts = |it: &Self| (it.generation, it.deleting, it.has_finalizer);
        self.uid == other.uid && facts(self) == facts(other)
    }

    /// False once it is deleted and there is nothing to destroy first.
    pub fn needs_running(&self) -> bool {
        !self.deleting || (self.has_finalizer && self.spec.destroy_on_delete)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(Object::api_version(&()).into()),
            kind: Some(KIND.into()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

pub fn output_secret(spec: &StackSpec) -> Option<&str> {
    spec.outputs_to.as_ref()?.secret.as_deref()
}

/// The Secrets, ConfigMaps and Flux sources that a spec reads.
pub fn inputs(spec: &StackSpec) -> BTreeSet<Neighbour> {
    let git = spec.source.git.as_ref().and_then(|git| git.secret_ref.as_ref());
    let oci = spec.source.oci.as_ref().and_then(|oci| oci.secret_ref.as_ref());
    let flux = spec.source.flux.as_ref().map(|flux| Neighbour::Flux(flux.kind, flux.name.clone()));
    let source = (git.or(oci), spec.source.config_map.as_ref());
    let vars = spec.vars_from.iter().map(|it| (it.secret_ref.as_ref(), it.config_map_ref.as_ref()));
    let env = spec.env_from.iter().chain(&spec.previews.env_from);
    let env = env.map(|it| (it.secret_ref.as_ref(), it.config_map_ref.as_ref()));
    let forge = (spec.source.forge().and_then(|forge| forge.secret_ref.as_ref()), None);
    let pairs = vars.chain(env).chain([source, forge]).flat_map(|(secret, config_map)| {
        let secret = secret.map(|it| Neighbour::Secret(it.name.clone()));
        [secret, config_map.map(|it| Neighbour::ConfigMap(it.name.clone()))]
    });
    pairs.flatten().chain(flux).collect()
}

/// A typing mistake must not release a finalizer, nor let a dependency be destroyed too early.
fn salvage(spec: &Json) -> StackSpec {
    StackSpec {
        depends_on: Deserialize::deserialize(&spec["dependsOn"]).unwrap_or_default(),
        vars_from: Deserialize::deserialize(&spec["varsFrom"]).unwrap_or_default(),
        destroy_on_delete: spec["destroyOnDelete"] == true,
        ..StackSpec::new(Source { inline: Some(Default::default()), ..Source::default() })
    }
}

#[cfg(test)]
pub fn example(name: &str, spec: &str) -> Stack {
    let text = format!("metadata: {{namespace: ns, name: {name}, generation: 1}}\nspec: {spec}");
    serde_yaml::from_str::<Object>(&text).unwrap().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_that_does_not_parse_keeps_what_deletion_goes_by() {
        let spec = "{source: {inline: {}}, interval: 0s, dependsOn: [b], destroyOnDelete: true}";
        let stack = example("a", spec);
        assert!(stack.invalid.unwrap().starts_with("spec.interval: "));
        assert!(stack.spec.destroy_on_delete && stack.dependencies.contains("ns/b"));
    }
}
