//! Who is signed in, and whether a request is their own.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use maud::{Markup, html};

use super::{Refused, cookies, unknown_visitor};
use crate::auth::token::same_secret;
use crate::auth::{self, Action, AuthError, Authenticator, Principal, SessionKind};
use crate::server::{Server, Token};

/// Of a request that the gate has let through.
pub struct Session {
    pub principal: Principal,
    pub claims: auth::Session,
    pub proofs: Proofs,
}

pub struct Proofs {
    /// Goes into each form. Another site can neither read it nor work it out.
    form: String,
    /// The same in every session, so that a page from an earlier one can still sign out.
    sign_out: String,
}

impl Proofs {
    pub fn of(token: &Token, session: &auth::Session) -> Self {
        Self { form: token.sign("form", &session.id), sign_out: token.sign("sign-out", "") }
    }

    pub fn allow_form(&self, given: &str) -> bool {
        same_secret(&self.form, given)
    }

    pub fn allow_sign_out(&self, given: &str) -> bool {
        same_secret(&self.sign_out, given)
    }
}

impl Session {
    /// A page offers only the actions that its reader may take.
    pub fn may(&self, action: Action, stack: &str) -> bool {
        self.principal.may(action, stack)
    }

    pub fn sign_out_field(&self) -> Markup {
        html! { input type="hidden" name="sign-out" value=(self.proofs.sign_out); }
    }

    pub fn field(&self) -> Markup {
        html! { input type="hidden" name="proof" value=(self.proofs.form); }
    }
}

impl FromRequestParts<Arc<Server>> for Session {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refused> {
        let principal = parts.extensions.get::<Principal>().cloned();
        let claims = parts.extensions.get::<auth::Session>().cloned();
        let (principal, claims) =
            principal.zip(claims).ok_or_else(|| unknown_visitor(server, parts))?;
        let proofs = Proofs::of(&server.auth.token, &claims);
        Ok(Self { principal, claims, proofs })
    }
}

/// The session in a request's cookies, unless it has ended.
pub async fn find_session(
    auth: &Authenticator,
    headers: &HeaderMap,
) -> Result<Option<auth::Session>, AuthError> {
    for value in cookies::values(headers, &cookie_name(&auth.token)) {
        if let Some(session) = auth.resume_session(SessionKind::Browser, &value).await? {
            return Ok(Some(session));
        }
    }
    Ok(None)
}

/// Browsers share cookies among the ports of a host, and each daemon there needs its own.
pub fn cookie_name(token: &Token) -> String {
    format!("undrift-{:.8}", token.sign("cookie", ""))
}

/// The `Set-Cookie` that answers a sign-in with these headers.
pub fn cookie(server: &Server, session: &auth::Session, headers: &HeaderMap) -> String {
    let token = &server.auth.token;
    let value = session.seal(token, SessionKind::Browser);
    let lifetime = session.ends.duration_since(session.began).unsigned_abs();
    cookies::set(server, headers, &cookie_name(token), &value, lifetime)
}
