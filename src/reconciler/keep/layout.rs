//! Adds items to and removes them from objects, tuples and blocks, following their existing layout.

use std::collections::BTreeSet;
use std::ops::Range;

use super::literal::{self, INDENT, NewBlock, Syntax, leading_space};
use crate::address::Name;
use crate::syntax::{Block, Body, Expr, ExprKind};
use crate::value::Value;

/// A range of the text, and its replacement. The replacement's lines end in `\n`, even in a CRLF
/// file.
pub type Replacement = (Range<usize>, String);

fn slice(text: &str, range: Range<usize>) -> &str {
    text.get(range).unwrap_or_default()
}

fn line_start(text: &str, at: usize) -> usize {
    slice(text, 0..at).rfind('\n').map_or(0, |newline| newline + 1)
}

pub fn indent_at(text: &str, at: usize) -> &str {
    leading_space(slice(text, line_start(text, at)..text.len()))
}

fn starts_line(text: &str, at: usize) -> bool {
    slice(text, line_start(text, at)..at).trim().is_empty()
}

/// The offset after the spaces and comments at `at`. Stops at a line end unless `crosses_lines`.
fn skip_trivia(text: &str, mut at: usize, crosses_lines: bool) -> usize {
    loop {
        let rest = slice(text, at..text.len());
        at += if rest.starts_with([' ', '\t', '\r']) || (crosses_lines && rest.starts_with('\n')) {
            1
        } else if rest.starts_with('#') || rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.find("*/").map_or(rest.len(), |end| end + 4)
        } else {
            return at;
        };
    }
}

fn comma_after(text: &str, at: usize) -> Option<usize> {
    let next = skip_trivia(text, at, true);
    slice(text, next..text.len()).starts_with(',').then_some(next)
}

/// The start of the next line, if only a comma and comments follow `at` on its line.
fn next_line(text: &str, at: usize) -> Option<usize> {
    let mut end = skip_trivia(text, at, false);
    if slice(text, end..text.len()).starts_with(',') {
        end = skip_trivia(text, end + 1, false);
    }
    slice(text, end..text.len()).starts_with('\n').then_some(end + 1)
}

/// The full range of an expression. The parser's span of an indented heredoc lacks the first
/// character, and its span of an empty heredoc has only the first two.
pub fn range_of(expr: &Expr) -> Range<usize> {
    let text = expr.span.text();
    let start = expr.span.start;
    if text == "<<" {
        let file = &expr.span.file.text;
        let lines: String = slice(file, start..file.len()).split_inclusive('\n').take(2).collect();
        return start..start + lines.trim_end().len();
    }
    start.saturating_sub(usize::from(text.starts_with("<-")))..start + text.trim_end().len()
}

/// The width, with padding, of the key of the entry at `start`.
fn key_width(text: &str, start: usize) -> usize {
    let line = slice(text, start..text.len()).lines().next().unwrap_or_default();
    line.split_once(" =").map_or(0, |(key, _)| key.chars().count())
}

/// The layout of an object or tuple expression.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    /// The range between the brackets.
    inside: Range<usize>,
    items: Vec<Range<usize>>,
    is_object: bool,
}

pub struct NewItem {
    /// The index of the item to insert before, or the number of items to append.
    pub before: usize,
    pub key: Option<Name>,
    pub value: Value,
}

impl Sequence {
    pub fn of(expr: &Expr) -> Self {
        let items = match &expr.kind {
            ExprKind::Object(entries) => {
                entries.iter().map(|(key, value)| key.span.start..range_of(value).end).collect()
            }
            ExprKind::Tuple(items) => items.iter().map(range_of).collect(),
            _ => Vec::new(),
        };
        Self {
            inside: expr.span.start + 1..expr.span.end.saturating_sub(1),
            items,
            is_object: matches!(expr.kind, ExprKind::Object(_)),
        }
    }

    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    pub fn edit(
        &self,
        text: &str,
        syntax: Syntax,
        removed: &BTreeSet<usize>,
        added: &[NewItem],
    ) -> Vec<Replacement> {
        let has_own_lines = |item: &Range<usize>| {
            starts_line(text, item.start) && next_line(text, item.end).is_some()
        };
        if starts_line(text, self.inside.end) && self.items.iter().all(has_own_lines) {
            self.edit_lines(text, syntax, removed, added)
        } else {
            self.edit_inline(text, syntax, removed, added)
        }
    }

