//! Describes edits by their intent, and renders them as text replacements. Several edits may apply
//! to one object or argument.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Reason;
use super::drift::is_equivalent;
use super::layout::{BodyLayout, NewItem, Replacement, Sequence, indent_at};
use super::literal::{self, NewBlock, Syntax};
use super::originals::EditableFile;
use crate::address::Name;
use crate::value::{Type, Value};

/// One step of a path into a value as it is written in the source.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(Name),
    Index(usize),
    /// An element of a set, identified by its value.
    Element(Value),
}

/// The value that one part of a larger value should get.
#[derive(Clone, Debug, PartialEq)]
pub struct Goal {
    pub path: Vec<Step>,
    /// `None` if the part is to be removed.
    pub value: Option<Value>,
}

/// The place in a file that an edit changes, and how.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// An expression to replace.
    Expression(Range<usize>),
    /// A map to wrap in a call of `merge`.
    Merge(Range<usize>),
    NewEntry(Sequence, Name),
    /// A new item of a tuple. `order` distinguishes new items that go before the same item.
    NewItem {
        sequence: Sequence,
        before: usize,
        order: usize,
    },
    RemovedItem(Sequence, usize),
    NewArgument(BodyLayout, Name),
    NewBlock(BodyLayout, NewBlock),
    RemovedLines(Range<usize>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub file: Arc<EditableFile>,
    pub syntax: Syntax,
    pub target: Target,
    /// The value written at the target is `base` with `goal` applied.
    pub base: Value,
    pub goal: Goal,
}

/// A set of edits that together may keep one drifted value.
pub type Candidate = Vec<Edit>;

/// The edits of one file, as replacements of byte ranges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEdit {
    /// The file's path, relative to the top of the source.
    pub path: String,
    /// The SHA-256 of the content that the replacements were made for.
    digest: String,
    /// Sorted, and without overlap.
    replacements: Vec<(Range<usize>, String)>,
}

impl FileEdit {
    /// Returns the edited content, or `None` if the edits were made for other content.
    pub fn apply(&self, content: &str) -> Option<String> {
        if hex::encode(Sha256::digest(content)) != self.digest {
            return None;
        }
        let mut edited = String::new();
        let mut copied = 0;
        for (range, text) in &self.replacements {
            edited += content.get(copied..range.start)?;
            edited += text;
            copied = range.end;
        }
        Some(edited + content.get(copied..)?)
    }
}

pub struct EditedFile {
    pub original: Arc<EditableFile>,
    pub edit: FileEdit,
    pub content: String,
}

impl Step {
    pub fn key(&self) -> Option<Name> {
        match self {
            Self::Key(key) => Some(key.clone()),
            Self::Index(index) => Some(index.to_string().into()),
            Self::Element(_) => None,
        }
    }
}

impl Goal {
    pub fn whole(value: Value) -> Self {
        Self { path: Vec::new(), value: Some(value) }
    }

    /// The same goal for an enclosing value, from which `steps` lead to this goal's value.
    pub fn prefixed(&self, steps: impl IntoIterator<Item = Step>) -> Self {
        let path = steps.into_iter().chain(self.path.iter().cloned()).collect();
        Self { path, value: self.value.clone() }
    }

    /// Splits off the first step of the path, and returns it with the goal for the rest.
    pub fn split(&self) -> Option<(&Step, Self)> {
        let (first, rest) = self.path.split_first()?;
        Some((first, Self { path: rest.to_vec(), value: self.value.clone() }))
    }

    pub fn is_removal(&self) -> bool {
        self.path.is_empty() && self.value.is_none()
    }

    pub fn applied_to(&self, base: &Value) -> Value {
        let null = Value::null(Type::Dynamic);
        let Some((step, inner)) = self.split() else { return self.value.clone().unwrap_or(null) };
        let Some(items) = base.items() else {
            let mut entries = base.entries().cloned().unwrap_or_default();
            let Some(key) = step.key() else { return base.clone() };
            let old = entries.remove(&key).unwrap_or(null);
            if !inner.is_removal() {
                entries.insert(key, inner.applied_to(&old));
            }
            return Value::object(entries);
        };
        let edited = items.iter().enumerate().filter_map(|(position, item)| {
            let is_target = match step {
                Step::Element(element) => is_equivalent(element, item),
                _ => *step == Step::Index(position),
            };
            if !is_target {
                return Some(item.clone());
            }
            (!inner.is_removal()).then(|| inner.applied_to(item))
        });
        Value::tuple(edited)
    }
}

