//! The definition of a stack, as the daemon or the Kubernetes controller (an adapter) hands it to
//! the reconciler.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::{Cluster, Settings};
use crate::provider::ProviderPattern;
use crate::source::{Credentials, FluxArtifact};
use crate::stack::{self, Outputs, Platform, StackSpec};

#[derive(Clone)]
pub struct Definition {
    /// In Kubernetes `NAMESPACE/NAME`. The names in the spec then refer to the same namespace.
    pub name: String,
    /// Validated in each cycle, so an invalid spec fails only its own stack.
    pub spec: StackSpec,
    /// The absolute directory that the spec's relative paths start from.
    pub base: PathBuf,
    pub resolved: Resolved,
    /// Where the `kubernetes` backend must keep this stack's state.
    pub cluster: Option<Cluster>,
}

/// The keys of a Secret or ConfigMap.
pub type Data = BTreeMap<String, String>;

/// What the adapter has looked up or decided. The default suits a stack outside Kubernetes.
#[derive(Clone, Default, PartialEq)]
pub struct Resolved {
    pub platform: Platform,
    /// The object's generation, which is reported back in
    /// [`View::generation`](super::View::generation).
    pub generation: i64,
    /// The Secrets that `varsFrom` and `envFrom` refer to, by name. Everything in a Secret is
    /// sensitive.
    pub secrets: BTreeMap<String, Data>,
    pub config_maps: BTreeMap<String, Data>,
    /// The files of a `configMap` source.
    pub files: BTreeMap<String, Vec<u8>>,
    /// From `source.git.secretRef`.
    pub git_credentials: Option<Credentials>,
    /// From `source.git.forge.secretRef`, if that can be read: a token, or an App's private key.
    pub forge_credential: Option<String>,
    /// From `source.oci.secretRef`: a Docker configuration.
    pub registry_login: Option<String>,
    /// The artifact of a `flux` source.
    pub flux: FluxArtifact,
    /// The backend for a configuration that has no backend block.
    pub default_backend: Option<Settings>,
    pub confinement: Option<Confinement>,
    /// Whether cycles destroy the stack's resources, as far as `observe` and `--max-mode` allow.
    pub destroying: bool,
    pub problem: Option<Problem>,
}

/// Restrictions for a stack whose author is not trusted with this machine. The configuration cannot
/// name any file outside the stack's source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Confinement {
    /// Other files that a backend may read, such as the token of a workload identity.
    pub readable: Vec<PathBuf>,
    pub allow_provisioners: bool,
    /// Whether the field `approve` is ignored, so that permission to edit a stack is not permission
    /// to approve.
    pub ignore_spec_approve: bool,
    /// If not empty, the only providers that may run.
    pub allowed_providers: Vec<ProviderPattern>,
}

/// Why the adapter does not want the stack planned, with the message for the status.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// Nothing is loaded.
    Failed(String),
    /// The state is still read, so that dependants have its outputs.
    Blocked(String),
}

/// What a stack's dependants need to know about it. Holds sensitive outputs, also when serialized.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upstream {
    /// Whether the stack's last cycle succeeded and left nothing of its configuration to apply.
    pub ready: bool,
    /// `None` until the stack's state has been read.
    pub outputs: Option<Arc<Outputs>>,
    /// The full names of the stack's own dependencies, used to detect dependency cycles.
    pub depends_on: Vec<String>,
    /// The commits at which the stack and its dependencies were last checked.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub commits: BTreeSet<Commit>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Commit {
    /// A digest of the repository and the ref.
    pub branch: String,
    pub id: String,
}

impl Definition {
    pub fn new(name: impl Into<String>, spec: StackSpec, base: PathBuf) -> Self {
        Self { name: name.into(), spec, base, resolved: Resolved::default(), cluster: None }
    }

    /// The full names of the stacks that this one depends on.
    pub fn dependencies(&self) -> Vec<String> {
        self.spec.dependencies().iter().map(|other| stack::sibling(&self.name, other)).collect()
    }

    /// The root module's directory, as the status shows it.
    pub fn path(&self) -> Option<String> {
        let path = self.spec.source.directory()?;
        (!path.as_os_str().is_empty()).then(|| path.display().to_string())
    }

    pub(super) fn same_as(&self, other: &Self) -> bool {
        (&self.spec, &self.base, &self.resolved) == (&other.spec, &other.base, &other.resolved)
    }

    /// Whether both definitions allow an apply to do the same things.
    pub(super) fn same_policy(&self, other: &Self) -> bool {
        let (a, b) = (&self.spec, &other.spec);
        (a.mode, a.suspend, a.max_changes) == (b.mode, b.suspend, b.max_changes)
            && (&a.rules, &a.windows, &a.ignore_drift) == (&b.rules, &b.windows, &b.ignore_drift)
            && a.drift_grace == b.drift_grace
            && a.approvals == b.approvals
            && a.review_first_plan == b.review_first_plan
            && self.resolved.destroying == other.resolved.destroying
    }
}
