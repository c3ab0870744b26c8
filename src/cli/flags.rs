//! The flags that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgAction, ArgMatches, Args, FromArgMatches};

use super::invocation::Invocation;
use crate::address::{AddressError, InstanceAddress, Mode, Target};
use crate::config::VariableArgument;
use crate::diagnostic::Diagnostic;
use crate::engine::{PlanMode, PlanOptions};
use crate::syntax::decode_text;

// These structs have no doc comments, since clap would show one as the command's description.
#[derive(Args, Default)]
pub struct CommonFlags {
    /// Set a variable; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// Read variables from a file; may be repeated
    #[arg(long, value_name = "FILE")]
    var_file: Vec<PathBuf>,
    /// Ask for approvals and for missing values
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, require_equals = true, default_value_t = true)]
    pub input: bool,
    /// Never use colour
    #[arg(long)]
    pub no_color: bool,
    /// Give each warning one line
    #[arg(long)]
    pub compact_warnings: bool,
    /// Leave out progress lines
    #[arg(long)]
    pub concise: bool,
    /// The position on the command line of each `var`, followed by that of each `var_file`.
    #[arg(skip)]
    positions: Vec<usize>,
    #[arg(skip)]
    pub invocation: Invocation,
}

impl CommonFlags {
    pub fn read(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let positions =
            ["var", "var_file"].iter().filter_map(|id| matches.indices_of(id)).flatten();
        Ok(Self { positions: positions.collect(), ..Self::from_arg_matches(matches)? })
    }

    pub fn with_invocation(self, matches: &ArgMatches, innermost: &ArgMatches) -> Self {
        Self { invocation: Invocation::read(matches, innermost), ..self }
    }

    /// The `-var` and `-var-file` arguments, in the order in which they were given.
    pub fn variables(&self) -> Result<Vec<VariableArgument>, Diagnostic> {
        let pairs = self.var.iter().map(|pair| {
            let (name, text) =
                pair.split_once('=').ok_or_else(|| Diagnostic::error("-var takes NAME=VALUE"))?;
            Ok(VariableArgument::Text { name: name.into(), text: text.into(), sensitive: false })
        });
        let files = self.var_file.iter().map(|path| Ok(VariableArgument::File(path.clone())));
        let mut all: Vec<_> = self.positions.iter().zip(pairs.chain(files)).collect();
        all.sort_by_key(|(position, _)| **position);
        all.into_iter().map(|(_, argument)| argument).collect()
    }
}

#[derive(Args, Default)]
pub struct StateFile {
    /// Use this state file instead of the backend's
    #[arg(long = "state", value_name = "FILE")]
    pub path: Option<String>,
}

#[derive(Args)]
pub struct LockFlags {
    /// Take the state's lock; dangerous to turn off while others may run
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, require_equals = true, default_value_t = true)]
    pub lock: bool,
    /// How long to wait for the lock, such as 30s or 5m
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    pub lock_timeout: Duration,
}

#[derive(Args)]
pub struct StateAccessFlags {
    #[command(flatten)]
    pub state: StateFile,
    #[command(flatten)]
    pub locking: LockFlags,
    /// Copy the state to FILE first, besides the usual backup
    #[arg(long, value_name = "FILE")]
    pub backup: Option<PathBuf>,
}

#[derive(Args)]
pub struct ParallelismFlag {
    /// How many operations may run at once
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    pub parallelism: u16,
}

#[derive(Args)]
pub struct OutputFlags {
    /// Print JSON messages, one a line, and ask nothing
    #[arg(long)]
    pub json: bool,
    /// Show sensitive values
    #[arg(long, conflicts_with = "json")]
    pub show_sensitive: bool,
}

#[derive(Args)]
pub struct TargetFlags {
    /// Plan only ADDRESS and what it depends on; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    target: Vec<Target>,
    /// Leave out ADDRESS and what depends on it; may be repeated
    #[arg(long, value_name = "ADDRESS", conflicts_with = "target")]
    exclude: Vec<Target>,
    /// As -target, for each address in FILE; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "exclude")]
    target_file: Vec<PathBuf>,
    /// As -exclude, for each address in FILE; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with_all = ["target", "target_file"])]
    exclude_file: Vec<PathBuf>,
    /// Read the real objects first
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, require_equals = true, default_value_t = true)]
    refresh: bool,
}

