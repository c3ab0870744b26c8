//! The `Provider` trait over a plugin's process.

use std::sync::Arc;

use async_trait::async_trait;
use prost::Message;

use super::codec::{self, Returned, refuse_deferral, refuse_write_only, reply};
use super::process::CallError;
use super::{Description, Method, Process, list, wire};
use crate::address::{Mode, ProviderAddress};
use crate::diagnostic::Diagnostic;
use crate::provider::stored::refuse_newer;
use crate::provider::{
    Applied, ApplyRequest, FunctionCallError, Listing, Opened, PlanRequest, Planned, Progress,
    Provider, Reply, ResourceObject, Schema, Stored, no_identity,
};
use crate::state::Identity;
use crate::value::Value;

/// The version of OpenTofu whose behaviour undrift has. Providers check features against it.
const TERRAFORM_VERSION: &str = "1.11.5";
const CAPABILITIES: Option<wire::ClientCapabilities> =
    Some(wire::ClientCapabilities { write_only_allowed: true });

type EncodedValue = Result<Option<wire::DynamicValue>, Diagnostic>;

pub struct Client<G> {
    pub process: Arc<Process>,
    pub description: Arc<Description>,
    /// Keeps the process leased for as long as the client lives.
    pub guard: G,
}

impl<G: Send + Sync> Client<G> {
    /// Makes a new process ready for other calls.
    pub async fn prepare(&self) -> Result<(), Diagnostic> {
        if self.description.needs_schema_call {
            self.call_method::<(), ()>(Method::GetProviderSchema, ()).await?;
        }
        Ok(())
    }

    /// Sends `config` to the provider unchanged. In protocol 5, validation returns a copy with
    /// defaults filled in, but OpenTofu ignores that too.
    pub async fn configure(&self, config: &Value) -> Reply<()> {
        let request = wire::ConfigureRequest {
            terraform_version: TERRAFORM_VERSION.into(),
            config: encode_value(&self.description.schema.provider, config)?,
            capabilities: CAPABILITIES,
        };
        self.call_for_diagnostics(Method::ConfigureProvider, request).await
    }

    async fn call_method<Q, A>(&self, method: Method, request: Q) -> Result<A, Diagnostic>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        Ok(self.process.call(method, request).await?)
    }

    /// A call that is answered with nothing but diagnostics.
    async fn call_for_diagnostics(
        &self,
        method: Method,
        request: impl Message + 'static,
    ) -> Reply<()> {
        let answer: wire::DiagnosticsResponse = self.call_method(method, request).await?;
        reply(answer.diagnostics, || Ok(()))
    }

    fn meta(&self, meta: Option<&Value>) -> EncodedValue {
        let Some(schema) = &self.description.schema.provider_meta else { return Ok(None) };
        encode_value(schema, meta.unwrap_or(&Value::null(schema.block.ty.clone())))
    }

    async fn upgrade_identity(
        &self,
        schema: &Schema,
        stored: Option<&Identity>,
    ) -> Reply<Option<Identity>> {
        let (stored, version) = match (stored, &schema.identity) {
            (Some(stored), Some((version, _))) if stored.schema_version != *version => {
                (stored, *version)
            }
            _ => return Ok((stored.cloned(), Vec::new())),
        };
        refuse_newer("identity", stored.schema_version, version)?;
        let request = wire::UpgradeRequest {
            type_name: schema.name.to_string(),
            version: stored.schema_version,
            raw: Some(codec::raw_identity(stored)),
        };
        let answer: wire::UpgradeIdentityResponse =
            self.call_method(Method::UpgradeResourceIdentity, request).await?;
        reply(answer.diagnostics, || Ok(codec::decode_identity(schema, answer.identity)))
    }

    async fn import_object(
        &self,
        schema: &Schema,
        id: &str,
        identity: Option<wire::IdentityData>,
    ) -> Reply<ResourceObject> {
        let type_name = schema.name.to_string();
        let id = id.into();
        let request = wire::ImportRequest { type_name, id, capabilities: CAPABILITIES, identity };
        let mut answer: wire::ImportResponse =
            self.call_method(Method::ImportResourceState, request).await?;
        reply(answer.diagnostics, || {
            refuse_deferral(answer.deferred)?;
            answer.objects.retain(|found| [&*schema.name, ""].contains(&&*found.type_name));
            let miscounted = |count: usize| {
                Diagnostic::error(format!("the id names {count} objects, and must name one"))
            };
            let [wire::Imported { state, private, identity, .. }] =
                answer.objects.try_into().map_err(|all: Vec<_>| miscounted(all.len()))?;
            let object = Returned { state, private, identity }.decode(schema, None)?;
            if object.value.is_null() {
                return Err(miscounted(0));
            }
            Ok(ResourceObject { value: schema.block.without_write_only(&object.value), ..object })
        })
    }

    fn apply_request(
        &self,
        schema: &Schema,
        request: &ApplyRequest<'_>,
    ) -> Result<wire::ApplyRequest, Diagnostic> {
        Ok(wire::ApplyRequest {
            type_name: schema.name.to_string(),
            prior: encode_value(schema, request.prior)?,
            planned: encode_value(schema, &request.planned.value)?,
            config: encode_value(schema, request.config)?,
            private: request.planned.private.clone(),
            meta: self.meta(request.meta)?,
            identity: codec::encode_identity(schema, request.planned),
        })
    }
}

