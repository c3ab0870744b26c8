//! Merges a file's settings with those of the files that it includes.

use super::Result;
use super::context::{Document, FileScope, Strategy};
use super::schema::{self, Schema};
use super::section::{Section, Setting};
use crate::diagnostic::Diagnostic;
use crate::value::{Entries, Value};

/// The top level of each merged file, from the lowest precedence to the highest.
pub struct Merged<'a>(Vec<Section<'a>>);

/// Blocks that are merged argument by argument, from the lowest precedence to the highest.
pub struct Layers<'a>(pub Vec<Section<'a>>);

impl Document<'_> {
    pub fn merged(&self) -> Merged<'_> {
        let includes = self.includes.iter().filter(|include| include.strategy != Strategy::NoMerge);
        let scopes = includes.map(|include| self.scope_of(include)).chain([self.scope()]);
        Merged(scopes.map(Section::of_file).collect())
    }
}

fn is_deep(section: &Section) -> bool {
    section.scope.include.is_some_and(|include| include.strategy == Strategy::Deep)
}

impl<'a> Layers<'a> {
    pub fn get(&self, name: &'static str) -> Result<Option<Setting<'a>>> {
        self.0.iter().rev().find_map(|layer| layer.get(name).transpose()).transpose()
    }

    pub fn all(&self, name: &'static str) -> Result<Vec<Setting<'a>>> {
        self.0.iter().filter_map(|layer| layer.get(name).transpose()).collect()
    }

    pub fn flag(&self, name: &'static str) -> Result<Option<bool>> {
        self.get(name)?.map(|setting| setting.flag()).transpose()
    }

    /// The nested blocks of one type. A block rescopes one with the same label in an earlier layer.
    pub fn labelled(&self, schema: &Schema) -> Result<Vec<Section<'a>>> {
        let mut merged: Vec<Section> = Vec::new();
        for layer in &self.0 {
            let has_weaker = !merged.is_empty();
            for section in layer.sections(schema)? {
                let earlier = merged.iter_mut().find(|earlier| earlier.label == section.label);
                match earlier {
                    Some(earlier) if has_weaker => *earlier = section,
                    _ => merged.push(section),
                }
            }
        }
        Ok(merged)
    }

    /// Merges `include_in_copy` or `exclude_from_copy`. A shallow merge keeps only the included
    /// file's patterns.
    pub fn patterns(&self, name: &'static str) -> Result<Vec<Setting<'a>>> {
        let mut merged = Vec::new();
        for layer in self.0.iter().rev() {
            if !is_deep(layer) {
                merged.clear();
            }
            merged.extend(layer.get(name)?);
        }
        Ok(merged)
    }
}

impl<'a> Merged<'a> {
    pub fn only(scope: FileScope<'a>) -> Self {
        Self(vec![Section::of_file(scope)])
    }

    pub fn top(&self) -> Layers<'a> {
        Layers(self.0.clone())
    }

    /// The block with the highest precedence, for a block type that is replaced whole.
    pub fn block(&self, schema: &Schema) -> Result<Option<Section<'a>>> {
        for file in self.0.iter().rev() {
            if let Some(section) = file.sections(schema)?.pop() {
                return Ok(Some(section));
            }
        }
        Ok(None)
    }

    /// The blocks of one type from every file.
    pub fn layers(&self, schema: &Schema) -> Result<Layers<'a>> {
        let each: Result<Vec<_>> = self.0.iter().map(|file| file.sections(schema)).collect();
        Ok(Layers(each?.into_iter().flatten().collect()))
    }

    /// For each label, the block with the highest precedence and the blocks of deep includes.
    pub fn by_label(&self, schema: &Schema) -> Result<Vec<Layers<'a>>> {
        let mut merged: Vec<Layers> = Vec::new();
        for section in self.layers(schema)?.0.into_iter().rev() {
            let has_label =
                |layers: &&mut Layers| layers.0.iter().any(|layer| layer.label == section.label);
            match merged.iter_mut().find(has_label) {
                Some(stronger) if is_deep(&section) => stronger.0.insert(0, section),
                Some(_) => {}
                None => merged.push(Layers(vec![section])),
            }
        }
        merged.reverse();
        Ok(merged)
    }

    pub fn generates(&self) -> Result<Vec<Section<'a>>> {
        let all = self.layers(&schema::GENERATE)?.0;
        for (index, weaker) in all.iter().enumerate().filter(|(_, block)| !is_deep(block)) {
            if let Some(duplicate) =
                all.iter().skip(index + 1).find(|block| block.label == weaker.label)
            {
                let summary =
                    format!("generate \"{}\" is also at {}", duplicate.label, weaker.span);
                let advice = "To replace it, include its file with merge_strategy = \"deep\".";
                return Err(Diagnostic::error(summary)
                    .at(&duplicate.span)
                    .with_detail(advice)
                    .into());
            }
        }
        self.top().labelled(&schema::GENERATE)
    }

    /// The merged `inputs`, some of which may be unknown.
    pub fn inputs(&self) -> Result<Entries> {
        let mut merged = Entries::new();
        for file in self.0.iter().rev() {
            let Some(setting) = file.get("inputs")? else { continue };
            for (name, weaker) in setting.entries()? {
                let value = match merged.remove(&name) {
                    Some(stronger) if is_deep(file) => {
                        merge_deep(&weaker, &stronger, Lists::Joined)
                    }
                    stronger => stronger.unwrap_or(weaker),
                };
                merged.insert(name, value);
            }
        }
        Ok(merged)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lists {
    Joined,
    Replaced,
}

/// Merges two values: maps key by key, and lists as `lists` says. Any other value is replaced.
pub fn merge_deep(weaker: &Value, stronger: &Value, lists: Lists) -> Value {
    let marks = weaker.marks() | stronger.marks();
    let has_parts = stronger.entries().is_some() || stronger.items().is_some();
    if has_parts && !weaker.is_known() {
        return Value::dynamic();
    }
    if let (Some(weaker), Some(stronger)) = (weaker.entries(), stronger.entries()) {
        let mut merged = weaker.clone();
        for (name, value) in stronger {
            let both = weaker.get(name).map(|weaker| merge_deep(weaker, value, lists));
            merged.insert(name.clone(), both.unwrap_or_else(|| value.clone()));
        }
        return Value::object(merged).marked(marks);
    }
    match (weaker.items(), stronger.items()) {
        (Some(first), Some(second)) if lists == Lists::Joined => {
            Value::tuple(first.iter().chain(second).cloned()).marked(marks)
        }
        _ => stronger.clone(),
    }
}
