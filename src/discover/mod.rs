//! Turns a tree of directories into the specs of the stacks in it.
//!
//! `tree` says which directories are stacks, and `candidates` gives each its spec. `settle` compares
//! them with each other and with those that were known. A `Scanner` does the first two whenever
//! a source changes.

mod candidates;
mod fingerprint;
mod scanner;
mod set;
mod settle;
mod states;
mod tree;

pub use candidates::{Candidate, Scan, ScanOptions, scan};
pub use scanner::Scanner;
pub use set::{SetSpec, StackSet};
pub use settle::{Known, Settled, settle};
