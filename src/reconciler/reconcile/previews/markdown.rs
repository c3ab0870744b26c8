//! Escapes text from a configuration for a comment, so that it cannot act as markup.
//!
//! Such text goes only into code spans and code blocks, where no forge turns it into a mention, a
//! link or markup. What remains is to stop it from ending its span or block.

const MAX_SPAN_CHARACTERS: usize = 300;
/// Some Markdown parsers count only this many backticks of a fence.
const MAX_FENCE_LENGTH: usize = 20;

/// Whether the character would start a new line, or change the direction in which text is shown.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn push_escaped(text: &mut String, character: char) {
    text.push_str(&format!("\\u{:04x}", u32::from(character)));
}

/// Formats `text` as a one-line code span. A backtick is written as the escape that an HCL string
/// could use.
pub fn code_span(text: &str) -> String {
    let mut span = String::from("`");
    for character in text.chars().take(MAX_SPAN_CHARACTERS) {
        if character == '`' || is_unsafe(character) {
            push_escaped(&mut span, character);
        } else {
            span.push(character);
        }
    }
    if text.is_empty() || text.chars().count() > MAX_SPAN_CHARACTERS {
        span.push('…');
    }
    span + "`"
}

pub struct CodeBlock {
    /// The fenced block, followed by an empty line.
    pub text: String,
    pub is_cut: bool,
}

/// Formats as much of `text` as fits in `budget` bytes as a code block.
pub fn code_block(text: &str, budget: usize) -> CodeBlock {
    let longest_run = text.split(|it| it != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat((longest_run + 1).clamp(3, MAX_FENCE_LENGTH));
    let frame = format!("{fence}text\n\n{fence}\n\n").len();
    let room = budget.saturating_sub(frame);
    let mut body = String::new();
    let mut is_cut = false;
    for line in text.trim_end().split('\n').map(safe_line) {
        if body.len() + line.len() >= room {
            // Show the start of a very long line rather than none of it.
            if body.len() < room / 2 {
                body += &line[..line.floor_char_boundary(room - body.len())];
            }
            is_cut = true;
            break;
        }
        body += &line;
        body.push('\n');
    }
    let body = body.trim_end();
    let text =
        if body.is_empty() { String::new() } else { format!("{fence}text\n{body}\n{fence}\n\n") };
    CodeBlock { text, is_cut }
}

/// Indents a line that could be taken for a fence, one of undrift's markers, or a GitLab quick
/// action.
fn safe_line(line: &str) -> String {
    let indent = line.len() - line.trim_start_matches(' ').len();
    let needs_indent = indent < 4 && line.trim_start().starts_with(['`', '~', '<', '/']);
    let is_change_mark =
        line.trim_start().starts_with("~ ") || line.trim_start().starts_with("<= ");
    let mut safe = String::from(if needs_indent && !is_change_mark { "    " } else { "" });
    for character in line.chars() {
        if character != '\t' && is_unsafe(character) {
            push_escaped(&mut safe, character);
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn nothing_ends_a_span() {
        assert_eq!(code_span("a[\"` @all\n\u{202e}\"]"), r#"`a["\u0060 @all\u000a\u202e"]`"#);
        assert_eq!(code_span(""), "`…`");
    }

    proptest! {
        #[test]
        fn nothing_ends_a_block_and_it_keeps_to_its_budget(
            text in "(`{1,30}|\n|\r| |/merge|<!-- undrift|é|x{40}){0,40}",
            budget in 0..400usize,
        ) {
            let block = code_block(&text, budget).text;
            prop_assert!(block.len() <= budget && !block.contains('\r'));
            let lines: Vec<_> = block.trim_end().lines().collect();
            for line in lines.iter().skip(1).rev().skip(1) {
                let is_bare = !line.starts_with("    ");
                prop_assert!(!(is_bare && line.trim_start().starts_with(['`', '<', '/'])), "{line}");
            }
        }
    }
}
