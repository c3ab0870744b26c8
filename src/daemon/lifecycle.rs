//! The daemon's life: start, serve, and stop without losing anything.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use futures::{Stream, StreamExt};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::file::{Config, Given};
use super::home::{Claim, Home};
use super::kubernetes::Kubernetes;
use super::reload::Reloader;
use super::settings::{DEFAULT_LISTEN, Settings};
use super::{log, report, systemd};
use crate::cli::terminal::Terminal;
use crate::cli::{Fallible, files, interrupt};
use crate::controller::Controller;
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::reconcile::{Options, Reconciler};
use crate::server::{Notifier, Server, Stacks, publish_info};
use crate::stack::{Mode, Period, Phase, Status};

/// How long the last requests have for their answers.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Run {
    /// A root module; each is a stack, named after its last component
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Take stacks and settings from FILE, again when it changes and on SIGHUP
    #[arg(long, env = "UNDRIFT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// What is applied without approval, in stacks that do not say
    #[arg(long, env = "UNDRIFT_MODE", default_value_t = Mode::Safe)]
    mode: Mode,
    /// No stack or rule may go beyond this mode
    #[arg(long, env = "UNDRIFT_MAX_MODE", value_name = "MODE", default_value_t = Mode::Auto)]
    max_mode: Mode,
    /// The time between checks, in stacks that do not say
    #[arg(long, env = "UNDRIFT_INTERVAL", value_name = "DURATION", default_value = "1m")]
    interval: Period,
    /// Run one cycle of each stack; exit 0 if all are in sync, 2 if changes remain, 1 on an error
    #[arg(long, env = "UNDRIFT_ONCE", value_parser = BoolishValueParser::new())]
    once: bool,
    #[command(flatten, next_help_heading = "Kubernetes")]
    cluster: Kubernetes,
    #[command(flatten, next_help_heading = "Settings, also in undrift.yaml")]
    settings: Settings,
}

/// What both ways of running have.
struct Daemon<'a> {
    env: &'a Environment,
    home: Home,
    claim: Claim,
    reconciler: Reconciler,
    controller: Option<Controller>,
    notifier: Notifier,
    grace: Duration,
}

impl Run {
    pub async fn execute(
        self,
        env: &Environment,
        root: &Path,
        terminal: &Terminal,
    ) -> Fallible<ExitCode> {
        let mut signals = interrupt::signals()?;
        let given = self.given(root)?;
        let config = given.load()?;
        log::start(&config.settings, env);
        let daemon = self.start(&config.settings, env, root).await?;
        let outcome = match self.once {
            true => daemon.once(config, &mut signals, terminal).await,
            false => daemon.serve(&given, config, &mut signals).await.map(|()| ExitCode::SUCCESS),
        };
        daemon.notifier.finish().await;
        outcome
    }

    fn given(&self, root: &Path) -> Result<Given, Diagnostic> {
        if self.dirs.is_empty() && self.config.is_none() && !self.cluster.kubernetes {
            return Err(Diagnostic::error("there is nothing to run").with_detail(
                "Give one or more directories, --config undrift.yaml or --kubernetes.",
            ));
        }
        // Links stay as they are, since one may be swapped for the next release.
        let absolute = |dir: &PathBuf| {
            let path: PathBuf = root.join(dir).components().collect();
            let real = files::directory(&path)?;
            Ok(if path.file_name().is_some() { path } else { real })
        };
        Ok(Given {
            file: self.config.as_ref().map(|file| root.join(file).components().collect()),
            dirs: self.dirs.iter().map(absolute).collect::<Result<_, Diagnostic>>()?,
            settings: self.settings.clone().within(root),
            kubernetes: self.cluster.kubernetes,
        })
    }

    async fn start<'a>(
        &self,
        settings: &Settings,
        env: &'a Environment,
        root: &Path,
    ) -> Fallible<Daemon<'a>> {
        let home = Home::find(settings.data_dir.clone(), env)?;
        let claim = home.claim()?;
        allow_more_descriptors();
        let ours = |name: &str| name.starts_with("UNDRIFT_") || systemd::VARIABLES.contains(&name);
        let inherited = env.iter().filter(|(name, _)| !ours(name)).collect();
        let mut options = Options {
            mode: self.mode,
            max_mode: self.max_mode,
            interval: self.interval.0,
            once: self.once,
            ..Options::new(home.0.clone(), inherited)
        };
        settings.apply_to(&mut options);
        let grace = options.grace;
        let (reconciler, controller) = if self.cluster.kubernetes {
            let controller = self.cluster.controller(options, root).await?;
            (controller.reconciler().clone(), Some(controller))
        } else {
            let failed = |error| files::failure("use the data directory", &home.0, error);
            (Reconciler::start(options).map_err(failed)?, None)
        };
        let url = settings.external_url.as_ref();
        publish_info(&reconciler, url).map_err(Diagnostic::error)?;
        let notifier = Notifier::start(&reconciler, env, url).map_err(Diagnostic::error)?;
        Ok(Daemon { env, home, claim, reconciler, controller, notifier, grace })
    }
}

