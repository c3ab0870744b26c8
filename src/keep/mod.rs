//! Turns drift into the smallest edit of the source that makes the plan empty.
//!
//! [`drifted_values`] lists what a plan would undo. The [`Tracer`] follows each value back to the text
//! that sets it, and offers edits. A [`Search`] plans with those, and takes the ones that do nothing else.

mod drift;
mod edit;
mod layout;
mod literal;
mod originals;
mod patch;
mod proof;
mod reason;
mod search;
mod secret_lines;
mod trace;

pub use drift::{DriftedValue, drifted_values};
pub use edit::{Candidate, FileEdit, render};
pub use originals::Originals;
pub use proof::{changed_outputs, side_effect};
pub use reason::{NotKept, Reason};
pub use search::{Choice, Planner, Search, Wish};
pub use secret_lines::SecretLines;
pub use trace::Tracer;
