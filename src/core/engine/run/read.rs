//! Reads one data source, when planning or applying.

use super::{Run, Subject, with_marks};
use crate::address::{Mode, ObjectAddress, ProviderConfigAddress};
use crate::diagnostic::Diagnostics;
use crate::engine::Activity;
use crate::engine::graph::BoundResource;
use crate::value::Value;

impl Run<'_> {
    pub async fn validate_data(
        &self,
        resource: &BoundResource,
        provider: &ProviderConfigAddress,
        address: &ObjectAddress,
        config: &Value,
    ) -> Result<(), Diagnostics> {
        let provider = self.lease(provider).await?;
        let reply = provider.validate(Mode::Data, &resource.schema, config).await;
        self.answer(reply, Subject { address, form: Some(&resource.form) })
    }

    /// The answer, with its marks.
    pub async fn read_data(
        &self,
        resource: &BoundResource,
        provider: &ProviderConfigAddress,
        address: &ObjectAddress,
        config: &Value,
        meta: Option<&Value>,
    ) -> Result<Value, Diagnostics> {
        let subject = Subject { address, form: Some(&resource.form) };
        let provider = self.lease(provider).await?;
        let finished = self.announce(address, Activity::Read, None);
        let cipher = self.engine.encryption.remote_state(&address.instance);
        let reply = provider.read_encrypted_data(&resource.schema, config, meta, cipher).await;
        let answer = self.answer(reply, subject);
        let value = answer.and_then(|value| match value {
            value if value.is_null() => Err(subject.error("the provider's answer is null")),
            value if !value.is_wholly_known() => {
                Err(subject.error("the provider's answer has unknown parts"))
            }
            value => Ok(with_marks(&resource.schema.block, &value, &config.sensitive_paths())),
        });
        finished(value.is_ok(), value.as_ref().ok());
        value.inspect(|value| self.engine.secrets.learn(value))
    }
}
