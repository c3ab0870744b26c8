//! HTTP: metrics, probes, the API, the dashboard and git's push notices coming in, and events going out.

mod api;
mod certificate;
mod client;
mod cloud_hook;
mod connections;
mod dashboard;
mod entrance;
mod external;
mod gate;
mod hidden_names;
mod history;
mod hooks;
mod keep;
pub mod login;
mod notifications;
mod prefix;
mod routes;
mod stacks;
mod unmanaged;
mod visible;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::future::OptionFuture;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::cloud_hook::{consent, receive};
use self::routes::{Need, Routes, Surface};
use crate::auth::token::{self, read_secret};
use crate::auth::{AuthConfig, Authenticator, Principal};
use crate::reconcile::{MayApprove, Reconciler, Refusal};
use crate::stack::Status;
use crate::sync::lock;
pub use certificate::{Certificate, TlsFiles, trusting_only};
pub use client::{Client, ClientError, server_url};
pub use entrance::{Entrance, EntranceMetrics, ReplicaClient};
pub use external::{ExternalUrl, publish_info};
pub use notifications::{Notifier, Receiver};
pub use stacks::{Command, Stacks};
pub use token::Token;

pub struct Server {
    /// This process's own, for metrics and probes.
    reconciler: Reconciler,
    stacks: Arc<dyn Stacks>,
    auth: Authenticator,
    certificate: Option<Arc<Certificate>>,
    external_url: Option<ExternalUrl>,
    metrics: EntranceMetrics,
    hook_secret: Mutex<Option<PathBuf>>,
    cloud_token_files: Mutex<Vec<PathBuf>>,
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
    pub fn new(reconciler: Reconciler, stacks: Arc<dyn Stacks>, entrance: Entrance) -> Arc<Self> {
        let Entrance { auth, certificate, external_url, metrics } = entrance;
        Arc::new(Self {
            reconciler,
            stacks,
            auth,
            certificate,
            external_url,
            metrics,
            hook_secret: Mutex::default(),
            cloud_token_files: Mutex::default(),
            hook_slots: Semaphore::new(hooks::AT_ONCE),
            warnings: Mutex::default(),
        })
    }

    /// The file is read for each push notice, so that the secret can be rotated.
    pub fn set_hook_secret(&self, file: Option<PathBuf>) {
        *lock(&self.hook_secret) = file;
    }

    pub fn set_cloud_token_files(&self, files: Vec<PathBuf>) {
        *lock(&self.cloud_token_files) = files;
    }

    pub fn set_auth(&self, config: AuthConfig) {
        let grants = config.grants.clone();
        let may_approve: MayApprove = Arc::new(move |login, stack| {
            grants.is_empty()
                || grants.principal(login, &[]).may(crate::auth::Action::Approve, stack)
        });
        self.reconciler.set_merge_approvers(may_approve);
        self.auth.configure(config);
    }

    /// What is wrong with the daemon itself, for `undrift status` to show.
    pub fn set_warnings(&self, warnings: Vec<String>) {
        *lock(&self.warnings) = warnings;
    }

    /// Ends once `stop` is cancelled and the requests under way have their answers.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let routes = Routes::new(&self, Surface::Api)
            .route("/metrics", get(metrics), Need::Metrics)
            .route("/healthz", get(health), Need::Nothing)
            .route("/readyz", get(readiness), Need::Nothing)
            .route("/hooks/git", post(hooks::push), Need::Nothing)
            .route("/hooks/cloud", post(receive).options(consent), Need::Nothing)
            .into_router()
            .nest("/api", api::routes(&self))
            .merge(dashboard::routes(&self))
            .with_state(self.clone());
        // A router's own layers run after its routing, which must see the path without the prefix.
        let translate = from_fn_with_state(self.clone(), prefix::translate);
        let routes = Router::new().fallback_service(routes).layer(translate);
        let renewals =
            self.certificate.as_ref().map(|it| it.follow(&self.metrics.certificate_is_stale));
        tokio::select! {
            () = connections::serve(listener, self.certificate.clone(), routes, stop) => {}
            Some(()) = OptionFuture::from(renewals) => {}
        }
    }

    /// The caller has checked that `principal` may do this.
    async fn carry_out(
        &self,
        name: String,
        command: Command,
        principal: &Principal,
    ) -> Result<Status, Refusal> {
        let stacks = self.stacks.clone();
        let (stack, actor) = (name.clone(), principal.name.clone());
        // In a task of its own, so that a client that hangs up does not leave a command half done.
        let done = tokio::spawn(async move { stacks.command(&stack, command, &actor).await }).await;
        let done = done.unwrap_or_else(|error| Err(Refusal::Unavailable(error.to_string())));
        let visible = self.visible_to(principal).await;
        match done {
            Ok(status) => Ok(visible.redact(status)),
            Err(Refusal::Failed(why)) => Err(Refusal::Failed(visible.redact_message(&name, why))),
            Err(refusal) => Err(refusal),
        }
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
