//! What threads need in common: a lock that ignores poisoning, and the time they get to exit.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How long a runtime that shuts down waits to join its threads. Without a wait it would detach them
/// just as they exit, and glibc's `pthread_detach` can then read a stack that is already unmapped,
/// which ends the process with SIGSEGV.
pub const THREAD_EXIT_TIME: Duration = Duration::from_millis(500);

/// Locks a mutex even if it is poisoned, so that a panic in one stack's task fails no other stack.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
