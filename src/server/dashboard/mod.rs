//! The dashboard's routes: pages rendered on the server, and the forms that they post.

mod actions;
mod approval;
mod changes;
mod components;
mod cookies;
mod fleet;
mod form;
mod frame;
mod graph;
mod history;
mod history_links;
mod keeping;
mod login;
mod pausing;
mod pull_requests;
mod rules;
mod run;
mod session;
mod sign_in;
mod stack;
mod states;
#[cfg(test)]
mod tests;
mod unmanaged;
mod watching;

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::Markup;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use self::frame::Notice;
use self::session::Session;
use super::guard::{Access, BrowserSurface, Surface};
use super::routes::Routes;
use super::{ApiError, Server, ServerState};
use crate::auth::{self, Action, AuthError, Authenticator};
use crate::reconcile::{Detail, Refusal};

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, browsers would not send the `Origin` of the dashboard's own forms.
    (header::REFERRER_POLICY, "same-origin"),
];

/// A page that says why a request was not carried out.
type ErrorPage = (StatusCode, Markup);

struct Dashboard;

#[async_trait]
impl BrowserSurface for Dashboard {
    async fn find_session(
        &self,
        auth: &Authenticator,
        headers: &HeaderMap,
    ) -> Result<Option<auth::Session>, AuthError> {
        session::find_session(auth, headers).await
    }

    fn refusal(&self, server: &Server, request: &Parts, failure: ApiError) -> Response {
        if failure.status == StatusCode::UNAUTHORIZED {
            sign_in::sign_in_required(server, request).into_response()
        } else {
            error_page(failure).into_response()
        }
    }
}

pub fn routes(server: &Arc<Server>) -> Router<Arc<Server>> {
    let asset = |kind: &'static str, text: &'static str| ([(header::CONTENT_TYPE, kind)], text);
    let style = asset("text/css", include_str!("assets/style.css"));
    let script = asset("text/javascript", include_str!("assets/live.js"));
    let icon = asset("image/svg+xml", include_str!("assets/icon.svg"));
    Routes::new(server, Surface::Dashboard(&Dashboard))
        .route("/", get(show_fleet), Access::Authenticated)
        .route("/history", get(history::show), Access::Authenticated)
        .route("/runs/{id}", get(run::show), Access::Authenticated)
        .route("/states/{*name}", get(states::show), Access::Stack(Action::View))
        .route("/unmanaged/{*name}", get(unmanaged::show), Access::Stack(Action::View))
        .route("/stacks/{*name}", get(show_stack), Access::Stack(Action::View))
        // The handler checks the right that the pressed button needs.
        .route("/stacks/{*name}", post(actions::act), Access::Stack(Action::View))
        .route("/sign-in", get(Redirect::to("/")), Access::Public)
        .route("/sign-in", post(sign_in::with_token), Access::Public)
        .route("/sign-out", post(sign_in::sign_out), Access::Public)
        .route("/auth/oidc", get(sign_in::go_to_provider), Access::Public)
        .route("/auth/callback", get(sign_in::return_from_provider), Access::Public)
        .route("/login", get(login::ask), Access::Authenticated)
        .route("/login", post(login::allow), Access::Authenticated)
        .route("/assets/style.css", get(style), Access::Public)
        .route("/assets/live.js", get(script), Access::Public)
        .route("/assets/icon.svg", get(icon), Access::Public)
        .into_router()
        .layer(map_response(async |response: Response| (HEADERS, response)))
}

/// The path of a stack's page.
pub fn stack_path(name: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
    format!("/stacks/{}", utf8_percent_encode(name, ESCAPED))
}

fn error_page(failure: impl Into<ApiError>) -> ErrorPage {
    let ApiError { status, error } = failure.into();
    (status, frame::refusal(&components::sentence(&error)))
}

async fn show_fleet(
    State(server): ServerState,
    session: Session,
    Query(filter): Query<fleet::Filter>,
) -> Markup {
    let visible = server.visible_to(&session.principal).await;
    let statuses = visible.statuses().await;
    let warnings = visible.warnings();
    frame::page(&session, "Stacks", None, fleet::page(&statuses, &warnings, &filter))
}

#[derive(Deserialize)]
struct NoticeQuery {
    /// The action that redirected to this page, if any.
    #[serde(default)]
    after: String,
}

async fn show_stack(
    State(server): ServerState,
    session: Session,
    Path(name): Path<String>,
    Query(scope): Query<stack::PageQuery>,
    Query(NoticeQuery { after }): Query<NoticeQuery>,
) -> Result<Markup, ErrorPage> {
    let done = actions::confirmation(&after);
    render_stack(&server, &session, &name, &scope, done.map(Notice::Done)).await
}

async fn render_stack(
    server: &Server,
    session: &Session,
    name: &str,
    scope: &stack::PageQuery,
    notice: Option<Notice<'_>>,
) -> Result<Markup, ErrorPage> {
    let visible = server.visible_to(&session.principal).await;
    let (detail, events) = tokio::join!(visible.detail(name), visible.events(Some(name)));
    let (detail, unavailable_reason) = match detail {
        Ok(detail) => (detail, None),
        Err(Refusal::Unavailable(why)) => {
            let status = visible.status(name).await.map_err(error_page)?;
            (Detail { status, ..Detail::default() }, Some(why))
        }
        Err(refusal) => return Err(error_page(refusal)),
    };
    let events = events.map_err(error_page)?;
    let body = stack::page(session, &detail, &events, scope, unavailable_reason.as_deref());
    Ok(frame::page(session, name, notice, body))
}
