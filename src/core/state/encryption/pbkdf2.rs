//! Keys that are derived from a passphrase, or from another provider's key.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2::{PBKDF2_HMAC_SHA256, PBKDF2_HMAC_SHA512, derive};
use serde::{Deserialize, Serialize};

use super::envelope::Bytes;
use crate::config::encryption::Pbkdf2;
use crate::limits;

/// OpenTofu refuses less than these, so it could not use a configuration that had less.
const LEAST_ITERATIONS: usize = 200_000;
const LEAST_SECRET_BYTES: usize = 16;

/// Stored with what is encrypted, so that changing these settings needs no fallback.
#[derive(Serialize, Deserialize)]
pub struct Parameters {
    salt: Bytes,
    iterations: usize,
    hash_function: String,
    key_length: usize,
}

impl Parameters {
    /// With a new salt.
    pub fn new(settings: &Pbkdf2) -> Result<Self, String> {
        if settings.iterations < LEAST_ITERATIONS {
            return Err(format!("\"iterations\" must be at least {LEAST_ITERATIONS}"));
        }
        check_length("salt_length", settings.salt_length)?;
        Ok(Self {
            salt: Bytes(super::random_bytes(settings.salt_length)),
            iterations: settings.iterations,
            hash_function: settings.hash_function.clone(),
            key_length: settings.key_length,
        })
    }

    pub async fn derive(&self, secret: Vec<u8>) -> Result<Vec<u8>, String> {
        if secret.len() < LEAST_SECRET_BYTES {
            return Err(format!(
                "the passphrase is too short: it needs at least {LEAST_SECRET_BYTES} characters"
            ));
        }
        let algorithm = match self.hash_function.as_str() {
            "sha256" => PBKDF2_HMAC_SHA256,
            "sha512" => PBKDF2_HMAC_SHA512,
            _ => return Err("\"hash_function\" must be sha256 or sha512".into()),
        };
        check_length("key_length", self.key_length)?;
        let most = limits::KEY_ITERATIONS;
        let iterations = u32::try_from(self.iterations).ok().filter(|count| *count <= most);
        let iterations = iterations
            .and_then(NonZeroU32::new)
            .ok_or_else(|| format!("\"iterations\" must be from 1 to the limit of {most}"))?;
        let (salt, mut key) = (self.salt.0.clone(), vec![0; self.key_length]);
        super::blocking(move || {
            derive(algorithm, iterations, &salt, &secret, &mut key);
            key
        })
        .await
    }
}

fn check_length(name: &str, length: usize) -> Result<(), String> {
    if (1..=limits::KEY_BYTES).contains(&length) {
        return Ok(());
    }
    Err(format!("\"{name}\" must be from 1 to the limit of {}", limits::KEY_BYTES))
}
