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
use super::status::ObjectStatus;
use crate::stack::{self, FluxKind, Source, StackSpec};

pub const GROUP: &str = "undrift.dev";
pub const VERSION: &str = "v1alpha1";
pub const KIND: &str = "Stack";
pub const PLURAL: &str = "stacks";
pub const SET_KIND: &str = "StackSet";
pub const SET_PLURAL: &str = "stacksets";
pub const FINALIZER: &str = "undrift.dev/destroy";

/// The spec and status stay untyped, since one object that does not parse would otherwise stop the
/// watch of all objects.
#[derive(Clone, Deserialize)]
pub struct StackObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Json,
    #[serde(default)]
    status: Json,
}

impl Resource for StackObject {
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

impl StackObject {
    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    pub fn spec_field(&self, name: &str) -> &Json {
        &self.spec[name]
    }
}

/// Leaves out the spec, which may hold credentials.
impl std::fmt::Debug for StackObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple(KIND).field(&self.metadata.name).finish()
    }
}

/// An object in a Stack's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectRef {
    Secret(String),
    ConfigMap(String),
    Flux(FluxKind, String),
}

impl std::fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Secret(name) => write!(f, "the Secret {name:?}"),
            Self::ConfigMap(name) => write!(f, "the ConfigMap {name:?}"),
            Self::Flux(kind, name) => write!(f, "the {kind} {name:?}"),
        }
    }
}

/// A [`StackObject`], parsed.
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
    /// Why the spec does not parse. `spec` then holds only the fields that a deletion needs.
    pub spec_error: Option<String>,
    pub status: ObjectStatus,
    /// The keys of the Stacks that this Stack depends on.
    pub dependencies: BTreeSet<String>,
    /// The Stack's inputs, its record and its output Secret.
    pub watched_objects: BTreeSet<ObjectRef>,
}

impl From<StackObject> for Stack {
    fn from(StackObject { metadata, spec, status }: StackObject) -> Self {
        let namespace = metadata.namespace.unwrap_or_default();
        let name = metadata.name.unwrap_or_default();
        let key = format!("{namespace}/{name}");
        let (mut spec, spec_error): (StackSpec, _) = match serde_path_to_error::deserialize(&spec) {
            Ok(spec) => (spec, None),
            Err(error) => (salvage(&spec), Some(format!("spec.{error}"))),
        };
        // A set's Stack is deleted with its directory or its set, and neither may destroy anything.
        if metadata.owner_references.iter().flatten().any(|owner| owner.kind == SET_KIND) {
            spec.destroy_on_delete = false;
        }
        let own = [Some(names::record_secret(&name)), output_secret(&spec).map(str::to_owned)];
        let own = own.into_iter().flatten().map(ObjectRef::Secret);
        Self {
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: metadata.finalizers.iter().flatten().any(|it| it == FINALIZER),
            status: ObjectStatus::parse(&status),
            dependencies: spec.dependencies().iter().map(|it| stack::sibling(&key, it)).collect(),
            watched_objects: inputs(&spec).into_iter().chain(own).collect(),
            key,
            namespace,
            name,
            spec,
            spec_error,
        }
    }
}

impl Stack {
    /// A Stack that the API server does not have, by which to read the inputs of a spec.
    pub fn unsaved(namespace: &str, name: &str, spec: StackSpec) -> Self {
        let metadata = ObjectMeta {
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            ..ObjectMeta::default()
        };
        StackObject { metadata, spec: serde_json::json!(spec), status: Json::Null }.into()
    }

    /// Whether the two Stacks differ only in what the controller does not act on, such as status.
    pub fn has_same_desired_state_as(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.generation == other.generation
            && self.deleting == other.deleting
            && self.has_finalizer == other.has_finalizer
    }

