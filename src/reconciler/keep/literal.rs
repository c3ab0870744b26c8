//! Writes a value as source text. Strings are escaped, so that they are never read as templates.

use crate::address::Name;
use crate::syntax::is_identifier;
use crate::value::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Native,
    /// JSON whose strings are literal, as in a `.tfvars.json` file.
    Json,
    /// JSON whose strings are templates, as in a `.tf.json` file.
    JsonTemplates,
}

pub const INDENT: &str = "  ";

/// Writes `value` as an expression. Given the `indent` of the line on which the value starts, the
/// result may span several lines. With `None` it takes one line.
pub fn value(value: &Value, syntax: Syntax, indent: Option<&str>) -> String {
    let deeper = indent.map(|indent| format!("{indent}{INDENT}"));
    match value.kind() {
        Kind::Null(_) | Kind::Unknown(..) => "null".into(),
        Kind::Bool(value) => value.to_string(),
        Kind::Number(number) => number.to_string(),
        Kind::String(text) => string(text, syntax),
        Kind::List(_, items) | Kind::Set(_, items) | Kind::Tuple(items) => {
            let written = items.iter().map(|item| self::value(item, syntax, deeper.as_deref()));
            let is_nested = items.iter().any(|item| item.entries().is_some());
            let indent = if is_nested { indent } else { None };
            enclose(['[', ']'], written.collect(), ",", indent)
        }
        Kind::Map(_, entries) | Kind::Object(entries) => {
            let keys: Vec<_> = entries.keys().map(|name| key(name, syntax)).collect();
            let width = if indent.is_some() { widest(keys.iter().map(String::as_str)) } else { 0 };
            let written = keys.iter().zip(entries.values()).map(|(key, inner)| {
                entry(key, width, &self::value(inner, syntax, deeper.as_deref()), syntax)
            });
            let comma = if syntax == Syntax::Native { "" } else { "," };
            enclose(['{', '}'], written.collect(), comma, indent)
        }
    }
}

pub fn widest<'a>(keys: impl Iterator<Item = &'a str>) -> usize {
    keys.map(|key| key.chars().count()).max().unwrap_or_default()
}

fn enclose(brackets: [char; 2], parts: Vec<String>, comma: &str, indent: Option<&str>) -> String {
    let [open, close] = brackets;
    match indent {
        _ if parts.is_empty() => format!("{open}{close}"),
        Some(indent) => {
            let lines = parts.join(&format!("{comma}\n{indent}{INDENT}"));
            format!("{open}\n{indent}{INDENT}{lines}\n{indent}{close}")
        }
        None if open == '{' => format!("{{ {} }}", parts.join(", ")),
        None => format!("[{}]", parts.join(", ")),
    }
}

/// Writes one entry. `key` is padded to `width`, so that its `=` lines up with its neighbours'.
pub fn entry(key: &str, width: usize, value: &str, syntax: Syntax) -> String {
    match syntax {
        Syntax::Native => format!("{key:width$} = {value}"),
        Syntax::Json | Syntax::JsonTemplates => format!("{key}: {value}"),
    }
}

pub fn key(name: &str, syntax: Syntax) -> String {
    let is_keyword = ["for", "null", "true", "false"].contains(&name);
    if syntax == Syntax::Native && is_identifier(name) && !is_keyword {
        return name.to_owned();
    }
    string(name, syntax)
}

fn escape_templates(text: &str) -> String {
    text.replace("${", "$${").replace("%{", "%%{")
}

