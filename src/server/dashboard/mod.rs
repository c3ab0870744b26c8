//! The dashboard's routes: pages drawn on the server, and the forms that they post.

mod actions;
mod approval;
mod changes;
mod cookies;
mod fleet;
mod form;
mod frame;
mod graph;
mod history;
mod keeping;
mod login;
mod parts;
mod pausing;
mod pull_requests;
mod rules;
mod run;
mod session;
mod sign_in;
mod stack;
mod states;
mod unmanaged;
mod watching;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use maud::Markup;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use self::frame::Notice;
use self::session::Session;
pub(super) use self::session::find_session;
pub(super) use self::sign_in::unknown_visitor;
use super::routes::{Need, Routes, Surface};
use super::{Failure, Served, Server};
use crate::auth::Action;
use crate::reconcile::{Detail, Refusal};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, browsers would not name the origin of our own forms.
    (header::REFERRER_POLICY, "same-origin"),
];

/// A page that says why a request was not carried out.
type Refused = (StatusCode, Markup);

pub fn routes(server: &Arc<Server>) -> Router<Arc<Server>> {
    let asset = |kind: &'static str, text: &'static str| ([(header::CONTENT_TYPE, kind)], text);
    let style = asset("text/css", include_str!("assets/style.css"));
    let script = asset("text/javascript", include_str!("assets/live.js"));
    let icon = asset("image/svg+xml", include_str!("assets/icon.svg"));
    Routes::new(server, Surface::Dashboard)
        .route("/", get(show_fleet), Need::SignIn)
        .route("/history", get(history::show), Need::SignIn)
        .route("/runs/{id}", get(run::show), Need::SignIn)
        .route("/states/{*name}", get(states::show), Need::Stack(Action::View))
        .route("/unmanaged/{*name}", get(unmanaged::show), Need::Stack(Action::View))
        .route("/stacks/{*name}", get(show_stack), Need::Stack(Action::View))
        // The handler checks the right to the form's own action.
        .route("/stacks/{*name}", post(actions::act), Need::Stack(Action::View))
        .route("/sign-in", get(Redirect::to("/")), Need::Nothing)
        .route("/sign-in", post(sign_in::with_token), Need::Nothing)
        .route("/sign-out", post(sign_in::sign_out), Need::Nothing)
        .route("/auth/oidc", get(sign_in::go_to_provider), Need::Nothing)
        .route("/auth/callback", get(sign_in::return_from_provider), Need::Nothing)
        .route("/login", get(login::ask), Need::SignIn)
        .route("/login", post(login::allow), Need::SignIn)
        .route("/assets/style.css", get(style), Need::Nothing)
        .route("/assets/live.js", get(script), Need::Nothing)
        .route("/assets/icon.svg", get(icon), Need::Nothing)
        .into_router()
        .layer(map_response(async |response: Response| (HEADERS, response)))
}

/// Where a stack's page is.
pub fn stack_path(name: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
    format!("/stacks/{}", utf8_percent_encode(name, ESCAPED))
}

pub(super) fn refused(failure: impl Into<Failure>) -> Refused {
    let Failure { status, error } = failure.into();
    (status, frame::refusal(&parts::sentence(&error)))
}

async fn show_fleet(
    State(server): Served,
    session: Session,
    Query(filter): Query<fleet::Filter>,
) -> Markup {
    let visible = server.visible_to(&session.principal).await;
    let statuses = visible.statuses().await;
    let warnings = visible.warnings();
    frame::page(&session, "Stacks", None, fleet::page(&statuses, &warnings, &filter))
}

#[derive(Deserialize)]
struct Asked {
    /// The action that has led here.
    #[serde(default)]
    after: String,
}

async fn show_stack(
    State(server): Served,
    session: Session,
    Path(name): Path<String>,
    Query(scope): Query<stack::Scope>,
    Query(Asked { after }): Query<Asked>,
) -> Result<Markup, Refused> {
    let done = actions::confirmation(&after);
    draw_stack(&server, &session, &name, &scope, done.map(Notice::Done)).await
}

async fn draw_stack(
    server: &Server,
    session: &Session,
    name: &str,
    scope: &stack::Scope,
    notice: Option<Notice<'_>>,
) -> Result<Markup, Refused> {
    let visible = server.visible_to(&session.principal).await;
    let (detail, events) = tokio::join!(visible.detail(name), visible.events(Some(name)));
    let (detail, gap) = match detail {
        Ok(detail) => (detail, None),
        Err(Refusal::Unavailable(why)) => {
            let status = visible.status(name).await.map_err(refused)?;
            (Detail { status, ..Detail::default() }, Some(why))
        }
        Err(refusal) => return Err(refused(refusal)),
    };
    let events = events.map_err(refused)?;
    let body = stack::page(session, &detail, &events, scope, gap.as_deref());
    Ok(frame::page(session, name, notice, body))
}
