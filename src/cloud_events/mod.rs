//! The clouds' audit records, and the instances that they name.