fn string(text: &str, syntax: Syntax) -> String {
    let text = if syntax == Syntax::Json { text.to_owned() } else { escape_templates(text) };
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            '\t' => quoted.push_str("\\t"),
            _ if is_invisible(character) => {
                quoted.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// Whether `character` could make a reviewer see text other than what the file holds.
fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// Writes `text` in the same form as the heredoc `old`. Returns `None` if `old` is not a heredoc,
/// or a heredoc cannot hold `text`.
pub fn heredoc(old: &str, text: &str) -> Option<String> {
    if !old.starts_with("<<") {
        return None;
    }
    let (header, rest) = old.split_once('\n')?;
    let (old_lines, footer) = rest.rsplit_once('\n').unwrap_or(("", rest));
    let is_plain = |line: &str| !line.contains(|c| is_invisible(c) && c != '\t');
    if !text.ends_with('\n') || !text.lines().all(|it| is_plain(it) && it.trim() != footer.trim()) {
        return None;
    }
    let mut indent = "";
    if header.starts_with("<<-") {
        // An indented heredoc strips the indentation that all its lines share.
        if !common_indent(text).is_empty() {
            return None;
        }
        indent = common_indent(old_lines);
    }
    let indented = |line: &str| match line.trim() {
        "" => line.to_owned(),
        _ => format!("{indent}{}", escape_templates(line)),
    };
    let lines: String = text.split_inclusive('\n').map(indented).collect();
    Some(format!("{header}\n{lines}{footer}"))
}

fn common_indent(text: &str) -> &str {
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    lines.map(leading_space).min_by_key(|indent| indent.len()).unwrap_or_default()
}

pub fn leading_space(line: &str) -> &str {
    line.strip_suffix(line.trim_start_matches([' ', '\t'])).unwrap_or_default()
}

/// A nested block that the source does not have yet.
#[derive(Clone, Debug, PartialEq)]
pub struct NewBlock {
    pub name: Name,
    pub arguments: Vec<(Name, Value)>,
    pub blocks: Vec<NewBlock>,
}

impl NewBlock {
    /// Writes the block as whole lines.
    pub fn lines(&self, indent: &str) -> String {
        let deeper = format!("{indent}{INDENT}");
        let width = widest(self.arguments.iter().map(|(name, _)| &**name));
        let mut text = format!("{indent}{} {{\n", self.name);
        for (name, argument) in &self.arguments {
            let written = value(argument, Syntax::Native, Some(&deeper));
            text += &format!("{deeper}{}\n", entry(name, width, &written, Syntax::Native));
        }
        text.extend(self.blocks.iter().map(|block| block.lines(&deeper)));
        text + indent + "}\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::SourceFile;
    use crate::eval::evaluate_constant;
    use crate::syntax::parse_file;

    #[test]
    fn every_short_text_of_special_characters_is_read_back_as_it_was() {
        let mut texts = vec![String::new()];
        for _ in 0..4 {
            let longer = |text: &String| {
                "$%{\"\\\n~".chars().map(|c| format!("{text}{c}")).collect::<Vec<_>>()
            };
            texts = texts.iter().flat_map(longer).collect();
        }
        texts.extend(["a\r\n\t\u{1b}\u{202e}é", "for", "null", ""].map(String::from));
        let wanted = Value::object(texts.iter().map(|text| (text.as_str(), Value::string(text))));
        let read = |name: &str, source: String| {
            let body = parse_file(&SourceFile::new(name, source)).unwrap();
            evaluate_constant(&body.attribute("a").unwrap().expr).unwrap()
        };
        let native = value(&wanted, Syntax::Native, Some(""));
        assert!(read("a.tf", format!("a = {native}\n")) == wanted);
        let json = value(&wanted, Syntax::JsonTemplates, None);
        assert!(read("a.tf.json", format!("{{\"a\": {json}}}")) == wanted);
    }

    #[test]
    fn a_heredoc_keeps_its_form_if_it_can_hold_the_text() {
        let old = "<<-EOT\n    one\n  EOT";
        assert_eq!(heredoc(old, "${a}\n  b\n").unwrap(), "<<-EOT\n    $${a}\n      b\n  EOT");
        for text in ["no line end", "EOT\n", "  indented\n", "\u{1b}[2J\n"] {
            assert_eq!(heredoc(old, text), None, "{text:?}");
        }
    }
}
