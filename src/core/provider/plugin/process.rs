//! One running plugin: its handshake, its connection, and what happens when it dies or freezes.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::last_words::{LastWords, next_line};
use super::method::{Method, Protocol};
use super::spawn::{self, Group};
use super::wire;
use crate::address::ProviderAddress;
use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::provider::{Confinement, Launch};

/// How long a process gets to end by itself, and its pipes to run dry.
const GRACE: Duration = Duration::from_secs(2);
/// Pings that must go unanswered in a row. One would also expire if it was we who were paused.
const MISSED_PINGS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    /// For a process to become ready.
    pub start: Duration,
    /// For a process that does not even answer health checks.
    pub silence: Duration,
    /// For every call but an apply or an action, which have none.
    pub call: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            start: Duration::from_secs(60),
            silence: Duration::from_secs(30),
            call: Duration::from_secs(30 * 60),
        }
    }
}

/// Counts and paces a process's calls. It is dropped once the process is gone and nobody holds it.
#[async_trait]
pub trait Watcher: Send + Sync {
    async fn before_call(&self, method: Method);

    fn exited(&self);
}

/// Dropping it ends the process.
pub struct Process {
    provider: ProviderAddress,
    pid: u32,
    protocol: Protocol,
    grpc: Grpc<Channel>,
    deadlines: Deadlines,
    watcher: Arc<dyn Watcher>,
    words: LastWords,
    /// Cancelled when the process is to end.
    unwanted: CancellationToken,
    /// How it ended, once it has.
    exit: watch::Receiver<Option<String>>,
}

pub enum CallError {
    /// The provider never saw the request.
    Unsent(Diagnostic),
    Unimplemented(Diagnostic),
    Unanswered(Diagnostic),
}

impl From<CallError> for Diagnostic {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Unsent(e) | CallError::Unimplemented(e) | CallError::Unanswered(e) => e,
        }
    }
}

impl Process {
    /// `watcher` is asked for once there is a process to watch.
    pub async fn start(
        provider: &ProviderAddress,
        executable: &Path,
        launch: &Launch,
        confinement: Option<&Confinement>,
        deadlines: Deadlines,
        watcher: impl FnOnce() -> Arc<dyn Watcher>,
    ) -> Result<Self, Diagnostic> {
        let failed = |why: String| Diagnostic::error(format!("cannot start {provider}: {why}"));
        let sockets = spawn::socket_dir(&launch.env)
            .map_err(|error| failed(format!("no directory for its socket: {error}")))?;
        let mut command = spawn::command(provider, executable, launch, sockets.path());
        let scratch = confinement.map(|bounds| spawn::restrict(&mut command, executable, bounds));
        let scratch = scratch.transpose().map_err(|e| failed(format!("cannot confine it: {e}")))?;
        let mut group = spawn::spawn(command).await.map_err(|error| {
            let (program, root) = (executable.display(), launch.root.display());
            failed(error.to_string()).with_detail(format!("It is {program}, run in {root}."))
        })?;
        let (Some(stdout), Some(stderr)) = (group.child.stdout.take(), group.child.stderr.take())
        else {
            return Err(failed("it has no pipes".into()));
        };

        let words = LastWords::default();
        let log_as = spawn::wants_logs(&launch.env).then(|| provider.to_string());
        let mut drains = JoinSet::new();
        drains.spawn(words.clone().drain(BufReader::new(stderr), log_as.clone()));
        let mut stdout = BufReader::with_capacity(1024, stdout);
        let greeted = timeout(deadlines.start, async {
            connect(&next_line(&mut stdout).await.ok_or("it ended before it was ready")?, &words)
                .await
        });
        let greeted = greeted.await.unwrap_or(Err("it did not become ready in time".into()));
        drains.spawn(words.clone().drain(stdout, log_as));
        // The one connection is made, so not even a SIGKILL can leave this behind.
        drop(sockets);
        let (protocol, grpc) = match greeted {
            Ok(connected) => connected,
            Err(why) => {
                let status = reap(group, drains).await;
                return Err(quoting(failed(format!("{why} ({status})")), &words));
            }
        };

        let (exited, exit) = watch::channel(None);
        let process = Self {
            provider: provider.clone(),
            pid: group.pid.as_raw_nonzero().get().unsigned_abs(),
            protocol,
            grpc: grpc.clone(),
            deadlines,
            watcher: watcher(),
            words,
            unwanted: CancellationToken::new(),
            exit,
        };
        let (unwanted, watcher) = (process.unwanted.clone(), process.watcher.clone());
        tokio::spawn(async move {
            supervise(&mut group, grpc, unwanted).await;
            let status = reap(group, drains).await;
            drop(scratch);
            watcher.exited();
            exited.send_replace(Some(status));
        });
        Ok(process)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub fn is_usable(&self) -> bool {
        !self.unwanted.is_cancelled()
    }

    /// Has the process end, whatever it is doing.
    pub fn end(&self) {
        self.unwanted.cancel();
    }

    /// Waits until the process is gone, and says how it ended.
    pub async fn exited(&self) -> String {
        let mut exit = self.exit.clone();
        let status = exit.wait_for(Option::is_some).await.ok().and_then(|status| status.clone());
        status.unwrap_or_else(|| "killed".into())
    }

    /// Asks the running calls to end early. The provider is of no use afterwards.
    pub async fn interrupt(&self) {
        let _ =
            timeout(self.deadlines.silence, self.call::<(), ()>(Method::StopProvider, ())).await;
    }

    pub(super) async fn call<Q, A>(&self, method: Method, request: Q) -> Result<A, CallError>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.watch(method, unary(self.grpc.clone(), method.path(self.protocol), request)).await
    }