#[derive(Args, Default)]
pub struct PlanModeFlags {
    /// Destroy everything in the state
    #[arg(long)]
    pub destroy: bool,
    /// Only bring the state up to date with the real objects
    #[arg(long, conflicts_with = "destroy")]
    pub refresh_only: bool,
    /// Replace this instance even if it has not changed; may be repeated
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["destroy", "refresh_only"], value_parser = managed)]
    pub replace: Vec<InstanceAddress>,
    /// Invoke this action, and change no object
    #[arg(long, value_name = "ADDRESS", value_parser = action,
        conflicts_with_all = ["destroy", "replace", "target", "exclude", "target_file", "exclude_file"])]
    pub invoke: Option<Target>,
}

impl PlanModeFlags {
    pub fn options(
        &self,
        target_flags: &TargetFlags,
        root: &Path,
    ) -> Result<PlanOptions, Diagnostic> {
        let mode = match self {
            Self { destroy: true, .. } => PlanMode::Destroy,
            Self { invoke: Some(_), .. } => PlanMode::RefreshOnly,
            Self { refresh_only: true, .. } if !target_flags.refresh => {
                return Err(Diagnostic::error(
                    "-refresh=false would leave a refresh nothing to do",
                ));
            }
            Self { refresh_only: true, .. } => PlanMode::RefreshOnly,
            _ => PlanMode::Normal,
        };
        let mut targets = target_flags.target.clone();
        targets.extend(read_addresses(&target_flags.target_file, root)?);
        let mut excludes = target_flags.exclude.clone();
        excludes.extend(read_addresses(&target_flags.exclude_file, root)?);
        Ok(PlanOptions {
            mode,
            skip_refresh: !target_flags.refresh,
            targets,
            excludes,
            invoke: self.invoke.clone(),
            replace: self.replace.clone(),
            ..PlanOptions::default()
        })
    }
}

/// Reads files with one address a line, skipping blank lines and `#` comments. A file without any
/// address is refused, since an empty list of targets would mean everything.
fn read_addresses(paths: &[PathBuf], root: &Path) -> Result<Vec<Target>, Diagnostic> {
    let mut addresses = Vec::new();
    for path in paths {
        let name = path.to_string_lossy();
        let file = decode_text(&name, super::files::read(&root.join(path))?)?;
        let before = addresses.len();
        for (number, line) in (1..).zip(file.text.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                let locate = |error| Diagnostic::error(format!("{name}:{number}: {error}"));
                addresses.push(line.parse().map_err(locate)?);
            }
        }
        if addresses.len() == before {
            return Err(Diagnostic::error(format!("{name} lists no address")));
        }
    }
    Ok(addresses)
}

/// Why an argument is not the kind of address that its flag takes.
#[derive(Debug, thiserror::Error)]
pub enum AddressArgumentError {
    #[error(transparent)]
    Invalid(#[from] AddressError),
    #[error("expected action.TYPE.NAME")]
    NotAnAction,
    #[error("only a managed resource will do here")]
    NotManaged,
}

fn action(text: &str) -> Result<Target, AddressArgumentError> {
    let address = text.parse::<InstanceAddress>()?;
    if address.resource.mode != Mode::Action {
        return Err(AddressArgumentError::NotAnAction);
    }
    Ok(address.into())
}

/// Parses the address of an instance of a managed resource.
pub fn managed(text: &str) -> Result<InstanceAddress, AddressArgumentError> {
    let address = text.parse::<InstanceAddress>()?;
    if address.resource.mode != Mode::Managed {
        return Err(AddressArgumentError::NotManaged);
    }
    Ok(address)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = if text == "0" { "0s" } else { text }.parse::<jiff::SignedDuration>();
    parsed.ok().and_then(|signed| signed.try_into().ok()).ok_or("expected a time such as 90s or 5m")
}
