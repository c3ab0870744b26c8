//! Turns drift into the smallest edit of the source that makes the plan empty.
//!
//! [`drifted_values`] lists the values that a plan would revert. The [`Tracer`] follows each value
//! back to the text that sets it, and proposes edits. A [`Search`] plans with those edits, and
//! accepts the edits that have no other effect.

mod drift;
mod edit;
mod layout;
mod literal;
mod originals;
mod patch;
mod reason;
mod search;
mod secret_lines;
mod trace;
mod verify;

pub use drift::{DriftedValue, drifted_values};
pub use edit::{Candidate, FileEdit, render};
pub use originals::EditableFiles;
pub use reason::{NotKept, Reason};
pub use search::{KeepTarget, Planner, Search, SearchResult};
pub use secret_lines::SecretLines;
pub use trace::Tracer;
pub use verify::{changed_outputs, side_effect};
