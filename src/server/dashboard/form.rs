//! A posted form, once it is known to come from one of our own pages.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};

use super::session::{Proofs, Session};
use super::{Refused, frame, refused};
use crate::limits::API_BODY_BYTES;
use crate::server::read_body;

pub struct Form(Vec<(String, String)>);

impl Form {
    pub async fn read(headers: &HeaderMap, body: Body) -> Result<Self, Refused> {
        if !is_same_origin(headers) {
            let why = "This request came from another site, so nothing was done.";
            return Err((StatusCode::FORBIDDEN, frame::refusal(why)));
        }
        let body = read_body(body, API_BODY_BYTES).await.map_err(refused)?;
        Ok(Self(url::form_urlencoded::parse(&body).into_owned().collect()))
    }

    /// As [`Form::read`], and only one that was drawn for this session.
    pub async fn read_in(
        session: &Session,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Self, Refused> {
        let form = Self::read(headers, body).await?;
        form.check_proof(&session.proofs)?;
        Ok(form)
    }

    pub fn check_proof(&self, proofs: &Proofs) -> Result<(), Refused> {
        if proofs.allow_form(self.field("proof")) {
            return Ok(());
        }
        let why = if self.field("action") == "approve" {
            "This form is not from your session, so the approval was not given. Reload its page."
        } else {
            "This form is not from your session, so nothing was done. Reload its page."
        };
        Err((StatusCode::FORBIDDEN, frame::refusal(why)))
    }

    pub fn field<'a>(&'a self, name: &'a str) -> &'a str {
        self.values(name).last().unwrap_or_default()
    }

    /// Of a field that is repeated, as checkboxes are.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// By headers that no page can set. What sends neither is not a browser.
fn is_same_origin(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => site == "same-origin",
        // Over plain HTTP, browsers send the first only to loopback.
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| {
            ["host", "x-forwarded-host"].iter().any(|name| text(headers, name) == Some(host))
        }),
        (None, None) => true,
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
