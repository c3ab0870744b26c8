//! The fields of a spec that name something outside it: a Secret, a ConfigMap, a file or another
//! stack. The comments on them are the descriptions in the CRD.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An object in the Stack's own namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    /// The object's name.
    pub name: String,
}

/// Exactly one of its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VarsSource {
    /// A Secret whose keys are variables. Their values are sensitive. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Reference>,
    /// A ConfigMap whose keys are variables. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<Reference>,
    /// A stack whose outputs are variables. Implies dependsOn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
}

/// Exactly one of its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EnvSource {
    /// A Secret whose keys are environment variables. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Reference>,
    /// A ConfigMap whose keys are environment variables. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<Reference>,
    /// A file of NAME=VALUE lines, relative to undrift.yaml. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
}

/// Exactly one of its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputsTarget {
    /// The name of a Secret, with a key for each output. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// A JSON file, relative to undrift.yaml. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
}
