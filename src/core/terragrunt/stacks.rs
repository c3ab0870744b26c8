//! `terragrunt.stack.hcl`: the units and stacks that it generates from templates.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::context::{Document, Generated, Session};
use super::copy::{Content, Filter, MANIFEST_FILE, Tree};
use super::generate::literal;
use super::section::Section;
use super::source::{Package, Source};
use super::{Result, STACK_DIR, STACK_FILE, VALUES_FILE};
use super::{absolute, if_known, is_unit, schema};
use crate::diagnostic::Diagnostic;
use crate::value::Value;

/// A `unit` or `stack` block.
pub struct Component {
    pub dir: PathBuf,
    pub is_stack: bool,
    /// The block's `source`. `None` if its value is not known.
    pub source: Option<Source>,
    values: Option<Value>,
}

pub fn is_stack(dir: &Path) -> bool {
    dir.join(STACK_FILE).is_file()
}

/// The directory of the outermost stack that may generate `dir`.
pub fn stack_directory(dir: &Path) -> Option<&Path> {
    let is_in_stack_dir = dir.iter().any(|name| name == STACK_DIR);
    let was_generated = [VALUES_FILE, MANIFEST_FILE].iter().any(|name| dir.join(name).exists());
    let may_be_generated = is_in_stack_dir || !dir.exists() || (was_generated && is_unit(dir));
    if !may_be_generated {
        return None;
    }
    dir.ancestors().skip(1).filter(|dir| is_stack(dir)).last()
}

fn components(session: &Session, dir: &Path) -> Result<Vec<Component>> {
    let document = Document::stack(session, &dir.join(STACK_FILE))?;
    let file = Section::of_file(document.scope());
    let mut all = Vec::new();
    let mut dirs = BTreeSet::new();
    for (schema, is_stack) in [(&schema::STACK_UNIT, false), (&schema::STACK, true)] {
        for block in file.sections(schema)? {
            let Some(component) = if_known(Component::of(&block, dir, is_stack))? else { continue };
            if !dirs.insert(component.dir.clone()) {
                return Err(block
                    .require("path")?
                    .error("is that of another unit or stack")
                    .into());
            }
            all.push(component);
        }
    }
    Ok(all)
}

impl Component {
    fn of(block: &Section, stack_dir: &Path, is_stack: bool) -> Result<Self> {
        let base = match block.flag("no_dot_terragrunt_stack")? {
            Some(true) => stack_dir.to_owned(),
            _ => stack_dir.join(STACK_DIR),
        };
        let path = block.require("path")?;
        let dir = absolute(&base, path.text()?);
        if !dir.starts_with(&base) || dir == stack_dir {
            return Err(path.error("must be a relative path inside the stack's directory").into());
        }
        let env = &block.scope.document.session.env;
        let source = if_known(Source::of(&block.require("source")?, stack_dir, env))?;
        let values = block.get("values")?;
        if let Some(values) = values.as_ref().filter(|setting| setting.value.is_known()) {
            values.entries()?;
        }
        Ok(Self { dir, is_stack, source, values: values.map(|setting| setting.value) })
    }

    /// Makes the session read the directory as if it had been generated. Returns false if the
    /// template is not available.
    fn assume_generated(&self, session: &Session) -> Result<bool> {
        if session.generated.borrow().iter().any(|generated| generated.dir == self.dir) {
            return Ok(true);
        }
        let Some(source) = &self.source else { return Ok(false) };
        let package = match (&source.package, session.effects) {
            (Package::Local(dir), _) => dir.clone(),
            (Package::Remote { .. }, Some(effects)) => source.fetch(effects)?,
            (Package::Remote { .. }, None) => return Ok(false),
        };
        let template = session.origin(&absolute(&package, &source.subdir));
        let has_file = if self.is_stack {
            session.has_file(&template.join(STACK_FILE))
        } else {
            session.unit_file(&template).is_some()
        };
        if !has_file {
            let name = if self.is_stack { STACK_FILE } else { "terragrunt.hcl" };
            let error = Diagnostic::error(format!("this source has no {name} that may be read"));
            return Err(error.at(&source.span).into());
        }
        let generated = Generated { dir: self.dir.clone(), template, values: self.values.clone() };
        session.generated.borrow_mut().push(generated);
        Ok(true)
    }
}

/// Makes the session read `dir` as the stacks above it would generate it, if any of them does.
pub fn assume_generated(session: &Session, dir: &Path) -> Result<()> {
    if stack_directory(dir).is_none()
        || session.generated.borrow().iter().any(|generated| generated.dir == dir)
    {
        return Ok(());
    }
    let above: Vec<_> = dir.ancestors().skip(1).collect();
    for stack in above.into_iter().rev() {
        let file = session.origin(&stack.join(STACK_FILE));
        if !session.may_read(&file) || !file.is_file() {
            continue;
        }
        let mut is_declared = false;
        for component in session.within(&stack.join(STACK_FILE), || components(session, stack))? {
            if dir.starts_with(&component.dir) {
                is_declared = true;
                component.assume_generated(session)?;
            }
        }
        if !is_declared && dir.starts_with(stack.join(STACK_DIR)) {
            let file = session.name(&file);
            let unit = super::relative(stack, dir);
            return Err(Diagnostic::error(format!("{file} does not generate {unit}")).into());
        }
    }
    Ok(())
}

/// The units of the stack in `dir` and of its nested stacks. The flag says whether a unit's
/// template is available.
pub fn units(session: &Session, dir: &Path) -> Result<Vec<(Component, bool)>> {
    session.within(&dir.join(STACK_FILE), || {
        let mut all = Vec::new();
        for component in components(session, dir)? {
            match (component.is_stack, component.assume_generated(session)?) {
                (true, true) => all.extend(units(session, &component.dir)?),
                (true, false) => {}
                (false, is_readable) => all.push((component, is_readable)),
            }
            if session.generated.borrow().len() > crate::limits::MODULES {
                let summary = format!("it generates more than {} units", crate::limits::MODULES);
                return Err(Diagnostic::error(summary).about(STACK_FILE).into());
            }
        }
        Ok(all)
    })
}

/// Copies the template, and writes the values beside it.
pub fn generate(session: &Session, generated: &Generated) -> Result<()> {
    let mut tree = Tree::default();
    tree.add_directory(session, &generated.template, Path::new(""), &Filter::everything())?;
    if let Some(values) = generated.values.as_ref().and_then(Value::entries) {
        let lines = values.iter().filter(|(name, _)| crate::syntax::is_identifier(name));
        let lines = lines.map(|(name, value)| format!("{name} = {}\n", literal(value)));
        let text =
            format!("# Generated from {STACK_FILE}. Do not edit.\n{}", lines.collect::<String>());
        tree.files
            .insert(VALUES_FILE.into(), Content::Generated { text, name: VALUES_FILE.into() });
    }
    // Outside the stack's own directory, a file that the template lacks may be the user's.
    let removes_unlisted = generated.dir.iter().any(|name| name == STACK_DIR);
    Ok(tree.write(session, &generated.dir, removes_unlisted).map(drop)?)
}
