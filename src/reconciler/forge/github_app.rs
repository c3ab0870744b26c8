//! Authentication as a GitHub App: the signed JWT, and the installation token that it is exchanged
//! for.

use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde::{Deserialize, Serialize};

use super::{ForgeError, ForgeResult, read_credential};
use crate::git::Credential;

/// GitHub accepts a JWT that lasts at most ten minutes, and its clock may differ from ours.
const CLOCK_MARGIN_SECONDS: i64 = 60;
const JWT_SECONDS: i64 = 9 * 60;
const RENEW_BEFORE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Deserialize)]
pub struct Installation {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct InstallationToken {
    pub token: String,
    expires_at: Timestamp,
}

impl InstallationToken {
    pub fn is_fresh(&self) -> bool {
        self.expires_at.duration_since(Timestamp::now()) > RENEW_BEFORE
    }
}

/// A JSON Web Token, signed with the App's key.
pub fn sign_jwt(app_id: &str, private_key: &Credential) -> ForgeResult<String> {
    #[derive(Serialize)]
    struct Claims<'a> {
        iss: &'a str,
        iat: i64,
        exp: i64,
    }
    let now = Timestamp::now().as_second();
    let claims = Claims { iss: app_id, iat: now - CLOCK_MARGIN_SECONDS, exp: now + JWT_SECONDS };
    EncodingKey::from_rsa_pem(read_credential(private_key)?.as_bytes())
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key))
        .map_err(|_| ForgeError::Settings("the App's private key is not an RSA key in PEM".into()))
}
