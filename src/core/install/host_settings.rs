//! Gives the backends a host's token and services from the CLI configuration.

use std::path::Path;

use async_trait::async_trait;

use super::cli_config::CliConfig;
use super::progress::Reporter;
use crate::backend::{HostReader, HostSettings, ReadHostSettings};
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;

/// Reads the files afresh each time, so that a renewed token is found.
pub const HOST_READER: HostReader = HostReader(Some(&FromCliConfig));

struct FromCliConfig;

#[async_trait]
impl ReadHostSettings for FromCliConfig {
    async fn read(
        &self,
        root: &Path,
        env: &Environment,
        host: &str,
        may_run_helper: bool,
    ) -> Result<HostSettings, Diagnostic> {
        let mut config = CliConfig::load(root, env, &Reporter(None))?;
        let token = match config.tokens.remove(host) {
            None if may_run_helper => config.ask_helper(host, root, env).await?,
            token => token,
        };
        Ok(HostSettings { token, services: config.services.remove(host) })
    }
}
