//! The field `source` of a stack. The comments on its fields are the descriptions in the CRD.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::previews::ForgeSpec;
use super::scalar::scalar;
use super::{Period, Reference};

/// Exactly one of its fields.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Source {
    /// A directory, relative to undrift.yaml. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// A git repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<GitSource>,
    /// An artifact in an OCI registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oci: Option<OciSource>,
    /// The artifact of a Flux source in the Stack's own namespace. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flux: Option<FluxSource>,
    /// The text of each file, by its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<BTreeMap<String, String>>,
    /// A ConfigMap whose keys are the files. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<Reference>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GitSource {
    /// The repository's address.
    pub url: String,
    /// A branch, tag or commit. By default the repository's default branch.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The root module's directory within the repository. By default its top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// The time between polls of the repository, such as 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<Period>,
    /// Checks out every file, and runs at every commit, whatever the configuration names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_tree: bool,
    /// A Secret with the credentials. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Reference>,
    /// A file with a token for HTTPS. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_file: Option<PathBuf>,
    /// A file with a private key for SSH. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_key_file: Option<PathBuf>,
    /// A file with the SSH host's public keys. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_hosts_file: Option<PathBuf>,
    /// The service that has the repository's pull requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forge: Option<ForgeSpec>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OciSource {
    /// The repository, as oci://HOST/NAME.
    pub url: String,
    /// The tag to follow. By default latest.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "scalar")]
    pub tag: Option<String>,
    /// In place of a tag: the manifest's digest, as sha256:HEX.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The root module's directory within the artifact. By default its top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// The time between polls of the tag, such as 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<Period>,
    /// Allows a registry that does not speak TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure: bool,
    /// A Secret with .dockerconfigjson, or with username and password. Kubernetes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Reference>,
    /// A Docker configuration file with the registry's login. Not in Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_file: Option<PathBuf>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FluxSource {
    /// The kind of the Flux source.
    pub kind: FluxKind,
    /// Its name.
    pub name: String,
    /// The root module's directory within the artifact. By default its top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum FluxKind {
    GitRepository,
    #[serde(rename = "OCIRepository")]
    OciRepository,
    Bucket,
}

impl Display for FluxKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Source {
    pub fn forge(&self) -> Option<&ForgeSpec> {
        self.git.as_ref()?.forge.as_ref()
    }

    /// Whether the source has revisions, so that an earlier one can be fetched again.
    pub fn is_repository(&self) -> bool {
        self.git.is_some() || self.oci.is_some() || self.flux.is_some()
    }

    fn path_field(&mut self) -> &mut Option<PathBuf> {
        match self {
            Self { git: Some(git), .. } => &mut git.path,
            Self { oci: Some(oci), .. } => &mut oci.path,
            Self { flux: Some(flux), .. } => &mut flux.path,
            Self { path, .. } => path,
        }
    }

    /// The root module's directory as it is written, if the source names one.
    pub fn directory(&self) -> Option<PathBuf> {
        let path = match self {
            Self { git: Some(git), .. } => &git.path,
            Self { oci: Some(oci), .. } => &oci.path,
            Self { flux: Some(flux), .. } => &flux.path,
            Self { path, .. } => path,
        };
        Some(path.as_ref()?.components().filter(|part| *part != Component::CurDir).collect())
    }

    /// Returns the same source with its root module in `dir`, relative to the current root module.
    pub fn below(&self, dir: &Path) -> Self {
        let path: PathBuf = self.directory().unwrap_or_default().join(dir).components().collect();
        let mut source = self.clone();
        *source.path_field() = Some(if path.as_os_str().is_empty() { ".".into() } else { path });
        source
    }

    /// Whether both sources follow the same revisions of the same repository. Their directories may
    /// differ.
    pub fn follows_the_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self { git: Some(a), .. }, Self { git: Some(b), .. }) => {
                a.url == b.url && a.reference == b.reference
            }
            (Self { oci: Some(a), .. }, Self { oci: Some(b), .. }) => {
                a.url == b.url && a.tag == b.tag && a.digest == b.digest
            }
            (Self { flux: Some(a), .. }, Self { flux: Some(b), .. }) => {
                a.kind == b.kind && a.name == b.name
            }
            _ => false,
        }
    }
}
