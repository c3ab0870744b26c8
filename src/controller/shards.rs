//! Which replica leads each shard, and which shard a stack belongs to. No I/O.
//!
//! Replicas may disagree about this for a moment. What keeps two of them off one stack is the claim
//! on its record.

use std::collections::BTreeMap;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::time::Instant;

/// A shard's Lease, as read.
#[derive(Clone, Debug, PartialEq)]
pub struct ShardLease {
    pub version: String,
    /// A replica's name with a random ending, which is never used for a second term.
    pub holder: Option<String>,
    pub duration: Duration,
    /// Where the holder's HTTP API is.
    pub address: Option<String>,
}

/// The shards that take stacks, by the name of their Lease, with their leaders' addresses.
pub type Shards = BTreeMap<String, Option<String>>;

/// By rendezvous hashing: when a shard comes or goes, only its own stacks move.
pub fn shard_of<'a>(shards: &'a Shards, stack: &str) -> Option<&'a String> {
    shards.keys().max_by_key(|shard| Sha256::digest(format!("{shard} {stack}")))
}

/// Judges Leases by this replica's own clock, so that clocks need not agree.
pub struct LeaseObserver {
    /// The time between readings.
    period: Duration,
    last_reading: Option<Instant>,
    leases: BTreeMap<String, Observed>,
}

struct Observed {
    lease: ShardLease,
    unchanged_since: Instant,
    last_held: Option<Instant>,
}

impl LeaseObserver {
    pub fn new(period: Duration) -> Self {
        Self { period, last_reading: None, leases: BTreeMap::new() }
    }

    pub fn observe(&mut self, leases: BTreeMap<String, ShardLease>, now: Instant) {
        // While this replica could not read the Leases, their holders probably could not renew them,
        // so each holder gets its full duration again.
        let was_cut_off =
            self.last_reading.replace(now).is_none_or(|it| now - it > self.period * 3);
        let mut before = std::mem::take(&mut self.leases);
        for (name, lease) in leases {
            let before = before.remove(&name);
            let unchanged_since = match &before {
                Some(before) if !was_cut_off && before.lease == lease => before.unchanged_since,
                _ => now,
            };
            let last_held =
                if lease.holder.is_some() { Some(now) } else { before.and_then(|it| it.last_held) };
            self.leases.insert(name, Observed { lease, unchanged_since, last_held });
        }
    }

    /// The Leases whose holders have stopped renewing them.
    pub fn expired(&self) -> impl Iterator<Item = &String> {
        let silent = |it: &Observed| {
            let waited = self.last_reading.map(|now| now - it.unchanged_since);
            it.lease.holder.is_some() && waited > Some(it.lease.duration)
        };
        self.leases.iter().filter(move |(_, it)| silent(it)).map(|(name, _)| name)
    }

    pub fn is_free(&self, name: &str) -> bool {
        self.leases.get(name).is_none_or(|it| it.lease.holder.is_none())
            || self.expired().any(|it| it == name)
    }

    /// The active shards. A shard that has just lost its leader keeps its stacks for the standby
    /// that will follow.
    pub fn shards(&self) -> Shards {
        let recent = |held: Instant| self.last_reading < Some(held + self.period * 3);
        let taking = self.leases.iter().filter(|(_, it)| it.last_held.is_some_and(recent));
        taking.map(|(name, it)| (name.clone(), it.lease.address.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads one Lease at each of these seconds.
    fn read(observer: &mut LeaseObserver, start: Instant, holder: Option<&str>, seconds: &[u64]) {
        let holder = holder.map(str::to_owned);
        let duration = Duration::from_secs(15);
        let lease = ShardLease { version: "1".into(), holder, duration, address: None };
        for second in seconds {
            let now = start + Duration::from_secs(*second);
            observer.observe([("a".to_owned(), lease.clone())].into(), now);
        }
    }

    #[test]
    fn a_lease_expires_only_while_it_is_watched() {
        let mut observer = LeaseObserver::new(Duration::from_secs(2));
        let start = Instant::now();
        read(&mut observer, start, Some("x"), &[0, 5, 10, 15, 100, 105, 110, 115]);
        assert!(!observer.is_free("a"));
        read(&mut observer, start, Some("x"), &[116]);
        assert!(observer.is_free("a") && observer.is_free("b"));
    }

    #[test]
    fn a_shard_without_a_leader_soon_gives_up_its_stacks() {
        let mut observer = LeaseObserver::new(Duration::from_secs(2));
        let start = Instant::now();
        read(&mut observer, start, None, &[0]);
        assert!(observer.shards().is_empty());
        read(&mut observer, start, Some("x"), &[2]);
        read(&mut observer, start, None, &[4, 6]);
        assert_eq!(observer.shards().len(), 1);
        read(&mut observer, start, None, &[8]);
        assert!(observer.shards().is_empty());
    }

    #[test]
    fn a_new_shard_takes_a_fair_part_and_nothing_else_moves() {
        let shards = |count| (0..count).map(|i| (format!("u-{i}"), None)).collect::<Shards>();
        let (three, four) = (shards(3), shards(4));
        let stacks = (0..1000).map(|index| format!("ns/stack-{index}"));
        let moved: Vec<_> =
            stacks.filter(|it| shard_of(&three, it) != shard_of(&four, it)).collect();
        assert!((200..300).contains(&moved.len()), "{}", moved.len());
        assert!(moved.iter().all(|it| shard_of(&four, it).unwrap() == "u-3"));
    }
}
