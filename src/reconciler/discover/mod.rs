//! Turns a tree of directories into the specs of the stacks in it.
//!
//! `tree` finds the directories that are stacks, and `candidates` gives each directory its spec.
//! `resolve` compares the candidates with each other and with the stacks known from earlier scans.
//! A `Scanner` repeats the first two steps whenever a source changes.

mod candidates;
mod error;
mod fingerprint;
mod options;
mod resolve;
mod scanner;
mod set;
mod states;
mod tree;

pub use candidates::{Candidate, Scan, scan};
pub use options::ScanOptions;
pub use resolve::{KnownStack, ResolvedStack, resolve};
pub use scanner::Scanner;
pub use set::{SetSpec, StackSet};
