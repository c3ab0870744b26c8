//! Who someone is, apart from what they may do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::limits::PRINCIPAL_NAME_BYTES;
use crate::stack::{SPEC_AUTHOR, TOKEN_HOLDER};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub groups: Vec<String>,
    pub source: IdentitySource,
}

/// What vouches for an identity. A session ends when its fingerprint is no longer the current one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IdentitySource {
    DaemonToken,
    NamedToken { fingerprint: String },
    Oidc { fingerprint: String },
    Cluster { uid: Option<String>, extra: BTreeMap<String, Vec<String>> },
}

/// Why actions cannot be recorded under this name, if they cannot.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.trim() == name && !name.contains(char::is_control);
    if name.is_empty() || name.len() > PRINCIPAL_NAME_BYTES || !is_plain {
        return Err(format!(
            "a name must be 1 to {PRINCIPAL_NAME_BYTES} bytes, without control characters or \
             spaces at its ends"
        ));
    }
    if [TOKEN_HOLDER, SPEC_AUTHOR].contains(&name.to_lowercase().as_str()) {
        return Err(format!("the name {name:?} is reserved"));
    }
    Ok(())
}
