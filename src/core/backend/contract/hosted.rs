//! What the layers above exchange with a backend whose workspaces live on a server, as those of
//! the `cloud` block and the `remote` backend do.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use async_trait::async_trait;

use crate::diagnostic::Diagnostic;
use crate::environment::Environment;

/// What the CLI configuration and the `TF_TOKEN_` variables say of one host.
#[derive(Default)]
pub struct HostSettings {
    pub token: Option<String>,
    /// The URLs of the host's services by id, if they are given in place of discovery.
    pub services: Option<BTreeMap<String, String>>,
}

#[async_trait]
pub trait ReadHostSettings: Sync {
    /// A credentials helper is asked only if there is no other token.
    async fn read(
        &self,
        root: &Path,
        env: &Environment,
        host: &str,
        may_run_helper: bool,
    ) -> Result<HostSettings, Diagnostic>;
}

/// The reader of the CLI configuration, which belongs to a higher layer and is handed down.
#[derive(Clone, Copy, Default)]
pub struct HostReader(pub Option<&'static dyn ReadHostSettings>);

impl fmt::Debug for HostReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostReader")
    }
}

/// There is only one reader, and it keeps nothing.
impl PartialEq for HostReader {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_some() == other.0.is_some()
    }
}

/// Which workspaces a backend's settings leave to choose from.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkspaceChoice {
    /// Any workspace, and `default` always exists.
    Any,
    /// The settings name a single workspace, which has this name on the command line.
    Only(String),
    /// The workspaces with a prefix or tags. There is no `default`.
    Listed,
}

/// What a workspace on a server adds to the configuration that is planned in it.
#[derive(Clone, PartialEq)]
pub struct HostedWorkspace {
    pub organization: String,
    pub name: String,
    /// The value of `terraform.workspace`.
    pub name_in_expressions: String,
    /// The variables that a run on the server would get, lowest precedence first. Empty for a
    /// workspace that runs locally.
    pub variables: Vec<HostedVariable>,
}

#[derive(Clone, PartialEq)]
pub struct HostedVariable {
    pub name: String,
    /// `None` for a sensitive variable, whose value the server never gives out.
    pub text: Option<String>,
    pub form: VariableForm,
    /// The variable comes from a variable set that overrides even the command line.
    pub has_priority: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum VariableForm {
    String,
    Expression,
    /// `TF_VAR_NAME` in the environment of the server's runs.
    Environment,
}
