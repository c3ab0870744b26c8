//! What a Terragrunt unit adds to the root module that it has put together.

use std::collections::{BTreeMap, BTreeSet};

use super::BackendSettings;
use crate::address::Name;
use crate::diagnostic::{Diagnostic, Span};
use crate::value::{Entries, Marks};

#[derive(Default)]
pub struct Overlay {
    /// What messages call a file that was copied or generated, by its path from the root.
    pub names: BTreeMap<String, String>,
    /// The backend that the module must have a block for.
    pub backend: Option<RemoteBackend>,
    /// As `-backend-config` would give it.
    pub backend_config: Entries,
    /// The variables whose values are secret, whatever their declarations say.
    pub sensitive: BTreeSet<Name>,
}

pub struct RemoteBackend {
    pub kind: String,
    pub span: Span,
}

impl Overlay {
    pub(super) fn complete(&self, block: &mut Option<BackendSettings>) -> Result<(), Diagnostic> {
        if let Some(RemoteBackend { kind, span }) = &self.backend
            && block.as_ref().is_none_or(|block| block.kind != *kind)
        {
            let summary = format!("remote_state needs a backend \"{kind}\" block in the module");
            let advice = "Add an empty one, or give remote_state a generate argument.";
            return Err(Diagnostic::error(summary).at(span).with_detail(advice));
        }
        if let Some(block) = block {
            block.values.extend(self.backend_config.clone());
        }
        Ok(())
    }

    pub fn mark(&self, variables: &mut Entries) {
        for (_, value) in variables.iter_mut().filter(|(name, _)| self.sensitive.contains(*name)) {
            *value = value.clone().marked(Marks::SENSITIVE);
        }
    }
}
