//! Tests of audit records, and their shared helpers.

mod authors;
mod matching;
mod pacing;

use serde_json::Value as Json;

use super::{AuditRecord, Delivery};
use crate::address::InstanceAddress;

fn parse(body: &Json) -> Delivery {
    Delivery::parse(body.to_string().as_bytes()).unwrap()
}

fn record(body: &Json) -> AuditRecord {
    parse(body).records.remove(0)
}

fn address(name: &str) -> InstanceAddress {
    format!("thing.{name}").parse().unwrap()
}
