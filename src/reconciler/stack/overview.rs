//! Sorts and groups stacks for display: those that need attention first, then by directory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Phase, Status};

/// Up to this many stacks are easier to read as one list.
const MAX_UNGROUPED: usize = 20;

pub struct Group<'a> {
    /// `None` if there are too few stacks to group.
    pub title: Option<String>,
    pub statuses: Vec<&'a Status>,
}

pub fn groups<'a>(statuses: impl IntoIterator<Item = &'a Status>) -> Vec<Group<'a>> {
    let mut sorted: Vec<&Status> = statuses.into_iter().collect();
    sorted.sort_by_cached_key(|status| {
        let urgency = Phase::BY_URGENCY.iter().position(|phase| *phase == status.phase);
        let drifted = status.changes.iter().filter(|change| change.drifted).count();
        (!status.needs_attention(), urgency, Reverse(drifted))
    });
    if sorted.len() <= MAX_UNGROUPED || sorted.iter().all(|status| status.path.is_none()) {
        return vec![Group { title: None, statuses: sorted }];
    }
    let prefix = common_prefix(&sorted);
    let mut groups: Vec<Group> = Vec::new();
    let mut positions = BTreeMap::new();
    for status in sorted {
        let title = title(status, &prefix);
        let position = *positions.entry(title.clone()).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.statuses.push(status),
            None => groups.push(Group { title: Some(title), statuses: vec![status] }),
        }
    }
    // Groups that need attention keep their order of urgency. The others are sorted by title.
    let is_quiet = |group: &Group| !group.statuses.iter().any(|it| it.needs_attention());
    groups.sort_by_cached_key(|group| is_quiet(group).then(|| group.title.clone()));
    groups
}

fn parent(status: &Status) -> Option<&Path> {
    Path::new(status.path.as_ref()?).parent()
}

/// Returns the prefix to leave out of group titles: the parent of the deepest directory that all
/// absolute paths share.
fn common_prefix(statuses: &[&Status]) -> PathBuf {
    let parents = statuses.iter().filter_map(|status| parent(status));
    let shared = parents.filter(|path| path.is_absolute()).reduce(|shared, path| {
        shared.ancestors().find(|above| path.starts_with(above)).unwrap_or(shared)
    });
    shared.and_then(Path::parent).map(Path::to_owned).unwrap_or_default()
}

fn title(status: &Status, prefix: &Path) -> String {
    let directory = match parent(status).map(|path| path.strip_prefix(prefix).unwrap_or(path)) {
        Some(path) if path.as_os_str().is_empty() => "./".to_owned(),
        Some(path) => format!("{}/", path.display()),
        None => "Others".to_owned(),
    };
    if status.needs_attention() { format!("{directory} (needs attention)") } else { directory }
}
