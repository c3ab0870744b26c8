//! Writes edited files as a patch for `git apply`, in which not even a context line shows a secret.

use std::fmt::Write;
use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::edit::EditedFile;
use super::secret_lines::Secrecy;
use super::{Reason, SecretLines};

const CONTEXT_LINES: usize = 3;
const NO_LINE_END: &str = "\n\\ No newline at end of file\n";

/// Writes the patch. Fails if a changed line holds a secret, or if a hunk cannot be placed without
/// showing a secret as context.
pub fn patch(files: &[EditedFile], secrets: &SecretLines) -> Result<String, Reason> {
    let mut patch = String::new();
    for file in files {
        let path = &file.original.path;
        let diff = Diff::new(&file.original.content, &file.content);
        if secrets.occur_in(path, file.original.text(), &diff.changed_lines().collect::<Vec<_>>()) {
            return Err(Reason::SensitiveLine(path.clone()));
        }
        let text = diff.text(path, &|line, edited| secrets.secrecy(path, &diff.old, line, edited));
        patch += &text.ok_or_else(|| Reason::SensitiveContext(path.clone()))?;
    }
    Ok(patch)
}

/// Takes the index of a context line and that of the edited line, both in the old file, and returns
/// the context line's secrecy.
type SecrecyOf<'a> = &'a dyn Fn(usize, usize) -> Secrecy;

struct Diff<'a> {
    old: Vec<&'a str>,
    new: Vec<&'a str>,
    changes: Vec<Change>,
}

/// A range of old lines, and the new lines that replace them.
struct Change {
    old: Range<usize>,
    new: Range<usize>,
}

impl Change {
    /// An old line that is nested as deeply as the change: the first replaced line or, for an
    /// insertion, the line before it.
    fn anchor(&self) -> usize {
        self.old.start.saturating_sub(usize::from(self.old.is_empty()))
    }
}

