//! When a stack's next cycle is due.

use std::time::Duration;

use tokio::time::Instant;

/// The delay between the first cycles of stacks that are added together.
const STAGGER: Duration = Duration::from_millis(50);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5 * 60);
const MAX_THROTTLED_DELAY: Duration = Duration::from_secs(15 * 60);
/// The fractional parts of this number's multiples are spread evenly between 0 and 1, however many
/// of them are taken.
const GOLDEN_RATIO_FRACTION: f64 = 0.618_033_988_749_895;

/// Gives each new stack its own offset within the interval, so that checks are spread out.
pub(super) struct Spreader {
    epoch: Instant,
    added: u32,
    next_start: Instant,
}

pub(super) struct Schedule {
    epoch: Instant,
    /// The stack's offset, as a fraction of the interval.
    offset: f64,
    failures: u32,
    pub due: Instant,
}

impl Spreader {
    pub fn new() -> Self {
        Self { epoch: Instant::now(), added: 0, next_start: Instant::now() }
    }

    pub fn admit(&mut self, interval: Duration) -> Schedule {
        let now = Instant::now();
        let offset = (f64::from(self.added) * GOLDEN_RATIO_FRACTION).fract();
        self.added = self.added.wrapping_add(1);
        let mut due = self.next_start.max(now);
        if due < now + interval {
            self.next_start = due + STAGGER;
        } else {
            due = now + interval.mul_f64(offset);
        }
        Schedule { epoch: self.epoch, offset, failures: 0, due }
    }
}

impl Schedule {
    /// Schedules the next cycle at the stack's offset in the interval, or after `sooner` if that
    /// comes first.
    pub fn succeeded(&mut self, interval: Duration, sooner: Option<Duration>) {
        let now = Instant::now();
        // Do not repeat a check that has only just been made.
        let earliest = now + interval / 10;
        let round = (earliest - self.epoch).div_duration_f64(interval);
        let periodic = earliest + interval.mul_f64((self.offset - round).rem_euclid(1.0));
        self.due = sooner.map_or(periodic, |sooner| periodic.min(now + sooner));
        self.failures = 0;
    }

    /// Backs off exponentially. Jitter keeps stacks that failed together from retrying together.
    pub fn failed(&mut self, interval: Duration) {
        let delay = interval.min(FIRST_RETRY_DELAY).saturating_mul(1 << self.failures.min(24));
        let delay = delay.min(MAX_RETRY_DELAY.max(interval));
        self.due = Instant::now() + delay.mul_f64(rand::random_range(0.8..1.2));
        self.failures = self.failures.saturating_add(1);
    }

    /// Backs off exponentially, starting at two intervals, because retrying early would only
    /// prolong the throttling.
    pub fn throttled(&mut self, interval: Duration) {
        let delay = interval.saturating_mul(2 << self.failures.min(24));
        let delay = delay.min(MAX_THROTTLED_DELAY.max(interval));
        self.due = Instant::now() + delay.mul_f64(rand::random_range(1.0..1.2));
        self.failures = self.failures.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// The largest number of schedules that are due within the same second.
    fn busiest(schedules: &[Schedule], start: Instant) -> usize {
        let mut seconds: Vec<_> =
            schedules.iter().map(|schedule| (schedule.due - start).as_secs()).collect();
        seconds.sort();
        seconds.chunk_by(|a, b| a == b).map(<[u64]>::len).max().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn checks_are_spread_over_the_interval_from_the_start() {
        let mut spreader = Spreader::new();
        let start = Instant::now();
        let mut schedules: Vec<_> = (0..3000).map(|_| spreader.admit(MINUTE)).collect();
        assert_eq!(schedules[0].due, start);
        assert!(schedules.iter().all(|schedule| schedule.due < start + MINUTE));
        assert!(busiest(&schedules, start) <= 55);
        schedules.iter_mut().for_each(|schedule| schedule.succeeded(MINUTE, None));
        assert!(busiest(&schedules, start) <= 55);
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_that_a_cycle_takes_does_not_stretch_the_interval() {
        let mut schedule = Spreader::new().admit(MINUTE);
        let start = Instant::now();
        for round in 1..=5 {
            tokio::time::sleep_until(schedule.due + Duration::from_secs(7)).await;
            schedule.succeeded(MINUTE, None);
            assert_eq!((schedule.due - start).as_secs_f64().round(), f64::from(60 * round));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttled_check_comes_back_later_than_the_interval() {
        let mut schedule = Spreader::new().admit(MINUTE);
        for minutes in [2, 4, 8, 15, 15] {
            schedule.throttled(MINUTE);
            let ratio = (schedule.due - Instant::now()).div_duration_f64(MINUTE * minutes);
            assert!((1.0..=1.2).contains(&ratio), "{minutes}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn errors_back_off_with_jitter_until_a_success() {
        let mut schedule = Spreader::new().admit(MINUTE);
        let delay = |schedule: &mut Schedule| {
            schedule.failed(MINUTE);
            schedule.due - Instant::now()
        };
        for seconds in [5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0] {
            assert!(
                (0.8..=1.2).contains(&(delay(&mut schedule).as_secs_f64() / seconds)),
                "{seconds}"
            );
        }
        assert!((0..50).map(|_| delay(&mut schedule)).collect::<BTreeSet<_>>().len() > 1);
        schedule.succeeded(MINUTE, None);
        assert!(delay(&mut schedule) <= Duration::from_secs(6));
    }
}
