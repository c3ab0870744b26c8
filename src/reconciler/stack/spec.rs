//! The fields of a stack, the same in `undrift.yaml` and in a `Stack` object. The comments on them
//! are the descriptions in the CRD.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::external::{EnvSource, OutputsTarget, VarsSource};
use super::previews::Previews;
use super::scalar::{scalar, scalars};
use super::watch::Watch;
use super::{Action, AttributePath, Cause, Delay, Pattern, Period, Source, Unmanaged, Window};
use crate::backend::DEFAULT_WORKSPACE;

/// One root module with one workspace, kept equal to its configuration.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StackSpec {
    /// Where the configuration comes from.
    pub source: Source,
    /// The backend's workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", extend("default" = DEFAULT_WORKSPACE))]
    pub workspace: Option<String>,
    /// Settings that complete or override the backend block, as -backend-config does.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "any_values")]
    pub backend_config: BTreeMap<String, Json>,
    /// Values for root variables. They override varFiles and varsFrom.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "any_values")]
    pub vars: BTreeMap<String, Json>,
    /// Variable files, relative to the root module. A later one overrides an earlier one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub var_files: Vec<PathBuf>,
    /// More values for root variables; those not declared are passed over. They override varFiles.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vars_from: Vec<VarsSource>,
    /// Environment variables for providers and the backend. They override envFrom.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "scalars")]
    pub env: BTreeMap<String, String>,
    /// More environment variables. A later source overrides an earlier one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<EnvSource>,
    /// Labels for the metric undrift_stack_info, to route alerts by.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "scalars")]
    pub labels: BTreeMap<String, String>,
    /// Stacks whose configuration must have been applied before this one runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// Where to keep a copy of the root outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs_to: Option<OutputsTarget>,
    /// The time between checks, such as 30s or 5m. By default the daemon's --interval, which is 1m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<Period>,
    /// How many operations of this stack may run at once.
    #[serde(default = "default_parallelism")]
    #[schemars(range(min = 1))]
    pub parallelism: u32,
    /// What is applied without approval. By default the daemon's --mode, which is safe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// Exceptions to the mode. The first that matches a change decides it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// Attributes to treat as if ignore_changes listed them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_drift: Vec<IgnoreDrift>,
    /// Attributes whose change outside of undrift raises an alert, though no plan undoes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watch: Vec<Watch>,
    /// Lists the objects of some types, and reports those that no stack's state holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmanaged: Option<Unmanaged>,
    /// How long drift is only reported before it is corrected. By default 0s, or 15m in safe mode
    /// on a backend without a lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Period>")]
    pub drift_grace: Option<Delay>,
    /// Addresses to read only in full plans: for reads that are costly or have side effects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skip_check: Vec<Pattern>,
    /// If any, changes that nobody approved are made only inside these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
    /// A plan with more changes than this waits whole for approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_changes: Option<u32>,
    /// The first plan that changes anything waits for approval in every mode, as does any plan
    /// while the state has no resources. Discovery sets it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub review_first_plan: bool,
    /// How many people must approve, for how long that lasts, and what waits together.
    #[serde(default, skip_serializing_if = "Approvals::is_default")]
    pub approvals: Approvals,
    /// Approves the waiting changes if it is the approvalId in the status.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "scalar")]
    pub approve: Option<String>,
    /// If any, approve is only for the changes whose addresses fit these patterns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approve_only: Vec<Pattern>,
    /// Plans of branches and pull requests, before they are merged.
    #[serde(default, skip_serializing_if = "Previews::is_default")]
    pub previews: Previews,
    /// Stops checks and changes.
    #[serde(default)]
    pub suspend: bool,
    /// Destroys the stack's resources when the Stack is deleted. Kubernetes only.
    #[serde(default)]
    pub destroy_on_delete: bool,
}

// Ordered by how much is applied without approval.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Observe,
    Manual,
    #[default]
    Safe,
    Auto,
}

/// Matches a change that fits all that is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// A pattern for the address, in which only * is special.
    #[serde(rename = "match", default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<Pattern>,
    /// The actions. An import or move also counts as an update, and a forget as a delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actions: Option<Vec<Action>>,
    /// The cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Paths such as instance_type or tags.Owner, of which one must change. With then: apply,
    /// nothing else may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Vec<AttributePath>>,
    /// An HCL condition over address, action, cause, before and after. If it is unknown or fails,
    /// the change waits for approval.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "scalar")]
    pub when: Option<String>,
    /// Whether the change is applied, waits for approval, or is never applied.
    pub then: Then,
}

// Ordered from the least strict to the most.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Then {
    Apply,
    Approve,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// How many different people must approve.
    #[schemars(range(min = 1))]
    pub count: u32,
    /// How long an approval may wait to be used.
    pub expiry: Period,
    /// With commit, all changes of the cause config go or wait together. With change, only what
    /// depends on a waiting change waits.
    pub scope: ApprovalScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalScope {
    Commit,
    Change,
}

impl Default for Approvals {
    fn default() -> Self {
        let expiry = Period(Duration::from_secs(24 * 3600));
        Self { count: 1, expiry, scope: ApprovalScope::Commit }
    }
}

impl Approvals {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Attributes to leave alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IgnoreDrift {
    /// A pattern for the address, in which only * is special.
    #[serde(rename = "match")]
    pub pattern: Pattern,
    /// Paths such as desired_capacity, tags.Owner or rule[0].port.
    pub attributes: Vec<AttributePath>,
}

impl StackSpec {
    /// Creates a spec with every other field at its default.
    pub fn new(source: Source) -> Self {
        Self {
            source,
            workspace: None,
            backend_config: BTreeMap::new(),
            vars: BTreeMap::new(),
            var_files: Vec::new(),
            vars_from: Vec::new(),
            env: BTreeMap::new(),
            env_from: Vec::new(),
            labels: BTreeMap::new(),
            depends_on: Vec::new(),
            outputs_to: None,
            interval: None,
            parallelism: default_parallelism(),
            mode: None,
            rules: Vec::new(),
            ignore_drift: Vec::new(),
            watch: Vec::new(),
            unmanaged: None,
            drift_grace: None,
            skip_check: Vec::new(),
            windows: Vec::new(),
            max_changes: None,
            review_first_plan: false,
            approvals: Approvals::default(),
            approve: None,
            approve_only: Vec::new(),
            previews: Previews::default(),
            suspend: false,
            destroy_on_delete: false,
        }
    }

    /// The workspace that the spec names, or else the default workspace.
    pub fn workspace_or_default(&self) -> &str {
        self.workspace.as_deref().unwrap_or(DEFAULT_WORKSPACE)
    }

    /// The names of the stacks in `dependsOn` and `varsFrom`, as written.
    pub fn dependencies(&self) -> BTreeSet<&str> {
        let for_variables = self.vars_from.iter().filter_map(|from| from.stack.as_ref());
        self.depends_on.iter().chain(for_variables).map(String::as_str).collect()
    }
}

/// Shows nothing, since variables, files and URLs may hold credentials.
impl fmt::Debug for StackSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackSpec").finish_non_exhaustive()
    }
}

impl Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for Then {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn default_parallelism() -> u32 {
    10
}

fn any_values(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
