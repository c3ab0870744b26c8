//! The `local-exec` provisioner.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;

use super::Applier;
use super::provision::Transcript;
use crate::eval::Host;
use crate::value::Value;

const LINE_BYTES: u64 = 8192;
/// How long output is awaited from what the command has left running.
const LINGER: Duration = Duration::from_secs(2);

impl Applier<'_> {
    pub(super) async fn local_exec(
        &self,
        config: &Value,
        transcript: &mut Transcript<'_>,
    ) -> Result<(), String> {
        let script =
            config.get("command").and_then(Value::as_str).filter(|script| !script.is_empty());
        let script = script.filter(|_| config.is_wholly_known());
        let script = script.ok_or("it needs a command that is known and not empty")?;
        if config.get("quiet").and_then(Value::as_bool) != Some(true) {
            // Quoting would change how a secret is spelt, so it comes second.
            let script = self.run.engine.secrets.scrub(script);
            transcript.note(&format!("Executing: {script:?}"));
        }
        match self.supervise(self.command(config, script), |line| transcript.output(line)).await {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(status
                .code()
                .map_or_else(|| status.to_string(), |code| format!("exit status {code}"))),
            Err(error) => Err(error.to_string()),
        }
    }

    fn command(&self, config: &Value, script: &str) -> Command {
        let words = config.get("interpreter").and_then(Value::items).unwrap_or_default();
        let words: Vec<&str> = words.iter().filter_map(Value::as_str).collect();
        let (program, arguments) = words.split_first().unwrap_or((&"/bin/sh", &["-c"]));
        let variables = config.get("environment").and_then(Value::entries).into_iter().flatten();
        let directory = config.get("working_dir").and_then(Value::as_str).unwrap_or(".");
        let mut command = Command::new(program);
        command.args(arguments).arg(script).current_dir(self.run.root().join(directory));
        command.env_clear().envs(self.run.engine.env.iter());
        command.envs(variables.filter_map(|(name, value)| Some((&**name, value.as_str()?))));
        command
    }

    async fn supervise(
        &self,
        mut command: Command,
        mut heard: impl FnMut(&str),
    ) -> io::Result<ExitStatus> {
        let bounds = self.run.engine.providers.confinement();
        let _scratch = bounds.map(|bounds| bounds.restrict(&mut command, None)).transpose()?;
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
        // It holds our end for writing, which must close for the output to end.
        drop(command);
        let mut output = BufReader::new(Receiver::from_owned_fd(reader.into())?);
        let listen = async {
            let mut line = Vec::new();
            while (&mut output)
                .take(LINE_BYTES)
                .read_until(b'\n', &mut line)
                .await
                .is_ok_and(|read| read > 0)
            {
                heard(String::from_utf8_lossy(&line).trim_end());
                line.clear();
            }
        };
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (mut listen, mut listening) = (std::pin::pin!(listen), true);
        let status = loop {
            tokio::select! {
                status = child.wait() => break status,
                () = &mut listen, if listening => listening = false,
                () = self.run.control.abort.cancelled() => {
                    group.map(|group| kill_process_group(group, Signal::KILL));
                    break child.wait().await;
                }
            }
        };
        if listening {
            let _ = tokio::time::timeout(LINGER, listen).await;
        }
        status
    }
}