fn lines<'a>(all: &'a [&'a str], range: Range<usize>) -> impl Iterator<Item = &'a str> {
    all.get(range).unwrap_or_default().iter().copied()
}

impl<'a> Diff<'a> {
    fn new(old: &'a str, new: &'a str) -> Self {
        let old: Vec<_> = old.split_inclusive('\n').collect();
        let new: Vec<_> = new.split_inclusive('\n').collect();
        let mut changes = Vec::new();
        let mut old_at = 0;
        let mut new_at = 0;
        for operation in capture_diff_slices(Algorithm::Myers, &old, &new) {
            let (tag, old_lines, new_lines) = operation.as_tag_tuple();
            let old_end = old_at + old_lines.len();
            let new_end = new_at + new_lines.len();
            if tag != DiffTag::Equal {
                changes.push(Change { old: old_at..old_end, new: new_at..new_end });
            }
            old_at = old_end;
            new_at = new_end;
        }
        Self { old, new, changes }
    }

    fn changed_lines(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().flat_map(|change| {
            lines(&self.old, change.old.clone()).chain(lines(&self.new, change.new.clone()))
        })
    }

    fn text(&self, path: &str, secrecy: SecrecyOf) -> Option<String> {
        if self.changes.is_empty() {
            return Some(String::new());
        }
        let old_name = quoted(&format!("a/{path}"));
        let new_name = quoted(&format!("b/{path}"));
        let end = if path.contains(' ') { "\t" } else { "" };
        let mut text =
            format!("diff --git {old_name} {new_name}\n--- {old_name}{end}\n+++ {new_name}{end}\n");
        let are_near = |first: &Change, second: &Change| {
            let mut between = first.old.end..second.old.start;
            between.len() <= 2 * CONTEXT_LINES
                && between.all(|line| secrecy(line, first.anchor()) == Secrecy::Plain)
        };
        let mut written = 0;
        let mut hunks = self.changes.chunk_by(are_near).peekable();
        while let Some(changes) = hunks.next() {
            let next =
                hunks.peek().and_then(|it| it.first()).map_or(self.old.len(), |it| it.old.start);
            let shown = self.shown_lines(changes, written..next, secrecy)?;
            written = shown.end;
            text += &self.hunk(changes, shown)?;
        }
        Some(text)
    }

    /// Chooses the old lines that a hunk shows, within `room`. If the file has changed since, git
    /// searches all of it for those lines. So when some context is left out, the remaining lines
    /// must match only one place.
    fn shown_lines(
        &self,
        changes: &[Change],
        room: Range<usize>,
        secrecy: SecrecyOf,
    ) -> Option<Range<usize>> {
        let first = changes.first()?;
        let last = changes.last()?;
        let with_context = |max_secrecy: Secrecy| {
            let before = (room.start..first.old.start).rev().take(CONTEXT_LINES);
            let before =
                before.take_while(|line| secrecy(*line, first.anchor()) <= max_secrecy).count();
            let after = (last.old.end..room.end).take(CONTEXT_LINES);
            let after =
                after.take_while(|line| secrecy(*line, last.anchor()) <= max_secrecy).count();
            first.old.start - before..last.old.end + after
        };
        let is_safe = |shown: &Range<usize>| {
            let text = self.old.get(shown.clone()).unwrap_or_default();
            let is_unique = !text.is_empty()
                && self.old.windows(text.len()).filter(|it| *it == text).count() == 1;
            is_unique || last.old.end == self.old.len() || *shown == with_context(Secrecy::Hidden)
        };
        [Secrecy::Plain, Secrecy::Suspected].map(with_context).into_iter().find(is_safe)
    }

    fn hunk(&self, changes: &[Change], shown: Range<usize>) -> Option<String> {
        let first = changes.first()?;
        let last = changes.last()?;
        let before = first.old.start - shown.start;
        let mut after = shown.end - last.old.end;
        let mut body = String::new();
        let mut add = |sign: char, all: &[&str], range: Range<usize>| {
            for line in all.get(range).unwrap_or_default() {
                let end = if line.ends_with('\n') { "" } else { NO_LINE_END };
                let _ = write!(body, "{sign}{line}{end}");
            }
        };
        let mut written = first.old.start - before;
        for change in changes {
            add(' ', &self.old, written..change.old.start);
            add('-', &self.old, change.old.clone());
            add('+', &self.new, change.new.clone());
            written = change.old.end;
        }
        add(' ', &self.old, written..written + after);
        // Git applies a hunk without trailing context only at the end of a file. An empty line
        // without a line end counts as trailing context, and matches anywhere.
        if after == 0 && last.old.end < self.old.len() {
            body += NO_LINE_END;
            after = 1;
        }
        let header_range = |start: usize, end: usize| {
            let count = end + after - (start - before);
            // Git takes a hunk at line 1 to begin the file, even if it only adds lines after that.
            format!("{},{count}", start - before + usize::from(count > 0 || start > 0))
        };
        let old = header_range(first.old.start, last.old.end);
        let new = header_range(first.new.start, last.new.end);
        Some(format!("@@ -{old} +{new} @@\n{body}"))
    }
}

/// Quotes a file name that has special characters, as git does.
fn quoted(name: &str) -> String {
    let is_special = |c: char| c.is_ascii_control() || c == '"' || c == '\\';
    if !name.contains(is_special) {
        return name.to_owned();
    }
    let escaped = name
        .chars()
        .map(|c| if is_special(c) { format!("\\{:03o}", u32::from(c)) } else { c.to_string() });
    format!("\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch_of(name: &str, old: &str, new: &str) -> Option<String> {
        let diff = Diff::new(old, new);
        diff.text(name, &|line, _| match diff.old[line] {
            line if line.contains("HIDDEN") => Secrecy::Hidden,
            line if line.contains("token") => Secrecy::Suspected,
            _ => Secrecy::Plain,
        })
    }

    #[test]
    fn a_hunk_that_lacks_context_must_fit_only_one_place() {
        let edited = |old: &str| patch_of("a", old, &old.replacen("x\n", "y\n", 1));
        assert!(!edited("token 1\nx\ntoken 2\n").unwrap().contains("token"));
        assert!(edited("token 1\nx\ntoken 2\nHIDDEN\nx\n").unwrap().contains(" token 1\n-x\n"));
        assert_eq!(edited("HIDDEN\nx\nHIDDEN\nx\n"), None);
        assert_eq!(patch_of("a", "HIDDEN\nHIDDEN 2\n", "HIDDEN\nnew\nHIDDEN 2\n"), None);
    }

    #[test]
    fn git_applies_a_patch_that_shows_no_hidden_line() {
        for (name, old, new) in [
            ("a", "x\nHIDDEN\ny\nHIDDEN\nz\n", "1\nHIDDEN\n2\nHIDDEN\n3\n"),
            ("a b", "HIDDEN\nx\nHIDDEN 2\n", "HIDDEN\nx\nnew\nHIDDEN 2\n"),
            ("a\"b", "x\ngone\nHIDDEN", "x\nHIDDEN"),
            ("é", "\u{feff}x\r\ny\r\nz", "\u{feff}1\r\ny\r\nz\r\nnew\r\n"),
            ("a", "HIDDEN\n", "HIDDEN\nnew\n"),
            ("a", "x\n1\n2\n3\n4\n5\n6\n7\ny\n", "1\n2\n3\n4\n5\n6\n7\nz\n"),
        ] {
            let patch = patch_of(name, old, new).unwrap();
            assert!(!patch.contains("HIDDEN"), "{patch}");
            let dir = tempfile::tempdir().unwrap();
            std::fs::write(dir.path().join(name), old).unwrap();
            std::fs::write(dir.path().join("patch"), &patch).unwrap();
            let mut git = std::process::Command::new("git");
            let output = git.args(["apply", "patch"]).current_dir(dir.path()).output().unwrap();
            assert!(output.status.success(), "{patch}\n{output:?}");
            assert_eq!(std::fs::read_to_string(dir.path().join(name)).unwrap(), new, "{patch}");
        }
    }
}
