//! Puts the configuration into force, and again whenever it changes.

use std::convert::Infallible;

use futures::future::OptionFuture;
use prometheus::IntGauge;
use tokio::signal::unix::Signal;

use super::config_file::{Config, ConfigSource};
use super::settings::Settings;
use super::systemd::Systemd;
use crate::diagnostic::Diagnostic;
use crate::reconcile::Reconciler;
use crate::server::{Notifier, Server};
use crate::source::Follower;

pub struct Reloader<'a> {
    source: &'a ConfigSource,
    reconciler: &'a Reconciler,
    server: &'a Server,
    notifier: &'a Notifier,
    /// Those that the daemon started with.
    running: Settings,
    follower: Option<Follower>,
    succeeded: IntGauge,
}

impl<'a> Reloader<'a> {
    /// Starts the stacks of `first`.
    pub async fn start(
        source: &'a ConfigSource,
        first: Config,
        reconciler: &'a Reconciler,
        server: &'a Server,
        notifier: &'a Notifier,
    ) -> Result<Self, Diagnostic> {
        let help = "Whether undrift.yaml was valid when it was last read.";
        let succeeded = IntGauge::new("undrift_config_last_reload_successful", help);
        let succeeded = succeeded.map_err(Diagnostic::error)?;
        reconciler.registry().register(Box::new(succeeded.clone())).map_err(Diagnostic::error)?;
        let follower = source.file.as_deref().map(|file| reconciler.sources().follow(file));
        let follower = OptionFuture::from(follower).await.transpose().map_err(Diagnostic::error)?;
        let running = first.settings.clone();
        let reloader = Self { source, reconciler, server, notifier, running, follower, succeeded };
        // The file may have changed before it was followed.
        match source.load() {
            Ok(newest) => reloader.apply(newest),
            Err(error) => {
                reloader.apply(first);
                reloader.refuse(&error);
            }
        }
        Ok(reloader)
    }

    pub async fn follow(&self, hangups: &mut Signal, systemd: &Systemd) -> Infallible {
        loop {
            tokio::select! {
                Some(()) = hangups.recv() => {}
                Some(()) = OptionFuture::from(self.follower.as_ref().map(Follower::saved)) => {}
                else => std::future::pending().await,
            }
            systemd.reloading();
            match self.source.load() {
                Ok(config) => {
                    let stacks = config.stacks.len();
                    self.apply(config);
                    tracing::info!(stacks, "reloaded the configuration");
                }
                Err(error) => self.refuse(&error),
            }
            systemd.ready();
        }
    }

    fn apply(&self, config: Config) {
        let warning = config.settings.needs_restart(&self.running).then(|| {
            let warning =
                "the daemon's settings in undrift.yaml have changed; restart it to use them";
            tracing::warn!("{warning}");
            warning.to_owned()
        });
        self.server.set_warnings(warning.into_iter().collect());
        self.server.set_hook_secret(config.settings.webhook_secret_file);
        self.notifier.set(&config.notifications);
        if !self.source.kubernetes {
            self.reconciler.set_all(config.stacks);
        }
        self.succeeded.set(1);
    }

    fn refuse(&self, error: &Diagnostic) {
        let warning = format!("keeping the last good configuration: {error}");
        tracing::error!("{warning}");
        self.server.set_warnings(vec![warning]);
        self.succeeded.set(0);
    }
}