/// Renders the edits, file by file. Fails if two edits overlap.
pub fn render<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Result<Vec<EditedFile>, Reason> {
    let mut by_file: BTreeMap<&str, (&Arc<EditableFile>, Vec<PendingWrite>)> = BTreeMap::new();
    for edit in edits {
        let (_, writes) = by_file.entry(&edit.file.path).or_insert((&edit.file, Vec::new()));
        match writes.iter_mut().find(|write| *write.target == edit.target) {
            Some(write) => write.value = edit.goal.applied_to(&write.value),
            None => writes.push(PendingWrite {
                target: &edit.target,
                syntax: edit.syntax,
                value: edit.goal.applied_to(&edit.base),
            }),
        }
    }
    by_file.into_values().map(|(original, writes)| edited_file(original, &writes)).collect()
}

/// The combined result of all edits to one target.
struct PendingWrite<'a> {
    target: &'a Target,
    syntax: Syntax,
    value: Value,
}

fn edited_file(
    original: &Arc<EditableFile>,
    writes: &[PendingWrite],
) -> Result<EditedFile, Reason> {
    let text = original.text();
    let bom_length = original.content.len() - text.len();
    let mut replacements = replacements(text, writes);
    replacements.sort_by_key(|(range, _)| (range.start, range.end));
    for (range, _) in &mut replacements {
        *range = range.start + bom_length..range.end + bom_length;
    }
    let digest = hex::encode(Sha256::digest(&original.content));
    let edit = FileEdit { path: original.path.clone(), digest, replacements };
    let overlap = || Reason::ChangesSetting("text that is edited for another value".into());
    let content = edit.apply(&original.content).ok_or_else(overlap)?;
    Ok(EditedFile { original: original.clone(), edit, content })
}

fn replacements(text: &str, writes: &[PendingWrite]) -> Vec<Replacement> {
    let mut heredocs = Vec::new();
    let mut all = Vec::new();
    let mut sequences = Vec::new();
    let mut bodies = Vec::new();
    for PendingWrite { target, syntax, value } in writes {
        match target {
            Target::Expression(range) => {
                let old = text.get(range.clone()).unwrap_or_default();
                let indent = old.contains('\n').then(|| indent_at(text, range.start));
                match value.as_str().and_then(|new| literal::heredoc(old, new)) {
                    Some(heredoc) => heredocs.push((range.clone(), heredoc)),
                    None => all.push((range.clone(), literal::value(value, *syntax, indent))),
                }
            }
            Target::Merge(range) => {
                let added = literal::value(value, *syntax, None);
                all.push((range.start..range.start, "merge(".into()));
                all.push((range.end..range.end, format!(", {added})")));
            }
            Target::RemovedLines(range) => all.push((range.clone(), String::new())),
            Target::NewEntry(sequence, _)
            | Target::NewItem { sequence, .. }
            | Target::RemovedItem(sequence, _) => {
                if !sequences.contains(&sequence) {
                    sequences.push(sequence);
                    all.extend(edit_sequence(text, sequence, *syntax, writes));
                }
            }
            Target::NewArgument(body, _) | Target::NewBlock(body, _) => {
                if !bodies.contains(&body) {
                    bodies.push(body);
                    all.extend(edit_body(text, body, writes));
                }
            }
        }
    }
    for (range, new) in &mut all {
        if has_crlf_at(text, range.start) {
            *new = new.replace('\n', "\r\n");
        }
    }
    // Heredocs are added after the conversion to CRLF, since their line ends are part of their
    // value.
    all.extend(heredocs);
    all
}

/// Whether the line at offset `at` ends in CRLF. A last line without a line end takes after the
/// line before it.
fn has_crlf_at(text: &str, at: usize) -> bool {
    let next = text.get(at..).and_then(|rest| rest.find('\n')).map(|offset| at + offset);
    let line_end = next.or_else(|| text.rfind('\n'));
    line_end.and_then(|end| text.get(..end)).is_some_and(|before| before.ends_with('\r'))
}

