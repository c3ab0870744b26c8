//! Compares candidates with each other and with the stacks known from earlier scans, to find
//! conflicts, moves and dependencies. Does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use serde::{Deserialize, Serialize};

use super::Candidate;
use super::candidates::directory_key;

/// What is remembered of a discovered stack, to recognize the stack after a move.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KnownStack {
    pub name: String,
    pub scope: String,
    pub path: String,
    content: String,
    shape: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<String>,
    /// The stack has moved, or may have, so its first plan is reviewed in every mode.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    needs_review: bool,
    /// The last known dependencies, used while the stack's files are broken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    depends_on: Vec<String>,
}

/// A candidate after it has been compared with the other stacks.
pub struct ResolvedStack {
    /// The stack, with its inferred dependencies added to its spec.
    pub stack: Candidate,
    /// The stack's name before its directory moved.
    pub moved_from: Option<String>,
    /// Why the stack must not run. The message names both conflicting directories.
    pub conflict: Option<String>,
    /// What to remember of the stack. `None` if the stack has never been allowed to run.
    pub known: Option<KnownStack>,
    /// Whether no stack of this name was known in this directory. Any data kept under the name then
    /// belongs to another directory, unless that directory has moved here.
    pub is_new: bool,
}

impl ResolvedStack {
    pub fn require_review(&mut self) {
        self.stack.spec.review_first_plan = true;
        if let Some(known) = &mut self.known {
            known.needs_review = true;
        }
    }
}

/// Returns one stack for each name, sorted by name, and messages about the candidates whose name a
/// known stack already holds. Every stack in `known` that has no candidate counts as gone.
/// `child_modules` are the directories that are or have been child modules.
pub fn resolve(
    mut candidates: Vec<Candidate>,
    known: &[KnownStack],
    child_modules: &BTreeSet<String>,
) -> (Vec<ResolvedStack>, Vec<String>) {
    let known: BTreeMap<&str, &KnownStack> =
        known.iter().map(|it| (it.name.as_str(), it)).collect();
    let is_known = |it: &Candidate| known.get(&*it.name).is_some_and(|known| known.path == it.path);
    candidates.retain(|it| !it.is_doubtful || is_known(it));
    let (mut stacks, problems) = resolve_name_conflicts(candidates, &known);
    review_possible_takeovers(&mut stacks, &known, child_modules);
    detect_moves(&mut stacks, &known);
    refuse_shared_states(&mut stacks, &known);
    let names: BTreeSet<String> = stacks.iter().map(|it| it.stack.name.clone()).collect();
    for ResolvedStack { stack, .. } in stacks.iter_mut().filter(|it| it.stack.is_broken) {
        let earlier = known.get(stack.name.as_str()).into_iter().flat_map(|it| &it.depends_on);
        stack.spec.depends_on.extend(earlier.filter(|name| names.contains(*name)).cloned());
    }
    add_dependencies(&mut stacks);
    for ResolvedStack { stack, conflict, known: remembered, .. } in &mut stacks {
        let before = known.get(stack.name.as_str());
        if conflict.is_some() {
            *remembered = before.copied().cloned();
        } else if let Some(now) = remembered {
            stack.spec.review_first_plan |= now.needs_review;
            now.depends_on.clone_from(&stack.spec.depends_on);
            // A broken file hides where the state is, but the state has not moved.
            if stack.address.is_none() && now.state.is_none() {
                now.state = before.and_then(|it| it.state.clone());
            }
        }
    }
    (stacks, problems)
}

