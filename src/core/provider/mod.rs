//! One trait over the built-in providers and the plugins, and the pool of the plugins' processes.

mod builtin;
mod catalog;
mod confine;
pub mod contract;
#[cfg(test)]
mod fixtures;
mod listing;
mod plugin;
mod pool;
mod schema;
mod stored;
mod throttling;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

pub use builtin::{BuiltinFunctionError, expression_text};
pub use catalog::{Behaviour, Repeatability};
pub use confine::{Confinement, ProviderPattern, landlock_available};
pub use listing::{Listed, Listing};
pub use plugin::Deadlines;
pub use pool::{
    CallGate, Pool, PoolObserver, PoolOptions, RestartReason, SharedReader, StackOptions,
    StackProviders,
};
pub use schema::{Attribute, Block, NestedBlock, Nesting, ProviderSchema, Schema};

use crate::address::{Mode, ProviderAddress, ProviderConfigAddress};
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::state::{Attributes, Identity};
use crate::value::{Path, Value};

/// An error or warning from a provider, and the attribute that it concerns.
#[derive(Clone, Debug)]
pub struct ProviderMessage {
    pub diagnostic: Diagnostic,
    pub path: Path,
}

impl ProviderMessage {
    fn at(attribute: &str, diagnostic: Diagnostic) -> Self {
        Self { diagnostic, path: Path::attribute(attribute) }
    }
}

impl From<Diagnostic> for ProviderMessage {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostic, path: Path::default() }
    }
}

impl From<Diagnostic> for Vec<ProviderMessage> {
    fn from(diagnostic: Diagnostic) -> Self {
        vec![diagnostic.into()]
    }
}

impl From<ProviderMessage> for Vec<ProviderMessage> {
    fn from(message: ProviderMessage) -> Self {
        vec![message]
    }
}

/// A call's answer and warnings, or its errors and warnings.
pub type Reply<T> = Result<(T, Vec<ProviderMessage>), Vec<ProviderMessage>>;

/// Why a call of a provider's function gave no value.
#[derive(Debug, thiserror::Error)]
pub enum FunctionCallError {
    #[error("the provider has no function {0}")]
    NoSuchFunction(String),
    #[error("there are too many arguments")]
    TooManyArguments,
    /// The plugin has rejected one argument.
    #[error("argument \"{parameter}\": {message}")]
    InvalidArgument { parameter: String, message: String },
    /// The plugin has reported an error that names no argument.
    #[error("{message}")]
    Failed { message: String },
    /// The plugin did not answer, or a value could not be encoded or decoded.
    #[error(transparent)]
    Protocol(#[from] Diagnostic),
    #[error(transparent)]
    Builtin(#[from] BuiltinFunctionError),
}

/// A resource's object as its provider describes it. The value is null if the object does not
/// exist.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceObject {
    pub value: Value,
    pub private: Vec<u8>,
    pub identity: Option<Identity>,
}

impl From<Value> for ResourceObject {
    fn from(value: Value) -> Self {
        Self { value, private: Vec::new(), identity: None }
    }
}

pub struct PlanRequest<'a> {
    pub prior: &'a ResourceObject,
    pub proposed: &'a Value,
    pub config: &'a Value,
    pub meta: Option<&'a Value>,
}

pub struct Planned {
    pub object: ResourceObject,
    pub requires_replace: Vec<Path>,
    /// Whether the provider uses the legacy type system, which exempts it from the consistency
    /// checks.
    pub legacy: bool,
}

pub struct ApplyRequest<'a> {
    pub prior: &'a Value,
    pub planned: &'a ResourceObject,
    pub config: &'a Value,
    pub meta: Option<&'a Value>,
}

/// The result of an apply. A failed apply may still leave an object.
pub struct Applied {
    /// `None` if the provider gave no readable answer, so that the outcome is unknown.
    pub object: Option<ResourceObject>,
    pub messages: Vec<ProviderMessage>,
    pub legacy: bool,
}

impl Applied {
    /// An apply that failed before it changed anything.
    fn untouched(request: &ApplyRequest<'_>, messages: Vec<ProviderMessage>) -> Self {
        let object =
            ResourceObject { value: request.prior.unmarked_deep(), ..request.planned.clone() };
        Self { object: Some(object), messages, legacy: false }
    }
}

/// An object as the state holds it.
pub struct Stored<'a> {
    pub schema_version: u64,
    pub attributes: &'a Attributes,
    pub private: &'a [u8],
    pub identity: Option<&'a Identity>,
}

/// An ephemeral resource that has been opened.
pub struct Opened {
    pub value: Value,
    pub private: Vec<u8>,
    pub renew_at: Option<jiff::Timestamp>,
}

/// The calls of the provider protocol. Marks on arguments are ignored, and results carry no marks.
#[async_trait]
pub trait Provider: Send + Sync {
    async fn validate_provider(&self, config: &Value) -> Reply<()>;

    async fn validate(&self, mode: Mode, schema: &Schema, config: &Value) -> Reply<()>;

