//! A revision as a table has room for it.

/// The start of the hash, also of one such as `main@sha1:HEX`.
pub fn short_revision(revision: &str) -> String {
    format!("{:.8}", revision.rsplit(':').next().unwrap_or(revision))
}