trait Signals: Stream<Item = ()> + Unpin {}
impl<S: Stream<Item = ()> + Unpin> Signals for S {}

impl Daemon<'_> {
    async fn once(
        &self,
        config: Config,
        signals: &mut impl Signals,
        terminal: &Terminal,
    ) -> Fallible<ExitCode> {
        self.notifier.set(&config.notifications);
        self.reconciler.set_all(config.stacks);
        let statuses = tokio::select! {
            statuses = self.reconciler.run_once() => Some(statuses),
            _ = signals.next() => None,
        };
        self.stop(signals).await?;
        let statuses = statuses.ok_or_else(|| Diagnostic::error("interrupted"))?;
        terminal.print(report::fleet(&statuses, jiff::Timestamp::now(), terminal.colour));
        Ok(verdict(&statuses))
    }

    async fn serve(&self, given: &Given, config: Config, signals: &mut impl Signals) -> Fallible {
        let mut hangups = signal(SignalKind::hangup()).map_err(Diagnostic::error)?;
        let listen = config.settings.listen.as_deref().unwrap_or(DEFAULT_LISTEN);
        let listener = bind(listen).await?;
        let address = listener.local_addr().map_err(Diagnostic::error)?;
        let token = self.home.issue_token(self.env)?;
        let stacks: Arc<dyn Stacks> = match &self.controller {
            Some(it) => it.start(address.port(), token.clone()).await.map_err(Diagnostic::error)?,
            None => Arc::new(self.reconciler.clone()),
        };
        let server = Server::new(self.reconciler.clone(), stacks.clone(), token);
        let url = self.claim.announce(address)?;
        let (version, data_dir) = (env!("CARGO_PKG_VERSION"), self.home.0.display());
        tracing::info!(version, %data_dir, "listening on {url}");

        let reloader =
            Reloader::start(given, config, &self.reconciler, &server, &self.notifier).await?;
        let closing = CancellationToken::new();
        let serving = tokio::spawn(server.clone().serve(listener, closing.clone()));
        systemd::ready();
        let supervised = self.env.get("NOTIFY_SOCKET").is_some();
        tokio::select! {
            _ = signals.next() => {}
            never = reloader.follow(&mut hangups) => match never {},
            never = systemd::attend(&self.reconciler, &*stacks, supervised) => match never {},
        }

        tracing::info!("stopping: running operations may finish; signal again to cancel them");
        systemd::stopping(self.grace);
        self.stop(signals).await?;
        if let Some(controller) = &self.controller {
            controller.stop().await;
        }
        closing.cancel();
        let _ = tokio::time::timeout(LAST_ANSWERS, serving).await;
        tracing::info!("stopped");
        Ok(())
    }

    /// One more signal cancels the running operations, and another leaves without them.
    async fn stop(&self, signals: &mut impl Signals) -> Result<(), Diagnostic> {
        let impatience = async {
            signals.next().await;
            tracing::warn!("cancelling running operations; signal again to leave at once");
            self.reconciler.abort();
            signals.next().await;
        };
        tokio::select! {
            () = self.reconciler.shutdown() => Ok(()),
            () = impatience => Err(Diagnostic::error("interrupted with operations still running")
                .with_detail("The next start stores what was finished, and releases the locks.")),
        }
    }
}

/// Each provider process takes several, and the usual 1,024 are too few for hundreds of stacks.
fn allow_more_descriptors() {
    const WANTED: u64 = 65_536;
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|now| now.max(limit.maximum.unwrap_or(WANTED).min(WANTED)));
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// `:PORT` stands for every interface, as in Go's servers.
async fn bind(address: &str) -> Result<TcpListener, Diagnostic> {
    let host = if address.starts_with(':') { "0.0.0.0" } else { "" };
    // Where there is IPv6, this takes both families.
    if !host.is_empty()
        && let Ok(listener) = TcpListener::bind(format!("[::]{address}")).await
    {
        return Ok(listener);
    }
    TcpListener::bind(format!("{host}{address}")).await.map_err(|error| {
        Diagnostic::error(format!("cannot listen on {address}: {error}"))
            .with_detail("Give --listen a free HOST:PORT.")
    })
}

fn verdict(statuses: &[Status]) -> ExitCode {
    let code = |status: &Status| match status.phase {
        Phase::InSync => 0,
        Phase::Failed => 1,
        _ => 2,
    };
    statuses.iter().map(code).filter(|code| *code > 0).min().unwrap_or(0).into()
}
