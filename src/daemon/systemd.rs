//! Notices to systemd. Without `NOTIFY_SOCKET` none is sent.

use std::convert::Infallible;
use std::time::Duration;

use sd_notify::NotifyState;

use crate::reconcile::Reconciler;
use crate::server::Stacks;

/// Meant for the daemon alone: a provider must not be able to speak for it.
pub const VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];
/// How often the line in `systemctl status` is brought up to date.
const STATUS_PERIOD: Duration = Duration::from_secs(5);
/// What a shutdown may need beyond the grace period.
const WINDING_UP: Duration = Duration::from_secs(45);

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn ready() {
    tell(&[NotifyState::Ready]);
}

pub fn reloading() {
    let time = NotifyState::monotonic_usec_now();
    tell(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
}

pub fn stopping(grace: Duration) {
    let more = (grace + WINDING_UP).as_micros().try_into().unwrap_or(u32::MAX);
    tell(&[NotifyState::Stopping, NotifyState::ExtendTimeoutUsec(more)]);
}

/// Feeds the watchdog for as long as the reconciler is well, and keeps the status line current.
pub async fn attend(reconciler: &Reconciler, stacks: &dyn Stacks, supervised: bool) -> Infallible {
    if !supervised {
        return std::future::pending().await;
    }
    let watchdog = async {
        let Some(limit) = sd_notify::watchdog_enabled() else {
            return std::future::pending().await;
        };
        loop {
            if reconciler.is_alive().await {
                tell(&[NotifyState::Watchdog]);
            }
            tokio::time::sleep(limit / 3).await;
        }
    };
    let status = async {
        let mut shown = String::new();
        loop {
            let line = super::report::summary(&stacks.statuses().await);
            if line != shown {
                tell(&[NotifyState::Status(&line)]);
                shown = line;
            }
            tokio::time::sleep(STATUS_PERIOD).await;
        }
    };
    tokio::select! { never = watchdog => never, never = status => never }
}
