//! The branch that a stack follows, and the clone through which `keep` pushes to its repository.

use crate::reconcile::{Definition, Reconciler, loader};
use crate::source::{Origin, Publisher, SourceError};
use crate::stack::GitSource;

/// The branch that the source follows, or `None` for the default branch.
pub fn branch(git: &GitSource) -> Option<&str> {
    let reference = git.reference.as_deref().filter(|it| *it != "HEAD")?;
    Some(reference.strip_prefix("refs/heads/").unwrap_or(reference))
}

pub fn publisher(reconciler: &Reconciler, stack: &Definition) -> Result<Publisher, SourceError> {
    let Origin::Git(origin) = loader::origin(stack) else {
        return Err(SourceError::Refused("the stack's source is not git".into()));
    };
    let env = loader::git_environment(stack, &reconciler.0.options.env);
    reconciler.sources().publisher(&origin, &env, stack.resolved.confinement.is_some())
}
