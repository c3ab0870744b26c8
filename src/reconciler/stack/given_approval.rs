//! An approval as a person gives it. The record stores it, and the policy counts it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Pattern;

/// One person's approval of the id on offer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GivenApproval {
    pub by: String,
    pub time: Timestamp,
    /// If not empty, the approval covers only the changes that match these patterns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<Pattern>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub comment: String,
}

impl GivenApproval {
    /// Creates an approval of every change, without a comment.
    pub fn new(by: &str, time: Timestamp) -> Self {
        Self { by: by.to_owned(), time, only: Vec::new(), comment: String::new() }
    }
}
