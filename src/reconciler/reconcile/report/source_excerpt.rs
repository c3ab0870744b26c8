//! Renders an error with its source line, for people who are not allowed to read the source.
//!
//! A literal may be a secret that nothing has marked yet, as in a file that does not parse. So a
//! line shows its names and references, but stars in place of its strings, long numbers and
//! comments.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::diagnostic::{Diagnostic, SourceFile, Span};

/// Matches a token of code: a block's heading, the start of a heredoc, a name, or something to
/// hide.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let heading = r#"\n[ \t]*[\w-]+(?:[ \t]+"[\w-]+")+[ \t]*\{"#;
    let hidden = r"\d{4,}|#.*|//.*|/\*(?s:.*?)(?:\*/|\z)";
    Regex::new(&format!(r"\A(?:{heading}|<<-?([\w-]+)|[\pL_][\w-]*|({hidden}))")).ok()
});

enum Nesting<'a> {
    Braces,
    Quotes,
    Heredoc(&'a [u8]),
}

pub fn with_source(error: &Diagnostic) -> String {
    // Other files hold nothing but values, or are a single line of JSON.
    let is_code = |span: &&Span| [".tf", ".tofu"].iter().any(|it| span.file.name.ends_with(it));
    let Some(Span { file, start, end }) = error.span.as_ref().filter(is_code) else {
        return format!("error: {error}");
    };
    let line = file.text.get(*start..).and_then(|rest| rest.find('\n'));
    let text = line.and_then(|length| file.text.get(..start + length)).unwrap_or(&file.text);
    let mut error = error.clone();
    let masked = SourceFile::new(&file.name, without_literals(text));
    error.span = Some(Span::new(&masked, *start..*end));
    error.render(false)
}

/// Replaces literals with stars, byte for byte, so that spans stay valid.
fn without_literals(text: &str) -> String {
    let text = format!("\n{text}").into_bytes();
    let mut shown = Vec::with_capacity(text.len());
    let mut nesting = Vec::new();
    while let Some(rest) = text.get(shown.len()..).filter(|rest| !rest.is_empty()) {
        let (length, hidden) = match nesting.last() {
            None | Some(Nesting::Braces) => step_in_code(rest, &mut nesting),
            _ => step_in_text(rest, &mut nesting),
        };
        let mask = |byte: &u8| if hidden && !byte.is_ascii_whitespace() { b'*' } else { *byte };
        shown.extend(rest.iter().take(length).map(mask));
    }
    String::from_utf8_lossy(shown.get(1..).unwrap_or_default()).into_owned()
}

/// Returns the length of the next token, and whether to hide it.
fn step_in_code<'a>(rest: &'a [u8], nesting: &mut Vec<Nesting<'a>>) -> (usize, bool) {
    let token = TOKEN.as_ref().and_then(|token| token.captures(rest));
    let length = token.as_ref().and_then(|it| it.get(0)).map_or(1, |whole| whole.len());
    let part = |index| token.as_ref().and_then(|it| it.get(index));
    match (part(1), part(2), rest.get(length - 1)) {
        (_, Some(_), _) => return (length, true),
        (Some(end), ..) => nesting.push(Nesting::Heredoc(end.as_bytes())),
        (.., Some(b'"')) => nesting.push(Nesting::Quotes),
        (.., Some(b'{')) => nesting.push(Nesting::Braces),
        (.., Some(b'}')) => drop(nesting.pop()),
        _ => {}
    }
    (length, false)
}

fn step_in_text(rest: &[u8], nesting: &mut Vec<Nesting<'_>>) -> (usize, bool) {
    let next_line = || rest.split(|byte| *byte == b'\n').nth(1).unwrap_or_default().trim_ascii();
    match (nesting.last(), rest) {
        (_, [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..]) => return (3, true),
        (_, [b'$' | b'%', b'{', ..]) => {
            nesting.push(Nesting::Braces);
            return (2, false);
        }
        (Some(Nesting::Quotes), [b'\\', ..]) => return (2, true),
        // Hide everything after an unclosed quote, because the next line's first quote would seem
        // to close it.
        (Some(Nesting::Quotes), [b'\n', ..]) => return (rest.len(), true),
        (Some(Nesting::Quotes), [b'"', ..]) => {}
        (Some(Nesting::Heredoc(end)), [b'\n', ..]) if next_line() == *end => {}
        _ => return (1, true),
    }
    nesting.pop();
    (1, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_references_show_and_literals_do_not() {
        for (text, shown) in [
            (r#"resource "a_b" "c" { d = "é\"" }"#, r#"resource "a_b" "c" { d = "****" }"#),
            (r#"a = "x${f("y", b2024)}$${z}" # c"#, r#"a = "*${f("*", b2024)}*****" * *"#),
            ("a = [12, 123456] /* x\ny */ b", "a = [12, ******] ** *\n* ** b"),
            ("a = <<-E\n x\"${b}\n E\nc = 1", "a = <<-E\n **${b}\n E\nc = 1"),
            ("a = \"x\nb = \"y\"", "a = \"*\n* * ***"),
        ] {
            assert_eq!(without_literals(text), shown);
        }
    }
}
