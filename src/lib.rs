//! undrift keeps infrastructure equal to its Terraform configuration.

// A command's future nests every future down to a socket's, and the compiler walks all of them to
// prove it `Send`.
#![recursion_limit = "256"]

mod auth;
pub mod cli;
mod controller;
mod daemon;
mod server;

use undrift_core::{
    address, backend, config, diagnostic, disk, engine, environment, eval, files, init_data,
    install, net, paths, provider, render, state, sync, syntax, terragrunt, tls, value, yaml,
};
use undrift_reconciler::{
    cloud_events, discover, history, limits, reconcile, source, stack, unmanaged,
};