    /// A call that is answered with a stream. Returns when that has ended.
    pub(super) async fn call_streaming<Q, A>(
        &self,
        method: Method,
        request: Q,
        mut receive: impl FnMut(A),
    ) -> Result<(), CallError>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let (mut grpc, path) = (self.grpc.clone(), method.path(self.protocol));
        let read_all = async move {
            grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
            let (path, codec) = (PathAndQuery::from_static(path), ProstCodec::<Q, A>::default());
            let response = grpc.server_streaming(Request::new(request), path, codec).await?;
            let mut stream = response.into_inner();
            while let Some(message) = stream.message().await? {
                receive(message);
            }
            Ok(())
        };
        self.watch(method, read_all).await
    }

    /// Makes a call by awaiting `answer`, unless the process dies, freezes or takes too long.
    async fn watch<A>(
        &self,
        method: Method,
        answer: impl Future<Output = Result<A, Status>>,
    ) -> Result<A, CallError> {
        self.watcher.before_call(method).await;
        let name = method.name();
        if !self.is_usable() {
            return Err(CallError::Unsent(self.death(&format!("ended before {name}")).await));
        }
        let has_deadline = !matches!(method, Method::ApplyResourceChange | Method::InvokeAction);
        let error = tokio::select! {
            biased;
            answer = answer => match answer {
                Ok(answer) => return Ok(answer),
                Err(status) if status.code() == Code::Unimplemented => {
                    let error = self.error(&format!("does not support {name}"));
                    return Err(CallError::Unimplemented(error));
                }
                Err(status) if self.answers_pings().await => {
                    self.error(&format!("failed in {name}")).with_detail(status.message())
                }
                Err(_) => self.death(&format!("ended during {name}")).await,
            },
            () = self.frozen() => self.death(&format!("stopped responding during {name}")).await,
            () = sleep(self.deadlines.call), if has_deadline => {
                let allowed = jiff::SignedDuration::try_from(self.deadlines.call);
                self.error(&format!("did not finish {name} in {:#}", allowed.unwrap_or_default()))
            }
        };
        Err(CallError::Unanswered(error))
    }

    /// Returns if the process stops answering. Calls that are quick never get as far as a ping.
    async fn frozen(&self) {
        loop {
            sleep(self.deadlines.silence / (2 * MISSED_PINGS)).await;
            if !self.answers_pings().await {
                return;
            }
        }
    }

    async fn answers_pings(&self) -> bool {
        for _ in 0..MISSED_PINGS {
            let request = wire::HealthRequest { service: "plugin".into() };
            let ping = unary::<_, ()>(self.grpc.clone(), "/grpc.health.v1.Health/Check", request);
            if let Ok(answer) = timeout(self.deadlines.silence / MISSED_PINGS, ping).await {
                // A refusal is a sign of life too.
                let refused = |s: Status| matches!(s.code(), Code::Unimplemented | Code::NotFound);
                return answer.err().is_none_or(refused);
            }
        }
        false
    }

    fn error(&self, what: &str) -> Diagnostic {
        Diagnostic::error(format!("the provider {} {what}", self.provider))
    }

    async fn death(&self, what: &str) -> Diagnostic {
        self.end();
        let status = self.exited().await;
        quoting(self.error(&format!("{what} ({status})")), &self.words)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

fn quoting(error: Diagnostic, words: &LastWords) -> Diagnostic {
    match words.text() {
        text if text.is_empty() => error,
        text => error.with_detail(format!("Its last words were:\n{text}")),
    }
}

/// Connects as a greeting such as `1|5|unix|PATH|grpc|` says.
async fn connect(greeting: &str, words: &LastWords) -> Result<(Protocol, Grpc<Channel>), String> {
    let fields: Vec<&str> = greeting.split('|').collect();
    let ["1", version, network, socket, transport @ ..] = fields.as_slice() else {
        words.hear(greeting.to_owned());
        return Err("it does not greet as a provider does".into());
    };
    let protocol = version.parse().ok().and_then(Protocol::numbered);
    let protocol = protocol.ok_or(format!("it speaks protocol {version}, and not 5 or 6"))?;
    if *network != "unix" || transport.first() != Some(&"grpc") {
        return Err("it does not offer gRPC on a Unix socket".into());
    }
    let stream = UnixStream::connect(socket).await.map_err(|e| format!("its socket: {e}"))?;
    // Old plugins ignore the directory that they are given.
    if std::fs::symlink_metadata(socket).is_ok_and(|found| found.file_type().is_socket()) {
        let _ = std::fs::remove_file(socket);
    }
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or(std::io::Error::other("the connection is closed")))
    });
    let channel = Endpoint::from_static("http://plugin").connect_with_connector(once).await;
    let grpc = Grpc::new(channel.map_err(|error| format!("its socket: {error}"))?);
    Ok((protocol, grpc.max_decoding_message_size(limits::PROVIDER_MESSAGE_BYTES)))
}