fn resolve_name_conflicts(
    candidates: Vec<Candidate>,
    known: &BTreeMap<&str, &KnownStack>,
) -> (Vec<ResolvedStack>, Vec<String>) {
    let mut by_name: BTreeMap<String, Vec<Candidate>> = BTreeMap::new();
    for candidate in candidates {
        by_name.entry(candidate.name.clone()).or_default().push(candidate);
    }
    let mut stacks = Vec::new();
    let mut problems = Vec::new();
    for (name, mut claimants) in by_name {
        let before = known.get(name.as_str());
        let holder = claimants.iter().position(|claimant| {
            before.is_some_and(|it| it.scope == claimant.scope && it.path == claimant.path)
        });
        let mut conflict = None;
        if claimants.len() > 1 {
            let paths: Vec<_> = claimants.iter().map(|claimant| claimant.path.as_str()).collect();
            let message = format!(
                "{} would have the same name, {name}; rename or exclude one",
                paths.join(" and ")
            );
            match holder {
                Some(_) => problems.push(message),
                None => conflict = Some(message),
            }
        }
        let stack = claimants.swap_remove(holder.unwrap_or_default());
        let needs_review = before.is_some_and(|it| it.needs_review);
        let now = KnownStack {
            name,
            scope: stack.scope.clone(),
            path: stack.path.clone(),
            content: stack.fingerprint.content.clone(),
            shape: stack.fingerprint.shape.clone(),
            state: stack.state.clone(),
            needs_review,
            depends_on: Vec::new(),
        };
        stacks.push(ResolvedStack {
            stack,
            moved_from: None,
            conflict,
            known: Some(now),
            is_new: holder.is_none(),
        });
    }
    (stacks, problems)
}

/// Requires a review of each new stack whose objects another stack may have created. That is so if
/// the new stack has been a child module, if some stack has just become a child module, or if the
/// new stack has the text that another stack has just lost.
fn review_possible_takeovers(
    stacks: &mut [ResolvedStack],
    known: &BTreeMap<&str, &KnownStack>,
    child_modules: &BTreeSet<String>,
) {
    let contents: BTreeMap<String, String> = stacks
        .iter()
        .map(|it| (it.stack.name.clone(), it.stack.fingerprint.content.clone()))
        .collect();
    let is_child = |scope: &str, path: &str| child_modules.contains(&directory_key(scope, path));
    let mut gone = known.values().filter(|it| !contents.contains_key(&it.name));
    let has_new_child = gone.any(|it| is_child(&it.scope, &it.path));
    let changed = known.values().filter(|it| contents.get(&it.name) != Some(&it.content));
    let lost: BTreeSet<&String> = changed.map(|it| &it.content).collect();
    for settled in stacks.iter_mut().filter(|it| it.is_new) {
        let Candidate { scope, path, fingerprint, .. } = &settled.stack;
        if has_new_child || is_child(scope, path) || lost.contains(&fingerprint.content) {
            settled.require_review();
        }
    }
}

/// The evidence that a new stack is a vanished stack in another directory, weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MoveEvidence {
    /// Only the directory's name or only the declared addresses match.
    Weak,
    SameShapeAndName,
    SameContent,
    SameState,
}

/// How likely it is that `new` is `gone` after a move: the evidence, and how many trailing path
/// components match. Greater is more likely, and `None` means that there is no sign of a move.
fn move_likelihood(gone: &KnownStack, new: &KnownStack) -> Option<(MoveEvidence, usize)> {
    let names = |known: &KnownStack| known.path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
    let same_names = names(gone).into_iter().zip(names(new)).take_while(|(a, b)| a == b).count();
    let evidence = if gone.state.is_some() && gone.state == new.state {
        MoveEvidence::SameState
    } else if gone.scope != new.scope {
        return None;
    } else if gone.content == new.content {
        MoveEvidence::SameContent
    } else if gone.shape == new.shape && same_names > 0 {
        MoveEvidence::SameShapeAndName
    } else if gone.shape == new.shape || same_names > 0 {
        MoveEvidence::Weak
    } else {
        return None;
    };
    Some((evidence, same_names))
}

