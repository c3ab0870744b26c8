//! Takes and renews the Lease of one shard, and stops all changes when it cannot.
//!
//! Evaluation is synchronous, and can occupy every worker thread of the main runtime for minutes.
//! So the election has its own thread, runtime and client, and waits for no task outside them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::api::{ApiError, ApiResult, call, create_or_replace};
use super::context::Context;
use super::error::StartError;
use super::shards::{LeaseObserver, ShardLease};
use super::term::{Membership, Term, group_of, holder};
use crate::sync::{THREAD_EXIT_TIME, lock};

/// A label on each Lease: the name that the replicas of one controller share.
const GROUP: &str = "undrift.dev/controller";
/// An annotation on each Lease: the address of the holder's HTTP API.
const ADDRESS: &str = "undrift.dev/address";

struct Election<'a> {
    context: &'a Context,
    leases: Api<Lease>,
    observer: LeaseObserver,
    /// The address of this replica's HTTP API.
    address: Option<String>,
    /// The term that this replica has or has asked for. It is set before the Lease is written, since
    /// a write can succeed although its answer is lost.
    candidate: Option<Term>,
    /// Until when no other replica can have taken the Lease, less a third of its duration.
    safe_until: &'a watch::Sender<Instant>,
}

/// Starts the election's thread. It gives the Lease up at `resign`, by when no stack may be running,
/// and then drops `running`.
pub async fn start(
    context: Arc<Context>,
    address: Option<String>,
    resign: CancellationToken,
    running: TaskTrackerToken,
) -> Result<(), StartError> {
    let (report_start, started) = oneshot::channel();
    let elect = move || match connect(context.client_config.clone()) {
        Ok((runtime, client)) => {
            drop(report_start.send(Ok(())));
            runtime.block_on(run(context, client, address, resign));
            // A lookup of the API server's name may still be waiting.
            runtime.shutdown_timeout(THREAD_EXIT_TIME);
            drop(running);
        }
        Err(error) => drop(report_start.send(Err(error))),
    };
    let thread = std::thread::Builder::new().name("election".into());
    thread.spawn(elect).map_err(StartError::ElectionThread)?;
    // The channel closes without an answer only if the thread has panicked.
    started.await.map_err(|closed| StartError::ElectionThread(std::io::Error::other(closed)))?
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
    context: Arc<Context>,
    client: Client,
    address: Option<String>,
    resign: CancellationToken,
) {
    // 2 s for the default Lease of 15 s, which gives five tries to renew before changes stop.
    let period = context.settings.lease_duration * 2 / 15;
    let (safe_until, deadlines) = watch::channel(Instant::now());
    let mut election = Election {
        context: &context,
        leases: Api::namespaced(client, &context.settings.lease_namespace),
        observer: LeaseObserver::new(period),
        address,
        candidate: None,
        safe_until: &safe_until,
    };
    tokio::select! {
        () = election.campaign(period) => {}
        () = enforce_deadline(&context, deadlines) => {}
        () = resign.cancelled() => {}
    }
    if let Ok(Err(error)) = timeout(period * 2, election.resign()).await {
        tracing::warn!("{error}");
    }
}

