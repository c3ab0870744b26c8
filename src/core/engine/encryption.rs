//! Evaluates a root module's `encryption` block, and restricts the programs that the block runs.

use tokio::process::Command;

use super::{Engine, Files, Project};
use crate::backend::{ProgramPolicy, ProgramRefusal};
use crate::config::encryption::{EncryptionConfig, EncryptionSettings};
use crate::config::{Inputs, Loader, ModuleLocator, ModuleRequest};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::eval::Host;
use crate::provider::Confinement;
use crate::state::encryption::Encryption;
use crate::value::Entries;

/// The policy for the programs of `external` key providers and methods. They are allowed and
/// confined by the same settings as provisioners.
pub struct Programs {
    pub allowed: bool,
    pub confinement: Option<Confinement>,
}

impl ProgramPolicy for Programs {
    fn admit(&self, command: &mut Command) -> Result<Box<dyn Send>, ProgramRefusal> {
        if !self.allowed {
            return Err(ProgramRefusal::TurnedOff);
        }
        let confine = |confinement: &Confinement| confinement.restrict(command, None);
        let scratch = self.confinement.as_ref().map(confine).transpose();
        let scratch = scratch.map_err(ProgramRefusal::CannotConfine)?;
        Ok(Box::new(scratch))
    }
}

impl Project {
    /// Evaluates the encryption settings. Any file read for them is recorded in [`Project::files`].
    pub fn encryption_settings(&self) -> Result<EncryptionSettings, Diagnostics> {
        match EncryptionConfig::of(&self.config.root, &self.options.install.env)? {
            Some(config) => {
                encryption_settings(&config, &self.variables, &self.files, &self.options.workspace)
            }
            None => Ok(EncryptionSettings::default()),
        }
    }
}

impl Engine {
    pub fn encryption(&self) -> &Encryption {
        &self.encryption
    }
}

/// Evaluates `config`. `variables` are the root module's values as given, before conversion.
pub fn encryption_settings(
    config: &EncryptionConfig,
    variables: &Entries,
    files: &Files,
    workspace: &str,
) -> Result<EncryptionSettings, Diagnostics> {
    let loader = Loader {
        root: files.root(),
        modules: &NoModules,
        inputs: &Inputs::of_values(variables),
        workspace,
        overlay: None,
        host: files,
    };
    Ok(config.evaluate(&loader)?)
}

struct NoModules;

#[async_trait::async_trait]
impl ModuleLocator for NoModules {
    async fn locate(&self, _: ModuleRequest<'_>) -> Result<String, Diagnostic> {
        Err(Diagnostic::error("encryption cannot use a module"))
    }
}
