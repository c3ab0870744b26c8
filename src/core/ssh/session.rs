//! Runs commands on a machine that has been logged in to.

use russh::client::{Handle, Msg};
use russh::{Channel, ChannelMsg, Disconnect, Pty};

use super::connect::Client;
use super::{Platform, SshError};

/// A longer line is passed on in pieces.
const LINE_BYTES: usize = 8192;
const TERMINAL_COLUMNS: u32 = 80;
const TERMINAL_ROWS: u32 = 40;

pub struct Session {
    pub(super) handle: Handle<Client>,
    /// The connection ends with it.
    pub(super) bastion: Option<Handle<Client>>,
    pub(super) platform: Platform,
    pub(super) forwards_agent: bool,
}

/// Gathers output into lines.
#[derive(Default)]
struct Lines(Vec<u8>);

impl Session {
    /// Gives each line of output to `heard`. On Unix the command has a terminal, which `sudo` may
    /// insist on, and by which the command is hung up on when the session ends.
    pub async fn run(&self, command: &str, mut heard: impl FnMut(&str)) -> Result<(), SshError> {
        let mut channel = self.handle.channel_open_session().await?;
        if self.forwards_agent {
            channel.agent_forward(false).await?;
        }
        if self.platform == Platform::Unix {
            let modes = [(Pty::ECHO, 0)];
            channel
                .request_pty(false, "xterm", TERMINAL_COLUMNS, TERMINAL_ROWS, 0, 0, &modes)
                .await?;
        }
        channel.exec(true, command).await?;
        channel.eof().await?;
        let (mut output, mut errors) = (Lines::default(), Lines::default());
        let result = wait_for_exit(&mut channel, |is_error, data| match is_error {
            true => errors.add(data, &mut heard),
            false => output.add(data, &mut heard),
        })
        .await;
        output.flush(&mut heard);
        errors.flush(&mut heard);
        result
    }

    pub async fn close(self) {
        for handle in [Some(self.handle), self.bastion].into_iter().flatten() {
            // Fails only if the connection has ended already.
            let _ = handle.disconnect(Disconnect::ByApplication, "", "").await;
        }
    }
}

/// Reads a channel to its end. `received` is told whether the data is from standard error.
pub(super) async fn wait_for_exit(
    channel: &mut Channel<Msg>,
    mut received: impl FnMut(bool, &[u8]),
) -> Result<(), SshError> {
    let mut result = Err(SshError::Disconnected);
    while let Some(message) = channel.wait().await {
        match message {
            ChannelMsg::Data { data } => received(false, &data),
            ChannelMsg::ExtendedData { data, .. } => received(true, &data),
            ChannelMsg::ExitStatus { exit_status: 0 } => result = Ok(()),
            ChannelMsg::ExitStatus { exit_status } => {
                result = Err(SshError::ExitStatus(exit_status))
            }
            ChannelMsg::ExitSignal { signal_name, .. } => {
                result = Err(SshError::Signal(format!("{signal_name:?}")));
            }
            ChannelMsg::Failure => return Err(SshError::CommandRefused),
            ChannelMsg::Close => break,
            _ => {}
        }
    }
    result
}

impl Lines {
    fn add(&mut self, data: &[u8], heard: &mut impl FnMut(&str)) {
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.0.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.0.len() >= LINE_BYTES {
                self.flush(heard);
            }
        }
    }

    fn flush(&mut self, heard: &mut impl FnMut(&str)) {
        if !self.0.is_empty() {
            heard(String::from_utf8_lossy(&std::mem::take(&mut self.0)).trim_end());
        }
    }
}
