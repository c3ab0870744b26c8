//! Progress, as a run reports it.

use std::time::Duration;

use crate::address::ObjectAddress;
use crate::config::ProvisionerKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Refresh,
    /// Of a data source.
    Read,
    Import,
    /// Of an ephemeral resource.
    Open,
    Close,
    Create,
    Update,
    Delete,
    Provision(ProvisionerKind),
    /// Of an action.
    Invoke,
}

/// Holds nothing sensitive. `id` is the object's `id` attribute, where it has one to show.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Started {
        address: &'a ObjectAddress,
        activity: Activity,
        id: Option<&'a str>,
    },
    Finished {
        address: &'a ObjectAddress,
        activity: Activity,
        id: Option<&'a str>,
        elapsed: Duration,
        succeeded: bool,
    },
    /// A line that a provisioner printed.
    Output {
        address: &'a ObjectAddress,
        provisioner: ProvisionerKind,
        line: &'a str,
    },
    /// A line that a running action reported.
    ActionOutput {
        address: &'a ObjectAddress,
        line: &'a str,
    },
}

pub trait Observer: Send + Sync {
    fn notice(&self, event: Event<'_>);
}
