//! The page on which someone lets `undrift login` act for them.

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde::Deserialize;

use super::form::Form;
use super::session::Session;
use super::{Refused, frame, parts, refused};
use crate::server::{Failure, Served, login};

#[derive(Deserialize)]
pub struct Asked {
    challenge: String,
    /// Where the command listens on the browser's own machine. Without it, the code is shown.
    port: Option<u16>,
}

pub async fn ask(session: Session, Query(asked): Query<Asked>) -> Result<Markup, Refused> {
    asked.check()?;
    let port = asked.port.map(|port| port.to_string()).unwrap_or_default();
    let target = parts::link("/login", &[("challenge", &asked.challenge), ("port", &port)]);
    let body = html! {
        h1 { "Sign in the command line?" }
        p { "It will act as " b { (session.principal.name) } "." }
        p.faint { "Go on only if you have just run " code { "undrift login" } " yourself." }
        form method="post" action=(target) {
            (session.field())
            button #allow .primary { "Sign in the command line" }
        }
    };
    Ok(frame::card("Sign in the command line", body))
}

pub async fn allow(
    State(server): Served,
    session: Session,
    Query(asked): Query<Asked>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refused> {
    Form::read_in(&session, &headers, body).await?;
    asked.check()?;
    let code = login::issue_code(&server.auth.token, &session.claims, &asked.challenge);
    let Some(port) = asked.port else {
        let body = html! {
            h1 { "Paste this into the command" }
            input #code readonly aria-label="Code" value=(code);
            p.faint { "It works for five minutes. Give it to nobody else." }
        };
        return Ok(frame::card("Sign in the command line", body).into_response());
    };
    // Not a redirect, which the content security policy forbids after a form.
    let command = format!("http://127.0.0.1:{port}/?code={code}");
    let body = html! { p { a href=(command) { "Return to the command" } } };
    let page = frame::card("Sign in the command line", body);
    Ok(([(header::REFRESH, format!("0; url={command}"))], page).into_response())
}

impl Asked {
    fn check(&self) -> Result<(), Refused> {
        if login::is_challenge(&self.challenge) {
            return Ok(());
        }
        let why = "this address is incomplete; copy all of it from `undrift login`";
        Err(refused(Failure::new(StatusCode::BAD_REQUEST, why)))
    }
}
