//! Reads a Terragrunt file and the files that it includes. Settings are evaluated only on demand.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use super::context::{Document, File, FileScope, Include, Session, Strategy};
use super::schema::{self, Schema};
use super::section::Section;
use super::{Result, VALUES_FILE, absolute, if_known, parent};
use crate::diagnostic::Diagnostic;
use crate::syntax::{Block, parse_file};
use crate::value::Value;

impl File {
    fn read(session: &Session, path: &Path, schema: &Schema) -> Result<Self> {
        let body = parse_file(&session.read(path)?)?;
        schema.check(&body)?;
        let blocks = body.blocks(&|name| (name == "locals").then_some(0))?;
        if let Some(second) = blocks.get(1) {
            let error = Diagnostic::error("a Terragrunt file may have only one locals block");
            return Err(error.at(&second.span).into());
        }
        let mut locals = BTreeMap::new();
        for block in &blocks {
            let attributes = block.body.attributes()?.into_iter();
            locals.extend(
                attributes.map(|attribute| (attribute.name.clone(), attribute.expr.clone())),
            );
        }
        let values = read_values(session, parent(path))?;
        Ok(Self { path: path.to_owned(), body, locals, values })
    }

    /// The file's `include` blocks, which may be written with or without a label.
    fn include_blocks(&self) -> Result<Vec<Block>, Diagnostic> {
        let with = |labels| self.body.blocks(&|name| (name == "include").then_some(labels));
        let mut blocks = self.body.native_blocks("include");
        if blocks.is_empty() {
            blocks = with(0)?;
            if blocks.iter().all(|block| block.body.attribute("path").is_none()) {
                blocks = with(1)?;
            }
        }
        schema::INCLUDE.check_all(&blocks).map(|()| blocks)
    }
}

pub fn read_values(session: &Session, dir: &Path) -> Result<Option<Value>> {
    let given = session.generated.borrow().iter().rfind(|generated| generated.dir == dir).cloned();
    if let Some(generated) = &given
        && (generated.values.is_some() || !generated.template.join(VALUES_FILE).exists())
    {
        return Ok(generated.values.clone());
    }
    let path = dir.join(VALUES_FILE);
    if !session.has_file(&path) {
        return Ok(None);
    }
    let body = parse_file(&session.read(&path)?)?;
    let file = File { path, body, locals: BTreeMap::new(), values: None };
    let document = Document::of(session, file, dir);
    let evaluate = |attribute: &crate::syntax::Attribute| -> Result<_> {
        Ok((attribute.name.clone(), document.scope().evaluate(&attribute.expr)?))
    };
    let values = document.own.body.attributes()?.into_iter().map(evaluate);
    Ok(Some(Value::object(values.collect::<Result<Vec<_>>>()?)))
}

impl<'a> Document<'a> {
    fn of(session: &'a Session<'a>, own: File, original_dir: &Path) -> Self {
        Self {
            session,
            dir: parent(&own.path).to_owned(),
            original_dir: original_dir.to_owned(),
            own,
            includes: Vec::new(),
            is_partial: false,
            memo: RefCell::default(),
        }
    }

    pub fn unit(session: &'a Session<'a>, dir: &Path) -> Result<Self> {
        let Some(path) = session.unit_file(dir) else {
            let summary = format!("{} has no terragrunt.hcl", session.name(dir));
            return Err(Diagnostic::error(summary).into());
        };
        Self::read(session, &path, dir)
    }

    pub fn stack(session: &'a Session<'a>, path: &Path) -> Result<Self> {
        Ok(Self::of(session, File::read(session, path, &schema::STACK_FILE)?, parent(path)))
    }

    pub fn read(session: &'a Session<'a>, path: &Path, original_dir: &Path) -> Result<Self> {
        let own = File::read(session, path, &schema::UNIT)?;
        let mut document = Self::of(session, own, original_dir);
        let mut includes = Vec::new();
        for block in document.own.include_blocks()? {
            let include = document.include(&Section::of_block(document.scope(), &block));
            match session.effects {
                Some(_) => includes.push(Some(include?)),
                None => includes.push(if_known(include)?),
            }
        }
        document.is_partial = includes.iter().any(Option::is_none);
        document.includes = includes.into_iter().flatten().collect();
        // Drop the cached values, which were evaluated without the includes.
        document.memo = RefCell::default();
        Ok(document)
    }

    fn include(&self, block: &Section) -> Result<Include> {
        let setting = block.require("path")?;
        let path = absolute(&self.dir, setting.text()?);
        let file = File::read(self.session, &path, &schema::UNIT);
        let file = file.map_err(|error| Diagnostic::from(error).at(&setting.span))?;
        if let Some(nested) = file.include_blocks()?.first() {
            let error = Diagnostic::error("an included file cannot include another");
            return Err(error.at(&nested.span).into());
        }
        let strategies = [
            ("shallow", Strategy::Shallow),
            ("deep", Strategy::Deep),
            ("no_merge", Strategy::NoMerge),
        ];
        let strategy =
            block.get("merge_strategy")?.map(|setting| setting.choice(&strategies)).transpose()?;
        Ok(Include {
            label: block.label.clone(),
            file,
            strategy: strategy.unwrap_or(Strategy::Shallow),
            is_exposed: block.flag("expose")?.unwrap_or(false),
        })
    }

    /// The scope of the document's own file.
    pub fn scope(&self) -> FileScope<'_> {
        FileScope { document: self, include: None }
    }

    pub fn scope_of<'d>(&'d self, include: &'d Include) -> FileScope<'d> {
        FileScope { document: self, include: Some(include) }
    }
}
