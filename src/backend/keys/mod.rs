//! The services and programs that encryption gets its keys from. They have the variables, files and
//! bounds that the stack's backend has.

mod aws_kms;
mod gcp_kms;
mod openbao;
mod program;

use async_trait::async_trait;

pub use program::ProgramPolicy;

use super::arguments::Arguments;
use super::retry::Retry;
use super::{BackendError, Result, Settings, Surroundings};
use crate::config::encryption::{KeyService, KeyServiceKind};
use crate::state::encryption::{DataKey, KeySources};

pub struct StackKeySources {
    pub around: Surroundings,
    pub programs: Box<dyn ProgramPolicy>,
}

#[async_trait]
trait KeyWrapper: Send + Sync {
    async fn generate(&self) -> Result<DataKey>;

    async fn decrypt(&self, wrapped: &[u8]) -> Result<Vec<u8>>;
}

impl StackKeySources {
    /// Keys are seldom asked for, so credentials are looked up afresh each time.
    async fn connect(&self, service: &KeyService) -> Result<Box<dyn KeyWrapper>> {
        let settings = Settings { kind: String::new(), values: service.arguments.clone() };
        let arguments = Arguments::new(&settings, &self.around);
        Ok(match service.kind {
            KeyServiceKind::AwsKms => Box::new(aws_kms::AwsKms::new(arguments).await?),
            KeyServiceKind::GcpKms => Box::new(gcp_kms::GcpKms::new(arguments)?),
            KeyServiceKind::OpenBao => Box::new(openbao::OpenBao::new(arguments)?),
        })
    }
}

/// The caller names the key provider, where a backend's error would name the backend.
fn message(error: BackendError) -> String {
    match error {
        BackendError::Settings { problem, .. } => problem,
        other => other.to_string(),
    }
}

#[async_trait]
impl KeySources for StackKeySources {
    async fn generate_data_key(&self, service: &KeyService) -> Result<DataKey, String> {
        let wrapper = self.connect(service).await.map_err(message)?;
        Retry::default().run(|| wrapper.generate()).await.map_err(message)
    }

    async fn unwrap_data_key(
        &self,
        service: &KeyService,
        wrapped: &[u8],
    ) -> Result<Vec<u8>, String> {
        let wrapper = self.connect(service).await.map_err(message)?;
        Retry::default().run(|| wrapper.decrypt(wrapped)).await.map_err(message)
    }

    async fn run(&self, command: &[String], input: Vec<u8>) -> Result<Vec<u8>, String> {
        program::run(&self.around, &*self.programs, command, input).await
    }
}
