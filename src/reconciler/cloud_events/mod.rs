//! The clouds' audit records, and the instances that they name.
//!
//! A record is only a hint. The instances that it names are read soon and, if a read shows drift,
//! the record may give that drift an author. `delivery` turns what a cloud sends into
//! [`AuditRecord`]s, and each stack has an [`Inbox`] that takes the records about its instances.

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
