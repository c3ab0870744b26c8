//! The clouds' audit records, and the instances that they name.
//!
//! A record is only a hint. It gets the instances that it names read soon and, if a read shows
//! drift, may give that drift an author. `delivery` turns what a cloud sends into [`AuditRecord`]s,
//! and each stack has an [`Inbox`] that takes those which concern it.

mod attribution;
mod azure;
mod cloudtrail;
mod config;
mod delivery;
mod google;
mod identifier;
mod inbox;
mod index;
mod read_queue;
mod recent;
mod record;
#[cfg(test)]
mod tests;

pub use attribution::{Observation, SeenDrift};
pub use config::{FeedEntry, Feeds};
pub use delivery::{Delivery, DeliveryError};
pub use inbox::Inbox;
pub use recent::RecentRecords;
pub use record::{AuditRecord, Outcome, with_own_user_agent};
