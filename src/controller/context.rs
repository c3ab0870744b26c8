//! The controller's settings, and what all of its tasks share.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::Client;
use prometheus::IntGauge;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::cache::StackCache;
use super::records::Records;
use super::term::Membership;
use crate::reconcile::{Confinement, Reconciler};

#[derive(Clone)]
pub struct Settings {
    /// The namespaces to watch. If empty, all are watched.
    pub namespaces: BTreeSet<String>,
    /// A label selector for Stacks.
    pub selector: Option<String>,
    pub shards: u16,
    pub lease_namespace: String,
    /// The same for all replicas of one controller, whose Leases are `NAME-0`, `NAME-1` and so on.
    pub lease_name: String,
    pub lease_duration: Duration,
    pub replica: String,
    /// The address at which the other replicas reach this replica.
    pub advertise: Option<IpAddr>,
    pub confinement: Confinement,
}

impl Settings {
    /// The namespace of each watch. `None` stands for all namespaces.
    pub(super) fn scopes(&self) -> Vec<Option<String>> {
        if self.namespaces.is_empty() {
            return vec![None];
        }
        self.namespaces.iter().cloned().map(Some).collect()
    }
}

pub struct Context {
    pub client: Client,
    /// What `client` was made from. The election makes its own client from it.
    pub client_config: kube::Config,
    pub settings: Settings,
    pub reconciler: Reconciler,
    pub cache: Arc<StackCache>,
    pub records: Arc<Records>,
    pub membership: Mutex<Membership>,
    /// How many watches of Stacks have yet to deliver their first list.
    pub unsynced_watches: AtomicUsize,
    /// Limits how many Stacks' tasks call the API server at once.
    pub api_permits: Semaphore,
    pub leader: IntGauge,
    pub stopping: CancellationToken,
}

impl Context {
    /// Whether the cache has been given the Stacks of every watched namespace.
    pub fn has_listed_stacks(&self) -> bool {
        self.unsynced_watches.load(Ordering::SeqCst) == 0
    }
}
