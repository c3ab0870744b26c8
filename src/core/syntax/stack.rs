//! Room on the stack for code that recurses as deeply as its input nests.

use crate::limits;

/// The deepest text that the parser takes needs most of this in an unoptimised build.
const ROOM_BYTES: usize = 16 << 20;

/// Runs `work` on a fresh stack if little of the thread's is left. An overflow would end the whole
/// process, so nothing may depend on which thread a caller happens to be on.
pub fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(ROOM_BYTES, limits::THREAD_STACK_BYTES, work)
}