fn edit_sequence(
    text: &str,
    own: &Sequence,
    syntax: Syntax,
    writes: &[PendingWrite],
) -> Vec<Replacement> {
    let mut removed = BTreeSet::new();
    let mut added = Vec::new();
    for PendingWrite { target, value, .. } in writes {
        let value = value.clone();
        match target {
            Target::RemovedItem(sequence, position) if sequence == own => {
                removed.insert(*position);
            }
            Target::NewEntry(sequence, key) if sequence == own => {
                added.push(NewItem { before: own.item_count(), key: Some(key.clone()), value });
            }
            Target::NewItem { sequence, before, .. } if sequence == own => {
                added.push(NewItem { before: *before, key: None, value });
            }
            _ => {}
        }
    }
    own.edit(text, syntax, &removed, &added)
}

fn edit_body(text: &str, own: &BodyLayout, writes: &[PendingWrite]) -> Vec<Replacement> {
    let mut arguments = Vec::new();
    let mut blocks = Vec::new();
    for PendingWrite { target, value, .. } in writes {
        match target {
            Target::NewArgument(body, name) if body == own => {
                arguments.push((name.clone(), value.clone()));
            }
            Target::NewBlock(body, block) if body == own => blocks.push(block.clone()),
            _ => {}
        }
    }
    own.edit(text, &arguments, &blocks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::SourceFile;
    use crate::syntax::parse_file;

    /// Removes the items at `removed` from the argument `a`, and adds one for each of `added`.
    fn edited(name: &str, content: &str, removed: &[usize], added: &[&str]) -> String {
        let file = Arc::new(EditableFile { path: name.into(), content: content.into() });
        let body = parse_file(&SourceFile::new(name, file.text())).unwrap();
        let expr = &body.attribute("a").unwrap().expr;
        let sequence = Sequence::of(expr);
        let removals = removed.iter().map(|it| Target::RemovedItem(sequence.clone(), *it));
        let additions = added.iter().enumerate().map(|(order, key)| {
            let before = sequence.item_count();
            if expr.span.text().starts_with('{') {
                Target::NewEntry(sequence.clone(), (*key).into())
            } else {
                Target::NewItem { sequence: sequence.clone(), before, order }
            }
        });
        let edit = |target| Edit {
            file: file.clone(),
            syntax: if name.ends_with(".json") { Syntax::Json } else { Syntax::Native },
            target,
            base: Value::null(Type::Dynamic),
            goal: Goal::whole(9.into()),
        };
        let edits: Vec<_> = removals.chain(additions).map(edit).collect();
        render(&edits).unwrap().remove(0).content
    }

    #[test]
    fn items_are_added_and_removed_in_the_manner_of_their_neighbours() {
        for (before, removed, added, after) in [
            ("a = {}", &[][..], &["x", "y z"][..], "a = { x = 9, \"y z\" = 9 }"),
            ("a = { b = 1 }", &[0], &[], "a = {}"),
            ("a = { b = 1, c = 2 }", &[1], &["x"], "a = { b = 1, x = 9 }"),
            ("a = [1, 2, 3,]", &[0, 2], &[], "a = [2,]"),
            ("a = [\n  1 # one\n]", &[], &["_"], "a = [\n  1, # one\n  9\n]"),
            ("a = [\n\t1,\n\t2,\n]", &[0], &["_"], "a = [\n\t2,\n\t9,\n]"),
            ("a = {\n}\n", &[], &["x"], "a = {\n  x = 9\n}\n"),
            (
                "\u{feff}a = {\r\n  bcd = 1 // c\r\n}",
                &[],
                &["x"],
                "\u{feff}a = {\r\n  bcd = 1 // c\r\n  x   = 9\r\n}",
            ),
        ] {
            assert_eq!(edited("a.tf", before, removed, added), after);
        }
    }

    #[test]
    fn json_keeps_its_commas_right() {
        let before = "{\"a\": {\n  \"b\": 1,\n  \"c\": 2\n}}";
        assert_eq!(edited("a.json", before, &[1], &[]), "{\"a\": {\n  \"b\": 1\n}}");
        let after = "{\"a\": {\n  \"c\": 2,\n  \"x\": 9\n}}";
        assert_eq!(edited("a.json", before, &[0], &["x"]), after);
    }
}
