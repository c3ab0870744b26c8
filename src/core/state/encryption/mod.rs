//! OpenTofu's encryption of states and plans, between their bytes and where they are stored.

pub mod aes_gcm;
mod cipher;
mod envelope;
mod error;
mod external;
mod keys;
mod pbkdf2;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

pub use cipher::{Cipher, Encryptor};
pub use envelope::{Bytes, Form, start_of_encrypted};
pub use error::{CipherError, EncryptionError, KeySourceError};

use crate::address::InstanceAddress;
use crate::config::encryption::{EncryptionSettings, EncryptionTarget, KeyService};

pub struct DataKey {
    pub plain: Vec<u8>,
    /// What is stored: the key as only the service can read it.
    pub metadata: serde_json::Value,
}

/// What key providers and methods need of the world outside. No error holds a secret.
#[async_trait]
pub trait KeySources: Send + Sync {
    async fn generate_data_key(&self, service: &KeyService) -> Result<DataKey, KeySourceError>;

    async fn unwrap_data_key(
        &self,
        service: &KeyService,
        metadata: &serde_json::Value,
    ) -> Result<Vec<u8>, KeySourceError>;

    /// Runs a program with this input, and gives its output.
    async fn run(&self, command: &[String], input: Vec<u8>) -> Result<Vec<u8>, KeySourceError>;
}

/// The ciphers of one configuration. Clones share the keys that have been found.
#[derive(Clone, Default)]
pub struct Encryption(BTreeMap<EncryptionTarget, Cipher>);

impl Encryption {
    /// Makes no key yet.
    pub fn new(settings: &EncryptionSettings, sources: Arc<dyn KeySources>) -> Self {
        let mut ciphers = BTreeMap::new();
        for (target, methods) in &settings.targets {
            ciphers.insert(target.clone(), Cipher::new(methods.clone(), sources.clone()));
        }
        Self(ciphers)
    }

    pub fn state(&self) -> Cipher {
        self.0.get(&EncryptionTarget::State).cloned().unwrap_or_default()
    }

    /// A plan holds a copy of the state, so without a method of its own it gets the state's.
    pub fn plan(&self) -> Cipher {
        self.0.get(&EncryptionTarget::Plan).cloned().unwrap_or_else(|| self.state())
    }

    /// Whether a `plan` block refuses plans that are not encrypted.
    pub fn requires_encrypted_plans(&self) -> bool {
        self.0.get(&EncryptionTarget::Plan).is_some_and(|cipher| !cipher.accepts_unencrypted())
    }

    /// The cipher for a `terraform_remote_state`. Its block is labelled with its address, less the
    /// type and the first `module.`.
    pub fn remote_state(&self, data_source: &InstanceAddress) -> Cipher {
        let address = data_source.to_string().replacen("data.terraform_remote_state.", "", 1);
        let label = address.strip_prefix("module.").unwrap_or(&address);
        let own = self.0.get(&EncryptionTarget::RemoteState(label.to_owned()));
        own.or(self.0.get(&EncryptionTarget::DefaultRemoteState)).cloned().unwrap_or_default()
    }
}

pub fn random_bytes(length: usize) -> Vec<u8> {
    rand::random_iter().take(length).collect()
}

/// Runs work that keeps a core busy.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CipherError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| CipherError::Interrupted)
}
