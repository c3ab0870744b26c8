//! Catches two mistakes with `ignoreDrift`: a misspelt attribute, which would let undrift revert
//! the very value that it was meant to leave alone, and an edit of an ignored attribute, which
//! would be silently lost.

use super::findings::IgnoredValues;
use super::pattern::UnknownAttribute;
use super::spec::IgnoreDrift;
use super::{Proposal, Record, Revision};
use crate::address::{InstanceAddress, Name};
use crate::engine::{Change, IgnoredValue, Plan};
use crate::value::{Path, PathStep};

impl IgnoreDrift {
    /// Fails if the pattern names a resource type in full and lists an attribute that the type
    /// lacks. Wider patterns are not checked, because they are bound to match types that lack some
    /// attribute.
    pub fn check(&self, plan: &Plan) -> Result<(), UnknownAttribute> {
        plan.changes.iter().try_for_each(|change| self.check_one(change))
    }

    fn check_one(&self, change: &Change) -> Result<(), UnknownAttribute> {
        let instance = &change.address.instance;
        let kind = &*instance.resource.type_name;
        let object = if change.before.is_null() { &change.after } else { &change.before };
        let named = self.pattern.0.split('.').any(|part| part == kind);
        if !named || object.is_null() || !object.is_known() || !self.pattern.matches(instance) {
            return Ok(());
        }
        let lacking = self.attributes.iter().find_map(|path| match path.0.0.first()? {
            PathStep::Attribute(name) if object.get(name).is_none() => Some(name),
            _ => None,
        });
        lacking.map_or(Ok(()), |name| Err(UnknownAttribute::new("ignoreDrift", kind, name)))
    }
}

/// An attribute under `ignoreDrift` whose configured value a revision has changed.
pub type IgnoredEdit = (InstanceAddress, Path);

pub(super) fn ignored_values(plan: &Plan, record: &Record) -> IgnoredValues {
    let entry = |it: &IgnoredValue| (key(&it.address, &it.path, record), digests(it, record));
    plan.explanation.ignored.iter().map(entry).collect()
}

fn key(address: &InstanceAddress, path: &Path, record: &Record) -> String {
    record.short_digest(&(address, path))
}

/// Returns an attribute's keys in [`IgnoredValues`]: under the address that the instance is moving
/// from, if any, and under its current address.
pub(super) fn keys(
    plan: &Plan,
    address: &InstanceAddress,
    path: &Path,
    record: &Record,
) -> Vec<String> {
    let previous = plan.change(&address.current()).and_then(|it| it.previous_address.as_ref());
    previous.into_iter().chain([address]).map(|address| key(address, path, record)).collect()
}

pub(super) fn applied_value<'a>(
    keys: &[String],
    record: &'a Record,
) -> Option<&'a (String, String)> {
    keys.iter().find_map(|key| record.ignored_values().get(key))
}

fn digests(ignored: &IgnoredValue, record: &Record) -> (String, String) {
    (record.short_digest(&ignored.value), record.short_digest(&ignored.argument))
}

/// Returns the attributes that `plan` ignored although `revision` edits them. A value that changed
/// only through a data source is not an edit, and stays ignored.
pub fn ignored_edits(plan: &Plan, record: &Record, revision: &Revision) -> Vec<IgnoredEdit> {
    if revision.fallback.is_some() || !record.has_unapplied_source(revision) {
        return Vec::new();
    }
    let is_edited = |ignored: &&IgnoredValue| {
        let (value, argument) = digests(ignored, record);
        let applied = applied_value(&keys(plan, &ignored.address, &ignored.path, record), record);
        applied.is_some_and(|applied| applied.0 != value && applied.1 != argument)
    };
    let edited = plan.explanation.ignored.iter().filter(is_edited);
    edited.map(|ignored| (ignored.address.clone(), ignored.path.clone())).collect()
}

/// Whether `proposal` changes the edited attribute.
pub(super) fn applies_edit(proposal: &Proposal, (address, path): &IgnoredEdit) -> bool {
    let is_changed = |name: &Name| proposal.attributes.iter().any(|it| **it == **name);
    proposal.subject.object().is_some_and(|object| object.instance == *address)
        && matches!(path.0.first(), Some(PathStep::Attribute(name)) if is_changed(name))
}
