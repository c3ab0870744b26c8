//! The dashboard's routes: pages drawn on the server, and the forms that they post.

mod actions;
mod approval;
mod changes;
mod fleet;
mod form;
mod frame;
mod graph;
mod parts;
mod pausing;
mod rules;
mod session;
mod stack;
mod watching;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::Markup;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use self::form::Form;
use self::frame::Notice;
use self::session::Session;
use super::{Failure, Served, Server};
use crate::reconcile::{Detail, Refusal};
use crate::sync::lock;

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

pub fn routes() -> Router<Arc<Server>> {
    let asset =
        |kind, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(show_fleet))
        .route("/stacks/{*name}", get(show_stack).post(actions::act))
        .route("/sign-in", get(Redirect::to("/")).post(sign_in))
        .route("/sign-out", post(sign_out))
        .route("/assets/style.css", asset("text/css", include_str!("assets/style.css")))
        .route("/assets/live.js", asset("text/javascript", include_str!("assets/live.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .layer(map_response(async |response: Response| (HEADERS, response)))
}

/// Where a stack's page is.
pub fn stack_path(name: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
    format!("/stacks/{}", utf8_percent_encode(name, ESCAPED))
}

fn refused(failure: impl Into<Failure>) -> Refused {
    let Failure { status, error } = failure.into();
    (status, frame::refusal(&parts::sentence(&error)))
}

async fn sign_in(
    State(server): Served,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refused> {
    let form = Form::read(&headers, body).await?;
    let next = own_page(form.field("next"));
    if !server.token.is(form.field("token").trim()) {
        let page = frame::sign_in(next, Some("That is not this daemon's token."));
        return Err((StatusCode::UNAUTHORIZED, page));
    }
    let cookie = session::begin(&server.token, &headers);
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response())
}

/// A link must not be able to send someone elsewhere by way of the sign-in.
fn own_page(wanted: &str) -> &str {
    let ours = wanted.starts_with("/stacks/") || wanted.starts_with("/?");
    if ours && wanted.bytes().all(|byte| byte.is_ascii_graphic()) { wanted } else { "/" }
}

/// Also works from a page whose own session has ended, or has been replaced in another tab.
async fn sign_out(
    State(server): Served,
    session: Result<Session, Refused>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Refused> {
    let form = Form::read(&headers, body).await?;
    if let Ok(session) = &session
        && !session.has_sign_out_proof(form.field("sign-out"))
    {
        form.check_proof(session)?;
    }
    Ok(([(header::SET_COOKIE, session::end(&server.token))], Redirect::to("/")))
}

async fn show_fleet(
    State(server): Served,
    session: Session,
    Query(filter): Query<fleet::Filter>,
) -> Markup {
    let statuses = server.stacks.statuses().await;
    let warnings = lock(&server.warnings).clone();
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
    let (detail, events) =
        tokio::join!(server.stacks.detail(name), server.stacks.events(Some(name)));
    let (detail, gap) = match detail {
        Ok(detail) => (detail, None),
        Err(Refusal::Unavailable(why)) => {
            let status = server.stacks.status(name).await.map_err(refused)?;
            (Detail { status, ..Detail::default() }, Some(why))
        }
        Err(refusal) => return Err(refused(refusal)),
    };
    let events = events.map_err(refused)?;
    let body = stack::page(session, &detail, &events, scope, gap.as_deref());
    Ok(frame::page(session, name, notice, body))
}

/// The answer to someone without a session. Signing in leads back to the page that they asked for.
fn unknown_visitor(request: &Parts) -> Refused {
    let wanted = request.uri.path_and_query().map_or("/", |it| it.as_str());
    let is_approval = request.uri.query().is_some_and(|query| query.starts_with("approval="));
    let problem = if request.method != Method::POST {
        None
    } else if is_approval {
        Some("Your session has ended, so the approval was not given. Sign in, and approve again.")
    } else {
        Some("Your session has ended, so nothing was done. Sign in, and try again.")
    };
    (StatusCode::UNAUTHORIZED, frame::sign_in(own_page(wanted), problem))
}
