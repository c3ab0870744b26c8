//! The test itself: runs a sequence of steps and faults for each seed, on every core.

use std::ops::Range;
use std::path::Path;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Model;
use super::fault::Fault;
use super::steps::{Step, steps};
use super::world::{Remotes, World};
use crate::stack::ApprovalScope;

/// Few enough to run after each edit. `tests/run` asks for 1,000.
const DEFAULT_SEEDS: Range<u64> = 0..20;
/// More than the number of writes in the longest cycle.
const WRITES: usize = 16;

const FAULTS: [Fault; 5] =
    [Fault::CrashBefore, Fault::CrashAfter, Fault::Refusal, Fault::LostAnswer, Fault::Stop];

/// Runs a sequence for each seed, each starting from the world as it is after the first apply.
async fn run_sequences(seeds: impl Iterator<Item = u64>) {
    // Prefer a directory in memory, because each apply syncs its journal many times.
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let world = World::default();
    Model::new(&world, dir.path()).cycle(None, false).await;
    let applied = world.get().clone();
    for seed in seeds {
        let engines = std::mem::take(&mut world.get().engines);
        *world.get() = Remotes { engines, crashed: Default::default(), ..applied.clone() };
        run_sequence(&world, &dir.path().join(seed.to_string()), seed).await;
    }
}

async fn run_sequence(world: &World, dir: &Path, seed: u64) {
    let random = &mut SmallRng::seed_from_u64(seed);
    world.get().is_lax = random.random_bool(0.5);
    world.get().approvals.count = random.random_range(1..=2);
    if random.random_bool(0.3) {
        world.get().approvals.scope = ApprovalScope::Change;
    }
    let mut model = Model::new(world, dir);
    model.log.push(format!("seed {seed}"));
    for step in steps(random) {
        model.take(step).await;
        if step != Step::Approve && random.random_bool(0.2) {
            continue;
        }
        let fault = (random.random_range(0..WRITES), *FAULTS.choose(random).unwrap());
        model.cycle(random.random_bool(0.6).then_some(fault), random.random_bool(0.25)).await;
    }
    model.settle().await;
}

#[expect(clippy::disallowed_methods, reason = "a person may ask for other seeds")]
fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("UNDRIFT_MODEL_SEEDS") else { return DEFAULT_SEEDS };
    let (first, end) = given.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_sequence_of_events_breaks_an_invariant() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run_share = |share: usize| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(run_sequences(seeds().skip(share).step_by(threads)));
    };
    std::thread::scope(|scope| {
        for share in 0..threads {
            let thread = std::thread::Builder::new().stack_size(crate::limits::THREAD_STACK_BYTES);
            thread.spawn_scoped(scope, move || run_share(share)).unwrap();
        }
    });
}
