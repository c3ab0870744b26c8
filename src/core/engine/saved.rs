//! A plan in a file, with all that must still hold when it is applied.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::address::{ObjectAddress, ProviderAddress};
use crate::backend::Settings;
use crate::config::Snapshot;
use crate::diagnostic::Diagnostic;
use crate::provider::Launch;

/// The first line is this and the number of the format. The second is JSON.
const MAGIC: &str = "undrift plan ";
/// Every later release must go on reading it. A new field needs `#[serde(default)]`, and also a new
/// number if a release that overlooked the field would apply the plan wrongly.
const FORMAT: u32 = 1;

/// It holds secrets, as the state does.
#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    pub plan: Plan,
    pub snapshot: Snapshot,
    pub workspace: String,
    pub backend: Settings,
    pub providers: BTreeMap<ProviderAddress, String>,
    /// The creates of unknown outcome that its maker was warned of.
    pub doubtful: BTreeSet<ObjectAddress>,
}

impl SavedPlan {
    pub fn versions(launch: &Launch) -> BTreeMap<ProviderAddress, String> {
        launch.plugins.iter().map(|(name, plugin)| (name.clone(), plugin.version.clone())).collect()
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>, Diagnostic> {
        let mut bytes = format!("{MAGIC}{FORMAT}\n").into_bytes();
        serde_json::to_writer(&mut bytes, self)
            .map_err(|error| Diagnostic::error(format!("cannot encode the plan: {error}")))?;
        Ok(bytes)
    }

    /// `None` for what is no plan of any tool's.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Diagnostic> {
        if bytes.starts_with(b"PK") {
            return Err(refusal("the plan was saved by Terraform or OpenTofu".into()));
        }
        let Some(rest) = bytes.strip_prefix(MAGIC.as_bytes()) else { return Ok(None) };
        let mut lines = rest.splitn(2, |byte| *byte == b'\n');
        match String::from_utf8_lossy(lines.next().unwrap_or_default()).parse() {
            Ok(FORMAT) => {}
            Ok(newer) if newer > FORMAT => {
                return Err(refusal(format!(
                    "the plan is from a newer undrift, in format {newer}"
                )));
            }
            _ => return Err(refusal("the plan's first line is damaged".into())),
        }
        // The parser's own message could quote a secret.
        serde_json::from_slice(lines.next().unwrap_or_default())
            .map(Some)
            .map_err(|error| refusal(format!("the plan is damaged near byte {}", error.column())))
    }

    /// Refuses another state than the one that was planned for.
    pub fn check_state(&self, workspace: &str, backend: &Settings) -> Result<(), Diagnostic> {
        if workspace != self.workspace {
            let planned = &self.workspace;
            Err(refusal(format!(
                "the plan is for the workspace \"{planned}\", not \"{workspace}\""
            )))
        } else if *backend != self.backend {
            Err(refusal("the backend's settings have changed since the plan was made".into()))
        } else {
            Ok(())
        }
    }

    pub fn check_providers(&self, launch: &Launch) -> Result<(), Diagnostic> {
        let installed = Self::versions(launch);
        match self.providers.iter().find(|(name, version)| installed.get(name) != Some(version)) {
            None => Ok(()),
            Some((name, version)) => {
                let now = installed.get(name).map_or("none", String::as_str);
                Err(refusal(format!(
                    "the plan was made with {name} {version}, but {now} is installed"
                )))
            }
        }
    }
}

fn refusal(summary: String) -> Diagnostic {
    Diagnostic::error(summary).with_detail("Make a new plan with `undrift plan -out=FILE`.")
}
