//! A cloud, a backend and a record store in memory, which can fail or crash at any write.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::fault::Fault;
use super::oracle::{Operation, Oracle, Thing};
use crate::address::{Mode, ProviderAddress, ProviderConfigAddress};
use crate::backend::{Backend, BackendError, Holder, LockInfo};
use crate::diagnostic::Diagnostic;
use crate::engine::Engine;
use crate::provider::{
    Applied, ApplyRequest, Attribute, Block, FunctionCallError, Lease, Opened, PlanRequest,
    Planned, Provider, ProviderSchema, Providers, Reply, ResourceObject, Schema, Stored,
};
use crate::reconcile::{RecordStore, RecordStoreError};
use crate::stack::Approvals;
use crate::state::Attributes;
use crate::value::{Path, Type, Value, json};

#[derive(Clone, Default)]
pub struct Remotes {
    pub things: BTreeMap<String, Thing>,
    pub made: usize,
    /// What the data source answers.
    pub code: String,
    pub state: Option<Vec<u8>>,
    pub lock: Option<LockInfo>,
    /// As with `http`: the backend cannot be asked for its holder, and unlocks for any id.
    pub is_lax: bool,
    pub record: Option<Vec<u8>>,
    pub remote_is_down: bool,
    /// The stack's field `approvals`.
    pub approvals: Approvals,
    /// Engines by the text of their configuration. Loading is not under test, and would take most
    /// of the time.
    pub engines: BTreeMap<String, Arc<Engine>>,
    /// The fault to inject, after this many more writes.
    pub fault: Option<(usize, Fault)>,
    pub stop: CancellationToken,
    pub crashed: CancellationToken,
    pub oracle: Oracle,
}

#[derive(Clone, Default)]
pub struct World(Arc<Mutex<Remotes>>);

impl World {
    pub fn get(&self) -> MutexGuard<'_, Remotes> {
        self.0.lock().unwrap()
    }

    /// Performs a write, subject to the injected fault. The error says whether the write took
    /// effect.
    async fn write<T>(&self, effect: impl FnOnce(&mut Remotes) -> T) -> Result<T, bool> {
        if let Some(result) = self.try_write(effect) {
            return result;
        }
        std::future::pending().await
    }

    /// Returns `None` once the process has crashed.
    fn try_write<T>(&self, effect: impl FnOnce(&mut Remotes) -> T) -> Option<Result<T, bool>> {
        let remotes = &mut *self.get();
        if remotes.crashed.is_cancelled() {
            return None;
        }
        let fault = remotes.fault.take_if(|(writes, _)| *writes == 0).map(|(_, fault)| fault);
        remotes.fault.iter_mut().for_each(|(writes, _)| *writes -= 1);
        remotes.oracle.fault = fault;
        match fault {
            Some(Fault::Refusal) => return Some(Err(false)),
            Some(Fault::Stop) => remotes.stop.cancel(),
            Some(Fault::CrashBefore | Fault::CrashAfter) => remotes.crashed.cancel(),
            Some(Fault::LostAnswer) | None => {}
        }
        if fault == Some(Fault::CrashBefore) {
            return None;
        }
        let result = effect(remotes);
        match fault {
            Some(Fault::CrashAfter) => None,
            Some(Fault::LostAnswer) => Some(Err(true)),
            _ => Some(Ok(result)),
        }
    }
}

fn unavailable(_: bool) -> BackendError {
    BackendError::Unavailable { action: "write".into(), problem: "no answer".into() }
}

#[async_trait]
impl Backend for World {
    fn identity(&self) -> String {
        "memory".into()
    }

    async fn read(&self) -> Result<Option<Vec<u8>>, BackendError> {
        Ok(self.get().state.clone())
    }

    async fn write(&self, bytes: &[u8], lock: Option<&str>) -> Result<(), BackendError> {
        let store = |remotes: &mut Remotes| {
            let holder = remotes.lock.as_ref().map(|info| info.id.as_str());
            assert_eq!(holder, lock, "the state was written without its lock");
            remotes.state = Some(bytes.to_vec());
        };
        World::write(self, store).await.map_err(unavailable)
    }

    async fn holder(&self) -> Result<Holder, BackendError> {
        let remotes = self.get();
        Ok(match &remotes.lock {
            _ if remotes.is_lax => Holder::Unknown,
            Some(info) => Holder::Somebody(Some(Box::new(info.clone()))),
            None => Holder::Nobody,
        })
    }

