//! Compares candidates with each other, and with the stacks that were known: which conflict, which
//! have moved, and which depend on which. A pure function.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use serde::{Deserialize, Serialize};

use super::Candidate;
use super::candidates::place;

/// What must be remembered of a discovered stack, to know it again after a move.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Known {
    pub name: String,
    pub scope: String,
    pub path: String,
    content: String,
    shape: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<String>,
    /// It has moved, or may have, so its first plan is reviewed in every mode.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    needs_review: bool,
    /// For while its files are broken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    depends_on: Vec<String>,
}

pub struct Settled {
    /// Its spec is complete, with the dependencies that were inferred.
    pub stack: Candidate,
    /// The name that it had before its directory moved.
    pub moved_from: Option<String>,
    /// Why it must not run. It names both directories.
    pub conflict: Option<String>,
    /// Nothing is remembered of a stack that has never been allowed to run.
    pub known: Option<Known>,
    /// Whether no stack of this name was known in this directory. Whatever is kept under the name
    /// is then another directory's, unless it has moved here.
    pub is_new: bool,
}

impl Settled {
    pub fn require_review(&mut self) {
        self.stack.spec.review_first_plan = true;
        if let Some(known) = &mut self.known {
            known.needs_review = true;
        }
    }
}

/// Gives one for each name, in their order, and the conflicts of those that get no name at all.
/// Every stack of `known` that has no candidate counts as gone.
/// `child_modules` are the directories that are or have been child modules.
pub fn settle(
    mut candidates: Vec<Candidate>,
    known: &[Known],
    child_modules: &BTreeSet<String>,
) -> (Vec<Settled>, Vec<String>) {
    let known: BTreeMap<&str, &Known> = known.iter().map(|it| (it.name.as_str(), it)).collect();
    let is_known = |it: &Candidate| known.get(&*it.name).is_some_and(|known| known.path == it.path);
    candidates.retain(|it| !it.is_doubtful || is_known(it));
    let (mut stacks, problems) = one_for_each_name(candidates, &known);
    review_heirs(&mut stacks, &known, child_modules);
    follow_moves(&mut stacks, &known);
    refuse_shared_states(&mut stacks, &known);
    let names: BTreeSet<String> = stacks.iter().map(|it| it.stack.name.clone()).collect();
    for Settled { stack, .. } in stacks.iter_mut().filter(|it| it.stack.is_broken) {
        let earlier = known.get(stack.name.as_str()).into_iter().flat_map(|it| &it.depends_on);
        stack.spec.depends_on.extend(earlier.filter(|name| names.contains(*name)).cloned());
    }
    add_dependencies(&mut stacks);
    for Settled { stack, conflict, known: remembered, .. } in &mut stacks {
        let before = known.get(stack.name.as_str());
        if conflict.is_some() {
            *remembered = before.copied().cloned();
        } else if let Some(now) = remembered {
            stack.spec.review_first_plan |= now.needs_review;
            now.depends_on.clone_from(&stack.spec.depends_on);
            // A broken file hides where the state is, and does not move it.
            if stack.address.is_none() && now.state.is_none() {
                now.state = before.and_then(|it| it.state.clone());
            }
        }
    }
    (stacks, problems)
}

fn one_for_each_name(
    candidates: Vec<Candidate>,
    known: &BTreeMap<&str, &Known>,
) -> (Vec<Settled>, Vec<String>) {
    let mut by_name: BTreeMap<String, Vec<Candidate>> = BTreeMap::new();
    for candidate in candidates {
        by_name.entry(candidate.name.clone()).or_default().push(candidate);
    }
    let (mut stacks, mut problems) = (Vec::new(), Vec::new());
    for (name, mut rivals) in by_name {
        let before = known.get(name.as_str());
        let holder = rivals.iter().position(|rival| {
            before.is_some_and(|it| it.scope == rival.scope && it.path == rival.path)
        });
        let mut conflict = None;
        if rivals.len() > 1 {
            let paths: Vec<_> = rivals.iter().map(|rival| rival.path.as_str()).collect();
            let message = format!(
                "{} would have the same name, {name}; rename or exclude one",
                paths.join(" and ")
            );
            match holder {
                Some(_) => problems.push(message),
                None => conflict = Some(message),
            }
        }
        let stack = rivals.swap_remove(holder.unwrap_or_default());
        let needs_review = before.is_some_and(|it| it.needs_review);
        let now = Known {
            name,
            scope: stack.scope.clone(),
            path: stack.path.clone(),
            content: stack.fingerprint.content.clone(),
            shape: stack.fingerprint.shape.clone(),
            state: stack.state.clone(),
            needs_review,
            depends_on: Vec::new(),
        };
        stacks.push(Settled {
            stack,
            moved_from: None,
            conflict,
            known: Some(now),
            is_new: holder.is_none(),
        });
    }
    (stacks, problems)
}

