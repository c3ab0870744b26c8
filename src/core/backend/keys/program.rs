//! Runs the program of an `external` key provider or method.

use std::io;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::backend::contract::printable;
use crate::backend::settings::Surroundings;
use crate::limits;

/// Room for the largest state in base64.
const OUTPUT_BYTES: u64 = limits::STATE_BYTES / 2 * 3;
const ERROR_BYTES: u64 = 1 << 20;

/// Whether a stack may run a program, and within which bounds.
pub trait ProgramPolicy: Send + Sync {
    /// Refuses `command`, or confines it. The result must be kept until the process has ended.
    fn admit(&self, command: &mut Command) -> Result<Box<dyn Send>, ProgramRefusal>;
}

/// Why a [`ProgramPolicy`] does not let a program run.
#[derive(Debug, thiserror::Error)]
pub enum ProgramRefusal {
    #[error(
        "programs are turned off; whoever runs undrift can allow them with --allow-provisioners"
    )]
    TurnedOff,
    #[error("cannot confine it: {0}")]
    CannotConfine(io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("its command is empty")]
    EmptyCommand,
    #[error(transparent)]
    Refused(ProgramRefusal),
    #[error("cannot run {0}: {1}")]
    Io(String, io::Error),
    #[error("{0} did not end within the limit of {seconds} s", seconds = limits::KEY_PROGRAM_TIME.as_secs())]
    TimedOut(String),
    #[error("{0} failed ({1})")]
    FailedSilently(String, ExitStatus),
    #[error("{program} failed ({status}): {last_line}")]
    Failed { program: String, status: ExitStatus, last_line: String },
}

/// When dropped, kills a program that was given up on, with all that it has started.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

pub async fn run(
    surroundings: &Surroundings,
    policy: &dyn ProgramPolicy,
    words: &[String],
    input: Vec<u8>,
) -> Result<Vec<u8>, ProgramError> {
    let (program, arguments) = words.split_first().ok_or(ProgramError::EmptyCommand)?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(&surroundings.root)
        .env_clear()
        .envs(surroundings.env.iter());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let _confinement = policy.admit(&mut command).map_err(ProgramError::Refused)?;
    // In a process group of its own, the program outlasts Ctrl-C, after which the state has yet to
    // be written.
    let child = command.process_group(0).kill_on_drop(true).spawn();
    let mut child = child.map_err(|error| ProgramError::Io(program.clone(), error))?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));

    let output = tokio::time::timeout(limits::KEY_PROGRAM_TIME, communicate(&mut child, input))
        .await
        .map_err(|_| ProgramError::TimedOut(program.clone()))?
        .map_err(|error| ProgramError::Io(program.clone(), error))?;
    group.0 = None;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(match stderr.trim().lines().last() {
        Some(line) => ProgramError::Failed {
            program: program.clone(),
            status: output.status,
            last_line: printable(line),
        },
        None => ProgramError::FailedSilently(program.clone(), output.status),
    })
}

async fn communicate(child: &mut Child, input: Vec<u8>) -> io::Result<std::process::Output> {
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let write = async move {
        // A program need not read its input.
        let _ = stdin.write_all(&input).await;
        Ok(())
    };
    let ((), stdout, stderr) =
        tokio::try_join!(write, read(stdout, OUTPUT_BYTES), read(stderr, ERROR_BYTES))?;
    Ok(std::process::Output { status: child.wait().await?, stdout, stderr })
}

async fn read(pipe: impl AsyncReadExt + Unpin, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if pipe.take(most).read_to_end(&mut bytes).await? as u64 == most {
        return Err(io::Error::other("it prints too much"));
    }
    Ok(bytes)
}
