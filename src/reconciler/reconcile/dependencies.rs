//! How stacks affect each other: through their outputs, their order, and the state that each
//! claims.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::cycle::{CycleError, SourceState};
use super::report::Trigger;
use super::upstreams::{DependencyWait, UpstreamOutputs, UpstreamSummary, Upstreams};
use super::{Commit, Definition, Shared, Upstream};
use crate::stack::{Phase, Reason, sibling};
use crate::sync::lock;

/// A stack as its dependants see it.
struct Dependency {
    upstream: Upstream,
    is_suspended: bool,
    is_locked: bool,
    /// None for a stack on another replica.
    checked_at: Option<Instant>,
}

impl Dependency {
    fn is_at_other_commit(&self, source: &SourceState) -> bool {
        let differs = |own: &Commit, theirs: &Commit| own.branch == theirs.branch && own != theirs;
        let commits = &self.upstream.commits;
        source.commit.as_ref().is_some_and(|own| commits.iter().any(|theirs| differs(own, theirs)))
    }

    /// Whether this dependency may not yet have seen the edit or commit that its dependant has
    /// seen.
    fn may_have_missed(&self, source: &SourceState) -> bool {
        self.is_at_other_commit(source) || self.checked_at.is_some_and(|at| at < source.first_seen)
    }
}

impl Shared {
    fn dependency(&self, name: &str) -> Option<Dependency> {
        let Some(entry) = self.entry(name) else {
            let upstream = lock(&self.elsewhere).get(name).cloned()?;
            return Some(Dependency {
                upstream,
                is_suspended: false,
                is_locked: false,
                checked_at: None,
            });
        };
        Some(entry.peek(|view| Dependency {
            upstream: view.upstream.clone(),
            is_suspended: view.status.phase == Phase::Suspended,
            is_locked: view.reason == Some(Reason::StateLocked),
            checked_at: view.checked_at,
        }))
    }

    /// The current outputs of the stack's dependencies, whether or not those are ready.
    pub fn upstream_outputs(&self, stack: &Definition) -> UpstreamOutputs {
        let outputs =
            |name: String| Some((name.clone(), self.dependency(&name)?.upstream.outputs?));
        stack.dependencies().into_iter().filter_map(outputs).collect()
    }

    pub fn wake_dependants(&self, name: &str) {
        for entry in self.entries() {
            if entry.definition().dependencies().iter().any(|other| other == name) {
                entry.wake(Trigger::Dependency);
            }
        }
    }

    /// Returns a chain of dependencies that leads from the stack back to itself, if there is one.
    pub fn dependency_cycle(&self, name: &str) -> Option<Vec<String>> {
        find_cycle(name, &|name| match self.entry(name) {
            Some(entry) => entry.definition().dependencies(),
            None => self.dependency(name).map(|it| it.upstream.depends_on).unwrap_or_default(),
        })
    }

    /// Collects the outputs and readiness of the stack's dependencies, for a cycle that began at
    /// `started`. Fails if `varsFrom` needs outputs that are missing.
    pub fn upstreams(
        &self,
        stack: &Definition,
        source: &SourceState,
        started: Instant,
    ) -> Result<Upstreams, DependencyWait> {
        let mut outputs = UpstreamOutputs::new();
        let mut commits: BTreeSet<_> = source.commit.iter().cloned().collect();
        let mut checked_at = started;
        let mut unready = None;
        let mut unchecked = None;
        for name in stack.dependencies() {
            let Some(dependency) = self.dependency(&name) else {
                unready.get_or_insert(DependencyWait::Missing(name.clone()));
                continue;
            };
            if dependency.is_suspended {
                unready.get_or_insert(DependencyWait::Suspended(name.clone()));
            } else if !dependency.upstream.ready {
                unready.get_or_insert(DependencyWait::NotApplied(name.clone()));
            } else if dependency.is_locked && dependency.may_have_missed(source) {
                unready.get_or_insert(DependencyWait::Locked(name.clone()));
            } else if !self.options.once && dependency.may_have_missed(source) {
                unchecked.get_or_insert(DependencyWait::Unchecked(name.clone()));
            }
            checked_at = dependency.checked_at.map_or(checked_at, |at| at.min(checked_at));
            commits.extend(dependency.upstream.commits);
            outputs.extend(dependency.upstream.outputs.map(|outputs| (name, outputs)));
        }
        // A stack that is being destroyed needs only its variables, whether or not its dependencies
        // are ready.
        if stack.resolved.destroying {
            unready = None;
            unchecked = None;
        }
        let mut sources = stack.spec.vars_from.iter().filter_map(|from| from.stack.as_ref());
        if let Some(name) = sources.find(|it| !outputs.contains_key(&sibling(&stack.name, it))) {
            return Err(unready.unwrap_or(DependencyWait::NoOutputs(name.clone())));
        }
        let is_unchecked = unready.is_none() && unchecked.is_some();
        let wait = unready.or(unchecked).map(|wait| wait.to_string());
        let summary = UpstreamSummary { wait, is_unchecked, checked_at: Some(checked_at), commits };
        Ok(Upstreams { outputs, summary })
    }