    async fn holds(&self, id: &str) -> Result<bool, BackendError> {
        Ok(self.get().lock.as_ref().is_some_and(|info| info.id == id))
    }

    async fn lock(&self, info: &LockInfo) -> Result<(), BackendError> {
        let take = |remotes: &mut Remotes| match &remotes.lock {
            Some(holder) => Err(BackendError::Locked(Some(Box::new(holder.clone())))),
            None => {
                remotes.lock = Some(info.clone());
                Ok(())
            }
        };
        World::write(self, take).await.map_err(unavailable)?
    }

    async fn unlock(&self, id: &str) -> Result<bool, BackendError> {
        let release = |remotes: &mut Remotes| {
            let ended = remotes.lock.take_if(|info| remotes.is_lax || info.id == id);
            assert!(ended.as_ref().is_none_or(|it| it.id == id), "someone else's lock was ended");
            ended.is_some() || remotes.is_lax
        };
        World::write(self, release).await.map_err(unavailable)
    }

    async fn workspaces(&self) -> Result<Vec<String>, BackendError> {
        Ok(Vec::new())
    }

    async fn delete(&self, _: &str) -> Result<(), BackendError> {
        unreachable!()
    }
}

#[async_trait]
impl RecordStore for World {
    async fn load(&self, _: &str) -> Result<Option<Vec<u8>>, RecordStoreError> {
        Ok(self.get().record.clone())
    }

    async fn save(&self, _: &str, bytes: Vec<u8>) -> Result<(), RecordStoreError> {
        let saved = self.write(|remotes| remotes.record = Some(bytes)).await;
        saved.map_err(|_| RecordStoreError::Service("no answer".into()))
    }
}

#[async_trait]
impl Providers for World {
    async fn schema(&self, _: &ProviderAddress) -> Result<Arc<ProviderSchema>, Diagnostic> {
        static SCHEMA: LazyLock<Arc<ProviderSchema>> = LazyLock::new(|| {
            let required = || Attribute { required: true, ..Attribute::of(Type::String) };
            let computed = || Attribute { computed: true, ..Attribute::of(Type::String) };
            let thing = Block::of([
                ("id", computed()),
                ("name", required()),
                ("value", required()),
                ("tags", computed()),
                ("tags_all", computed()),
            ]);
            let code = Block::of([("value", computed())]);
            let mut schema =
                ProviderSchema::new(Block::of([("account", required()), ("tag", required())]));
            schema.add(Mode::Managed, "m_thing".into(), || Ok(Schema::new("m_thing", thing)));
            schema.add(Mode::Data, "m_code".into(), || Ok(Schema::new("m_code", code)));
            Arc::new(schema)
        });
        Ok(SCHEMA.clone())
    }

    async fn any(&self, _: &ProviderAddress) -> Result<Lease, Diagnostic> {
        Ok(Arc::new(Account { world: self.clone(), name: String::new(), tag: String::new() }))
    }

    async fn configured(&self, _: &ProviderConfigAddress, config: &Value) -> Reply<Lease> {
        let name = text(config, "account");
        let tag = text(config, "tag");
        Ok((Arc::new(Account { world: self.clone(), name, tag }), Vec::new()))
    }

    fn retire(&self, _: &ProviderConfigAddress) {}

    async fn stop(&self) {}
}

/// The provider, which sees only the things of one account.
struct Account {
    world: World,
    name: String,
    tag: String,
}

fn text(object: &Value, name: &str) -> String {
    object.get(name).and_then(Value::as_str).unwrap_or_default().to_owned()
}

impl Account {
    /// As with AWS, `tags` is `tags_all` less the provider's default.
    fn object(&self, id: Value, name: Value, value: Value, tag: &str) -> Value {
        let is_default = name.as_str() != Some("c") || tag == self.tag;
        let own_tag = if is_default { "" } else { tag };
        let tags = [("tags", own_tag.into()), ("tags_all", tag.into())];
        Value::object([("id", id), ("name", name), ("value", value)].into_iter().chain(tags))
    }

    fn value_of(&self, id: &str, thing: &Thing) -> Value {
        self.object(id.into(), thing.name.as_str().into(), thing.value.as_str().into(), &thing.tag)
    }
}

#[async_trait]
impl Provider for Account {
    async fn validate_provider(&self, _: &Value) -> Reply<()> {
        Ok(((), Vec::new()))
    }

