//! One stack's share of the pool.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::time::Instant;

use super::meter::Running;
use super::program::Program;
use super::table::{Origin, Role, Wanted};
use super::{Hold, Shared};
use crate::address::{ProviderAddress, ProviderConfigAddress};
use crate::diagnostic::Diagnostic;
use crate::provider::builtin::{self, Builtin};
use crate::provider::plugin::{Client, Description, ExecutableId, Process};
use crate::provider::{Confinement, Launch, Lease, ProviderSchema, Providers, Reply};
use crate::sync::lock;
use crate::value::Value;

/// Whose turn it is to start a process: for one configuration, or for none.
type Starter = (ProviderAddress, Option<ProviderConfigAddress>);

/// Dropping it ends its processes, each once its last lease is gone.
pub struct StackProviders {
    pool: Arc<Shared>,
    number: u64,
    launch: Launch,
    confinement: Option<Arc<Confinement>>,
    builtin: Lease,
    /// Keeps the schemas of its providers in memory.
    programs: Mutex<BTreeMap<ProviderAddress, Arc<Program>>>,
    turns: Mutex<BTreeMap<Starter, Arc<tokio::sync::Mutex<()>>>>,
    running: Running,
}

/// What a process of one provider would be started from now.
struct Source {
    origin: Origin,
    description: Arc<Description>,
}

impl StackProviders {
    pub(super) fn new(
        pool: Arc<Shared>,
        launch: Launch,
        confinement: Option<Arc<Confinement>>,
    ) -> Self {
        let number = pool.table().next_number();
        Self {
            pool,
            number,
            builtin: Arc::new(Builtin::new(&launch, confinement.clone())),
            launch,
            confinement,
            programs: Mutex::default(),
            turns: Mutex::default(),
            running: Running::new(),
        }
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    /// Says that a cycle is over, and when the next is due.
    pub fn rest(&self, next_needed: Instant) {
        self.pool.table().rest(self.number, next_needed);
        self.pool.room.notify_waiters();
    }

    /// Ends its processes, even those in use, and waits until they are gone. A later lease starts a
    /// new one.
    pub async fn close(&self) {
        self.pool.table().retire_all(self.number).iter().for_each(|process| process.end());
        self.running.all_gone().await;
    }

    fn executable(&self, provider: &ProviderAddress) -> Result<&Path, Diagnostic> {
        self.confinement().map_or(Ok(()), |confinement| confinement.admit(provider))?;
        let plugin = self.launch.plugins.get(provider).ok_or_else(|| not_installed(provider))?;
        Ok(&plugin.executable)
    }

    async fn source(&self, provider: &ProviderAddress) -> Result<Source, Diagnostic> {
        let executable = self.executable(provider)?;
        let id = ExecutableId::of(executable).map_err(|error| {
            not_installed(provider).with_detail(format!("{}: {error}", executable.display()))
        })?;
        let program = self.pool.programs.get(id);
        lock(&self.programs).insert(provider.clone(), program.clone());
        let root = std::fs::metadata(&self.launch.root).map_err(|error| {
            Diagnostic::error(format!("cannot enter {}: {error}", self.launch.root.display()))
        })?;
        let cache_dir = self.pool.options.cache_dir.as_deref();
        let description = program.describe(cache_dir, self.spawn(provider)).await?;
        let origin = Origin { provider: provider.clone(), program, root: (root.dev(), root.ino()) };
        Ok(Source { origin, description })
    }

    async fn spawn(&self, provider: &ProviderAddress) -> Result<Process, Diagnostic> {
        let watch = || self.pool.meters.watch(provider, &self.running);
        let (executable, deadlines) = (self.executable(provider)?, self.pool.options.deadlines);
        let (launch, confinement) = (&self.launch, self.confinement());
        Box::pin(Process::start(provider, executable, launch, confinement, deadlines, watch)).await
    }

    fn take(&self, source: &Source, wanted: Wanted<'_>) -> Option<Client<Hold>> {
        let (key, process) = self.pool.table().take(self.number, &source.origin, wanted)?;
        let guard = Hold { pool: self.pool.clone(), key };
        Some(Client { process, description: source.description.clone(), guard })
    }

    /// A new process, which nobody else gets until it is offered.
    async fn start(&self, source: &Source) -> Result<Client<Hold>, Diagnostic> {
        let Source { origin, description } = source;
        let guard = self.pool.admit(self.number, origin.program.footprint()).await;
        let process = Arc::new(self.spawn(&origin.provider).await?);
        if !self.pool.table().fill(guard.key, origin, &process) {
            return Err(Diagnostic::error("no provider can start, since undrift is stopping"));
        }
        let client = Client { process, description: description.clone(), guard };
        client.prepare().await?;
        Ok(client)
    }

    async fn turn(&self, starter: Starter) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = lock(&self.turns).entry(starter).or_default().clone();
        turn.lock_owned().await
    }
}

