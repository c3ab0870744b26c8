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
use crate::controller::object::{GROUP, VERSION};
use crate::controller::status::Condition;
use crate::discover::SetSpec;
use crate::yaml;

pub const SET_KIND: &str = "StackSet";
pub const SET_PLURAL: &str = "stacksets";
const MOST_PROBLEMS: usize = 50;
const MOST_MODULES: usize = 2000;
const PROBLEM_BYTES: usize = 1024;

/// Untyped inside, since one object that does not parse would otherwise stop the watch of all.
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

/// What a pass over the set has found.
#[derive(Default)]
pub struct Findings {
    pub revision: Option<String>,
    /// The names of its Stacks.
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

    pub fn spec(&self) -> Result<SetSpec, String> {
        // By way of text, since our JSON numbers of any precision would be read as maps.
        let spec = serde_yaml::from_str(&self.spec.to_string()).map_err(|e| e.to_string())?;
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
        findings: &Findings,
        in_sync: usize,
        now: Timestamp,
    ) -> Self {
        let problems = findings.problems.iter().take(MOST_PROBLEMS);
        let problems: Vec<_> = problems.map(|it| shorten(it, PROBLEM_BYTES)).collect();
        let (reason, message) = match problems.first() {
            Some(first) => ("DiscoveryFailed", first.clone()),
            None => ("Discovered", format!("{} found", findings.stacks.len())),
        };
        let ready = Condition::ready(problems.is_empty(), reason, message, generation, now);
        Self {
            observed_generation: generation,
            revision: findings.revision.clone(),
            stacks: findings.stacks.len(),
            in_sync,
            problems,
            child_modules: findings.child_modules.iter().take(MOST_MODULES).cloned().collect(),
            conditions: vec![ready.following(&self.conditions)],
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

/// Not the spec, which may hold credentials.
impl std::fmt::Debug for SetObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple(SET_KIND).field(&self.metadata.name).finish()
    }
}
