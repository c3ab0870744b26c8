//! A file's settings merged with those of the files that it includes.

use super::Result;
use super::document::{Document, Strategy};
use super::schema::{self, Schema};
use super::scope::Place;
use super::section::{Section, Setting};
use crate::diagnostic::Diagnostic;
use crate::value::{Entries, Value};

/// The top levels of files, the weakest first.
pub struct Merged<'a>(Vec<Section<'a>>);

/// The blocks of one label that are merged argument by argument, the weakest first.
pub struct Layers<'a>(pub Vec<Section<'a>>);

impl Document<'_> {
    pub fn merged(&self) -> Merged<'_> {
        let includes = self.includes.iter().filter(|it| it.strategy != Strategy::NoMerge);
        let places = includes.map(|include| self.place_of(include)).chain([self.place()]);
        Merged(places.map(Section::of_file).collect())
    }
}

fn is_deep(section: &Section) -> bool {
    section.place.include.is_some_and(|include| include.strategy == Strategy::Deep)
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

    /// A block takes the place of one with its label in a weaker file.
    pub fn labelled(&self, schema: &Schema) -> Result<Vec<Section<'a>>> {
        let mut merged: Vec<Section> = Vec::new();
        for layer in &self.0 {
            let has_weaker = !merged.is_empty();
            for section in layer.sections(schema)? {
                match merged
                    .iter_mut()
                    .filter(|_| has_weaker)
                    .find(|earlier| earlier.label == section.label)
                {
                    Some(earlier) => *earlier = section,
                    None => merged.push(section),
                }
            }
        }
        Ok(merged)
    }

    /// `include_in_copy` or `exclude_from_copy`. A shallow merge keeps only the included file's.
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
    pub fn only(place: Place<'a>) -> Self {
        Self(vec![Section::of_file(place)])
    }

    pub fn top(&self) -> Layers<'a> {
        Layers(self.0.clone())
    }

    /// The strongest block of a kind that is replaced whole.
    pub fn block(&self, schema: &Schema) -> Result<Option<Section<'a>>> {
        for file in self.0.iter().rev() {
            if let Some(section) = file.sections(schema)?.pop() {
                return Ok(Some(section));
            }
        }
        Ok(None)
    }

    /// Every file's blocks of a kind.
    pub fn layers(&self, schema: &Schema) -> Result<Layers<'a>> {
        let each: Result<Vec<_>> = self.0.iter().map(|file| file.sections(schema)).collect();
        Ok(Layers(each?.into_iter().flatten().collect()))
    }

    /// For each label, the strongest block and those of deep includes.
    pub fn by_label(&self, schema: &Schema) -> Result<Vec<Layers<'a>>> {
        let mut merged: Vec<Layers> = Vec::new();
        for section in self.layers(schema)?.0.into_iter().rev() {
            let has_label = |it: &&mut Layers| it.0.iter().any(|it| it.label == section.label);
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
        for (index, weaker) in all.iter().enumerate().filter(|(_, it)| !is_deep(it)) {
            if let Some(twin) = all.iter().skip(index + 1).find(|it| it.label == weaker.label) {
                let summary = format!("generate \"{}\" is also at {}", twin.label, weaker.span);
                let advice = "To replace it, include its file with merge_strategy = \"deep\".";
                return Err(Diagnostic::error(summary).at(&twin.span).with_detail(advice).into());
            }
        }
        self.top().labelled(&schema::GENERATE)
    }

    /// Some of them may be unknown.
    pub fn inputs(&self) -> Result<Entries> {
        let mut merged = Entries::new();
        for file in self.0.iter().rev() {
            let Some(setting) = file.get("inputs")? else { continue };
            for (name, weaker) in setting.entries()? {
                let value = match merged.remove(&name) {
                    Some(stronger) if is_deep(file) => deep(&weaker, &stronger, Lists::Joined),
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

/// Maps are merged key by key, and any other value is replaced.
pub fn deep(weaker: &Value, stronger: &Value, lists: Lists) -> Value {
    let marks = weaker.marks() | stronger.marks();
    let has_parts = stronger.entries().is_some() || stronger.items().is_some();
    if has_parts && !weaker.is_known() {
        return Value::dynamic();
    }
    if let (Some(weaker), Some(stronger)) = (weaker.entries(), stronger.entries()) {
        let mut merged = weaker.clone();
        for (name, value) in stronger {
            let both = weaker.get(name).map(|weaker| deep(weaker, value, lists));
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
