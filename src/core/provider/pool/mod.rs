//! The provider processes of all stacks: kept between cycles, and within one budget of memory.

mod budget;
mod memory;
mod meter;
mod program;
mod stack;
mod table;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

pub use meter::{PoolObserver, Restart};
pub use stack::StackProviders;

use self::meter::Meters;
use self::program::Programs;
use self::table::{Key, Table};
use super::{Confinement, Deadlines, Launch};
use crate::sync::lock;

/// How often a waiting start looks for room. Time alone can make room, as an operation becomes long.
const ROOM_RECHECK_INTERVAL: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const DEFAULT_MAX_AGE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct PoolOptions {
    /// Schemas are kept in its subdirectory `schemas`.
    pub cache_dir: Option<PathBuf>,
    pub observer: Option<Arc<dyn PoolObserver>>,
    /// Providers cache reads and tokens, as if their life were short. Zero gives each cycle new
    /// processes: within a cycle, none is replaced before the default age.
    pub max_age: Duration,
    /// Bytes for all processes together. Long operations may exceed it: see `budget.rs`.
    pub memory_budget: Option<u64>,
    /// Bytes by which one process may grow after it is configured. Many leak on every call.
    pub max_growth: u64,
    /// For each provider, over all stacks: of the calls that reach the service behind it.
    pub calls_per_second: Option<f64>,
    pub deadlines: Deadlines,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            cache_dir: None,
            observer: None,
            max_age: DEFAULT_MAX_AGE,
            memory_budget: memory::default_budget(),
            max_growth: 256 << 20,
            calls_per_second: None,
            deadlines: Deadlines::default(),
        }
    }
}

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    options: PoolOptions,
    programs: Programs,
    meters: Meters,
    table: Mutex<Table>,
    /// Starts take their turn here, so that none is overtaken for ever.
    admission: tokio::sync::Mutex<()>,
    /// Told when a process becomes idle or goes.
    room: Notify,
    sweeper: Once,
}

impl Pool {
    pub fn new(options: PoolOptions) -> Self {
        Self(Arc::new(Shared {
            programs: Programs::default(),
            meters: Meters::new(&options),
            table: Mutex::new(Table::new(options.clone())),
            admission: tokio::sync::Mutex::new(()),
            room: Notify::new(),
            sweeper: Once::new(),
            options,
        }))
    }

    pub fn stack(&self, launch: Launch) -> Arc<StackProviders> {
        Arc::new(StackProviders::new(self.0.clone(), launch, None))
    }

    /// For a stack whose author may not use this machine.
    pub fn confined_stack(&self, launch: Launch, confinement: Confinement) -> Arc<StackProviders> {
        Arc::new(StackProviders::new(self.0.clone(), launch, Some(Arc::new(confinement))))
    }

    /// Ends every process, even one in use, and waits until they are gone. No more will start.
    pub async fn shutdown(&self) {
        self.0.table().shut();
        self.0.meters.all_gone().await;
    }
}

impl Shared {
    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// Waits until a process of this size fits, ending idle ones for it, and reserves its place.
    /// The wait always ends: each process in the way becomes either idle or a long operation's.
    async fn admit(self: &Arc<Self>, stack: u64, bytes: u64) -> Hold {
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
        let _turn = self.admission.lock().await;
        loop {
            let changed = self.room.notified();
            let (evicted, fits) = self.table().make_room(stack, bytes);
            futures::future::join_all(evicted.iter().map(|process| process.exited())).await;
            if fits {
                let key = self.table().reserve(stack, bytes);
                return Hold { pool: self.clone(), key };
            }
            let _ = timeout(ROOM_RECHECK_INTERVAL, changed).await;
        }
    }
}

/// One use of a process, or of the place reserved for one.
struct Hold {
    pool: Arc<Shared>,
    key: Key,
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.pool.table().release(self.key) {
            self.pool.room.notify_waiters();
        }
    }
}

/// Sees to the processes that nobody asks for.
async fn sweep(pool: Weak<Shared>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.table().sweep();
    }
}

#[cfg(test)]
mod tests;
