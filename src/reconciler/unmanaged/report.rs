//! The result of a listing, and the gaps that may make it wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Object;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub listed: Timestamp,
    /// The types for which a provider returned a list, complete or not.
    pub types: BTreeSet<String>,
    /// The unmanaged objects, sorted by type and name.
    pub objects: Vec<Object>,
    /// If there are any gaps, the report is partial.
    pub gaps: BTreeSet<Gap>,
}

/// Why a report may be wrong. With `type_name`, objects of that type may be missing. Without, a
/// state could not be checked, so some listed objects may be managed after all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    pub problem: String,
}

/// What a stack's page shows of its report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The number of unmanaged objects, or `None` until something has been listed.
    pub count: Option<usize>,
    pub is_partial: bool,
}

/// Blocks that would bring the unmanaged objects under management.
#[derive(Debug, Serialize, Deserialize)]
pub struct ImportText {
    pub text: String,
    /// The objects that got no blocks, or blocks that need an edit.
    pub warnings: Vec<String>,
    pub gaps: BTreeSet<Gap>,
}

impl Report {
    pub fn is_partial(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// The objects as the API returns them. If the report is partial, each object is marked
    /// `partial`.
    pub fn to_array(&self) -> serde_json::Value {
        let mut array = serde_json::json!(self.objects);
        if self.is_partial() {
            for object in array.as_array_mut().into_iter().flatten() {
                object["partial"] = true.into();
            }
        }
        array
    }

    pub fn counts(&self) -> BTreeMap<&str, usize> {
        let mut counts: BTreeMap<_, _> = self.types.iter().map(|name| (name.as_str(), 0)).collect();
        for object in &self.objects {
            *counts.entry(&object.type_name).or_default() += 1;
        }
        counts
    }

    pub fn summary(&self) -> Summary {
        let count = (!self.types.is_empty()).then_some(self.objects.len());
        Summary { count, is_partial: self.is_partial() }
    }

    /// Whether some state could not be compared with the objects.
    pub fn lacks_a_state(&self) -> bool {
        self.gaps.iter().any(|gap| gap.type_name.is_none())
    }

    /// The errors, if no type at all could be listed. That must not be taken for an empty list.
    pub fn failure(&self) -> Option<String> {
        let of_types = self.gaps.iter().filter(|gap| gap.type_name.is_some());
        let failures: Vec<_> = of_types.map(Gap::to_string).collect();
        self.types.is_empty().then(|| failures.join("; "))
    }
}

impl Gap {
    pub fn of_type(type_name: &str, problem: impl Display) -> Self {
        Self { type_name: Some(type_name.to_owned()), stack: None, problem: problem.to_string() }
    }

    /// A gap for one stack's state. `problem` completes "the state of STACK".
    pub fn of_stack(stack: &str, problem: &str) -> Self {
        Self { type_name: None, stack: Some(stack.to_owned()), problem: problem.to_owned() }
    }

    pub fn of_hidden_stack() -> Self {
        Self { type_name: None, stack: None, problem: "cannot be read just now".into() }
    }

    /// A gap for the directories that discovery cannot run as stacks, which may have states too.
    pub fn of_discovery() -> Self {
        let problem =
            "is not known while discovery has an error, or has yet to scan a source".into();
        Self { type_name: None, stack: None, problem }
    }

    /// `gaps` with the names removed of the stacks that someone may not view.
    pub fn visible(gaps: &BTreeSet<Self>, may_view: impl Fn(&str) -> bool) -> BTreeSet<Self> {
        let visible = |gap: &Self| match &gap.stack {
            Some(stack) if !may_view(stack) => Self::of_hidden_stack(),
            _ => gap.clone(),
        };
        gaps.iter().map(visible).collect()
    }
}

impl Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = &self.problem;
        let stack = self.stack.as_deref().unwrap_or("another stack");
        match &self.type_name {
            Some(type_name) => write!(f, "cannot list {type_name}: {problem}"),
            None => write!(f, "the state of {stack} {problem}, so it may hold some of the objects"),
        }
    }
}
