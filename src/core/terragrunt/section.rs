//! Reads a block, or an object that is written in place of one, and converts its arguments to their
//! types.

use std::collections::BTreeMap;

use super::Result;
use super::context::{FileScope, Session};
use super::schema::Schema;
use crate::address::Name;
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::{Block, Body, Expr, ExprKind};
use crate::value::convert::convert;
use crate::value::{Entries, Type, Value};

#[derive(Clone)]
pub struct Section<'a> {
    pub scope: FileScope<'a>,
    /// The block's label, or an empty string if it has none.
    pub label: Name,
    pub span: Span,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Body(Body),
    Object(Value),
}

/// An argument that is set, and not to null.
#[derive(Clone)]
pub struct Setting<'a> {
    session: &'a Session<'a>,
    name: &'static str,
    pub value: Value,
    pub span: Span,
}

impl<'a> Section<'a> {
    pub fn of_block(scope: FileScope<'a>, block: &Block) -> Self {
        let label = block.labels.first().map_or_else(|| "".into(), |label| label.text.clone());
        Self { scope, label, span: block.span.clone(), content: Content::Body(block.body.clone()) }
    }

    /// The top level of the scope's file.
    pub fn of_file(scope: FileScope<'a>) -> Self {
        let body = scope.file().body.clone();
        Self { scope, label: "".into(), span: body.span.clone(), content: Content::Body(body) }
    }

    pub fn of_object(&self, setting: &Setting, label: &str, schema: &Schema) -> Result<Self> {
        for name in setting.entries()?.keys() {
            schema.check_name(name, &setting.span)?;
        }
        let content = Content::Object(setting.value.clone());
        Ok(Self { scope: self.scope, label: label.into(), span: setting.span.clone(), content })
    }

    /// Whether the argument or block `name` is written, whatever its value.
    pub fn has(&self, name: &str) -> bool {
        match &self.content {
            Content::Body(body) => body.attribute(name).is_some() || body.has_native_block(name),
            Content::Object(object) => object.get(name).is_some(),
        }
    }

    /// Whether the argument `name` may evaluate to text that contains `word`. False if it is
    /// absent, or is a template that lacks `word` and uses a dependency's output.
    pub fn may_mention(&self, name: &str, word: &str) -> bool {
        let Content::Body(body) = &self.content else { return true };
        let Some(attribute) = body.attribute(name) else { return false };
        let expr = &attribute.expr;
        let is_text = matches!(expr.kind, ExprKind::Literal(_) | ExprKind::Template(_));
        let is_output = |part: &&Expr| matches!(&part.kind, ExprKind::Traversal(traversal) if &*traversal.root == "dependency");
        !is_text || expr.span.text().contains(word) || !expr.parts().iter().any(is_output)
    }

    pub fn get(&self, name: &'static str) -> Result<Option<Setting<'a>>> {
        let (value, span) = match &self.content {
            Content::Body(body) => {
                let Some(attribute) = body.attribute(name) else { return Ok(None) };
                (self.scope.evaluate(&attribute.expr)?, attribute.expr.span.clone())
            }
            Content::Object(object) => {
                let Some(value) = object.get(name) else { return Ok(None) };
                (value.clone().marked(object.marks()), self.span.clone())
            }
        };
        let session = self.scope.document.session;
        Ok((!value.is_null()).then_some(Setting { session, name, value, span }))
    }

    pub fn require(&self, name: &'static str) -> Result<Setting<'a>> {
        let missing = || Diagnostic::error(format!("\"{name}\" is required here")).at(&self.span);
        Ok(self.get(name)?.ok_or_else(missing)?)
    }

    pub fn text(&self, name: &'static str) -> Result<Option<String>> {
        self.get(name)?.map(|setting| setting.text()).transpose()
    }

    pub fn flag(&self, name: &'static str) -> Result<Option<bool>> {
        self.get(name)?.map(|setting| setting.flag()).transpose()
    }

    pub fn texts(&self, name: &'static str) -> Result<Vec<String>> {
        self.get(name)?.map_or(Ok(Vec::new()), |setting| setting.texts())
    }

    /// The nested blocks of one type. `remote_state` and `generate` may be written as arguments
    /// instead.
    pub fn sections(&self, schema: &Schema) -> Result<Vec<Self>> {
        let Content::Body(body) = &self.content else { return Ok(Vec::new()) };
        let may_be_argument = ["remote_state", "generate"].contains(&schema.name);
        if !may_be_argument || body.attribute(schema.name).is_none() {
            let blocks = schema.blocks_in(body)?;
            return Ok(blocks.iter().map(|block| Self::of_block(self.scope, block)).collect());
        }
        if let Some(block) = body.native_blocks(schema.name).first() {
            let summary = format!("\"{}\" is both an argument and a block", schema.name);
            return Err(Diagnostic::error(summary).at(&block.span).into());
        }
        let Some(setting) = self.get(schema.name)? else { return Ok(Vec::new()) };
        if schema.labels == 0 {
            return Ok(vec![self.of_object(&setting, "", schema)?]);
        }
        let section = |(label, value): (Name, Value)| {
            self.of_object(&Setting { value, ..setting.clone() }, &label, schema)
        };
        setting.entries()?.into_iter().map(section).collect()
    }
}

impl Setting<'_> {
    pub fn error(&self, problem: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::error(format!("\"{}\" {problem}", self.name)).at(&self.span)
    }

    pub fn known(&self) -> Result<&Value> {
        if !self.value.is_wholly_known() {
            return Err(self.session.unknown(&self.span));
        }
        Ok(&self.value)
    }

    fn converted(&self, ty: &Type, what: &str) -> Result<Value> {
        let value =
            convert(self.known()?, ty).ok().filter(|value| !value.parts().any(Value::is_null));
        Ok(value.ok_or_else(|| self.error(format!("must be {what}")))?)
    }

    pub fn text(&self) -> Result<String> {
        Ok(self.converted(&Type::String, "a string")?.as_str().unwrap_or_default().to_owned())
    }

    pub fn flag(&self) -> Result<bool> {
        Ok(self.converted(&Type::Bool, "true or false")?.as_bool() == Some(true))
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        let list = self.converted(&Type::list(Type::String), "a list of strings")?;
        Ok(list.parts().filter_map(Value::as_str).map(str::to_owned).collect())
    }

    pub fn text_map(&self) -> Result<BTreeMap<String, String>> {
        let map = self.converted(&Type::map(Type::String), "a map of strings")?;
        let entries = map.entries().into_iter().flatten();
        Ok(entries.filter_map(|(k, v)| Some((k.to_string(), v.as_str()?.to_owned()))).collect())
    }

    /// The entries of a map. Each carries the map's marks, and may be unknown.
    pub fn entries(&self) -> Result<Entries> {
        if !self.value.is_known() {
            return Err(self.session.unknown(&self.span));
        }
        let entries = self.value.entries().ok_or_else(|| self.error("must be a map"))?;
        let marked = |value: &Value| value.clone().marked(self.value.marks());
        Ok(entries.iter().map(|(name, value)| (name.clone(), marked(value))).collect())
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let found = choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| *choice);
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Ok(found.ok_or_else(|| self.error(format!("must be one of {}", names.join(", "))))?)
    }
}
