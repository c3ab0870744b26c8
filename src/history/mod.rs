//! The runs that found, changed or failed something, in SQLite or PostgreSQL.