/// Lets changes start only before the deadline, whatever the calls to the API server are doing.
async fn enforce_deadline(context: &Context, mut deadlines: watch::Receiver<Instant>) {
    loop {
        let deadline = *deadlines.borrow_and_update();
        let leading = Instant::now() < deadline;
        context.reconciler.set_leading(leading);
        context.leader.set(leading.into());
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
                Ok(Ok(()) | Err(ApiError::Conflict(_))) => {}
                Ok(Err(error)) => tracing::warn!("{error}"),
                Err(_) => tracing::warn!("cannot reach the Leases: the API server does not answer"),
            }
        }
    }

    async fn round(&mut self) -> ApiResult {
        let mut leases = self.list().await?;
        let read = leases.iter().map(|(name, lease)| (name.clone(), shard_lease(lease))).collect();
        self.observer.observe(read, Instant::now());
        if let Some(lease) = self.own_lease(&leases) {
            self.renew(lease).await?;
        } else {
            self.candidate = None;
            self.safe_until.send_replace(Instant::now());
            self.publish_membership(None);
            if let Some(name) = self.free_lease() {
                let lease = leases.remove(&name).unwrap_or_default();
                return self.acquire(name, lease).await;
            }
        }
        // Clear the holder of each expired Lease. That changes the Lease's version, so a late
        // renewal by the old holder is refused.
        let expired = self.observer.expired().filter_map(|name| leases.get(name));
        let ours = self.candidate.as_ref().map(|term| &term.lease);
        for lease in expired.filter(|it| it.metadata.name.as_ref() != ours) {
            self.release(lease.clone()).await?;
        }
        Ok(())
    }

    async fn list(&self) -> ApiResult<BTreeMap<String, Lease>> {
        let of_group = ListParams::default().labels(&format!("{GROUP}={}", self.group()));
        let leases = call("list the Leases", self.leases.list(&of_group)).await?;
        // The kubernetes backend also locks with Leases, whose labels a stack can choose. So the
        // name must be a shard's too.
        let named = leases.into_iter().map(|lease| (lease.name_any(), lease));
        Ok(named.filter(|(name, _)| group_of(name) == Some(self.group())).collect())
    }

    fn group(&self) -> &str {
        &self.context.settings.lease_name
    }

    fn own_lease(&self, leases: &BTreeMap<String, Lease>) -> Option<Lease> {
        let term = self.candidate.as_ref()?;
        leases.get(&term.lease).filter(|it| holder(it) == Some(&term.holder)).cloned()
    }

    fn free_lease(&self) -> Option<String> {
        if self.context.reconciler.is_shutting_down() {
            return None;
        }
        let shards = 0..self.context.settings.shards;
        let mut names = shards.map(|index| format!("{}-{index}", self.group()));
        names.find(|name| self.observer.is_free(name))
    }

    async fn acquire(&mut self, name: String, mut lease: Lease) -> ApiResult {
        let settings = &self.context.settings;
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
        self.renew(lease).await
    }

    async fn renew(&self, mut lease: Lease) -> ApiResult {
        let sent = Instant::now();
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        self.write(&lease).await?;
        // Changes stop a third of the duration before another replica may take the Lease.
        self.safe_until.send_replace(sent + self.context.settings.lease_duration * 2 / 3);
        self.publish_membership(self.candidate.clone());
        Ok(())
    }

    async fn release(&self, mut lease: Lease) -> ApiResult {
        lease.spec.get_or_insert_default().holder_identity = None;
        lease.annotations_mut().remove(ADDRESS);
        self.write(&lease).await
    }

    async fn resign(&self) -> ApiResult {
        match self.own_lease(&self.list().await?) {
            Some(lease) => self.release(lease).await,
            None => Ok(()),
        }
    }

    /// Fails if the Lease has changed since it was read.
    async fn write(&self, lease: &Lease) -> ApiResult {
        let purpose = format!("write the Lease {:?}", lease.name_any());
        create_or_replace(purpose, &self.leases, lease).await.map(drop)
    }

    fn publish_membership(&self, term: Option<Term>) {
        let mut shards = self.observer.shards();
        shards.extend(term.iter().map(|it| (it.lease.clone(), self.address.clone())));
        replace_membership(self.context, Membership { term, shards });
    }
}

/// Stores the membership. If this replica's term has changed, also removes every stack from the
/// reconciler.
fn replace_membership(context: &Context, next: Membership) {
    let mut membership = lock(&context.membership);
    if membership.term != next.term {
        // Under the lock, so that no Stack's task can add a stack of the old term afterwards.
        context.reconciler.set_all(Vec::new());
        match &next.term {
            Some(term) => tracing::info!("leading the shard {}", term.lease),
            None => tracing::warn!("another replica has ended our lead; standing by"),
        }
    }
    if *membership != next {
        *membership = next;
        context.cache.invalidate_all();
    }
}

fn shard_lease(lease: &Lease) -> ShardLease {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    ShardLease {
        version: lease.resource_version().unwrap_or_default(),
        holder: holder(lease).cloned(),
        duration: Duration::from_secs(seconds.unwrap_or_default().unsigned_abs().into()),
        address: lease.annotations().get(ADDRESS).cloned(),
    }
}
