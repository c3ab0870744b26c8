//! The functions `encode_expr`, `encode_tfvars` and `decode_tfvars`.
//!
//! Their results end up in resources, so the layout matches OpenTofu's byte for byte.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use unicode_segmentation::UnicodeSegmentation;

use crate::address::Name;
use crate::diagnostic::{Diagnostic, SourceFile};
use crate::eval::{Parameter, Signature, evaluate_constant};
use crate::syntax::{is_identifier, parse_file};
use crate::value::{Entries, Kind, Type, Value};

#[derive(Debug, thiserror::Error)]
pub enum BuiltinFunctionError {
    #[error("there must be one argument")]
    ArgumentCount,
    #[error("every attribute's name must be one that a variable can have")]
    InvalidVariableName,
    #[error("the argument must be an object")]
    NotAnObject,
    #[error("there is no function {0} for such an argument")]
    NoSuchFunction(String),
    #[error("a variables file cannot hold blocks")]
    HasBlocks,
    /// Says where the text is wrong without quoting it, since it may be sensitive.
    #[error("{0}")]
    InvalidText(String),
}

pub fn signatures() -> BTreeMap<Name, Arc<Signature>> {
    let unary = |function: &str, parameter: &str, ty, returns| {
        let parameter =
            Parameter { name: parameter.into(), ty, allow_null: false, allow_unknown: false };
        let signature = Signature { parameters: vec![parameter], variadic: None, returns };
        (function.into(), Arc::new(signature))
    };
    BTreeMap::from([
        unary("decode_tfvars", "content", Type::String, Type::Dynamic),
        unary("encode_expr", "expr", Type::Dynamic, Type::String),
        unary("encode_tfvars", "input", Type::Dynamic, Type::String),
    ])
}

pub fn call(function: &str, arguments: &[Value]) -> Result<Value, BuiltinFunctionError> {
    let [argument] = arguments else { return Err(BuiltinFunctionError::ArgumentCount) };
    let mut text = Layout::default();
    match (function, argument.kind()) {
        ("decode_tfvars", Kind::String(content)) => return decode(content),
        ("decode_tfvars", Kind::Unknown(..)) => return Ok(Value::dynamic()),
        _ if !argument.is_wholly_known() => return Ok(Value::unknown(Type::String)),
        ("encode_expr", _) => text.value(argument),
        ("encode_tfvars", Kind::Object(entries)) => {
            if !entries.keys().all(|name| is_identifier(name)) {
                return Err(BuiltinFunctionError::InvalidVariableName);
            }
            text.entries(entries);
        }
        ("encode_tfvars", _) => return Err(BuiltinFunctionError::NotAnObject),
        _ => return Err(BuiltinFunctionError::NoSuchFunction(function.to_owned())),
    }
    Ok(Value::string(text.finish()))
}

/// A known value as it would be written in a configuration.
pub fn expression_text(value: &Value) -> String {
    let mut text = Layout::default();
    text.value(value);
    text.finish()
}

fn decode(content: &str) -> Result<Value, BuiltinFunctionError> {
    let invalid_text = |what: &str, error: Diagnostic| match &error.span {
        Some(span) => {
            BuiltinFunctionError::InvalidText(format!("{what}, on line {}", span.position().0))
        }
        None => BuiltinFunctionError::InvalidText(what.to_owned()),
    };
    let body = parse_file(&SourceFile::new("content.tfvars", content)).map_err(|error| {
        invalid_text("the text is not in the syntax of a variables file", error)
    })?;
    let mut values = Entries::new();
    for (name, _) in body.names() {
        let attribute = body.attribute(name).ok_or(BuiltinFunctionError::HasBlocks)?;
        let value = evaluate_constant(&attribute.expr)
            .map_err(|error| invalid_text("a value is not a valid constant", error))?;
        values.insert(name.clone(), value);
    }
    Ok(Value::object(values))
}

#[derive(Default)]
struct Layout {
    done: Vec<Line>,
    line: Line,
}

#[derive(Default)]
struct Line {
    key: Option<String>,
    text: String,
    /// The number of brackets that the line opens, minus the number that it closes.
    opens: isize,
}

impl Line {
    /// The width of the key, if its `=` is to be aligned with its neighbours'.
    fn aligned_width(&self) -> Option<usize> {
        if self.opens != 0 {
            return None;
        }
        self.key.as_ref().map(|key| key.graphemes(true).count())
    }
}

impl Layout {
    fn put(&mut self, text: &str, opens: isize) {
        self.line.text.push_str(text);
        self.line.opens += opens;
    }

    fn end_line(&mut self) {
        self.done.push(std::mem::take(&mut self.line));
    }

    fn value(&mut self, value: &Value) {
        match value.kind() {
            Kind::Null(_) | Kind::Unknown(..) => self.put("null", 0),
            Kind::Bool(flag) => self.put(&flag.to_string(), 0),
            Kind::Number(number) => self.put(&number.to_string(), 0),
            Kind::String(text) => self.put(&quote(text), 0),
            Kind::List(_, items) | Kind::Set(_, items) | Kind::Tuple(items) => {
                self.put("[", 1);
                for (position, item) in items.iter().enumerate() {
                    self.put(if position == 0 { "" } else { ", " }, 0);
                    self.value(item);
                }
                self.put("]", -1);
            }
            Kind::Map(_, entries) | Kind::Object(entries) => {
                self.put("{", 1);
                if !entries.is_empty() {
                    self.end_line();
                }
                self.entries(entries);
                self.put("}", -1);
            }
        }
    }

    fn entries(&mut self, entries: &Entries) {
        for (key, value) in entries {
            self.line.key = Some(if is_identifier(key) { key.to_string() } else { quote(key) });
            self.value(value);
            self.end_line();
        }
    }

    /// A line that opens brackets indents what follows by one step, however many it opens.
    fn finish(mut self) -> String {
        self.end_line();
        let mut lines = Vec::new();
        // The depth in brackets at which each step of indentation began.
        let mut steps: Vec<isize> = Vec::new();
        let mut depth = 0;
        let together = |a: &Line, b: &Line| a.aligned_width().and(b.aligned_width()).is_some();
        for run in self.done.chunk_by(together) {
            let column = run.iter().filter_map(Line::aligned_width).max().unwrap_or_default();
            for line in run {
                steps.retain(|began| *began < depth + line.opens);
                let indent = "  ".repeat(steps.len());
                if line.opens > 0 {
                    steps.push(depth);
                }
                depth += line.opens;
                let padding = " ".repeat(line.aligned_width().map_or(0, |width| column - width));
                let key = line.key.as_ref().map(|key| format!("{key}{padding} = "));
                lines.push(format!("{indent}{}{}", key.unwrap_or_default(), line.text));
            }
        }
        lines.join("\n")
    }
}

fn quote(text: &str) -> String {
    static ESCAPED: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"["\\]|[$%]\{|[^\pL\pM\pN\pP\pS ]"#).ok());
    let escape = |found: &regex::Captures<'_>| match found[0].chars().next().unwrap_or_default() {
        sign @ ('$' | '%') => format!("{sign}{sign}{{"),
        plain @ ('"' | '\\' | '\n' | '\r' | '\t') => plain.escape_default().to_string(),
        other @ ..='\u{ffff}' => format!("\\u{:04x}", u32::from(other)),
        other => format!("\\U{:08x}", u32::from(other)),
    };
    let escaped = ESCAPED.as_ref().map(|pattern| pattern.replace_all(text, escape));
    format!("\"{}\"", escaped.unwrap_or_default())
}