fn encode_value(schema: &Schema, value: &Value) -> EncodedValue {
    codec::encode(value, &schema.block.ty).map(Some)
}

fn config_request(schema: &Schema, config: &Value) -> Result<wire::ConfigRequest, Diagnostic> {
    let type_name = schema.name.to_string();
    let config = encode_value(schema, config)?;
    Ok(wire::ConfigRequest { type_name, config, capabilities: CAPABILITIES })
}

fn private_request(schema: &Schema, private: &[u8]) -> wire::PrivateRequest {
    wire::PrivateRequest { type_name: schema.name.to_string(), private: private.to_vec() }
}

/// Checks the result of an upgrade or move. The object must still exist, or it would be created a
/// second time.
fn check_converted(schema: &Schema, object: ResourceObject) -> Result<ResourceObject, Diagnostic> {
    if object.value.is_null() || !object.value.is_wholly_known() {
        return Err(codec::bug("lost all or part of the object while converting it"));
    }
    refuse_write_only(schema, object)
}

#[async_trait]
impl<G: Send + Sync> Provider for Client<G> {
    async fn validate_provider(&self, config: &Value) -> Reply<()> {
        let config = encode_value(&self.description.schema.provider, config)?;
        let request = wire::ValidateProviderRequest { config };
        let answer: wire::ValidateProviderResponse =
            self.call_method(Method::ValidateProviderConfig, request).await?;
        reply(answer.diagnostics, || Ok(()))
    }

    async fn validate(&self, mode: Mode, schema: &Schema, config: &Value) -> Reply<()> {
        let method = match mode {
            Mode::Managed => Method::ValidateResourceConfig,
            Mode::Data => Method::ValidateDataResourceConfig,
            Mode::Ephemeral => Method::ValidateEphemeralResourceConfig,
            Mode::Action => Method::ValidateActionConfig,
        };
        self.call_for_diagnostics(method, config_request(schema, config)?).await
    }

    async fn upgrade(&self, schema: &Schema, stored: Stored<'_>) -> Reply<ResourceObject> {
        let request = wire::UpgradeRequest {
            type_name: schema.name.to_string(),
            version: stored.schema_version,
            raw: Some(codec::raw_state(&*stored.upgradable(schema)?)),
        };
        let answer: wire::UpgradeResponse =
            self.call_method(Method::UpgradeResourceState, request).await?;
        let (object, warnings) = reply(answer.diagnostics, || {
            check_converted(schema, codec::decode(answer.state, &schema.block.ty)?.into())
        })?;
        let (identity, more) = self.upgrade_identity(schema, stored.identity).await?;
        let private = stored.private.to_vec();
        Ok((ResourceObject { value: object.value, private, identity }, [warnings, more].concat()))
    }

    async fn read(
        &self,
        schema: &Schema,
        current: &ResourceObject,
        meta: Option<&Value>,
    ) -> Reply<ResourceObject> {
        let request = wire::ReadRequest {
            type_name: schema.name.to_string(),
            state: encode_value(schema, &current.value)?,
            private: current.private.clone(),
            meta: self.meta(meta)?,
            capabilities: CAPABILITIES,
            identity: codec::encode_identity(schema, current),
        };
        let wire::ReadResponse { state, diagnostics, private, deferred, identity } =
            self.call_method(Method::ReadResource, request).await?;
        reply(diagnostics, || {
            refuse_deferral(deferred)?;
            let returned = Returned { state, private, identity };
            refuse_write_only(schema, returned.decode(schema, current.identity.as_ref())?)
        })
    }

