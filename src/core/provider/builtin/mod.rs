//! The providers that need no plugin: `terraform` and `undrift`.

mod data;
mod file;
mod remote_state;
mod tfvars;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
pub use tfvars::{BuiltinFunctionError, expression_text};

use super::{
    Applied, ApplyRequest, Attribute, Block, Confinement, FunctionCallError, Launch, Opened,
    PlanRequest, Planned, Provider, ProviderMessage, ProviderSchema, Reply, ResourceObject, Schema,
    Stored,
};
use crate::address::{Mode, ProviderAddress};
use crate::backend::{HostReader, Surroundings};
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::state::Attributes;
use crate::state::encryption::Cipher;
use crate::value::{Path, PathStep, Type, Value, json};

/// Serves both built-in providers, whose type names do not overlap.
pub struct Builtin {
    root: PathBuf,
    env: Environment,
    host_reader: HostReader,
    confinement: Option<Arc<Confinement>>,
}

pub fn schema(provider: &ProviderAddress) -> Result<Arc<ProviderSchema>, Diagnostic> {
    fn schema_with_types(types: Vec<(Mode, &'static str, Block)>) -> ProviderSchema {
        let mut schema = ProviderSchema::new(Block::of([]));
        for (mode, name, block) in types {
            schema.add(mode, name.into(), move || Ok(Schema::new(name, block)));
        }
        schema
    }
    static TERRAFORM: LazyLock<Arc<ProviderSchema>> = LazyLock::new(|| {
        let mut schema = schema_with_types(vec![
            (Mode::Managed, data::TYPE, data::block()),
            (Mode::Data, remote_state::TYPE, remote_state::block()),
        ]);
        schema.functions = tfvars::signatures();
        Arc::new(schema)
    });
    static UNDRIFT: LazyLock<Arc<ProviderSchema>> = LazyLock::new(|| {
        Arc::new(schema_with_types(vec![(Mode::Managed, file::TYPE, file::block())]))
    });

    match (&*provider.host, &*provider.name) {
        ("terraform.io", "terraform") => Ok(TERRAFORM.clone()),
        ("undrift.dev", "undrift") => Ok(UNDRIFT.clone()),
        _ => Err(Diagnostic::error(format!("there is no built-in provider {provider}"))),
    }
}

impl Builtin {
    pub fn new(launch: &Launch, confinement: Option<Arc<Confinement>>) -> Self {
        Self {
            root: launch.root.clone(),
            env: launch.env.clone(),
            host_reader: launch.host_reader,
            confinement,
        }
    }

    /// The settings for reading another state. The read happens in this unconfined process, so the
    /// backend has to enforce the stack's restrictions.
    fn surroundings(&self) -> Surroundings {
        let confinement = self.confinement.as_deref();
        Surroundings {
            cluster: confinement.and_then(|it| it.cluster.clone()),
            confined_to: confinement.map(|it| [&it.writable[..], &it.readable].concat()),
            shared_env: confinement.map(|it| it.shared_env.clone()).unwrap_or_default(),
            host_reader: self.host_reader,
            // Reading keeps no journal, so that directory is never touched.
            ..Surroundings::new(self.root.clone(), self.env.clone(), self.root.clone())
        }
    }

    /// Runs a file operation on a blocking thread, so that it does not stall other stacks.
    async fn run_file_operation(
        &self,
        operation: FileOperation,
        value: &Value,
    ) -> Result<Value, ProviderMessage> {
        let root = self.root.clone();
        let value = value.unmarked_deep();
        let confinement = self.confinement.clone();
        let done = tokio::task::spawn_blocking(move || {
            let run = || match operation {
                FileOperation::Read => file::read(&root, &value),
                FileOperation::Write => file::write(&root, &value),
                FileOperation::Delete => file::delete(&root, &value),
            };
            let Some(confinement) = confinement else { return run() };
            let path = file::locate(&root, &value)?;
            let confined = match operation {
                FileOperation::Read => confinement.reading_file(&path, run),
                FileOperation::Write | FileOperation::Delete => confinement.with_file(&path, run),
            };
            confined.map_err(|error| file::failure("use", error))?
        });
        let done = done.await;
        done.map_err(|_| Diagnostic::error("the work on the file was interrupted"))?
    }
}

#[derive(Clone, Copy)]
enum FileOperation {
    Read,
    Write,
    Delete,
}

#[async_trait]
impl Provider for Builtin {
    async fn validate_provider(&self, _: &Value) -> Reply<()> {
        without_warnings(())
    }

    async fn validate(&self, _: Mode, schema: &Schema, config: &Value) -> Reply<()> {
        for (name, attribute) in &schema.block.attributes {
            let given = config.get(name).is_some_and(|value| !value.is_null());
            if given && attribute.computed && !attribute.optional {
                return Err(invalid(name, "is computed, and cannot be set").into());
            }
        }
        match &*schema.name {
            file::TYPE => file::validate(config)?,
            remote_state::TYPE => remote_state::validate(config)?,
            _ => {}
        }
        without_warnings(())
    }

    async fn upgrade(&self, schema: &Schema, stored: Stored<'_>) -> Reply<ResourceObject> {
        let value = decode(&*stored.upgradable(schema)?, &schema.block.ty)?;
        without_warnings(value.into())
    }

    async fn read(
        &self,
        schema: &Schema,
        current: &ResourceObject,
        _: Option<&Value>,
    ) -> Reply<ResourceObject> {
        without_warnings(ResourceObject::from(match &*schema.name {
            file::TYPE => self.run_file_operation(FileOperation::Read, &current.value).await?,
            _ => current.value.unmarked_deep(),
        }))
    }

    async fn plan(&self, schema: &Schema, request: PlanRequest<'_>) -> Reply<Planned> {
        let prior = request.prior.value.unmarked_deep();
        let proposed = request.proposed.unmarked_deep();
        let (planned, key) = match &*schema.name {
            _ if proposed.is_null() => (proposed, None),
            file::TYPE => (file::plan(&prior, &request.config.unmarked_deep())?, Some(file::KEY)),
            _ => (data::plan(&prior, &proposed), Some(data::KEY)),
        };
        let changed = key.filter(|key| !prior.is_null() && prior.get(key) != planned.get(key));
        let requires_replace = changed.into_iter().map(Path::attribute).collect();
        without_warnings(Planned { object: planned.into(), requires_replace, legacy: false })
    }

    async fn apply(&self, schema: &Schema, request: ApplyRequest<'_>) -> Applied {
        let planned = &request.planned.value;
        let done = match &*schema.name {
            file::TYPE if planned.is_null() => {
                self.run_file_operation(FileOperation::Delete, request.prior).await
            }
            file::TYPE => self.run_file_operation(FileOperation::Write, planned).await,
            _ => Ok(data::apply(&planned.unmarked_deep())),
        };
        match done {
            Ok(value) => {
                Applied { object: Some(value.into()), messages: Vec::new(), legacy: false }
            }
            Err(message) => Applied::untouched(&request, message.into()),
        }
    }

    async fn import(&self, schema: &Schema, id: &str) -> Reply<ResourceObject> {
        let named_by = if &*schema.name == file::TYPE { file::KEY } else { "id" };
        without_warnings(with(&schema.block.empty_value(), named_by, id.into()).into())
    }

    async fn adopt(
        &self,
        schema: &Schema,
        _: &ProviderAddress,
        from_type: &str,
        stored: Stored<'_>,
    ) -> Reply<ResourceObject> {
        match (from_type, &*schema.name) {
            ("null_resource", data::TYPE) => {
                without_warnings(data::adopt(stored.attributes)?.into())
            }
            (from, to) => Err(Diagnostic::error(format!("{from} cannot be moved to {to}")).into()),
        }
    }

    async fn read_data(&self, schema: &Schema, config: &Value, _: Option<&Value>) -> Reply<Value> {
        self.read_encrypted_data(schema, config, None, Cipher::default()).await
    }

    async fn read_encrypted_data(
        &self,
        _: &Schema,
        config: &Value,
        _: Option<&Value>,
        cipher: Cipher,
    ) -> Reply<Value> {
        without_warnings(
            remote_state::read(&self.surroundings(), &config.unmarked_deep(), cipher).await?,
        )
    }

    async fn open_ephemeral(&self, schema: &Schema, _: &Value) -> Reply<Opened> {
        not_ephemeral(schema)
    }

    async fn renew_ephemeral(
        &self,
        schema: &Schema,
        _: &[u8],
    ) -> Reply<(Vec<u8>, Option<jiff::Timestamp>)> {
        not_ephemeral(schema)
    }

    async fn close_ephemeral(&self, schema: &Schema, _: &[u8]) -> Reply<()> {
        not_ephemeral(schema)
    }

    async fn call(&self, function: &str, arguments: &[Value]) -> Result<Value, FunctionCallError> {
        Ok(tfvars::call(function, arguments)?)
    }
}

fn without_warnings<T>(answer: T) -> Reply<T> {
    Ok((answer, Vec::new()))
}

fn not_ephemeral<T>(schema: &Schema) -> Reply<T> {
    Err(Diagnostic::error(format!("{} is not an ephemeral resource type", schema.name)).into())
}

fn invalid(attribute: &str, problem: &str) -> ProviderMessage {
    ProviderMessage::at(attribute, Diagnostic::error(format!("\"{attribute}\" {problem}")))
}

fn decode(attributes: &Attributes, ty: &Type) -> Result<Value, Diagnostic> {
    let unreadable = || Diagnostic::error("the stored object does not fit its type");
    let Attributes::Json(raw) = attributes else {
        return Err(unreadable().with_detail("It is in the format from before Terraform 0.12."));
    };
    let parsed = json::parse(raw.get()).ok_or_else(unreadable)?;
    json::decode(&parsed, ty).map_err(|error| unreadable().with_detail(error))
}

/// An attribute of an object; null if there is no object.
fn get(object: &Value, name: &str) -> Value {
    object.get(name).cloned().unwrap_or(Value::null(Type::Dynamic))
}

/// `object` with another value for one attribute.
fn with(object: &Value, name: &str, value: Value) -> Value {
    let step = PathStep::Attribute(name.into());
    object.map_parts(|here, old| if here == step { value.clone() } else { old.clone() })
}

fn required(ty: Type) -> Attribute {
    Attribute { required: true, ..Attribute::of(ty) }
}

fn optional(ty: Type) -> Attribute {
    Attribute { optional: true, ..Attribute::of(ty) }
}

fn computed(ty: Type) -> Attribute {
    Attribute { computed: true, ..Attribute::of(ty) }
}

#[cfg(test)]
mod tests;
