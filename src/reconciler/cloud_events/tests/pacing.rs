//! When the reads that records call for are made.

use std::time::Duration;

use tokio::time::Instant;

use super::address;
use crate::cloud_events::read_queue::ReadQueue;

/// Runs checks until none is due. Returns each check's time in seconds and its number of reads.
fn drain(queue: &mut ReadQueue, start: Instant) -> Vec<(u64, usize)> {
    let mut now = start;
    let mut checks = Vec::new();
    while let Some(due) = queue.due(now) {
        now = now.max(due);
        let reads = queue.begin(now).len();
        assert!(reads > 0);
        queue.finish(reads, now);
        checks.push(((now - start).as_secs(), reads));
    }
    checks
}

#[test]
fn many_records_of_one_instance_are_one_read_and_its_retries() {
    let start = Instant::now();
    let mut queue = ReadQueue::new(start);
    for record in 0..10_000 {
        queue.add(&address("a"), record, true, start);
    }
    assert_eq!(drain(&mut queue, start), [(0, 1), (2, 1), (7, 1), (22, 1), (62, 1)]);
}

#[test]
fn drift_ends_the_retries_of_what_only_refers_to_its_record() {
    let start = Instant::now();
    let mut queue = ReadQueue::new(start);
    for (name, is_direct) in [("drifted", true), ("named", true), ("referring", false)] {
        queue.add(&address(name), 1, is_direct, start);
    }
    queue.begin(start);
    queue.found_drift(&address("drifted"));
    queue.finish(3, start);
    assert_eq!(queue.begin(start + Duration::from_secs(2)), [address("named")].into());
}

#[test]
fn a_burst_reads_everything_once_and_then_keeps_to_the_budget() {
    let start = Instant::now();
    let mut queue = ReadQueue::new(start);
    queue.set_instance_count(1000);
    for number in 0..1000 {
        queue.add(&address(&format!("a{number}")), number, true, start);
    }
    let checks = drain(&mut queue, start);
    assert_eq!(checks[0], (0, 1000));
    let mut total = 0;
    for (second, reads) in checks {
        total += reads as u64;
        assert!(total <= 1000 + 5 * (second + 1), "{total} reads after {second} s");
    }
    assert_eq!(total, 5000);
}
