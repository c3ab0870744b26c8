//! Checks each provider operation against what people have done and approved, without looking at
//! the record.

use std::collections::{BTreeMap, BTreeSet};

use super::fault::Fault;

/// How the value of `b` ends after its second edit, which a rule denies.
const DENIED: &str = "/2";

/// An object in the model's cloud.
#[derive(Clone, Debug, PartialEq)]
pub struct Thing {
    pub account: String,
    /// The first letter is the name of the thing's resource. Changing the name forces a
    /// replacement.
    pub name: String,
    pub value: String,
    /// On `c` it is the provider's default tag. On the others, no plan changes it.
    pub tag: String,
}

pub struct Operation<'a> {
    pub id: &'a str,
    pub account: &'a str,
    /// None for a delete.
    pub after: Option<&'a Thing>,
}

/// What the stack is allowed to do. Resources are identified by their letter.
#[derive(Clone, Default)]
pub struct Oracle {
    /// The fault that is injected at the current write.
    pub fault: Option<Fault>,
    /// The approved changes that are not applied yet, each with the account that the approver saw.
    pub approved: BTreeSet<(char, String)>,
    /// Whether a colleague has written `c` since its arguments were last edited.
    pub has_hotfix: bool,
    /// Whether `c` was removed from the state and then edited, after which it may be made again.
    pub may_make_c_again: bool,
    /// Whether the stack has seen `c` exist with `prevent_destroy`.
    pub c_is_protected: bool,
    /// The resources that a replacement has deleted and must now create without further approval.
    pub owed: BTreeSet<char>,
    /// The things that the state may lack through no fault of undrift's.
    pub untracked: BTreeSet<String>,
    /// The thing that each resource stands for.
    pub current: BTreeMap<char, String>,
}

fn letter(thing: &Thing) -> char {
    thing.name.chars().next().unwrap()
}

impl Oracle {
    /// Panics if the operation is not allowed. `things` are as they were before the operation.
    pub fn judge(&mut self, operation: &Operation<'_>, things: &BTreeMap<String, Thing>) {
        let before = things.get(operation.id);
        let resource = letter(operation.after.or(before).unwrap());
        let approval = (resource, operation.account.to_owned());
        let is_answered = matches!(self.fault, None | Some(Fault::Stop));
        let is_denied = operation.after.is_some_and(|thing| thing.value.ends_with(DENIED));
        assert!(!is_denied, "a denied change was applied");
        if !self.approved.contains(&approval) {
            self.judge_unapproved(resource, before, operation.after, things);
        }
        if operation.after.is_none() {
            self.owed.insert(resource);
            return;
        }
        self.approved.remove(&approval);
        self.owed.remove(&resource);
        if resource == 'c' {
            self.has_hotfix = false;
            self.may_make_c_again = false;
        }
        if before.is_none() {
            self.untracked.extend(self.current.insert(resource, operation.id.to_owned()));
            self.untracked.extend((!is_answered).then(|| operation.id.to_owned()));
        }
    }

    fn judge_unapproved(
        &self,
        resource: char,
        before: Option<&Thing>,
        after: Option<&Thing>,
        things: &BTreeMap<String, Thing>,
    ) {
        assert!(!(resource == 'c' && self.has_hotfix), "a colleague's hotfix was undone");
        match (before, after) {
            (_, None) => panic!("{resource} was deleted unapproved"),
            (None, Some(_)) => {
                let exists = self.current.get(&resource).is_some_and(|id| things.contains_key(id));
                let may_exist = resource == 'c' && self.may_make_c_again;
                assert!(!exists || may_exist, "{resource} was made a second time");
                let is_protected = resource == 'c' && self.c_is_protected && !may_exist;
                assert!(!is_protected, "a protected object was made again unapproved");
            }
            (Some(before), Some(after)) => {
                let part_of_a = |thing: &Thing| thing.value.split('/').next().map(str::to_owned);
                let follows_drift = resource == 'b' && part_of_a(before) != part_of_a(after);
                assert!(!follows_drift, "b followed the drift of a unapproved");
                assert!(resource != 'e', "an ignored attribute was overwritten unapproved");
                assert!(resource != 'f', "a commit's code was applied unapproved");
            }
        }
    }
}
