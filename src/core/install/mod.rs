//! Providers and modules from mirrors, registries and git, laid out as Terraform lays them out.

mod archive;
pub mod artifact;
mod cli_config;
mod credentials_helper;
mod files;
mod host_settings;
mod hosts;
mod http;
mod literal;
mod lock_file;
mod modules;
mod oci;
mod progress;
mod providers;
mod services;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

pub use host_settings::HOST_READER;
use hosts::DEFAULT_REGISTRY;
pub use modules::ModuleOptions;
pub use progress::{Download, Progress};
pub use providers::platform_name;

use crate::address::ProviderAddress;
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use cli_config::CliConfig;
use progress::Reporter;

#[derive(Clone)]
pub struct InstallOptions {
    /// The root module's directory. Absolute.
    pub root: PathBuf,
    /// `ROOT/.terraform`, or what stands for it. Absolute.
    pub data_dir: PathBuf,
    /// In place of `modules` in `data_dir`. Absolute.
    pub modules_dir: Option<PathBuf>,
    /// Shared by all stacks. `TF_PLUGIN_CACHE_DIR` or `plugin_cache_dir` replaces it for providers.
    pub cache_dir: PathBuf,
    /// If there are any, the only source of providers.
    pub plugin_dirs: Vec<PathBuf>,
    /// The host for addresses that name none, if the user has chosen one.
    pub registry: Option<String>,
    pub modules: ModuleOptions,
    pub env: Environment,
    /// If false, only what an earlier `init` installed, or `plugin_dirs` holds, is used.
    pub fetch: bool,
    /// Choose the newest versions allowed, and fetch modules again.
    pub upgrade: bool,
    pub lock_file: LockFileMode,
    pub progress: Option<Arc<dyn Progress>>,
}

/// What may be done to `.terraform.lock.hcl`. It is honoured in every mode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockFileMode {
    Update,
    /// It must already list exactly the providers wanted.
    ReadOnly,
    /// It is never edited; what it lacks is pinned in this file.
    PinAt(PathBuf),
}

/// Cheap to make: no connection is prepared until something must be downloaded.
pub struct Installer {
    options: InstallOptions,
    confined: bool,
    cli: CliConfig,
    http: http::Http,
    report: Reporter,
    discovered: services::Discovered,
    fetched: modules::Fetched,
    helper_tokens: services::HelperTokens,
    /// The providers that the configuration writes with their host.
    spelled_out: BTreeSet<ProviderAddress>,
}

impl Installer {
    pub fn new(mut options: InstallOptions) -> Result<Self, Diagnostic> {
        if options.upgrade && options.lock_file == LockFileMode::ReadOnly {
            return Err(Diagnostic::error("-upgrade cannot be used with -lockfile=readonly"));
        }
        options.upgrade &= options.fetch;
        if let Some(registry) = &mut options.registry {
            *registry = hosts::parse(registry).ok_or_else(|| {
                let advice = format!("Give a name such as {DEFAULT_REGISTRY}, without a scheme.");
                Diagnostic::error(format!("\"{registry}\" is not a registry's host name"))
                    .with_detail(advice)
            })?;
        }
        let report = Reporter(options.progress.clone());
        Ok(Self {
            cli: CliConfig::load(&options.root, &options.env, &report)?,
            http: http::Http::new(&options.root, &options.env),
            confined: false,
            discovered: Default::default(),
            fetched: Default::default(),
            helper_tokens: Default::default(),
            spelled_out: BTreeSet::new(),
            report,
            options,
        })
    }

    /// For a configuration whose author may not use this machine: module sources cannot name its
    /// files or repositories, no credentials helper is run and no metadata service asked, and
    /// providers are not taken from the root's `terraform.d/plugins`.
    pub fn confined(self) -> Self {
        Self { confined: true, ..self }
    }

    /// The host of last resort for addresses that name none.
    fn registry(&self) -> &str {
        self.options.registry.as_deref().unwrap_or(DEFAULT_REGISTRY)
    }
}

/// The error for something that is missing while `fetch` is off.
fn needs_init(summary: String) -> Diagnostic {
    Diagnostic::error(summary).with_detail("Run `undrift init`.")
}
