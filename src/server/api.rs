//! The routes under `/api`, all of which need the token.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{About, Command, Failure, Served, Server, read_body};
use crate::limits::API_BODY_BYTES;
use crate::reconcile::{PlanView, PolicyView};
use crate::stack::{Event, Pattern, Period, Status, TOKEN_HOLDER};
use crate::sync::lock;

type Answer<T> = Result<Json<T>, Failure>;
type Name = Path<String>;

pub fn routes(server: Arc<Server>) -> Router<Arc<Server>> {
    Router::new()
        .route("/v1/daemon", get(about))
        .route("/v1/events", get(events))
        .route("/v1/stacks", get(statuses))
        .route("/v1/stacks/{name}", get(status))
        .route("/v1/stacks/{name}/plan", get(plan))
        .route("/v1/stacks/{name}/policy", get(policy))
        .route("/v1/stacks/{name}/reconcile", post(reconcile))
        .route("/v1/stacks/{name}/approve", post(approve))
        .route("/v1/stacks/{name}/unapprove", post(unapprove))
        .route("/v1/stacks/{name}/suspend", post(suspend))
        .route("/v1/stacks/{name}/resume", post(resume))
        .route("/v1/stacks/{name}/pause", post(pause))
        .route("/v1/stacks/{name}/unpause", post(unpause))
        .route("/v1/stacks/{name}/accept", post(accept))
        .route("/v1/stacks/{name}/force-unlock", post(force_unlock))
        .route("/v1/stacks/{name}/edit-state", post(edit_state))
        .merge(server.stacks.routes().with_state(()))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(middleware::from_fn_with_state(server, authorise))
}

async fn authorise(State(server): Served, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    let bearer = given.and_then(|it| it.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if bearer.is_some_and(|(_, token)| server.token.is(token.trim())) {
        return ([(header::CACHE_CONTROL, "no-store")], next.run(request).await).into_response();
    }
    let failure = Failure::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong");
    ([(header::WWW_AUTHENTICATE, "Bearer")], failure).into_response()
}

async fn about(State(server): Served) -> Json<About> {
    let warnings = lock(&server.warnings).clone();
    Json(About { version: env!("CARGO_PKG_VERSION").into(), warnings })
}

#[derive(Deserialize)]
struct Filter {
    stack: Option<String>,
}

async fn events(State(server): Served, Query(filter): Query<Filter>) -> Answer<Vec<Event>> {
    let stack = filter.stack.as_deref().filter(|name| !name.is_empty());
    Ok(Json(server.stacks.events(stack).await?))
}

async fn statuses(State(server): Served) -> Json<Vec<Status>> {
    Json(server.stacks.statuses().await)
}

async fn status(State(server): Served, Path(name): Name) -> Answer<Status> {
    Ok(Json(server.stacks.status(&name).await?))
}

async fn plan(State(server): Served, Path(name): Name) -> Answer<Arc<PlanView>> {
    Ok(Json(server.stacks.plan(&name).await?))
}

async fn policy(State(server): Served, Path(name): Name) -> Answer<PolicyView> {
    Ok(Json(server.stacks.policy(&name).await?))
}

#[derive(Deserialize)]
struct Patience {
    #[serde(default)]
    wait: bool,
}

async fn reconcile(server: Served, name: Name, Query(given): Query<Patience>) -> Answer<Status> {
    carry_out(server, name, Command::Reconcile { wait: given.wait }).await
}

async fn approve(server: Served, name: Name, body: Body) -> Answer<Status> {
    #[derive(Deserialize)]
    struct Given {
        id: String,
        only: Option<Vec<Pattern>>,
        comment: Option<String>,
    }
    let shape = r#"be {"id": "ID"}, and may have "only": ["PATTERN"] and "comment": "TEXT""#;
    let Given { id, only, comment } = read_json(body, shape).await?;
    let command = Command::Approve {
        id,
        only: only.unwrap_or_default(),
        comment: comment.unwrap_or_default(),
    };
    carry_out(server, name, command).await
}

async fn unapprove(server: Served, name: Name) -> Answer<Status> {
    carry_out(server, name, Command::Unapprove).await
}

async fn suspend(server: Served, name: Name, body: Body) -> Answer<Status> {
    #[derive(Deserialize)]
    struct Given {
        #[serde(rename = "for")]
        period: Option<Period>,
        reason: Option<String>,
    }
    let shape = r#"be empty, or have "for": "2h" and "reason": "TEXT""#;
    let Given { period, reason } = read_json(body, shape).await?;
    carry_out(server, name, Command::Suspend { period, reason: reason.unwrap_or_default() }).await
}

async fn pause(server: Served, name: Name, body: Body) -> Answer<Status> {
    #[derive(Deserialize)]
    struct Given {
        #[serde(rename = "match")]
        pattern: Pattern,
        #[serde(rename = "for")]
        period: Period,
        reason: Option<String>,
    }
    let shape = r#"be {"match": "PATTERN", "for": "2h", "reason": "TEXT"}"#;
    let Given { pattern, period, reason } = read_json(body, shape).await?;
    let command = Command::Pause { pattern, period, reason: reason.unwrap_or_default() };
    carry_out(server, name, command).await
}

async fn unpause(server: Served, name: Name, body: Body) -> Answer<Status> {
    #[derive(Deserialize)]
    struct Given {
        #[serde(rename = "match")]
        pattern: Pattern,
    }
    let Given { pattern } = read_json(body, r#"be {"match": "PATTERN"}"#).await?;
    carry_out(server, name, Command::Unpause { pattern }).await
}

async fn resume(server: Served, name: Name) -> Answer<Status> {
    carry_out(server, name, Command::Resume).await
}

async fn accept(server: Served, name: Name) -> Answer<Status> {
    carry_out(server, name, Command::Accept).await
}

async fn force_unlock(server: Served, name: Name, body: Body) -> Answer<Status> {
    carry_out(server, name, Command::ForceUnlock { id: read_id(body).await? }).await
}

async fn edit_state(server: Served, name: Name, body: Body) -> Answer<Status> {
    carry_out(server, name, Command::EditState { request: read_id(body).await? }).await
}

/// Takes any content type, as `curl -d` sends the wrong one, and no body for an empty object.
/// `shape` completes "the body must".
pub(super) async fn read_json<T: DeserializeOwned>(body: Body, shape: &str) -> Result<T, Failure> {
    let body = read_body(body, API_BODY_BYTES).await?;
    let json: &[u8] = if body.trim_ascii().is_empty() { b"{}" } else { &body };
    serde_json::from_slice(json).map_err(|error| {
        Failure::new(StatusCode::BAD_REQUEST, format!("the body must {shape}: {error}"))
    })
}

async fn read_id(body: Body) -> Result<String, Failure> {
    let body = read_body(body, API_BODY_BYTES).await?;
    let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let invalid = || Failure::new(StatusCode::BAD_REQUEST, r#"the body must be {"id": "ID"}"#);
    json["id"].as_str().filter(|id| !id.is_empty()).map(str::to_owned).ok_or_else(invalid)
}

async fn carry_out(State(server): Served, Path(name): Name, command: Command) -> Answer<Status> {
    Ok(Json(server.carry_out(name, command, TOKEN_HOLDER).await?))
}