    async fn plan(&self, schema: &Schema, request: PlanRequest<'_>) -> Reply<Planned> {
        let prior = request.prior;
        if request.proposed.is_null() && !self.description.schema.plans_destroy {
            let object =
                ResourceObject { value: Value::null(schema.block.ty.clone()), ..prior.clone() };
            return Ok((Planned { object, requires_replace: Vec::new(), legacy: false }, vec![]));
        }
        let request = wire::PlanRequest {
            type_name: schema.name.to_string(),
            prior: encode_value(schema, &prior.value)?,
            proposed: encode_value(schema, request.proposed)?,
            config: encode_value(schema, request.config)?,
            private: prior.private.clone(),
            meta: self.meta(request.meta)?,
            capabilities: CAPABILITIES,
            identity: if prior.value.is_null() {
                None
            } else {
                codec::encode_identity(schema, prior)
            },
        };
        let answer: wire::PlanResponse =
            self.call_method(Method::PlanResourceChange, request).await?;
        let wire::PlanResponse { state, private, identity, legacy, .. } = answer;
        reply(answer.diagnostics, || {
            refuse_deferral(answer.deferred)?;
            let before = if prior.value.is_null() { None } else { prior.identity.as_ref() };
            let mut object = Returned { state, private, identity }.decode(schema, before)?;
            if object.value.is_null() {
                // Keep the prior identity, so that the delete names its object.
                object.identity = before.cloned();
            }
            let requires_replace = answer.requires_replace.into_iter().map(codec::path).collect();
            Ok(Planned { object: refuse_write_only(schema, object)?, requires_replace, legacy })
        })
    }

    async fn apply(&self, schema: &Schema, request: ApplyRequest<'_>) -> Applied {
        let answer = match self.apply_request(schema, &request) {
            Ok(sent) => self.process.call(Method::ApplyResourceChange, sent).await,
            Err(error) => Err(CallError::Unsent(error)),
        };
        let wire::ApplyResponse { state, private, diagnostics, legacy, identity } = match answer {
            Ok(answer) => answer,
            Err(CallError::Unanswered(error)) => {
                return Applied { object: None, messages: error.into(), legacy: false };
            }
            Err(error) => return Applied::untouched(&request, Diagnostic::from(error).into()),
        };
        let mut messages = codec::messages(diagnostics);
        let before = request.planned.identity.as_ref();
        let object = Returned { state, private, identity }.decode(schema, before);
        let object = object.map_err(|error| messages.push(error.into())).ok().map(|object| {
            // The object exists whatever else is wrong, so it is kept, without the write-only
            // value.
            refuse_write_only(schema, object.clone()).unwrap_or_else(|error| {
                messages.push(error.into());
                ResourceObject { value: schema.block.without_write_only(&object.value), ..object }
            })
        });
        Applied { object, messages, legacy }
    }

    async fn import(&self, schema: &Schema, id: &str) -> Reply<ResourceObject> {
        self.import_object(schema, id, None).await
    }

    async fn import_by_identity(&self, schema: &Schema, identity: &Value) -> Reply<ResourceObject> {
        let (_, ty) = schema.identity.as_ref().ok_or_else(|| no_identity(schema))?;
        let identity = wire::IdentityData { data: Some(codec::encode(identity, ty)?) };
        self.import_object(schema, "", Some(identity)).await
    }

    async fn list(
        &self,
        schema: &Schema,
        arguments: &Schema,
        limit: usize,
    ) -> Result<Listing, Diagnostic> {
        list::list(&self.process, schema, arguments, limit).await
    }

    async fn plan_action(&self, schema: &Schema, config: &Value) -> Reply<()> {
        let answer: wire::PlanActionResponse =
            self.call_method(Method::PlanAction, config_request(schema, config)?).await?;
        reply(answer.diagnostics, || refuse_deferral(answer.deferred))
    }

    async fn invoke_action(
        &self,
        schema: &Schema,
        config: &Value,
        progress: Progress<'_>,
    ) -> Reply<()> {
        let mut completed = None;
        let receive = |event: wire::ActionEvent| {
            if let Some(report) = event.progress {
                progress(report.message);
            }
            if let Some(end) = event.completed {
                completed.get_or_insert_with(Vec::new).extend(end.diagnostics);
            }
        };
        let request = config_request(schema, config)?;
        let called = self.process.call_streaming(Method::InvokeAction, request, receive).await;
        called.map_err(Diagnostic::from)?;
        reply(completed.ok_or_else(|| codec::bug("did not say how the action ended"))?, || Ok(()))
    }