/// Detects moved stacks. A vanished stack and a new stack are a move only if each is the other's
/// single best match. Any sign of a move makes the new stack need a review.
fn detect_moves(stacks: &mut [ResolvedStack], known: &BTreeMap<&str, &KnownStack>) {
    let names: BTreeSet<&str> = stacks.iter().map(|it| it.stack.name.as_str()).collect();
    let gone: Vec<&KnownStack> =
        known.values().copied().filter(|it| !names.contains(&*it.name)).collect();
    let new = stacks.iter().filter_map(|it| it.known.clone());
    let new: Vec<KnownStack> = new.filter(|it| !known.contains_key(&*it.name)).collect();
    for settled in stacks.iter_mut().filter(|it| !known.contains_key(&*it.stack.name)) {
        let Some(now) = &mut settled.known else { continue };
        let Some(best) = gone.iter().filter_map(|gone| move_likelihood(gone, now)).max() else {
            continue;
        };
        now.needs_review = true;
        let matches: Vec<_> =
            gone.iter().filter(|it| move_likelihood(it, now) == Some(best)).collect();
        if let [old] = matches[..]
            && best.0 > MoveEvidence::Weak
            && new.iter().filter(|new| move_likelihood(old, new) >= Some(best)).count() == 1
        {
            settled.moved_from = Some(old.name.clone());
        }
    }
}

/// Marks stacks that would share a state as conflicting. The stack that already had the state keeps
/// running, so that a careless copy fails only itself.
fn refuse_shared_states(stacks: &mut [ResolvedStack], known: &BTreeMap<&str, &KnownStack>) {
    let previous_state = |settled: &ResolvedStack| {
        let name = settled.moved_from.as_ref().unwrap_or(&settled.stack.name);
        known.get(name.as_str()).and_then(|it| it.state.clone())
    };
    let mut users: BTreeMap<String, Vec<&mut ResolvedStack>> = BTreeMap::new();
    for settled in stacks {
        let mut state = settled.stack.state.clone();
        if state.is_none() && settled.stack.address.is_none() {
            state = previous_state(settled);
        }
        if let Some(state) = state {
            users.entry(state).or_default().push(settled);
        }
    }
    for (state, sharing) in users.into_iter().filter(|(_, sharing)| sharing.len() > 1) {
        let describe =
            |it: &&mut ResolvedStack| format!("{} (in {})", it.stack.name, it.stack.path);
        let all: Vec<_> = sharing.iter().map(describe).collect();
        let message = format!(
            "the stacks {} would have the same state; give each its own, or exclude one",
            all.join(" and ")
        );
        for settled in sharing.into_iter().filter(|it| previous_state(it).as_ref() != Some(&state))
        {
            settled.conflict = Some(message.clone());
            settled.moved_from = None;
        }
    }
}

fn add_dependencies(stacks: &mut [ResolvedStack]) {
    let mut owners: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    let mut by_directory = BTreeMap::new();
    for (index, ResolvedStack { stack, conflict, .. }) in stacks.iter().enumerate() {
        if let (Some(address), None) = (&stack.address, conflict) {
            owners.entry(address).or_default().push(index);
        }
        by_directory.insert((&stack.scope, &stack.path), index);
    }
    // An edge's weight is true if the configuration states the dependency, and false if it is
    // inferred from a remote state.
    let mut graph = DiGraphMap::<usize, bool>::new();
    for (index, ResolvedStack { stack, .. }) in stacks.iter().enumerate() {
        for owners in stack.reads.iter().filter_map(|address| owners.get(address.as_str())) {
            if let [owner] = owners[..] {
                graph.add_edge(index, owner, false);
            }
        }
        for needed in stack.needs.iter().filter_map(|path| by_directory.get(&(&stack.scope, path)))
        {
            graph.add_edge(index, *needed, true);
        }
    }
    // Stacks that read each other's states work with Terraform, but have no order.
    let mut component_of = BTreeMap::new();
    for (component, members) in tarjan_scc(&graph).into_iter().enumerate() {
        component_of.extend(members.into_iter().map(|member| (member, component)));
    }
    let names: Vec<String> = stacks.iter().map(|it| it.stack.name.clone()).collect();
    for (from, to, is_stated) in graph.all_edges() {
        let has_order = *is_stated || component_of.get(&from) != component_of.get(&to);
        if has_order
            && let Some(settled) = stacks.get_mut(from)
            && let Some(name) = names.get(to)
        {
            settled.stack.spec.depends_on.push(name.clone());
        }
    }
    for ResolvedStack { stack, .. } in stacks {
        // A `dependsOn` that the whole set shares is also given to the stack that it names.
        stack.spec.depends_on.retain(|name| *name != stack.name);
        stack.spec.depends_on.sort();
        stack.spec.depends_on.dedup();
    }
}
