//! undrift keeps infrastructure equal to its Terraform configuration.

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
#[cfg(test)]
mod fuzz;
mod git;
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
