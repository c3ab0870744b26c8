//! The fields `source.git.forge` and `previews`. The comments on them are the descriptions in the CRD.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::external::{EnvSource, Reference};
use super::scalar::{scalar, scalars};
use crate::forge::{Address, ForgeKind, ForgeResult};

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ForgeSpec {
    /// The service that has the repository.
    pub kind: ForgeKind,
    /// The address of its API. By default the usual one on the repository's host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_url: Option<String>,
    /// The repository's name there, as OWNER/NAME. By default taken from its address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// A file with a token for the API. By default git's own token. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_file: Option<PathBuf>,
    /// A Secret with the key token or, for an App, privateKey. By default git's own token.
    /// Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Reference>,
    /// A GitHub App, in place of a token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app: Option<GithubApp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GithubApp {
    /// The App's id, or its client id.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "scalar")]
    pub id: Option<String>,
    /// By default the installation that has the repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installation_id: Option<u64>,
    /// A file with the App's private key. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_key_file: Option<PathBuf>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Previews {
    /// Allows plans of code that is not merged. With a forge, each pull request gets one.
    #[serde(default)]
    pub enabled: bool,
    /// The environment variables of a preview, which gets none of the stack's own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "scalars")]
    pub env: BTreeMap<String, String>,
    /// More environment variables for a preview. A later source overrides an earlier one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<EnvSource>,
    /// A merge approves the changes that were previewed, in the name of the reviewers.
    #[serde(default)]
    pub approve_on_merge: bool,
}

impl ForgeSpec {
    pub fn address(&self, git_url: &str) -> ForgeResult<Address> {
        Address::new(self.kind, git_url, self.api_url.as_deref(), self.repository.as_deref())
    }

    /// The key to read from the Secret that `secretRef` names.
    pub fn secret_key(&self) -> &'static str {
        if self.app.is_some() { "privateKey" } else { "token" }
    }
}

impl Previews {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