    /// Runs a cycle of each direct or indirect dependency that has not had one since `source` was
    /// first seen. Each dependency runs after its own dependencies.
    pub async fn check_dependencies(&self, stack: &Definition, source: &SourceState) {
        let needs = |name: &str| self.entry(name).map(|it| it.definition().dependencies());
        for name in
            dependencies_first(stack.dependencies(), &|name| needs(name).unwrap_or_default())
        {
            let (Some(entry), Some(dependency)) = (self.entry(&name), self.dependency(&name))
            else {
                continue;
            };
            if dependency.is_at_other_commit(source) {
                let _ = entry.ask(Trigger::Request, None).await;
            } else if dependency.may_have_missed(source) {
                let _ = entry.ask(Trigger::Dependency, None).await;
            }
        }
    }

    /// Claims the state with this `identity` for the stack, or fails with the name of the stack
    /// that owns it. The stack that had the state before a restart keeps it, whichever stack claims
    /// it first.
    pub async fn claim(
        &self,
        name: &str,
        identity: &str,
        was_owner: bool,
    ) -> Result<(), CycleError> {
        let owned_by = |other: &str| CycleError::SharedState {
            other: other.to_owned(),
            identity: identity.to_owned(),
        };
        let owner = lock(&self.claims).get(identity).cloned();
        if owner.is_none() && !was_owner {
            for other in self.entries().iter().filter(|other| other.name != name) {
                if other.record.has_seen(identity).await {
                    return Err(owned_by(&other.name));
                }
            }
        }
        // A stack that claimed the state only while its real owner was on another replica must give
        // it up.
        let mut displaced = None;
        if was_owner
            && let Some(owner) = owner
            && owner != name
            && let Some(other) = self.entry(&owner)
            && !other.record.has_seen(identity).await
        {
            displaced = Some(other.name.clone());
        }
        let mut claims = lock(&self.claims);
        match claims.get(identity) {
            Some(owner) if owner == name => {}
            Some(owner) if Some(owner) != displaced.as_ref() => return Err(owned_by(owner)),
            _ => {
                claims.retain(|_, owner| owner != name);
                claims.insert(identity.to_owned(), name.to_owned());
            }
        }
        Ok(())
    }
}

/// Returns `start` and their transitive dependencies, each after its own dependencies.
fn dependencies_first(start: Vec<String>, needs: &dyn Fn(&str) -> Vec<String>) -> Vec<String> {
    let mut order = Vec::new();
    let mut seen = BTreeSet::new();
    let mut stack: Vec<_> = start.into_iter().map(|name| (name, false)).collect();
    while let Some((name, needs_are_done)) = stack.pop() {
        if needs_are_done {
            order.push(name);
        } else if seen.insert(name.clone()) {
            let next = needs(&name);
            stack.push((name, true));
            stack.extend(next.into_iter().map(|name| (name, false)));
        }
    }
    order
}

fn find_cycle(start: &str, needs: &dyn Fn(&str) -> Vec<String>) -> Option<Vec<String>> {
    let mut paths = vec![vec![start.to_owned()]];
    let mut seen = BTreeSet::new();
    while let Some(path) = paths.pop() {
        for next in needs(path.last()?) {
            let longer = path.iter().chain([&next]).cloned().collect();
            if next == start {
                return Some(longer);
            } else if seen.insert(next) {
                paths.push(longer);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_found_only_for_the_stacks_on_it() {
        let edges = [("a", "b"), ("b", "x"), ("b", "c"), ("c", "a"), ("d", "a"), ("e", "e")];
        let needs = |name: &str| {
            edges.iter().filter(|edge| edge.0 == name).map(|edge| edge.1.to_owned()).collect()
        };
        let cycle = |start| find_cycle(start, &needs).map(|path| path.join(" "));
        assert_eq!(cycle("a").as_deref(), Some("a b c a"));
        assert_eq!(cycle("e").as_deref(), Some("e e"));
        assert_eq!(cycle("d"), None);
    }

    #[test]
    fn each_dependency_is_checked_once_and_after_its_own() {
        let edges = [("db", "net"), ("cache", "net"), ("cache", "db")];
        let needs = |name: &str| {
            edges.iter().filter(|edge| edge.0 == name).map(|edge| edge.1.to_owned()).collect()
        };
        let start = ["net", "db", "cache"].map(str::to_owned).to_vec();
        assert_eq!(dependencies_first(start, &needs), ["net", "db", "cache"]);
    }
}
