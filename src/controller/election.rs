//! Takes and renews the Lease of one shard, and stops all changes when it cannot.
//!
//! Evaluation is synchronous, and can occupy every worker thread of the main runtime for minutes.
//! So the election has its own thread, runtime and client, and waits for no task outside them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::calls::{Fault, Outcome, call};
use super::shards::{Observer, Seat, Shards, shard_of};
use super::{Shared, StartError, names};
use crate::sync::lock;

/// On each Lease: the name that the replicas of one controller share.
const GROUP: &str = "undrift.dev/controller";
const ADDRESS: &str = "undrift.dev/address";

/// One unbroken time as a Lease's holder. What is claimed in its name is free once it has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub namespace: String,
    pub lease: String,
    pub holder: String,
}

impl Term {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '/').map(str::to_owned);
        let mut name = || parts.next().filter(|part| names::is_valid(part));
        Some(Self { namespace: name()?, lease: name()?, holder: parts.next()? })
    }

    /// Whether both are of one controller, whose replicas end each other's terms when they die.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.namespace == other.namespace && group_of(&self.lease) == group_of(&other.lease)
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.lease, self.holder)
    }
}

/// This replica's place among the others.
#[derive(Clone, Default, PartialEq)]
pub struct Standing {
    pub term: Option<Term>,
    pub shards: Shards,
}

impl Standing {
    /// Our term, if the stack is ours to run.
    pub fn term_for(&self, stack: &str) -> Option<&Term> {
        self.term.as_ref().filter(|term| shard_of(&self.shards, stack) == Some(&term.lease))
    }
}

struct Election<'a> {
    shared: &'a Shared,
    leases: Api<Lease>,
    observer: Observer,
    /// Of our HTTP API.
    address: Option<String>,
    /// Set before the Lease is written, since a write can succeed without our hearing of it.
    candidate: Option<Term>,
    /// Until when no other replica can have taken the Lease, less a margin.
    safe_until: &'a watch::Sender<Instant>,
}

/// Starts the election's thread. It gives the Lease up at `resign`, by when no stack may be running,
/// and then drops `running`.
pub async fn start(
    shared: Arc<Shared>,
    address: Option<String>,
    resign: CancellationToken,
    running: TaskTrackerToken,
) -> Result<(), StartError> {
    let (report_failure, failure) = oneshot::channel();
    let elect = move || match connect(shared.client_config.clone()) {
        Ok((runtime, client)) => {
            drop(report_failure);
            runtime.block_on(run(shared, client, address, resign));
            // A lookup of the API server's name may still be waiting.
            runtime.shutdown_background();
            drop(running);
        }
        Err(error) => drop(report_failure.send(error)),
    };
    let thread = std::thread::Builder::new().name("election".into());
    thread.spawn(elect).map_err(StartError::ElectionThread)?;
    match failure.await {
        Ok(error) => Err(error),
        Err(_) => Ok(()),
    }
}

/// A new runtime, and a client whose background tasks, and so whose connections, run on it.
fn connect(config: kube::Config) -> Result<(Runtime, Client), StartError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(StartError::ElectionThread)?;
    let client = runtime.block_on(async { Client::try_from(config).map_err(Box::new) });
    let client = client.map_err(StartError::ElectionClient)?;
    Ok((runtime, client))
}

async fn run(
    shared: Arc<Shared>,
    client: Client,
    address: Option<String>,
    resign: CancellationToken,
) {
    let period = shared.settings.lease_duration * 2 / 15;
    let (safe_until, deadlines) = watch::channel(Instant::now());
    let mut election = Election {
        shared: &shared,
        leases: Api::namespaced(client, &shared.settings.lease_namespace),
        observer: Observer::new(period),
        address,
        candidate: None,
        safe_until: &safe_until,
    };
    tokio::select! {
        () = election.campaign(period) => {}
        () = enforce(&shared, deadlines) => {}
        () = resign.cancelled() => {}
    }
    if let Ok(Err(fault)) = timeout(period * 2, election.resign()).await {
        tracing::warn!("{fault}");
    }
}

/// Lets changes start only before the deadline, whatever the calls to the API server are doing.
async fn enforce(shared: &Shared, mut deadlines: watch::Receiver<Instant>) {
    loop {
        let deadline = *deadlines.borrow_and_update();
        let leading = Instant::now() < deadline;
        shared.reconciler.set_leading(leading);
        shared.leader.set(leading.into());
        tokio::select! {
            biased;
            _ = deadlines.changed() => {}
            () = sleep_until(deadline), if leading => {
                tracing::warn!("the Lease could not be renewed; no further change starts");
            }
        }
    }
}