async fn unary<Q, A>(mut grpc: Grpc<Channel>, path: &'static str, request: Q) -> Result<A, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let path = PathAndQuery::from_static(path);
    Ok(grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
}

/// Once serving, a plugin prints into this stream, and blocks if nobody reads it.
async fn drain_stdio(mut grpc: Grpc<Channel>) -> Option<()> {
    grpc.ready().await.ok()?;
    let path = PathAndQuery::from_static("/plugin.GRPCStdio/StreamStdio");
    let codec = ProstCodec::<(), ()>::default();
    let mut printed = grpc.server_streaming(Request::new(()), path, codec).await.ok()?.into_inner();
    loop {
        printed.message().await.ok()??;
    }
}

/// Returns when the process has ended, or has had its chance to.
async fn supervise(group: &mut Group, grpc: Grpc<Channel>, unwanted: CancellationToken) {
    let asked_to_end = async {
        unwanted.cancelled().await;
        // Plugins ignore SIGINT. This call works, but the plugin ends before it can say so.
        let ask = unary::<(), ()>(grpc.clone(), "/plugin.GRPCController/Shutdown", ());
        let _ = tokio::join!(timeout(GRACE, ask), sleep(GRACE));
    };
    let draining = async {
        drain_stdio(grpc.clone()).await;
        std::future::pending().await
    };
    tokio::select! {
        _ = group.child.wait() => {}
        () = asked_to_end => {}
        () = draining => {}
    }
    unwanted.cancel();
}

/// Kills what is left, hears it out, and says how the process ended.
async fn reap(mut group: Group, drains: JoinSet<()>) -> String {
    group.kill();
    let status = group.child.wait().await;
    drop(group);
    let _ = timeout(GRACE, drains.join_all()).await;
    status.map_or_else(|error| error.to_string(), |status| status.to_string())
}
