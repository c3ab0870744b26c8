//! A `StackSet` as the API server has it, and its status.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::controller::names::shorten;
use crate::controller::object::{GROUP, SET_KIND, SET_PLURAL, VERSION};
use crate::controller::status::Condition;
use crate::discover::SetSpec;
use crate::yaml::{self, YamlError};

const MAX_PROBLEMS: usize = 50;
const MAX_MODULES: usize = 2000;
const PROBLEM_BYTES: usize = 1024;

/// The spec and status stay untyped, since one object that does not parse would otherwise stop the
/// watch of all objects.
#[derive(Clone, Deserialize)]
pub struct SetObject {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Json,
    #[serde(default)]
    status: Json,
}

/// What discovery last found.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SetStatus {
    /// The generation of the spec that this status is about.
    observed_generation: i64,
    /// The revision of the source that was last scanned.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<String>,
    /// How many Stacks the set owns.
    stacks: usize,
    /// How many of them are InSync.
    in_sync: usize,
    /// What keeps the source from being read, or a directory from becoming a Stack.
    problems: Vec<String>,
    /// The directories that are or have been child modules. One that becomes a Stack is reviewed.
    pub child_modules: Vec<String>,
    /// Ready: the source was scanned, and every directory that was found has its Stack.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Vec<Condition>,
}

/// What was found when the set's Stacks were last made equal to its source.
#[derive(Default)]
pub struct SyncResult {
    pub revision: Option<String>,
    /// The names of the set's Stacks.
    pub stacks: Vec<String>,
    pub problems: Vec<String>,
    pub child_modules: BTreeSet<String>,
}

impl SetObject {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn spec(&self) -> Result<SetSpec, YamlError> {
        // By way of text, since our JSON numbers of any precision would be read as maps.
        let spec = serde_yaml::from_str(&self.spec.to_string()).map_err(YamlError::Syntax)?;
        yaml::typed(spec)
    }

    pub fn status(&self) -> SetStatus {
        Deserialize::deserialize(&self.status).unwrap_or_default()
    }
}

impl SetStatus {
    /// The status that takes the place of this one.
    pub fn next(
        &self,
        generation: i64,
        result: &SyncResult,
        in_sync: usize,
        now: Timestamp,
    ) -> Self {
        let problems = result.problems.iter().take(MAX_PROBLEMS);
        let problems: Vec<_> = problems.map(|it| shorten(it, PROBLEM_BYTES)).collect();
        let (reason, message) = match problems.first() {
            Some(first) => ("DiscoveryFailed", first.clone()),
            None => ("Discovered", format!("{} found", result.stacks.len())),
        };
        let ready = Condition::ready(problems.is_empty(), reason, message, generation, now);
        Self {
            observed_generation: generation,
            revision: result.revision.clone(),
            stacks: result.stacks.len(),
            in_sync,
            problems,
            child_modules: result.child_modules.iter().take(MAX_MODULES).cloned().collect(),
            conditions: vec![ready.keep_transition_time(&self.conditions)],
        }
    }
}

impl Resource for SetObject {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        SET_KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        VERSION.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        SET_PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Leaves out the spec, which may hold credentials.
impl std::fmt::Debug for SetObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple(SET_KIND).field(&self.metadata.name).finish()
    }
}
