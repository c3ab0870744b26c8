//! The Kubernetes adapter: Stack objects become definitions, and statuses become objects.
//!
//! `watch` fills the `directory`. `election` wins this replica a shard. For each Stack an
//! `attendant` claims its record, hands it to the reconciler and writes back the results.

mod access;
mod attendant;
mod calls;
mod crd;
mod directory;
mod election;
mod events;
mod fleet;
mod flux;
mod inputs;
mod names;
mod object;
mod origins;
mod outputs;
mod record_parts;
mod records;
mod relay;
mod sets;
mod shards;
mod sign_outs;
mod status;
mod watch;
mod writes;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::Client;
use prometheus::IntGauge;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::auth::{Cluster, SignOutStore};
use crate::provider::landlock_available;
use crate::reconcile::{Confinement, Options, Reconciler};
use crate::server::{Entrance, Stacks};
use access::ClusterAccess;
use attendant::Attendant;
pub use crd::{CustomKind, crd};
use directory::Directory;
use election::Standing;
use fleet::Fleet;
use records::Records;
use sign_outs::SignOutLease;

/// How many attendants may call the API server at once.
const TURNS: usize = 16;
/// For the last events and the release of claims.
const PARTING: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Settings {
    /// If any, the only ones that are watched.
    pub namespaces: BTreeSet<String>,
    /// A label selector for Stacks.
    pub selector: Option<String>,
    pub shards: u16,
    pub lease_namespace: String,
    /// The replicas of one controller share it. Their Leases are `NAME-0`, `NAME-1` and so on.
    pub lease_name: String,
    pub lease_duration: Duration,
    pub replica: String,
    /// Where the other replicas reach this one.
    pub advertise: Option<IpAddr>,
    pub confinement: Confinement,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use the data directory: {0}")]
    DataDir(#[from] std::io::Error),
    #[error("cannot register a metric: {0}")]
    Metric(#[from] prometheus::Error),
    #[error("cannot make a client for the other replicas: {0}")]
    Http(#[from] reqwest::Error),
    #[error("cannot start the thread that renews the Lease: {0}")]
    ElectionThread(std::io::Error),
    #[error("cannot make the client that renews the Lease: {0}")]
    ElectionClient(Box<kube::Error>),
}

pub struct Controller {
    shared: Arc<Shared>,
    tasks: TaskTracker,
    election: TaskTracker,
    resign: CancellationToken,
}

struct Shared {
    client: Client,
    /// What `client` was made from. The election makes its own client from it.
    client_config: kube::Config,
    settings: Settings,
    reconciler: Reconciler,
    directory: Arc<Directory>,
    records: Arc<Records>,
    standing: Mutex<Standing>,
    /// The watches of Stacks whose first list has yet to come.
    unlisted: AtomicUsize,
    turns: Semaphore,
    leader: IntGauge,
    stopping: CancellationToken,
}

impl Settings {
    /// What is watched; `None` is all namespaces.
    fn scopes(&self) -> Vec<Option<String>> {
        let listed = self.namespaces.iter().cloned().map(Some);
        listed.chain(self.namespaces.is_empty().then_some(None)).collect()
    }
}

impl Controller {
    /// Makes a reconciler with these options, which has no stacks until [`Controller::start`].
    pub fn new(
        client: Client,
        client_config: kube::Config,
        settings: Settings,
        options: Options,
    ) -> Result<Self, StartError> {
        let directory = Arc::new(Directory::default());
        let records = Arc::new(Records::new(client.clone(), directory.clone(), settings.scopes()));
        let reconciler = Reconciler::start(Options { records: Some(records.clone()), ..options })?;
        reconciler.set_leading(false);
        report_landlock(&reconciler)?;
        let shared = Arc::new(Shared {
            leader: gauge(&reconciler, "undrift_leader", "1 while this replica leads a shard.")?,
            standing: Mutex::default(),
            unlisted: settings.scopes().len().into(),
            turns: Semaphore::new(TURNS),
            stopping: CancellationToken::new(),
            client,
            client_config,
            settings,
            reconciler,
            directory,
            records,
        });
        let (tasks, election) = (TaskTracker::new(), TaskTracker::new());
        Ok(Self { shared, tasks, election, resign: CancellationToken::new() })
    }

    pub fn reconciler(&self) -> &Reconciler {
        &self.shared.reconciler
    }

    pub fn access(&self) -> Arc<dyn Cluster> {
        Arc::new(ClusterAccess::new(self.shared.clone()))
    }

    pub fn sign_outs(&self) -> Arc<dyn SignOutStore> {
        Arc::new(SignOutLease::new(&self.shared))
    }

    /// `port` and `entrance` are the HTTP API's. Gives the stacks of all replicas, to be served.
    pub async fn start(
        &self,
        port: u16,
        entrance: &Entrance,
    ) -> Result<Arc<dyn Stacks>, StartError> {
        let Self { shared, tasks, election, resign } = self;
        let fleet = Arc::new(Fleet::new(shared.clone(), entrance.replica_client()?));
        shared.reconciler.set_all_states(Arc::<Fleet>::downgrade(&fleet));
        tasks.spawn(events::forward(shared.clone(), shared.reconciler.subscribe()));
        tasks.spawn(attend(shared.clone(), tasks.clone()));
        for scope in shared.settings.scopes() {
            let shared = shared.clone();
            tasks.spawn(async move {
                shared.stopping.run_until_cancelled(watch::follow(&shared, scope.as_deref())).await
            });
        }
        let address = shared.settings.advertise.map(|ip| SocketAddr::new(ip, port).to_string());
        election::start(shared.clone(), address, resign.clone(), election.token()).await?;
        Ok(fleet)
    }

    /// Hands the shard over. Call it once the reconciler has shut down: until then, the Lease must
    /// be kept.
    pub async fn stop(&self) {
        self.shared.stopping.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(PARTING, self.tasks.wait()).await;
        self.resign.cancel();
        self.election.close();
        self.election.wait().await;
    }
}

async fn attend(shared: Arc<Shared>, tasks: TaskTracker) {
    while let Some((key, bell)) =
        shared.stopping.run_until_cancelled(shared.directory.arrival()).await
    {
        tasks.spawn(Attendant::new(shared.clone(), key, bell).run());
    }
}

fn report_landlock(reconciler: &Reconciler) -> prometheus::Result<()> {
    let available = landlock_available();
    if !available {
        tracing::warn!(
            "this kernel has no Landlock, so providers are not confined: whoever can write a Stack \
             can read the controller's token and the files of other stacks"
        );
    }
    let help = "1 if the kernel confines provider processes with Landlock.";
    gauge(reconciler, "undrift_landlock_available", help).map(|it| it.set(available.into()))
}

fn gauge(reconciler: &Reconciler, name: &str, help: &str) -> prometheus::Result<IntGauge> {
    let gauge = IntGauge::new(name, help)?;
    reconciler.registry().register(Box::new(gauge.clone()))?;
    Ok(gauge)
}