/// Calls for a review of each new stack whose objects another stack may have made: it has been a
/// child module, a stack has just become one, or it has the text that another has just lost.
fn review_heirs(
    stacks: &mut [Settled],
    known: &BTreeMap<&str, &Known>,
    child_modules: &BTreeSet<String>,
) {
    let contents: BTreeMap<String, String> = stacks
        .iter()
        .map(|it| (it.stack.name.clone(), it.stack.fingerprint.content.clone()))
        .collect();
    let is_child = |scope: &str, path: &str| child_modules.contains(&place(scope, path));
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

/// How sure it is that `new` is `gone` in another place; higher is surer. None if there is no sign.
fn likeness(gone: &Known, new: &Known) -> Option<(u8, usize)> {
    let names = |known: &Known| known.path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
    let same_names = names(gone).into_iter().zip(names(new)).take_while(|(a, b)| a == b).count();
    let evidence = if gone.state.is_some() && gone.state == new.state {
        3
    } else if gone.scope != new.scope {
        return None;
    } else if gone.content == new.content {
        2
    } else if gone.shape == new.shape {
        u8::from(same_names > 0)
    } else if same_names > 0 {
        0
    } else {
        return None;
    };
    Some((evidence, same_names))
}

/// A pair is a move only if each is the other's one best match. Any lesser sign calls for a review.
fn follow_moves(stacks: &mut [Settled], known: &BTreeMap<&str, &Known>) {
    let names: BTreeSet<&str> = stacks.iter().map(|it| it.stack.name.as_str()).collect();
    let gone: Vec<&Known> =
        known.values().copied().filter(|it| !names.contains(&*it.name)).collect();
    let new = stacks.iter().filter_map(|it| it.known.clone());
    let new: Vec<Known> = new.filter(|it| !known.contains_key(&*it.name)).collect();
    for settled in stacks.iter_mut().filter(|it| !known.contains_key(&*it.stack.name)) {
        let Some(now) = &mut settled.known else { continue };
        let Some(best) = gone.iter().filter_map(|gone| likeness(gone, now)).max() else { continue };
        now.needs_review = true;
        let matches: Vec<_> = gone.iter().filter(|it| likeness(it, now) == Some(best)).collect();
        if let [old] = matches[..]
            && best.0 > 0
            && new.iter().filter(|new| likeness(old, new) >= Some(best)).count() == 1
        {
            settled.moved_from = Some(old.name.clone());
        }
    }
}

/// The stack that already had the state goes on, so that a careless copy fails only itself.
fn refuse_shared_states(stacks: &mut [Settled], known: &BTreeMap<&str, &Known>) {
    let had = |settled: &Settled| {
        let name = settled.moved_from.as_ref().unwrap_or(&settled.stack.name);
        known.get(name.as_str()).and_then(|it| it.state.clone())
    };
    let mut users: BTreeMap<String, Vec<&mut Settled>> = BTreeMap::new();
    for settled in stacks {
        let is_unreadable = settled.stack.address.is_none();
        if let Some(state) = settled.stack.state.clone().or(had(settled).filter(|_| is_unreadable))
        {
            users.entry(state).or_default().push(settled);
        }
    }
    for (state, sharing) in users.into_iter().filter(|(_, sharing)| sharing.len() > 1) {
        let describe = |it: &&mut Settled| format!("{} (in {})", it.stack.name, it.stack.path);
        let all: Vec<_> = sharing.iter().map(describe).collect();
        let message = format!(
            "the stacks {} would have the same state; give each its own, or exclude one",
            all.join(" and ")
        );
        for settled in sharing.into_iter().filter(|it| had(it).as_ref() != Some(&state)) {
            settled.conflict = Some(message.clone());
            settled.moved_from = None;
        }
    }
}

fn add_dependencies(stacks: &mut [Settled]) {
    let mut owners: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    let mut places = BTreeMap::new();
    for (index, Settled { stack, conflict, .. }) in stacks.iter().enumerate() {
        if let (Some(address), None) = (&stack.address, conflict) {
            owners.entry(address).or_default().push(index);
        }
        places.insert((&stack.scope, &stack.path), index);
    }
    // An edge is true if the configuration states it, and false if it follows from a state.
    let mut graph = DiGraphMap::<usize, bool>::new();
    for (index, Settled { stack, .. }) in stacks.iter().enumerate() {
        for owners in stack.reads.iter().filter_map(|address| owners.get(address.as_str())) {
            if let [owner] = owners[..] {
                graph.add_edge(index, owner, false);
            }
        }
        for needed in stack.needs.iter().filter_map(|path| places.get(&(&stack.scope, path))) {
            graph.add_edge(index, *needed, true);
        }
    }
    // Stacks that read each other's states work with Terraform, but have no order.
    let mut circle_of = BTreeMap::new();
    for (circle, members) in tarjan_scc(&graph).into_iter().enumerate() {
        circle_of.extend(members.into_iter().map(|member| (member, circle)));
    }
    let names: Vec<String> = stacks.iter().map(|it| it.stack.name.clone()).collect();
    for (from, to, is_stated) in graph.all_edges() {
        let has_order = *is_stated || circle_of.get(&from) != circle_of.get(&to);
        if let (Some(settled), Some(name), true) = (stacks.get_mut(from), names.get(to), has_order)
        {
            settled.stack.spec.depends_on.push(name.clone());
        }
    }
    for Settled { stack, .. } in stacks {
        // A `dependsOn` that the whole set shares also reaches the stack that it names.
        stack.spec.depends_on.retain(|name| *name != stack.name);
        stack.spec.depends_on.sort();
        stack.spec.depends_on.dedup();
    }
}
