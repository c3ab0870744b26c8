//! Derives a state's address from its backend's settings, so that two states can be compared
//! without opening either.

use std::path::Path;

use crate::config::outline::StateReference;
use crate::paths::{clean, shortest};
use crate::value::Value;

/// The state's address, or `None` if a setting that matters is unknown or left to the environment.
/// `dir` is the root module that has the settings.
pub fn address(state: &StateReference, dir: &Path) -> Option<String> {
    let workspace = state.workspace.as_str()?;
    let given = |name: &str| state.settings.get(name).filter(|value| !value.is_null());
    let required = |name: &str| given(name)?.as_str().filter(|text| !text.is_empty());
    let optional =
        |name: &str, default: &'static str| given(name).map_or(Some(default), Value::as_str);
    let place = match state.kind.as_str() {
        "local" => {
            let path = match workspace {
                "default" => optional("path", "terraform.tfstate")?.to_owned(),
                _ => {
                    let directory = optional("workspace_dir", "terraform.tfstate.d")?;
                    format!("{directory}/{workspace}/terraform.tfstate")
                }
            };
            shortest(&dir.join(path)).display().to_string()
        }
        "s3" => {
            let key = match workspace {
                "default" => required("key")?.to_owned(),
                _ => {
                    let prefix = optional("workspace_key_prefix", "env:")?;
                    format!("{prefix}/{workspace}/{}", required("key")?)
                }
            };
            clean(&format!("{}/{key}", required("bucket")?))
        }
        "gcs" => clean(&format!("{}/{}/{workspace}", required("bucket")?, optional("prefix", "")?)),
        "azurerm" => {
            let account = required("storage_account_name")?;
            format!("{account}/{}/{} {workspace}", required("container_name")?, required("key")?)
        }
        "pg" => {
            let schema = optional("schema_name", "terraform_remote_state")?;
            let table = optional("table_name", "states")?;
            format!("{} {schema}.{table} {workspace}", optional("conn_str", "")?)
        }
        "kubernetes" => {
            let cluster = [optional("host", "")?, optional("config_context", "")?].join(" ");
            let namespace = optional("namespace", "")?;
            format!("{cluster} {namespace}/{} {workspace}", required("secret_suffix")?)
        }
        "http" => required("address")?.to_owned(),
        "remote" | "cloud" => {
            let workspaces = given("workspaces")?;
            let text = |name: &str| workspaces.get(name).and_then(Value::as_str);
            let name = match (text("name"), text("prefix")) {
                (Some(name), _) => name.to_owned(),
                _ if workspace == "default" => return None,
                (None, prefix) => format!("{}{workspace}", prefix.unwrap_or_default()),
            };
            let host = optional("hostname", "app.terraform.io")?;
            return Some(format!("remote:{host}/{}/{name}", required("organization")?));
        }
        _ => return None,
    };
    Some(format!("{}:{place}", state.kind))
}

/// Whether the settings give the state's full address. If not, each stack's environment may
/// complete the address differently, and only opening two states tells whether they are the same.
pub fn is_complete(state: &StateReference) -> bool {
    match state.kind.as_str() {
        "pg" => state.settings.contains_key("conn_str"),
        _ => true,
    }
}
