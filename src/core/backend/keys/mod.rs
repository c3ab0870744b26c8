//! The services and programs that encryption gets its keys from. They get the same variables,
//! files and confinement as the stack's backend.

mod aws_kms;
mod azure_vault;
mod gcp_kms;
mod openbao;
mod program;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value as Json;

pub use program::{ProgramPolicy, ProgramRefusal};

use crate::backend::contract::{BackendError, Result, Retry};
use crate::backend::settings::{Arguments, Settings, Surroundings};
use crate::config::encryption::{KeyService, KeyServiceKind};
use crate::limits;
use crate::state::encryption::{Bytes, DataKey, KeySourceError, KeySources};

pub struct StackKeySources {
    pub surroundings: Surroundings,
    pub programs: Box<dyn ProgramPolicy>,
}

#[async_trait]
trait KeyWrapper: Send + Sync {
    async fn generate(&self) -> Result<DataKey>;

    async fn decrypt(&self, metadata: &Json) -> Result<Vec<u8>>;
}

impl StackKeySources {
    /// Keys are seldom asked for, so credentials are looked up afresh each time.
    async fn connect(&self, service: &KeyService) -> Result<Box<dyn KeyWrapper>> {
        let settings = Settings { kind: String::new(), values: service.arguments.clone() };
        let arguments = Arguments::new(&settings, &self.surroundings);
        Ok(match service.kind {
            KeyServiceKind::AwsKms => Box::new(aws_kms::AwsKms::new(arguments).await?),
            KeyServiceKind::AzureVault => Box::new(azure_vault::AzureVault::new(arguments)?),
            KeyServiceKind::GcpKms => Box::new(gcp_kms::GcpKms::new(arguments)?),
            KeyServiceKind::OpenBao => Box::new(openbao::OpenBao::new(arguments)?),
        })
    }
}

/// The wrapped key, which is the field `name` of a service's metadata.
fn wrapped_key(metadata: &Json, name: &str) -> Result<Bytes> {
    let key = Bytes::deserialize(&metadata[name]).ok().filter(|key| !key.0.is_empty());
    let problem = "the metadata under its name is that of another type of provider";
    key.ok_or_else(|| BackendError::failed("find the key", problem))
}

/// The argument `key_length`, of a service that wraps keys which are made here.
fn key_length(arguments: &mut Arguments) -> Result<usize> {
    let length = arguments.number("key_length", &[])?.unwrap_or(0) as usize;
    if !(1..=limits::KEY_BYTES).contains(&length) {
        let problem = format!("must be from 1 to {}", limits::KEY_BYTES);
        return Err(arguments.invalid("key_length", &problem));
    }
    Ok(length)
}

/// Leaves the name of a backend out of the error: the caller names the key provider instead.
fn key_source_error(error: BackendError) -> KeySourceError {
    match error {
        BackendError::Settings { problem, .. } => KeySourceError::InvalidSettings(problem),
        other => KeySourceError::ServiceFailed(other.to_string()),
    }
}

#[async_trait]
impl KeySources for StackKeySources {
    async fn generate_data_key(&self, service: &KeyService) -> Result<DataKey, KeySourceError> {
        let wrapper = self.connect(service).await.map_err(key_source_error)?;
        Retry::default().run(|| wrapper.generate()).await.map_err(key_source_error)
    }

    async fn unwrap_data_key(
        &self,
        service: &KeyService,
        metadata: &Json,
    ) -> Result<Vec<u8>, KeySourceError> {
        let wrapper = self.connect(service).await.map_err(key_source_error)?;
        Retry::default().run(|| wrapper.decrypt(metadata)).await.map_err(key_source_error)
    }

    async fn run(&self, command: &[String], input: Vec<u8>) -> Result<Vec<u8>, KeySourceError> {
        let output = program::run(&self.surroundings, &*self.programs, command, input).await;
        output.map_err(|error| KeySourceError::ProgramFailed(error.to_string()))
    }
}
