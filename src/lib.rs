//! undrift keeps infrastructure equal to its Terraform configuration.

// A cycle's future nests from the worker down to a socket, and proving it `Send` follows all of that.
#![recursion_limit = "256"]

mod address;
mod backend;
pub mod cli;
mod config;
mod controller;
mod daemon;
mod diagnostic;
mod discover;
mod disk;
mod engine;
mod environment;
mod eval;
mod files;
#[cfg(test)]
mod fuzz;
mod git;
mod init_data;
mod install;
mod limits;
mod net;
mod paths;
mod provider;
mod reconcile;
mod render;
mod server;
mod source;
mod ssh;
mod stack;
mod state;
mod sync;
mod syntax;
mod terragrunt;
mod tls;
mod value;
mod yaml;
