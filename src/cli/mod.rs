//! The command line: parses the arguments, calls the layer below, and prints the result. No other
//! module reads the process's environment.

mod arguments;
mod backup;
mod commands;
mod context;
mod daemon;
mod encryption;
mod flags;
mod interrupt;
mod invocation;
mod progress;
mod prompt;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::environment::Environment;
use crate::files;
use crate::init_data::{backend_record, data_dir};
use crate::limits::THREAD_STACK_BYTES;
use crate::sync::THREAD_EXIT_TIME;
use commands::OneShotCommand;
use flags::CommonFlags;
use terminal::Terminal;

type Fallible<T = ()> = Result<T, Diagnostics>;

/// Keeps infrastructure equal to its Terraform configuration
///
/// Flags take one dash or two.
#[derive(Parser)]
#[command(name = "undrift", version, args_override_self = true, arg_required_else_help = true)]
struct Cli {
    /// Work in DIR instead of the current directory
    #[arg(long, value_name = "DIR")]
    chdir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Daemon(daemon::DaemonCommand),
    #[command(flatten)]
    OneShot(Box<OneShotCommand>),
    /// Print a script that completes commands and flags in SHELL
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let work = || {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.enable_all().thread_stack_size(THREAD_STACK_BYTES).build()?;
        let status = runtime.block_on(run());
        // The wait has a limit, since a blocking task may still be reading from the terminal.
        runtime.shutdown_timeout(THREAD_EXIT_TIME);
        Ok(status)
    };
    // The main thread's stack is too small for deeply nested expressions.
    let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(work);
    match thread.and_then(|thread| thread.join().unwrap_or(Ok(ExitCode::FAILURE))) {
        Ok(status) => status,
        Err(error) => Terminal::default().fail(Diagnostic::error(format!("cannot start: {error}"))),
    }
}

async fn run() -> ExitCode {
    let env = environment();
    let terminal = Terminal::new(&env, &CommonFlags::default());
    dispatch(env, &terminal).await.unwrap_or_else(|errors| terminal.fail(errors))
}

async fn dispatch(env: Environment, terminal: &Terminal) -> Fallible<ExitCode> {
    let parser = arguments::without_empty_variables(grammar(), &env);
    let words = arguments::prepare(&parser, std::env::args_os().skip(1), &env)?;
    let (cli, common) = match parser.try_get_matches_from(words).and_then(|m| interpret(&m)) {
        Ok(parsed) => parsed,
        Err(message) => {
            // clap would exit with 2, but here that status means that a plan has changes.
            let failed = message.print().is_err() || message.use_stderr();
            return Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
    };
    let cwd = working_directory()?;
    let root = match &cli.chdir {
        Some(dir) => files::directory(&cwd.join(dir))?,
        None => cwd.clone(),
    };
    Ok(match cli.command {
        Command::Daemon(command) => command.execute(&env, &root, terminal).await?,
        Command::OneShot(command) => command.execute(common, env, root, cwd).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut grammar(), "undrift", &mut script);
            terminal.print(script);
            terminal.status(ExitCode::SUCCESS)
        }
    })
}

/// The clap definition of the command line, with the [`CommonFlags`] flags added to each one-shot
/// command.
fn grammar() -> clap::Command {
    fn with_common(command: clap::Command) -> clap::Command {
        if command.has_subcommands() {
            return command.mut_subcommands(with_common);
        }
        // Only the flags are copied, since the group's description would replace the command's.
        let flags = CommonFlags::augment_args(clap::Command::new(""));
        command.args(flags.get_arguments().map(|flag| flag.clone().help_heading("Common options")))
    }
    Cli::command().mut_subcommands(|command| {
        if OneShotCommand::has_subcommand(command.get_name()) {
            with_common(command)
        } else {
            command
        }
    })
}

fn interpret(matches: &ArgMatches) -> Result<(Cli, CommonFlags), clap::Error> {
    let cli = Cli::from_arg_matches(matches)?;
    let chain = std::iter::successors(Some(matches), |outer| Some(outer.subcommand()?.1));
    let common = match (&cli.command, chain.last()) {
        (Command::OneShot(_), Some(innermost)) => {
            CommonFlags::read(innermost)?.with_invocation(matches, innermost)
        }
        _ => CommonFlags::default(),
    };
    Ok((cli, common))
}

/// Why the command line cannot be parsed with further flags.
#[derive(Debug, thiserror::Error)]
enum ExtraFlagsError {
    #[error(transparent)]
    Refused(#[from] Diagnostic),
    #[error("They change the command.")]
    CommandChanged,
    /// Only the first line of clap's message is shown, without the usage that follows it.
    #[error("{}", first_line(.0))]
    Invalid(clap::Error),
}

fn first_line(error: &clap::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

/// Parses the process's command line again, with `flags` appended to `TF_CLI_ARGS`.
fn parse_with(
    env: &Environment,
    flags: &[&str],
) -> Result<(OneShotCommand, CommonFlags), ExtraFlagsError> {
    let mut env = env.clone();
    let given = env.get("TF_CLI_ARGS").unwrap_or_default();
    env.set("TF_CLI_ARGS", format!("{given} {}", shell_words::join(flags)));
    let parser = arguments::without_empty_variables(grammar(), &env);
    let words = arguments::prepare(&parser, std::env::args_os().skip(1), &env);
    let matches = parser.try_get_matches_from(words?);
    match matches.and_then(|matches| interpret(&matches)) {
        Ok((Cli { command: Command::OneShot(command), .. }, common)) => Ok((*command, common)),
        Ok(_) => Err(ExtraFlagsError::CommandChanged),
        Err(error) => Err(ExtraFlagsError::Invalid(error)),
    }
}

#[expect(clippy::disallowed_methods, reason = "this is where the environment comes in")]
fn environment() -> Environment {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    std::env::vars_os().filter_map(text).collect()
}

#[expect(clippy::disallowed_methods, reason = "this is where the directory comes in")]
fn working_directory() -> Result<PathBuf, Diagnostic> {
    std::env::current_dir()
        .map_err(|error| Diagnostic::error(format!("cannot find the current directory: {error}")))
}

#[cfg(test)]
mod tests;
