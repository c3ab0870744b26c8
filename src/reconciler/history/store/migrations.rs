//! The schema, as a list of migrations. The store's version is the number of migrations applied.
//!
//! Never edit a released migration: add another. Times are microseconds since the epoch.

pub struct Migration {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

pub const MIGRATIONS: [Migration; 1] = [Migration {
    sqlite: concat!(
        include_str!("migrations/1_sqlite.sql"),
        include_str!("migrations/1_indexes.sql")
    ),
    postgres: concat!(
        include_str!("migrations/1_postgres.sql"),
        include_str!("migrations/1_indexes.sql")
    ),
}];

/// The migrations that a store of this version lacks. `None` if the store is from a later undrift.
pub fn after(version: i64) -> Option<&'static [Migration]> {
    MIGRATIONS.get(usize::try_from(version).ok()?..)
}
