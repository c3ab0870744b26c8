//! Bounds how many cycles run at once, and lets the urgent ones go first.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::sync::lock;

/// After this time a cycle gives up its slot, so that stacks that hang cannot hold up the rest.
const MAX_SLOT_TIME: Duration = Duration::from_secs(30);
/// One slot in this many goes to a periodic check first, so that urgent cycles cannot starve those.
const PERIODIC_PRIORITY_EVERY: usize = 8;

#[derive(Clone)]
pub(super) struct Slots(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    free: usize,
    urgent: VecDeque<oneshot::Sender<Permit>>,
    periodic: VecDeque<oneshot::Sender<Permit>>,
    turns: usize,
}

/// Frees its slot when dropped, even if it is still inside a channel whose receiver is gone.
struct Permit(Option<Slots>);

/// A cycle's permission to run, released when it is dropped or its time is up.
pub(super) struct Slot {
    permit: Arc<Mutex<Option<Permit>>>,
    timers: Vec<AbortOnDropHandle<()>>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Mutex::new(Queue { free: count.max(1), ..Queue::default() })))
    }

    /// Waits for a free slot. Safe to cancel.
    pub async fn take(&self, urgent: bool) -> Slot {
        let (sender, receiver) = oneshot::channel();
        {
            let mut queue = lock(&self.0);
            if urgent {
                queue.urgent.push_back(sender);
            } else {
                queue.periodic.push_back(sender);
            }
            self.grant_free_slots(&mut queue);
        }
        let mut slot =
            Slot { permit: Arc::new(Mutex::new(receiver.await.ok())), timers: Vec::new() };
        slot.release_within(MAX_SLOT_TIME);
        slot
    }

    fn grant_free_slots(&self, queue: &mut Queue) {
        while queue.free > 0 {
            let (first, second) = if (queue.turns + 1).is_multiple_of(PERIODIC_PRIORITY_EVERY) {
                (&mut queue.periodic, &mut queue.urgent)
            } else {
                (&mut queue.urgent, &mut queue.periodic)
            };
            let Some(next) = first.pop_front().or_else(|| second.pop_front()) else { return };
            match next.send(Permit(Some(self.clone()))) {
                Ok(()) => {
                    queue.free -= 1;
                    queue.turns += 1;
                }
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(slots) = self.0.take() {
            let mut queue = lock(&slots.0);
            queue.free += 1;
            slots.grant_free_slots(&mut queue);
        }
    }
}

impl Slot {
    /// Releases the slot after `time` at the latest, although the cycle goes on.
    pub fn release_within(&mut self, time: Duration) {
        let permit = Arc::downgrade(&self.permit);
        self.timers.push(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(time).await;
            if let Some(permit) = permit.upgrade() {
                drop(lock(&permit).take());
            }
        })));
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Returns the second at which each cycle starts. Each is given as whether it is urgent, and
    /// how many seconds it takes.
    async fn starts(slots: usize, cycles: &[(bool, u32)]) -> Vec<u64> {
        let slots = &Slots::new(slots);
        let start = Instant::now();
        let run = |&(urgent, seconds): &(bool, u32)| async move {
            let _slot = slots.take(urgent).await;
            let started = start.elapsed().as_secs();
            sleep(SECOND * seconds).await;
            started
        };
        join_all(cycles.iter().map(run)).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_so_many_run_at_once_and_the_urgent_go_first() {
        let cycles = [(false, 1), (false, 2), (false, 2), (false, 2), (true, 2)];
        assert_eq!(starts(2, &cycles).await, [0, 0, 2, 3, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn neither_a_cycle_that_hangs_nor_a_flood_of_urgent_ones_starves_a_check() {
        assert_eq!(starts(1, &[(true, 3600), (false, 1)]).await, [0, 30]);
        let mut cycles = vec![(true, 1); 20];
        cycles.push((false, 1));
        assert_eq!(starts(1, &cycles).await[20], 7);
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_that_gives_up_takes_no_place() {
        let slots = Slots::new(1);
        let first = slots.take(false).await;
        assert!(timeout(SECOND, slots.take(true)).await.is_err());
        drop(first);
        assert!(timeout(SECOND, slots.take(false)).await.is_ok());
    }
}