    fn edit_lines(
        &self,
        text: &str,
        syntax: Syntax,
        removed: &BTreeSet<usize>,
        added: &[NewItem],
    ) -> Vec<Replacement> {
        let has_comma = |item: &Range<usize>| comma_after(text, item.end).is_some();
        let is_json = syntax != Syntax::Native;
        let needs_commas = is_json || !self.is_object || self.items.iter().any(has_comma);
        let ends_in_comma = !is_json && self.items.last().map_or(!self.is_object, has_comma);
        let indent = match self.items.last() {
            Some(item) => indent_at(text, item.start).to_owned(),
            None => format!("{}{INDENT}", indent_at(text, self.inside.end)),
        };
        let width = self.items.last().map_or(0, |item| key_width(text, item.start));

        let mut remaining = self.items.len() - removed.len() + added.len();
        let mut replacements = Vec::new();
        for position in 0..=self.items.len() {
            let previous = position.checked_sub(1).and_then(|it| self.items.get(it));
            let offset = previous.and_then(|item| next_line(text, item.end));
            let first_offset = self.items.first().map_or(self.inside.end, |item| item.start);
            let offset = offset.unwrap_or_else(|| line_start(text, first_offset));
            for new in added.iter().filter(|new| new.before == position) {
                remaining -= 1;
                let wants_comma = if remaining > 0 { needs_commas } else { ends_in_comma };
                let comma = if wants_comma { "," } else { "" };
                let item = new.text(syntax, width, Some(&indent));
                replacements.push((offset..offset, format!("{indent}{item}{comma}\n")));
            }
            let Some(item) = self.items.get(position) else { break };
            if removed.contains(&position) {
                let end = next_line(text, item.end).unwrap_or(item.end);
                replacements.push((line_start(text, item.start)..end, String::new()));
                continue;
            }
            remaining -= 1;
            match comma_after(text, item.end) {
                None if remaining > 0 && (is_json || !self.is_object) => {
                    replacements.push((item.end..item.end, ",".into()));
                }
                Some(comma) if remaining == 0 && is_json => {
                    replacements.push((comma..comma + 1, String::new()));
                }
                _ => {}
            }
        }
        replacements
    }

    fn edit_inline(
        &self,
        text: &str,
        syntax: Syntax,
        removed: &BTreeSet<usize>,
        added: &[NewItem],
    ) -> Vec<Replacement> {
        let written = |new: &NewItem| new.text(syntax, 0, None);
        let last_kept = self.items.iter().enumerate().rfind(|(it, _)| !removed.contains(it));
        let Some((last_position, last_kept)) = last_kept else {
            let items = added.iter().map(written).collect::<Vec<_>>().join(", ");
            let padding = if self.is_object && !items.is_empty() { " " } else { "" };
            let has_comment =
                self.items.is_empty() && !slice(text, self.inside.clone()).trim().is_empty();
            let end = if has_comment { self.inside.start } else { self.inside.end };
            return vec![(self.inside.start..end, format!("{padding}{items}{padding}"))];
        };
        let mut replacements = Vec::new();
        for (position, item) in self.items.iter().enumerate().take(last_position + 1) {
            for new in added.iter().filter(|new| new.before == position) {
                replacements.push((item.start..item.start, format!("{}, ", written(new))));
            }
            if removed.contains(&position)
                && let Some(next) = self.items.get(position + 1)
            {
                replacements.push((item.start..next.start, String::new()));
            }
        }
        let at_end = added.iter().filter(|new| new.before > last_position);
        let tail = at_end.map(|new| format!(", {}", written(new))).collect();
        let end = self.items.last().map_or(last_kept.end, |item| item.end);
        replacements.push((last_kept.end..end, tail));
        replacements
    }
}