    async fn validate(&self, _: Mode, _: &Schema, _: &Value) -> Reply<()> {
        Ok(((), Vec::new()))
    }

    async fn upgrade(&self, schema: &Schema, stored: Stored<'_>) -> Reply<ResourceObject> {
        let Attributes::Json(raw) = stored.attributes else { unreachable!() };
        let value = json::decode(&json::parse(raw.get()).unwrap(), &schema.block.ty).unwrap();
        Ok((value.into(), Vec::new()))
    }

    async fn read(
        &self,
        schema: &Schema,
        current: &ResourceObject,
        _: Option<&Value>,
    ) -> Reply<ResourceObject> {
        let id = text(&current.value, "id");
        let found = match self.world.get().things.get(&id) {
            Some(thing) if thing.account == self.name => self.value_of(&id, thing),
            _ => Value::null(schema.block.ty.clone()),
        };
        Ok((found.into(), Vec::new()))
    }

    async fn plan(&self, _: &Schema, request: PlanRequest<'_>) -> Reply<Planned> {
        let prior = &request.prior.value;
        let proposed = |name| request.proposed.get(name).unwrap().unmarked();
        let id = prior.get("id").cloned().unwrap_or(Value::unknown(Type::String));
        let is_renamed = prior.get("name").is_some_and(|name| *name != proposed("name"));
        let is_c = proposed("name").as_str() == Some("c");
        let tag = if is_c { self.tag.clone() } else { text(prior, "tags_all") };
        let planned = Planned {
            object: self.object(id, proposed("name"), proposed("value"), &tag).into(),
            requires_replace: is_renamed.then(|| Path::attribute("name")).into_iter().collect(),
            legacy: false,
        };
        Ok((planned, Vec::new()))
    }

    async fn apply(&self, _: &Schema, request: ApplyRequest<'_>) -> Applied {
        let planned = &request.planned.value;
        let thing = (!planned.is_null()).then(|| Thing {
            account: self.name.clone(),
            name: text(planned, "name"),
            value: text(planned, "value"),
            tag: text(planned, "tags_all"),
        });
        let operate = |remotes: &mut Remotes| {
            let is_ours = remotes.lock.as_ref().is_some_and(|info| info.info.contains("undrift"));
            assert!(is_ours, "an object was changed without the lock");
            let mut id = text(request.prior, "id");
            if id.is_empty() {
                remotes.made += 1;
                id = format!("id{}", remotes.made);
            }
            let operation = Operation { id: &id, account: &self.name, after: thing.as_ref() };
            remotes.oracle.judge(&operation, &remotes.things);
            let result = thing.as_ref().map_or(planned.clone(), |thing| self.value_of(&id, thing));
            remotes.things.remove(&id);
            remotes.things.extend(thing.map(|thing| (id, thing)));
            result
        };
        let error = || vec![Diagnostic::error("the cloud did not answer").into()];
        let (object, messages) = match self.world.write(operate).await {
            Ok(result) => (Some(result.into()), Vec::new()),
            Err(false) => (Some(request.prior.clone().into()), error()),
            Err(true) => (None, error()),
        };
        Applied { object, messages, legacy: false }
    }

    async fn read_data(&self, _: &Schema, _: &Value, _: Option<&Value>) -> Reply<Value> {
        Ok((Value::object([("value", Value::string(&self.world.get().code))]), Vec::new()))
    }

    async fn import(&self, _: &Schema, _: &str) -> Reply<ResourceObject> {
        unreachable!()
    }

    async fn adopt(
        &self,
        _: &Schema,
        _: &ProviderAddress,
        _: &str,
        _: Stored<'_>,
    ) -> Reply<ResourceObject> {
        unreachable!()
    }

    async fn open_ephemeral(&self, _: &Schema, _: &Value) -> Reply<Opened> {
        unreachable!()
    }

    async fn renew_ephemeral(
        &self,
        _: &Schema,
        _: &[u8],
    ) -> Reply<(Vec<u8>, Option<jiff::Timestamp>)> {
        unreachable!()
    }

    async fn close_ephemeral(&self, _: &Schema, _: &[u8]) -> Reply<()> {
        unreachable!()
    }

    async fn call(&self, _: &str, _: &[Value]) -> Result<Value, FunctionCallError> {
        unreachable!()
    }
}