impl Election<'_> {
    async fn campaign(&mut self, period: Duration) {
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            match timeout(period * 3, self.round()).await {
                Ok(Ok(()) | Err(Fault::Conflict(_))) => {}
                Ok(Err(fault)) => tracing::warn!("{fault}"),
                Err(_) => tracing::warn!("cannot reach the Leases: the API server does not answer"),
            }
        }
    }

    async fn round(&mut self) -> Outcome {
        let mut leases = self.list().await?;
        let seats = leases.iter().map(|(name, lease)| (name.clone(), seat(lease))).collect();
        self.observer.observe(seats, Instant::now());
        if let Some(lease) = self.ours(&leases) {
            self.hold(lease).await?;
        } else {
            self.candidate = None;
            self.safe_until.send_replace(Instant::now());
            self.announce(None);
            if let Some(name) = self.free_seat() {
                let lease = leases.remove(&name).unwrap_or_default();
                return self.take(name, lease).await;
            }
        }
        // A term ends by a write, never by the clock alone, so that a late renewal fails.
        let expired = self.observer.expired().filter_map(|name| leases.get(name));
        let ours = self.candidate.as_ref().map(|term| &term.lease);
        for lease in expired.filter(|it| it.metadata.name.as_ref() != ours) {
            self.vacate(lease.clone()).await?;
        }
        Ok(())
    }

    async fn list(&self) -> Outcome<BTreeMap<String, Lease>> {
        let of_group = ListParams::default().labels(&format!("{GROUP}={}", self.group()));
        let leases = call("list the Leases", self.leases.list(&of_group)).await?;
        // A state's lock can be given any label, and must not pass for a shard.
        let named = leases.into_iter().map(|lease| (lease.name_any(), lease));
        Ok(named.filter(|(name, _)| group_of(name) == Some(self.group())).collect())
    }

    fn group(&self) -> &str {
        &self.shared.settings.lease_name
    }

    fn ours(&self, leases: &BTreeMap<String, Lease>) -> Option<Lease> {
        let term = self.candidate.as_ref()?;
        leases.get(&term.lease).filter(|it| holder(it) == Some(&term.holder)).cloned()
    }

    fn free_seat(&self) -> Option<String> {
        let shards = 0..self.shared.settings.shards;
        let mut names = shards.map(|index| format!("{}-{index}", self.group()));
        names.find(|it| self.observer.is_free(it) && !self.shared.reconciler.is_shutting_down())
    }

    async fn take(&mut self, name: String, mut lease: Lease) -> Outcome {
        let settings = &self.shared.settings;
        let holder = format!("{}_{:016x}", settings.replica, rand::random::<u64>());
        let transitions = lease.spec.as_ref().and_then(|spec| spec.lease_transitions);
        lease.metadata.name = Some(name.clone());
        lease.labels_mut().insert(GROUP.into(), self.group().into());
        lease.annotations_mut().remove(ADDRESS);
        lease.annotations_mut().extend(self.address.clone().map(|it| (ADDRESS.into(), it)));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(holder.clone()),
            lease_duration_seconds: Some(settings.lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: Some(MicroTime(Timestamp::now())),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            ..LeaseSpec::default()
        });
        let namespace = settings.lease_namespace.clone();
        self.candidate = Some(Term { namespace, lease: name, holder });
        self.hold(lease).await
    }

    async fn hold(&self, mut lease: Lease) -> Outcome {
        let sent = Instant::now();
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        self.write(&lease).await?;
        self.safe_until.send_replace(sent + self.shared.settings.lease_duration * 2 / 3);
        self.announce(self.candidate.clone());
        Ok(())
    }

    async fn vacate(&self, mut lease: Lease) -> Outcome {
        lease.spec.get_or_insert_default().holder_identity = None;
        lease.annotations_mut().remove(ADDRESS);
        self.write(&lease).await
    }

    async fn resign(&self) -> Outcome {
        match self.ours(&self.list().await?) {
            Some(lease) => self.vacate(lease).await,
            None => Ok(()),
        }
    }

    /// Fails if the Lease has changed since it was read.
    async fn write(&self, lease: &Lease) -> Outcome {
        let (name, how) = (lease.name_any(), PostParams::default());
        let purpose = format!("write the Lease {name:?}");
        match lease.metadata.resource_version {
            Some(_) => call(purpose, self.leases.replace(&name, &how, lease)).await.map(drop),
            None => call(purpose, self.leases.create(&how, lease)).await.map(drop),
        }
    }

    fn announce(&self, term: Option<Term>) {
        let mut shards = self.observer.shards();
        shards.extend(term.iter().map(|it| (it.lease.clone(), self.address.clone())));
        announce(self.shared, Standing { term, shards });
    }
}

fn announce(shared: &Shared, next: Standing) {
    let mut standing = lock(&shared.standing);
    if standing.term != next.term {
        // Under the lock, so that no attendant can add a stack of the old term afterwards.
        shared.reconciler.set_all(Vec::new());
        match &next.term {
            Some(term) => tracing::info!("leading the shard {}", term.lease),
            None => tracing::warn!("another replica has ended our lead; standing by"),
        }
    }
    if *standing != next {
        *standing = next;
        shared.directory.alarm_all();
    }
}

/// The name that a shard's Lease has before its number.
fn group_of(lease: &str) -> Option<&str> {
    lease.rsplit_once('-').filter(|(_, index)| index.parse::<u16>().is_ok()).map(|it| it.0)
}

pub fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

fn seat(lease: &Lease) -> Seat {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Seat {
        version: lease.resource_version().unwrap_or_default(),
        term: holder(lease).cloned(),
        duration: Duration::from_secs(seconds.unwrap_or_default().unsigned_abs().into()),
        address: lease.annotations().get(ADDRESS).cloned(),
    }
}