    async fn adopt(
        &self,
        schema: &Schema,
        from: &ProviderAddress,
        from_type: &str,
        stored: Stored<'_>,
    ) -> Reply<ResourceObject> {
        if !self.description.moves_state {
            let error =
                Diagnostic::error(format!("{from_type} cannot be moved to {}", schema.name));
            let remedy = "The provider cannot convert objects. Use `removed` and `import` blocks.";
            return Err(error.with_detail(remedy).into());
        }
        let request = wire::MoveRequest {
            from_provider: from.to_string(),
            from_type: from_type.into(),
            version: stored.schema_version,
            state: Some(codec::raw_state(stored.attributes)),
            type_name: schema.name.to_string(),
            private: stored.private.to_vec(),
            identity: stored.identity.map(codec::raw_identity),
            identity_version: stored.identity.map_or(0, |identity| identity.schema_version),
        };
        let wire::MoveResponse { state, diagnostics, private, identity } =
            self.call_method(Method::MoveResourceState, request).await?;
        reply(diagnostics, || {
            check_converted(schema, Returned { state, private, identity }.decode(schema, None)?)
        })
    }

    async fn read_data(
        &self,
        schema: &Schema,
        config: &Value,
        meta: Option<&Value>,
    ) -> Reply<Value> {
        let request = wire::ReadDataRequest {
            type_name: schema.name.to_string(),
            config: encode_value(schema, config)?,
            meta: self.meta(meta)?,
            capabilities: CAPABILITIES,
        };
        let answer: wire::ReadDataResponse =
            self.call_method(Method::ReadDataSource, request).await?;
        reply(answer.diagnostics, || {
            refuse_deferral(answer.deferred)?;
            codec::decode(answer.state, &schema.block.ty)
        })
    }

    async fn open_ephemeral(&self, schema: &Schema, config: &Value) -> Reply<Opened> {
        let answer: wire::OpenResponse = self
            .call_method(Method::OpenEphemeralResource, config_request(schema, config)?)
            .await?;
        reply(answer.diagnostics, || {
            refuse_deferral(answer.deferred)?;
            Ok(Opened {
                value: codec::decode(answer.result, &schema.block.ty)?,
                private: answer.private,
                renew_at: codec::timestamp(answer.renew_at),
            })
        })
    }

    async fn renew_ephemeral(
        &self,
        schema: &Schema,
        private: &[u8],
    ) -> Reply<(Vec<u8>, Option<jiff::Timestamp>)> {
        let answer: wire::RenewResponse = self
            .call_method(Method::RenewEphemeralResource, private_request(schema, private))
            .await?;
        reply(answer.diagnostics, || Ok((answer.private, codec::timestamp(answer.renew_at))))
    }

    async fn close_ephemeral(&self, schema: &Schema, private: &[u8]) -> Reply<()> {
        self.call_for_diagnostics(Method::CloseEphemeralResource, private_request(schema, private))
            .await
    }

    async fn call(&self, function: &str, arguments: &[Value]) -> Result<Value, FunctionCallError> {
        let signature = self.description.schema.functions.get(function);
        let signature =
            signature.ok_or_else(|| FunctionCallError::NoSuchFunction(function.to_owned()))?;
        let parameter = |at: usize| signature.parameters.get(at).or(signature.variadic.as_ref());
        let mut request = wire::FunctionRequest { name: function.into(), arguments: Vec::new() };
        for (position, argument) in arguments.iter().enumerate() {
            let parameter = parameter(position).ok_or(FunctionCallError::TooManyArguments)?;
            if !parameter.allow_unknown && !argument.is_wholly_known() {
                return Ok(Value::unknown(signature.returns.clone()));
            }
            let encoded = codec::encode(argument, &parameter.ty)?;
            request.arguments.push(encoded);
        }
        let answer: wire::FunctionResponse =
            self.call_method(Method::CallFunction, request).await?;
        let Some(error) = answer.error else {
            return Ok(codec::decode(answer.result, &signature.returns)?);
        };
        Err(match error.argument.and_then(|position| parameter(position.try_into().ok()?)) {
            Some(parameter) => FunctionCallError::InvalidArgument {
                parameter: parameter.name.to_string(),
                message: error.text,
            },
            None => FunctionCallError::Failed { message: error.text },
        })
    }
}