fn not_installed(provider: &ProviderAddress) -> Diagnostic {
    Diagnostic::error(format!("the provider {provider} is not installed"))
        .with_detail("Run `undrift init`.")
}

#[async_trait]
impl Providers for StackProviders {
    async fn schema(&self, provider: &ProviderAddress) -> Result<Arc<ProviderSchema>, Diagnostic> {
        if provider.is_builtin() {
            return builtin::schema(provider);
        }
        Ok(self.source(provider).await?.description.schema.clone())
    }

    async fn any(&self, provider: &ProviderAddress) -> Result<Lease, Diagnostic> {
        if provider.is_builtin() {
            return builtin::schema(provider).map(|_| self.builtin.clone());
        }
        let source = self.source(provider).await?;
        if let Some(client) = self.take(&source, Wanted::Any) {
            return Ok(Arc::new(client));
        }
        let _turn = self.turn((provider.clone(), None)).await;
        if let Some(client) = self.take(&source, Wanted::Any) {
            return Ok(Arc::new(client));
        }
        let client = Box::pin(self.start(&source)).await?;
        self.pool.table().offer(client.guard.key, Role::Spare);
        Ok(Arc::new(client))
    }

    async fn configured(&self, address: &ProviderConfigAddress, config: &Value) -> Reply<Lease> {
        if address.provider.is_builtin() {
            return Ok((self.any(&address.provider).await?, Vec::new()));
        }
        let source = self.source(&address.provider).await?;
        let config = config.unmarked_deep();
        let wanted = Wanted::Serving(address, &config);
        if let Some(client) = self.take(&source, wanted) {
            return Ok((Arc::new(client), Vec::new()));
        }
        let _turn = self.turn((address.provider.clone(), Some(address.clone()))).await;
        if let Some(client) = self.take(&source, wanted) {
            return Ok((Arc::new(client), Vec::new()));
        }
        let client = match self.take(&source, Wanted::Adoptable) {
            Some(spare) => spare,
            None => Box::pin(self.start(&source)).await?,
        };
        let ((), warnings) = Box::pin(client.configure(&config)).await?;
        self.pool.table().offer(client.guard.key, Role::Serving(address.clone(), config));
        Ok((Arc::new(client), warnings))
    }

    fn retire(&self, address: &ProviderConfigAddress) {
        self.pool.table().retire(self.number, address);
    }

    async fn stop(&self) {
        let busy = self.pool.table().retire_all(self.number);
        futures::future::join_all(busy.iter().map(|process| process.interrupt())).await;
    }

    fn separate(&self) -> Option<Arc<dyn Providers>> {
        Some(Arc::new(Self::new(self.pool.clone(), self.launch.clone(), self.confinement.clone())))
    }

    fn confinement(&self) -> Option<&Confinement> {
        self.confinement.as_deref()
    }
}

impl Drop for StackProviders {
    fn drop(&mut self) {
        self.pool.table().retire_all(self.number);
    }
}
