//! Notices to systemd. Without `NOTIFY_SOCKET` none is sent.

use std::convert::Infallible;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sd_notify::NotifyState;

use super::summary;
use crate::environment::Environment;
use crate::reconcile::Reconciler;
use crate::server::Stacks;

/// Meant for the daemon alone: a provider must not be able to speak for it.
pub const VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];
/// How often the line in `systemctl status` is brought up to date.
const STATUS_PERIOD: Duration = Duration::from_secs(5);
/// What a shutdown may need beyond the grace period.
const WINDING_UP: Duration = Duration::from_secs(45);

/// The functions of sd-notify that send are not used, since they read the process's environment.
pub struct Systemd {
    socket: Option<PathBuf>,
    /// How long systemd waits for a sign of life, if it watches this process.
    watchdog_limit: Option<Duration>,
}

impl Systemd {
    pub fn new(env: &Environment) -> Self {
        let socket = env.get("NOTIFY_SOCKET").map(PathBuf::from);
        Self { socket, watchdog_limit: watchdog_limit(env) }
    }

    fn tell(&self, states: &[NotifyState]) {
        if let Some(socket) = &self.socket
            && let Err(error) = send(socket, states)
        {
            tracing::warn!("cannot notify systemd: {error}");
        }
    }

    pub fn ready(&self) {
        self.tell(&[NotifyState::Ready]);
    }

    pub fn reloading(&self) {
        let time = NotifyState::monotonic_usec_now();
        self.tell(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
    }

    pub fn stopping(&self, grace: Duration) {
        let more = (grace + WINDING_UP).as_micros().try_into().unwrap_or(u32::MAX);
        self.tell(&[NotifyState::Stopping, NotifyState::ExtendTimeoutUsec(more)]);
    }

    /// Feeds the watchdog for as long as the reconciler is well, and keeps the status line current.
    pub async fn attend(&self, reconciler: &Reconciler, stacks: &dyn Stacks) -> Infallible {
        if self.socket.is_none() {
            return std::future::pending().await;
        }
        let watchdog = async {
            let Some(limit) = self.watchdog_limit else {
                return std::future::pending().await;
            };
            loop {
                if reconciler.is_alive().await {
                    self.tell(&[NotifyState::Watchdog]);
                }
                tokio::time::sleep(limit / 3).await;
            }
        };
        let status = async {
            let mut shown = String::new();
            loop {
                let line = summary(&stacks.statuses().await);
                if line != shown {
                    self.tell(&[NotifyState::Status(&line)]);
                    shown = line;
                }
                tokio::time::sleep(STATUS_PERIOD).await;
            }
        };
        tokio::select! { never = watchdog => never, never = status => never }
    }
}

fn watchdog_limit(env: &Environment) -> Option<Duration> {
    let watched_process = env.get("WATCHDOG_PID").and_then(|id| id.parse::<u32>().ok());
    if watched_process.is_some_and(|id| id != std::process::id()) {
        return None;
    }
    env.get("WATCHDOG_USEC")?.parse().ok().map(Duration::from_micros)
}

fn send(socket: &Path, states: &[NotifyState]) -> std::io::Result<()> {
    let message: String = states.iter().map(|state| format!("{state}\n")).collect();
    UnixDatagram::unbound()?.send_to(message.as_bytes(), socket)?;
    Ok(())
}
