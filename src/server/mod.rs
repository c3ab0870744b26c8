//! HTTP: metrics, probes, the API, the dashboard and git's push notices coming in, and events going out.

mod api;
mod client;
mod connections;
mod dashboard;
mod external;
mod hooks;
mod notifications;
mod stacks;
mod token;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::reconcile::{Reconciler, Refusal};
use crate::stack::Status;
use crate::sync::lock;
pub use client::{Client, ClientError};
pub use external::{ExternalUrl, publish_info};
pub use notifications::{Notifier, Receiver};
pub use stacks::{Command, Stacks};
pub use token::Token;

pub struct Server {
    /// This process's own, for metrics and probes.
    reconciler: Reconciler,
    stacks: Arc<dyn Stacks>,
    token: Token,
    hook_secret: Mutex<Option<PathBuf>>,
    /// Bounds the memory that bodies take before their signatures can be checked.
    hook_slots: Semaphore,
    warnings: Mutex<Vec<String>>,
}

/// The daemon itself, apart from its stacks.
#[derive(Debug, Serialize, Deserialize)]
pub struct About {
    pub version: String,
    pub warnings: Vec<String>,
}

impl Server {
    pub fn new(reconciler: Reconciler, stacks: Arc<dyn Stacks>, token: Token) -> Arc<Self> {
        Arc::new(Self {
            reconciler,
            stacks,
            token,
            hook_secret: Mutex::default(),
            hook_slots: Semaphore::new(hooks::AT_ONCE),
            warnings: Mutex::default(),
        })
    }

    /// The file is read for each push notice, so that the secret can be rotated.
    pub fn set_hook_secret(&self, file: Option<PathBuf>) {
        *lock(&self.hook_secret) = file;
    }

    /// What is wrong with the daemon itself, for `undrift status` to show.
    pub fn set_warnings(&self, warnings: Vec<String>) {
        *lock(&self.warnings) = warnings;
    }

    /// Ends once `stop` is cancelled and the requests under way have their answers.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let routes = Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .route("/hooks/git", post(hooks::push))
            .nest("/api", api::routes(self.clone()))
            .merge(dashboard::routes())
            .with_state(self);
        connections::serve(listener, routes, stop).await;
    }

    /// In a task of its own, so that a client that hangs up does not leave a command half done.
    async fn carry_out(
        &self,
        name: String,
        command: Command,
        actor: &str,
    ) -> Result<Status, Refusal> {
        let stacks = self.stacks.clone();
        let actor = actor.to_owned();
        let done = tokio::spawn(async move { stacks.command(&name, command, &actor).await }).await;
        done.unwrap_or_else(|error| Err(Refusal::Unavailable(error.to_string())))
    }
}

type Served = State<Arc<Server>>;

async fn metrics(State(server): Served) -> Result<impl IntoResponse, Failure> {
    let failed = |error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error);
    let text = server.reconciler.metrics().map_err(failed)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

async fn health(State(server): Served) -> impl IntoResponse {
    probe(server.reconciler.is_alive().await || server.reconciler.is_shutting_down())
}

async fn readiness(State(server): Served) -> impl IntoResponse {
    probe(server.stacks.is_ready())
}

fn probe(well: bool) -> (StatusCode, &'static str) {
    if well { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ok\n") }
}

/// The answer to a request that was not carried out.
#[derive(Serialize, Deserialize)]
struct Failure {
    #[serde(skip)]
    status: StatusCode,
    error: String,
}

impl Failure {
    fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::NoSuchStack(_) => StatusCode::NOT_FOUND,
            Refusal::NotCurrent { .. }
            | Refusal::Used { .. }
            | Refusal::BadPart(_)
            | Refusal::NotApproved
            | Refusal::NotPaused(_)
            | Refusal::TooLateToWithdraw
            | Refusal::SuspendedBySpec => StatusCode::CONFLICT,
            Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
            Refusal::Failed(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Refusal::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

/// A request's body, if it is neither too large nor too slow.
async fn read_body(body: axum::body::Body, limit: usize) -> Result<bytes::Bytes, Failure> {
    let reading = axum::body::to_bytes(body, limit);
    let read = tokio::time::timeout(crate::limits::REQUEST_BODY_TIME, reading).await;
    let read = read.map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body is late"))?;
    read.map_err(|_| {
        let error = format!("the body must come whole, and have at most {limit} bytes");
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, error)
    })
}

/// The one line of a file that holds a secret, however an editor saved it.
fn read_secret(path: &std::path::Path) -> std::io::Result<String> {
    match crate::syntax::decode_lines(std::fs::read(path)?)?.trim() {
        "" => Err(std::io::Error::new(std::io::ErrorKind::UnexpectedEof, "it is empty")),
        secret => Ok(secret.to_owned()),
    }
}
