//! The `remote-exec` and `file` provisioners.

use std::io::Read;
use std::time::Duration;

use super::Applier;
use super::connection::Connection;
use super::provision::Transcript;
use crate::config::ProvisionerKind;
use crate::engine::uploads::{self, Entry};
use crate::ssh::{Platform, Session, SshError};
use crate::value::Value;
use crate::{limits, paths};

const FILE_MODE: u32 = 0o644;
/// A script may hold secrets, and lies where every user of the machine can look.
const SCRIPT_MODE: u32 = 0o700;
const DEFAULT_INTERPRETER: &[u8] = b"#!/bin/sh\n";
/// How long the goodbye to a server may take.
const CLOSING_TIME: Duration = Duration::from_secs(2);
const INTERRUPTED: &str = "it was interrupted";

/// What is to be done there. It is put together first, so that a mistake needs no connection.
enum Work<'a> {
    Scripts(Vec<Vec<u8>>),
    Content { text: &'a str, destination: &'a str },
    Files { source: &'a str, entries: Vec<Entry>, destination: &'a str },
}

enum Failure {
    Ssh(SshError),
    Unreadable(String),
}

impl From<SshError> for Failure {
    fn from(error: SshError) -> Self {
        Self::Ssh(error)
    }
}

impl Applier<'_> {
    pub(super) async fn run_remotely(
        &self,
        kind: ProvisionerKind,
        config: &Value,
        connection: Option<&Value>,
        transcript: &mut Transcript<'_>,
    ) -> Result<(), String> {
        let connection = connection.ok_or("it needs a connection block")?;
        if !config.is_wholly_known() || !connection.is_wholly_known() {
            return Err("it depends on something that this apply leaves out".into());
        }
        let connection = Connection(connection);
        let target = connection.target(&self.run.engine.env, &self.run.files)?;
        let work = match kind {
            ProvisionerKind::File => self.upload_work(config)?,
            _ => Work::Scripts(self.scripts(config)?),
        };
        let abort = &self.run.control.abort;
        let (address, user) = (target.server.address(), &target.server.user);
        transcript.note(&format!("Connecting to {address} by SSH, as {user}..."));
        let connecting =
            target.connect(|error| transcript.note(&format!("Not connected: {error}")));
        let session = abort.run_until_cancelled(connecting).await.ok_or(INTERRUPTED)?;
        let session = session.map_err(|error| error.to_string())?;
        transcript.note("Connected!");
        let doing = async {
            match work {
                Work::Scripts(scripts) => {
                    Ok(run_scripts(&session, &connection, target.platform, scripts, transcript)
                        .await?)
                }
                Work::Content { text, destination } => {
                    Ok(send_bytes(&session, destination, FILE_MODE, text.as_bytes()).await?)
                }
                Work::Files { source, entries, destination } => {
                    self.send_files(&session, source, &entries, destination).await
                }
            }
        };
        let result = abort.run_until_cancelled(doing).await;
        let _ = tokio::time::timeout(CLOSING_TIME, session.close()).await;
        result.ok_or(INTERRUPTED)?.map_err(|failure| match failure {
            // The other side would quote a part of the destination.
            Failure::Ssh(SshError::Upload(_)) if transcript.is_hidden => "cannot upload".into(),
            Failure::Ssh(error) => error.to_string(),
            Failure::Unreadable(problem) => problem,
        })
    }

    fn upload_work<'v>(&self, config: &'v Value) -> Result<Work<'v>, String> {
        let text = |name| config.get(name).and_then(Value::as_str);
        let destination = text("destination").filter(|it| !it.is_empty());
        let destination = destination.ok_or("its destination is empty")?;
        if let Some(text) = text("content") {
            return Ok(Work::Content { text, destination });
        }
        let source = text("source").filter(|it| !it.is_empty()).ok_or("its source is empty")?;
        Ok(Work::Files { source, entries: uploads::list(&self.run.files, source)?, destination })
    }

    fn scripts(&self, config: &Value) -> Result<Vec<Vec<u8>>, String> {
        if let Some(lines) = texts(config, "inline")? {
            let script: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
            return Ok(vec![script.into()]);
        }
        let paths = texts(config, "script")?.or(texts(config, "scripts")?).unwrap_or_default();
        paths.into_iter().map(|path| self.read_script(path)).collect()
    }

    fn read_script(&self, path: &str) -> Result<Vec<u8>, String> {
        let files = &self.run.files;
        let (file, size) = uploads::open(files, &uploads::locate(files, path)?)?;
        if size > limits::FILE_BYTES {
            return Err(format!("{path} is larger than {} MiB", limits::FILE_BYTES >> 20));
        }
        let mut script = Vec::new();
        let read = file.take(size).read_to_end(&mut script);
        read.map(|_| script).map_err(|error| format!("cannot read {path}: {error}"))
    }

    /// A directory goes into `destination` itself; with a slash at its end, only what it holds.
    async fn send_files(
        &self,
        session: &Session,
        source: &str,
        entries: &[Entry],
        destination: &str,
    ) -> Result<(), Failure> {
        let open = |entry: &Entry| {
            let opened = uploads::open(&self.run.files, &entry.path).map_err(Failure::Unreadable);
            opened.map(|(file, size)| (tokio::fs::File::from_std(file), size))
        };
        if let [only @ Entry { is_dir: false, .. }] = entries {
            let (file, size) = open(only)?;
            let mut upload = session.upload_to(&paths::directory(destination)).await?;
            upload.file(paths::base(destination), FILE_MODE, size, file).await?;
            return Ok(upload.finish().await?);
        }
        let only_contents = source.ends_with('/') || matches!(paths::base(source), "." | "..");
        let top_depth = usize::from(only_contents);
        let mut upload = session.upload_to(destination).await?;
        let mut open_directories = 0;
        for entry in entries.iter().skip(top_depth) {
            while open_directories + top_depth > entry.depth {
                upload.leave_directory().await?;
                open_directories -= 1;
            }
            let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
            if entry.is_dir {
                upload.enter_directory(&name).await?;
                open_directories += 1;
            } else {
                let (file, size) = open(entry)?;
                upload.file(&name, FILE_MODE, size, file).await?;
            }
        }
        for _ in 0..open_directories {
            upload.leave_directory().await?;
        }
        Ok(upload.finish().await?)
    }
}

