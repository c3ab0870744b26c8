//! Objects that a provider can list, and that no state holds.
