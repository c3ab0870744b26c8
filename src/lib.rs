//! undrift keeps infrastructure equal to its Terraform configuration.

// A cycle's future nests from the worker down to a socket, and proving it `Send` follows all of that.
#![recursion_limit = "256"]

mod auth;
pub mod cli;
mod cloud_events;
mod controller;
mod daemon;
mod discover;
mod forge;
mod history;
mod keep;
mod limits;
mod reconcile;
mod server;
mod source;
mod stack;
mod unmanaged;

use undrift_core::{
    address, backend, config, diagnostic, disk, engine, environment, eval, files, git, init_data,
    install, net, paths, provider, render, state, sync, syntax, terragrunt, tls, value, yaml,
};