/// The argument's one string or list of them, if it is set.
fn texts<'v>(config: &'v Value, name: &str) -> Result<Option<Vec<&'v str>>, String> {
    let Some(value) = config.get(name).filter(|value| !value.is_null()) else { return Ok(None) };
    let items = value.items().unwrap_or(std::slice::from_ref(value));
    let texts = items.iter().map(|item| item.as_str().filter(|text| !text.is_empty()));
    let texts = texts.collect::<Option<_>>();
    texts.map(Some).ok_or_else(|| format!("\"{name}\" has a string that is empty or null"))
}

async fn run_scripts(
    session: &Session,
    connection: &Connection<'_>,
    platform: Platform,
    scripts: Vec<Vec<u8>>,
    transcript: &mut Transcript<'_>,
) -> Result<(), SshError> {
    for mut script in scripts {
        let path = connection.script_path(platform);
        let mut command = platform.quote(&path);
        if platform == Platform::Unix && !script.starts_with(b"#!") {
            script = [DEFAULT_INTERPRETER, &script].concat();
        }
        send_bytes(session, &path, SCRIPT_MODE, &script).await?;
        if platform == Platform::Unix {
            // A file that was there already has kept its mode.
            command = format!("chmod u+x {command} && {command}");
        }
        let result = session.run(&command, |line| transcript.output(line)).await;
        // One that has failed stays to be looked at, unless it holds a secret.
        if result.is_ok() || transcript.is_hidden {
            // The script may well have restarted the machine, or removed its own directory.
            let _ = send_bytes(session, &path, SCRIPT_MODE, &[]).await;
        }
        result?;
    }
    Ok(())
}

async fn send_bytes(
    session: &Session,
    path: &str,
    mode: u32,
    bytes: &[u8],
) -> Result<(), SshError> {
    let mut upload = session.upload_to(&paths::directory(path)).await?;
    upload.file(paths::base(path), mode, bytes.len() as u64, bytes).await?;
    upload.finish().await
}