    /// Brings a stored object, and its identity, up to the current schema.
    async fn upgrade(&self, schema: &Schema, stored: Stored<'_>) -> Reply<ResourceObject>;

    async fn read(
        &self,
        schema: &Schema,
        current: &ResourceObject,
        meta: Option<&Value>,
    ) -> Reply<ResourceObject>;

    async fn plan(&self, schema: &Schema, request: PlanRequest<'_>) -> Reply<Planned>;

    async fn apply(&self, schema: &Schema, request: ApplyRequest<'_>) -> Applied;

    /// Imports the object that `id` names. The result is incomplete until it has been read.
    async fn import(&self, schema: &Schema, id: &str) -> Reply<ResourceObject>;

    /// As [`Provider::import`], for the object that has this identity.
    async fn import_by_identity(
        &self,
        schema: &Schema,
        _identity: &Value,
    ) -> Reply<ResourceObject> {
        Err(no_identity(schema).into())
    }

    /// At most `limit` of the objects of this type that exist. `arguments` is the list's schema.
    async fn list(
        &self,
        schema: &Schema,
        _arguments: &Schema,
        _limit: usize,
    ) -> Result<Listing, Diagnostic> {
        Err(Diagnostic::error(format!("the provider cannot list {}", schema.name)))
    }

    /// Lets the provider refuse an action or warn about it. The call has no side effects.
    async fn plan_action(&self, schema: &Schema, _config: &Value) -> Reply<()> {
        Err(no_action(schema).into())
    }

    async fn invoke_action(&self, schema: &Schema, _config: &Value, _: Progress<'_>) -> Reply<()> {
        Err(no_action(schema).into())
    }

    /// Converts an object of another type, for a `moved` block.
    async fn adopt(
        &self,
        schema: &Schema,
        from: &ProviderAddress,
        from_type: &str,
        stored: Stored<'_>,
    ) -> Reply<ResourceObject>;

    async fn read_data(
        &self,
        schema: &Schema,
        config: &Value,
        meta: Option<&Value>,
    ) -> Reply<Value>;

    /// As [`Provider::read_data`]. Only `terraform_remote_state` has a use for `cipher`.
    async fn read_encrypted_data(
        &self,
        schema: &Schema,
        config: &Value,
        meta: Option<&Value>,
        _cipher: crate::state::encryption::Cipher,
    ) -> Reply<Value> {
        self.read_data(schema, config, meta).await
    }

    async fn open_ephemeral(&self, schema: &Schema, config: &Value) -> Reply<Opened>;

    /// Returns the new private data, and the time at which to renew next.
    async fn renew_ephemeral(
        &self,
        schema: &Schema,
        private: &[u8],
    ) -> Reply<(Vec<u8>, Option<jiff::Timestamp>)>;

    async fn close_ephemeral(&self, schema: &Schema, private: &[u8]) -> Reply<()>;

    async fn call(&self, function: &str, arguments: &[Value]) -> Result<Value, FunctionCallError>;
}

/// A callback for the progress messages of a running action.
pub type Progress<'a> = &'a (dyn Fn(String) + Sync);

pub fn no_identity(schema: &Schema) -> Diagnostic {
    Diagnostic::error(format!("{} cannot be imported by identity", schema.name))
        .with_detail("Its provider gives it none. Use `id`.")
}

fn no_action(schema: &Schema) -> Diagnostic {
    Diagnostic::error(format!("the provider has no action type \"{}\"", schema.name))
}

/// A provider whose process is kept running while the lease is held. The engine holds a lease for
/// each operation.
pub type Lease = Arc<dyn Provider>;

/// The providers of one stack.
#[async_trait]
pub trait Providers: Send + Sync {
    async fn schema(&self, provider: &ProviderAddress) -> Result<Arc<ProviderSchema>, Diagnostic>;

    /// Any process of the provider, configured or not. That suffices for validation and functions.
    async fn any(&self, provider: &ProviderAddress) -> Result<Lease, Diagnostic>;

    /// A process that is configured with `config`, which is started if there is none. Only the call
    /// that configures the process returns warnings.
    async fn configured(&self, address: &ProviderConfigAddress, config: &Value) -> Reply<Lease>;

    /// Ends the processes of `address` once their calls finish, so that the next lease gets a new
    /// process.
    fn retire(&self, address: &ProviderConfigAddress);

    fn behaviour(&self, _provider: &ProviderAddress) -> &'static Behaviour {
        Behaviour::unknown()
    }

    /// A reader whose process serves all the stacks that run this provider with the same settings.
    /// `None` if there is no other such stack.
    fn shared_reader(
        &self,
        _address: &ProviderConfigAddress,
        _config: &Value,
    ) -> Option<Arc<SharedReader>> {
        None
    }

    /// Ends the stack's own process for `address`, since a shared process serves its checks.
    fn release(&self, _address: &ProviderConfigAddress) {}

    /// Counts and paces the calls that reach the services behind the plugins.
    fn call_gate(&self) -> Option<&dyn CallGate> {
        None
    }

    /// Asks every running call to end early.
    async fn stop(&self);

    /// The same providers with separate processes. `None` if these providers have no processes.
    fn separate(&self) -> Option<Arc<dyn Providers>> {
        None
    }

    /// The restrictions on this stack's processes, including its provisioners.
    fn confinement(&self) -> Option<&Confinement> {
        None
    }
}

/// An installed plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plugin {
    pub version: String,
    /// An absolute path.
    pub executable: PathBuf,
}

/// What a stack's providers are started with.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// The stack's root directory, as an absolute path.
    pub root: PathBuf,
    pub env: Environment,
    pub plugins: BTreeMap<ProviderAddress, Plugin>,
    /// How `terraform_remote_state` reads the settings of a backend's host.
    pub host_reader: crate::backend::HostReader,
}
