//! The objects that providers list and that no state holds.

mod announced;
mod holdings;
mod matching;
mod object;
mod report;

pub use announced::Announced;
pub use holdings::{Freshness, Holdings, HoldingsQuery};
pub use matching::Matcher;
pub use object::{Candidate, Object};
pub use report::{Gap, ImportText, Report, Summary};
