//! `undrift run`, and the verbs that talk to a running daemon.

mod config;
mod kubernetes;
mod log;
mod remote;
mod report;
mod run;
mod stack_flag;

use std::path::Path;
use std::process::ExitCode;

use clap::Subcommand;

pub use self::stack_flag::StackFlag;
use super::Fallible;
use super::terminal::Terminal;
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;

#[derive(Subcommand)]
pub enum DaemonVerb {
    /// Keep stacks equal to their configuration, until stopped
    Run(Box<run::Run>),
    #[command(flatten)]
    Remote(remote::Remote),
    /// Work with undrift.yaml, without a daemon
    #[command(subcommand)]
    Config(config::ConfigVerb),
    /// Print the Kubernetes definition of Stack
    Crd,
}

impl DaemonVerb {
    pub async fn execute(
        self,
        env: &Environment,
        root: &Path,
        terminal: &Terminal,
    ) -> Fallible<ExitCode> {
        let status = match self {
            Self::Run(run) => run.execute(env, root, terminal).await?,
            Self::Remote(remote) => remote.execute(env, root, terminal).await?,
            Self::Config(verb) => verb.execute(root, terminal),
            Self::Crd => {
                terminal.print(crate::controller::crd().map_err(Diagnostic::error)?);
                ExitCode::SUCCESS
            }
        };
        Ok(terminal.status(status))
    }
}
