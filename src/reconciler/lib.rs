//! The reconciler inside undrift: stacks, their sources and policies, and the cycles that run them.
//!
//! It is a crate of its own so that an edit to it can be tested without building the server, the
//! controller and the command line. Only undrift may depend on it: its interface changes without
//! notice.

#![doc(hidden)]
// A cycle's future nests every future down to a socket's, and the compiler walks all of them to
// prove it `Send`.
#![recursion_limit = "256"]

pub mod cloud_events;
pub mod discover;
mod forge;
pub mod history;
mod keep;
pub mod limits;
pub mod reconcile;
pub mod source;
pub mod stack;
pub mod unmanaged;

use undrift_core::{
    address, backend, config, diagnostic, disk, engine, environment, eval, files, git, init_data,
    install, net, paths, provider, render, state, sync, syntax, terragrunt, value, yaml,
};
