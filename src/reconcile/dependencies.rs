//! How stacks bear on each other: by their outputs, their order, and the state that each claims.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::cycle::SourceState;
use super::reconciler::Shared;
use super::report::Trigger;
use super::{Commit, Definition, Upstream};
use crate::stack::{Outputs, Phase, Reason, sibling};
use crate::sync::lock;

/// By the full name of the stack that they are from.
pub(super) type UpstreamOutputs = BTreeMap<String, Arc<Outputs>>;

/// Where all the stacks that one depends on stand, taken together with their outputs.
#[derive(Default)]
pub struct Upstreams {
    pub outputs: UpstreamOutputs,
    pub summary: UpstreamSummary,
}

#[derive(Clone, Default)]
pub struct UpstreamSummary {
    /// What the stack's new changes wait for, if they have to.
    pub wait: Option<String>,
    /// Whether that is only for a dependency to be checked since the stack's files changed.
    pub is_unchecked: bool,
    /// The earliest of their checks and the stack's own.
    pub checked_at: Option<Instant>,
    /// Their commits and the stack's own.
    pub commits: BTreeSet<Commit>,
}

/// A stack as those that depend on it see it.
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

    /// Whether the edit or commit that the dependant has seen may be news to it.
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

    /// Those that the stacks which this one depends on have now, whether or not they are ready.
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

    /// A way from the stack back to itself.
    pub fn dependency_cycle(&self, name: &str) -> Option<Vec<String>> {
        find_cycle(name, &|name| match self.entry(name) {
            Some(entry) => entry.definition().dependencies(),
            None => self.dependency(name).map(|it| it.upstream.depends_on).unwrap_or_default(),
        })
    }

    /// For a cycle that began at `started`. The error says what the stack cannot plan without.
    pub fn upstreams(
        &self,
        stack: &Definition,
        source: &SourceState,
        started: Instant,
    ) -> Result<Upstreams, String> {
        let mut outputs = UpstreamOutputs::new();
        let mut commits: BTreeSet<_> = source.commit.iter().cloned().collect();
        let mut checked_at = started;
        let mut unready = None;
        let mut unchecked = None;
        for name in stack.dependencies() {
            let Some(dependency) = self.dependency(&name) else {
                unready
                    .get_or_insert(format!("waiting for the stack {name}, which does not exist"));
                continue;
            };
            if dependency.is_suspended {
                unready.get_or_insert(format!("waiting for the stack {name}, which is suspended"));
            } else if !dependency.upstream.ready {
                unready.get_or_insert(format!("waiting for the stack {name} to be applied"));
            } else if dependency.is_locked && dependency.may_have_missed(source) {
                unready
                    .get_or_insert(format!("waiting for the stack {name}, whose state is locked"));
            } else if !self.options.once && dependency.may_have_missed(source) {
                unchecked.get_or_insert(format!("waiting for the stack {name} to go first"));
            }
            checked_at = dependency.checked_at.map_or(checked_at, |at| at.min(checked_at));
            commits.extend(dependency.upstream.commits);
            outputs.extend(dependency.upstream.outputs.map(|outputs| (name, outputs)));
        }
        // To be destroyed it needs only its variables, however the others are doing.
        if stack.resolved.destroying {
            (unready, unchecked) = (None, None);
        }
        let mut sources = stack.spec.vars_from.iter().filter_map(|from| from.stack.as_ref());
        if let Some(name) = sources.find(|it| !outputs.contains_key(&sibling(&stack.name, it))) {
            return Err(unready.unwrap_or(format!("waiting for the outputs of the stack {name}")));
        }
        let is_unchecked = unready.is_none() && unchecked.is_some();
        let wait = unready.or(unchecked);
        let summary = UpstreamSummary { wait, is_unchecked, checked_at: Some(checked_at), commits };
        Ok(Upstreams { outputs, summary })
    }

    /// Runs a cycle of each stack that this one depends on, however indirectly, unless it has had
    /// one since `source` was first seen. Each runs after those that it depends on itself.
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

    /// Makes the state the stack's own, or names the stack that has it. Whoever had it before a
    /// restart keeps it, whichever of them comes first.
    pub async fn claim(&self, name: &str, identity: &str, had_it: bool) -> Result<(), String> {
        let owner = lock(&self.claims).get(identity).cloned();
        if owner.is_none() && !had_it {
            for other in self.entries().iter().filter(|other| other.name != name) {
                if other.record.has_seen(identity).await {
                    return Err(other.name.clone());
                }
            }
        }
        // One that only asked for it while its owner was on another replica must give way.
        let mut yields = None;
        if let Some(other) = owner.filter(|it| had_it && it != name).and_then(|it| self.entry(&it))
            && !other.record.has_seen(identity).await
        {
            yields = Some(other.name.clone());
        }
        let mut claims = lock(&self.claims);
        match claims.get(identity) {
            Some(owner) if owner == name => {}
            Some(owner) if Some(owner) != yields.as_ref() => return Err(owner.clone()),
            _ => {
                claims.retain(|_, owner| owner != name);
                claims.insert(identity.to_owned(), name.to_owned());
            }
        }
        Ok(())
    }
}

/// `start` and all that those need, each after what it needs itself.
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
    let (mut ways, mut seen) = (vec![vec![start.to_owned()]], BTreeSet::new());
    while let Some(way) = ways.pop() {
        for next in needs(way.last()?) {
            let longer = way.iter().chain([&next]).cloned().collect();
            if next == start {
                return Some(longer);
            } else if seen.insert(next) {
                ways.push(longer);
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
        let cycle = |start| find_cycle(start, &needs).map(|way| way.join(" "));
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
