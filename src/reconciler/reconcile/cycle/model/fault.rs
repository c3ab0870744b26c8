//! The faults that the model injects into a cycle.

/// A fault that is injected at one write of a cycle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    CrashBefore,
    CrashAfter,
    /// The write fails, and has no effect.
    Refusal,
    /// The write has its effect, and is reported as failed.
    LostAnswer,
    /// The cycle is told to stop, as by a suspend or SIGTERM.
    Stop,
}
