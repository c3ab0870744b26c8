//! A host and scope for fuzzing, in which an input cannot reach a file outside one directory.

use std::path::{Component, Path, PathBuf};

use crate::config::{ModuleLocator, ModuleRequest};
use crate::diagnostic::{Diagnostic, Span};
use crate::eval::{Host, OpenError, ProviderFunction, Scope};
use crate::syntax::Traversal;
use crate::value::Value;

pub struct Confined<'a> {
    pub root: &'a Path,
    pub names: &'a (dyn Scope + Sync),
}

impl Host for Confined<'_> {
    fn root(&self) -> &Path {
        self.root
    }

    fn home(&self) -> Option<&Path> {
        Some(self.root)
    }

    fn open(&self, path: &Path) -> Result<PathBuf, OpenError> {
        let path = self.root.join(path);
        let has_parent_dir = path.components().any(|part| part == Component::ParentDir);
        if has_parent_dir || !path.starts_with(self.root) {
            Err(OpenError::OutsideSource)
        } else {
            Ok(path)
        }
    }

    fn impure(&self) -> bool {
        false
    }

    fn plan_time(&self) -> Option<jiff::Timestamp> {
        Some(jiff::Timestamp::UNIX_EPOCH)
    }
}

impl Scope for Confined<'_> {
    fn resolve(&self, traversal: &Traversal, span: &Span) -> Result<(Value, usize), Diagnostic> {
        self.names.resolve(traversal, span)
    }

    fn host(&self) -> &dyn Host {
        self
    }

    fn provider_function(
        &self,
        provider: &str,
        name: &str,
    ) -> Result<Box<dyn ProviderFunction + '_>, Diagnostic> {
        self.names.provider_function(provider, name)
    }
}

#[async_trait::async_trait]
impl ModuleLocator for Confined<'_> {
    async fn locate(&self, _: ModuleRequest<'_>) -> Result<String, Diagnostic> {
        Err(Diagnostic::error("no module is installed"))
    }
}
