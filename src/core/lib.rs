//! The Terraform engine inside undrift: the language, state, backends, providers, plan and apply.
//!
//! It is a crate of its own so that an edit to the daemon does not rebuild it. Only undrift may depend
//! on it: its interface changes without notice.

#![doc(hidden)]
// An apply's future nests down to a socket, and proving it `Send` follows all of that.
#![recursion_limit = "256"]

pub mod address;
pub mod backend;
pub mod config;
pub mod diagnostic;
pub mod disk;
pub mod engine;
pub mod environment;
pub mod eval;
pub mod files;
#[cfg(test)]
mod fuzz;
pub mod git;
pub mod init_data;
pub mod install;
pub mod limits;
pub mod net;
pub mod paths;
pub mod provider;
pub mod render;
pub mod ssh;
pub mod state;
pub mod sync;
pub mod syntax;
pub mod terragrunt;
pub mod tls;
pub mod value;
pub mod yaml;