    /// False once the Stack is deleted and there is nothing to destroy first.
    pub fn needs_running(&self) -> bool {
        !self.deleting || (self.has_finalizer && self.spec.destroy_on_delete)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(StackObject::api_version(&()).into()),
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
pub fn inputs(spec: &StackSpec) -> BTreeSet<ObjectRef> {
    let source = &spec.source;
    let git = source.git.as_ref().and_then(|git| git.secret_ref.as_ref());
    let oci = source.oci.as_ref().and_then(|oci| oci.secret_ref.as_ref());
    let forge = source.forge().and_then(|forge| forge.secret_ref.as_ref());
    let mut secrets = vec![git.or(oci), forge];
    let mut config_maps = vec![source.config_map.as_ref()];
    for from in &spec.vars_from {
        secrets.push(from.secret_ref.as_ref());
        config_maps.push(from.config_map_ref.as_ref());
    }
    for from in spec.env_from.iter().chain(&spec.previews.env_from) {
        secrets.push(from.secret_ref.as_ref());
        config_maps.push(from.config_map_ref.as_ref());
    }

    let secrets = secrets.into_iter().flatten().map(|it| ObjectRef::Secret(it.name.clone()));
    let config_maps =
        config_maps.into_iter().flatten().map(|it| ObjectRef::ConfigMap(it.name.clone()));
    let flux = source.flux.as_ref().map(|flux| ObjectRef::Flux(flux.kind, flux.name.clone()));
    secrets.chain(config_maps).chain(flux).collect()
}

/// What still counts of a spec that does not parse. A typing mistake must not release a finalizer,
/// let a dependency be destroyed too early, or hide from `keep` that the Stack shares its files.
fn salvage(spec: &Json) -> StackSpec {
    let no_files = Source { inline: Some(Default::default()), ..Source::default() };
    StackSpec {
        depends_on: Deserialize::deserialize(&spec["dependsOn"]).unwrap_or_default(),
        vars_from: Deserialize::deserialize(&spec["varsFrom"]).unwrap_or_default(),
        destroy_on_delete: spec["destroyOnDelete"] == true,
        ..StackSpec::new(salvage_location(spec["source"].clone()).unwrap_or(no_files))
    }
}

/// The source with only the fields that say where its files are, since the mistake may be in another.
fn salvage_location(mut source: Json) -> Option<Source> {
    const LOCATION: [&str; 7] = ["url", "ref", "tag", "digest", "kind", "name", "path"];
    for fields in source.as_object_mut()?.values_mut().filter_map(Json::as_object_mut) {
        fields.retain(|name, _| LOCATION.contains(&name.as_str()));
    }
    serde_json::from_value(source).ok()
}

#[cfg(test)]
pub fn example(name: &str, spec: &str) -> Stack {
    let text = format!("metadata: {{namespace: ns, name: {name}, generation: 1}}\nspec: {spec}");
    serde_yaml::from_str::<StackObject>(&text).unwrap().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_that_does_not_parse_keeps_what_deletion_goes_by() {
        let spec = "{source: {inline: {}}, interval: 0s, dependsOn: [b], destroyOnDelete: true}";
        let stack = example("a", spec);
        assert!(stack.spec_error.unwrap().starts_with("spec.interval: "));
        assert!(stack.spec.destroy_on_delete && stack.dependencies.contains("ns/b"));
    }

    #[test]
    fn a_spec_that_does_not_parse_keeps_where_its_files_are() {
        for location in [
            "git: {url: u, ref: main, path: a",
            "oci: {url: u, tag: v1, digest: d, path: a",
            "flux: {kind: Bucket, name: n, path: a",
            "configMap: {name: n",
        ] {
            let valid = example("a", &format!("{{source: {{{location}}}}}}}"));
            let invalid = example("a", &format!("{{source: {{{location}, interval: 0s}}}}}}"));
            assert!(valid.spec_error.is_none() && invalid.spec_error.is_some(), "{location}");
            assert!(invalid.spec.source == valid.spec.source, "{location}");
        }
    }
}
