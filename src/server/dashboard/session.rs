//! Who is signed in, and whether a request is their own.
//!
//! A session is a cookie that is signed with the API's token. Nothing is stored, so every replica
//! knows it, and a new token ends it.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{Refused, unknown_visitor};
use crate::server::token::same_secret;
use crate::server::{Server, Token};

/// In seconds: a long shift.
const LIFETIME: i64 = 12 * 60 * 60;
/// `Strict` would ask for the token again at each link in an alert.
const ATTRIBUTES: &str = "Path=/; HttpOnly; SameSite=Lax";

pub struct Session {
    /// Goes into each form. Another site can neither read it nor work it out.
    proof: String,
    /// The same in every session, so that a page from an earlier one can still sign out.
    sign_out_proof: String,
}

impl Session {
    fn of(token: &Token, cookie: &str, now: Timestamp) -> Option<Self> {
        let (claim, signature) = cookie.rsplit_once('.')?;
        let ends: i64 = claim.split_once('.')?.0.parse().ok()?;
        let valid = same_secret(&token.sign("session", claim), signature) && now.as_second() < ends;
        valid.then(|| Self {
            proof: token.sign("form", claim),
            sign_out_proof: token.sign("sign-out", ""),
        })
    }

    pub fn has_proof(&self, given: &str) -> bool {
        same_secret(&self.proof, given)
    }

    pub fn has_sign_out_proof(&self, given: &str) -> bool {
        same_secret(&self.sign_out_proof, given)
    }

    pub fn sign_out_field(&self) -> Markup {
        html! { input type="hidden" name="sign-out" value=(self.sign_out_proof); }
    }

    pub fn field(&self) -> Markup {
        html! { input type="hidden" name="proof" value=(self.proof); }
    }
}

impl FromRequestParts<Arc<Server>> for Session {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refused> {
        let (token, name) = (&server.token, cookie_name(&server.token));
        // Another program on this host may have set one that is not ASCII.
        let lines = parts.headers.get_all(header::COOKIE).iter();
        let lines: Vec<_> = lines.map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
        let cookies = lines.iter().flat_map(|it| it.split(';')).filter_map(|it| it.split_once('='));
        let mut ours = cookies.filter(|(key, _)| key.trim() == name);
        let session = ours.find_map(|(_, value)| Self::of(token, value, Timestamp::now()));
        session.ok_or_else(|| unknown_visitor(parts))
    }
}

/// Browsers share cookies among the ports of a host, and each daemon there needs its own.
fn cookie_name(token: &Token) -> String {
    format!("undrift-{:.8}", token.sign("cookie", ""))
}

fn cookie_value(token: &Token, now: Timestamp) -> String {
    let claim = format!("{}.{:032x}", now.as_second() + LIFETIME, rand::random::<u128>());
    format!("{claim}.{}", token.sign("session", &claim))
}

/// The `Set-Cookie` that answers a sign-in with these headers.
pub fn begin(token: &Token, headers: &HeaderMap) -> String {
    let by_tls =
        headers.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https://"));
    let (name, value) = (cookie_name(token), cookie_value(token, Timestamp::now()));
    let secure = if by_tls { "; Secure" } else { "" };
    format!("{name}={value}; Max-Age={LIFETIME}; {ATTRIBUTES}{secure}")
}

pub fn end(token: &Token) -> String {
    format!("{}=; Max-Age=0; {ATTRIBUTES}", cookie_name(token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_time_or_its_token_and_cannot_be_prolonged() {
        let (token, other) = (Token::new("one").unwrap(), Token::new("two").unwrap());
        let at = |second| Timestamp::from_second(second).unwrap();
        let cookie = cookie_value(&token, at(0));
        assert!(Session::of(&token, &cookie, at(LIFETIME - 1)).is_some());
        assert!(Session::of(&token, &cookie, at(LIFETIME)).is_none());
        assert!(Session::of(&other, &cookie, at(0)).is_none());
        assert!(Session::of(&token, &format!("9{cookie}"), at(0)).is_none());
    }
}