impl NewItem {
    fn text(&self, syntax: Syntax, width: usize, indent: Option<&str>) -> String {
        let value = literal::value(&self.value, syntax, indent);
        match &self.key {
            Some(key) => literal::entry(&literal::key(key, syntax), width, &value, syntax),
            None => value,
        }
    }
}

/// The layout of the body of a block or file, in the native syntax.
#[derive(Clone, Debug, PartialEq)]
pub struct BodyLayout {
    /// The range between the braces. `None` for a file.
    inside: Option<Range<usize>>,
    /// The argument after which new arguments are added.
    last_argument: Option<Range<usize>>,
}

/// The offset of a block's `}`. `block` must be as it was parsed, with its meta-arguments.
fn closing_brace(block: &Block) -> usize {
    let text = &block.span.file.text;
    let last = block.body.names().last().map(|(name, _)| (*name).clone());
    let end_of_last = last.and_then(|name| match block.body.native_blocks(&name).last() {
        Some(nested) => Some(closing_brace(nested) + 1),
        None => Some(range_of(&block.body.attribute(&name)?.expr).end),
    });
    let start = end_of_last.unwrap_or_else(|| skip_trivia(text, block.span.end, false) + 1);
    skip_trivia(text, start, true)
}

/// The range of a block's lines, including an empty line just above the block.
pub fn lines_of_block(block: &Block) -> Range<usize> {
    let text = &block.span.file.text;
    let end = closing_brace(block) + 1;
    let start = line_start(text, block.span.start);
    let above = line_start(text, start.saturating_sub(1));
    let start = if slice(text, above..start).trim().is_empty() { above } else { start };
    start..next_line(text, end).unwrap_or(end)
}

impl BodyLayout {
    pub fn of_block(block: &Block) -> Self {
        let open = skip_trivia(&block.span.file.text, block.span.end, false);
        Self { inside: Some(open + 1..closing_brace(block)), ..Self::of_file(&block.body) }
    }

    pub fn of_file(body: &Body) -> Self {
        let names = body.names().into_iter().filter(|(name, _)| &***name != "depends_on");
        let last = names.filter_map(|(name, _)| body.attribute(name)).next_back();
        let last_argument = last.map(|it| it.name_span.start..range_of(&it.expr).end);
        Self { inside: None, last_argument }
    }

    pub fn edit(
        &self,
        text: &str,
        arguments: &[(Name, Value)],
        blocks: &[NewBlock],
    ) -> Vec<Replacement> {
        let outer = self.inside.as_ref().map_or("", |inside| indent_at(text, inside.start));
        let indent = match (&self.last_argument, &self.inside) {
            (Some(last), _) if starts_line(text, last.start) => indent_at(text, last.start).into(),
            (_, Some(_)) => format!("{outer}{INDENT}"),
            (_, None) => String::new(),
        };
        let width = self.last_argument.as_ref().map_or(0, |last| key_width(text, last.start));
        let line = |(name, value): &(Name, Value)| {
            let value = literal::value(value, Syntax::Native, Some(&indent));
            format!("{indent}{}\n", literal::entry(name, width, &value, Syntax::Native))
        };
        let arguments: String = arguments.iter().map(line).collect();
        let blocks: String = blocks.iter().map(|it| format!("\n{}", it.lines(&indent))).collect();

        let Some(inside) = &self.inside else {
            let line_end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            return vec![(text.len()..text.len(), format!("{line_end}{arguments}"))];
        };
        let last_end = self.last_argument.as_ref().map_or(inside.start, |last| last.end);
        if starts_line(text, inside.end)
            && let Some(offset) = next_line(text, last_end)
        {
            let end = line_start(text, inside.end);
            return vec![(offset..offset, arguments), (end..end, blocks)];
        }
        // A block on one line can hold only one argument, so the block is split over several lines.
        let content = slice(text, inside.clone());
        let content_end = inside.start + content.trim_end().len();
        let mut replacements =
            vec![(content_end..inside.end, format!("\n{arguments}{blocks}{outer}"))];
        if !content.trim().is_empty() {
            let content_start = inside.end - content.trim_start().len();
            replacements.push((inside.start..content_start, format!("\n{indent}")));
        }
        replacements
    }
}
