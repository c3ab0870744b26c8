//! OpenTofu's `encryption` block and `TF_ENCRYPTION`, which are evaluated before there is a state.

mod evaluate;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use super::decode::EncryptionTarget;
pub use settings::*;

use super::decode::{self, EncryptionBlock, Extent};
use super::early::Early;
use super::variables::without_quote;
use super::{Loader, Module, Reference, files};
use crate::address::{ModulePath, Name};
use crate::diagnostic::{Diagnostic, Diagnostics, SourceFile};
use crate::environment::Environment;
use crate::eval::Host;
use crate::syntax::{Body, Expr, parse_file};

const VARIABLE: &str = "TF_ENCRYPTION";

/// A root module's `encryption` block, with `TF_ENCRYPTION` merged in.
pub struct EncryptionConfig {
    pub root: Arc<Module>,
    block: EncryptionBlock,
}

impl EncryptionConfig {
    /// `None` if neither names anything to encrypt or decrypt.
    pub fn of(root: &Arc<Module>, env: &Environment) -> Result<Option<Self>, Diagnostic> {
        let mut block = root.encryption.clone().unwrap_or_default();
        if let Some(text) = env.get(VARIABLE) {
            block = block.overridden_by(from_variable(text)?);
        }
        Ok((!block.targets.is_empty()).then(|| Self { root: root.clone(), block }))
    }

    /// Reads no more of the root module than it needs. Some commands work on a file alone, so a
    /// fault counts only in a configuration that may have the block.
    pub fn load(host: &dyn Host, env: &Environment) -> Result<Option<Self>, Diagnostics> {
        Self::of_texts(&files::read_module(host, ".")?, env)
    }

    /// As [`EncryptionConfig::load`], from the text of the root module's files by their names.
    pub fn of_texts(
        texts: &BTreeMap<String, String>,
        env: &Environment,
    ) -> Result<Option<Self>, Diagnostics> {
        let may_have_block = texts.values().any(|text| text.contains("encryption"));
        match decode::module(".", texts, &BTreeMap::new(), Extent::Backend, &mut Diagnostics::new())
        {
            Ok(decoded) => Ok(Self::of(&decoded.module, env)?),
            Err(_) if !may_have_block && env.get(VARIABLE).is_none() => Ok(None),
            Err(errors) => Err(errors),
        }
    }

    /// Key providers and methods that no target uses are passed over, as in OpenTofu.
    pub fn evaluate(&self, loader: &Loader<'_>) -> Result<EncryptionSettings, Diagnostic> {
        let path = ModulePath::root();
        let modules = BTreeMap::from([(path.clone(), self.root.clone())]);
        let early = Early::new(loader, &modules);
        // A line of the block may hold a passphrase.
        evaluate::settings(&self.block, &early.root_scope(&path)?).map_err(without_quote)
    }

    /// The variables that it refers to, also through locals.
    pub fn variables(&self) -> BTreeSet<Name> {
        let blocks = self.block.key_providers.values().chain(self.block.methods.values());
        let mut waiting: Vec<Expr> = blocks.flat_map(|block| expressions(&block.body)).collect();
        let (mut variables, mut locals) = (BTreeSet::new(), BTreeSet::new());
        while let Some(expr) = waiting.pop() {
            expr.visit_traversals(&mut |traversal, span| match Reference::parse(traversal, span) {
                Ok((Reference::Variable(name), _)) => drop(variables.insert(name)),
                Ok((Reference::Local(name), _)) if locals.insert(name.clone()) => {
                    waiting.extend(self.root.locals.get(&name).map(|local| Expr::clone(local)));
                }
                _ => {}
            });
        }
        variables
    }
}

fn expressions(body: &Body) -> Vec<Expr> {
    let attributes = body.names().into_iter().filter_map(|(name, _)| body.attribute(name));
    let blocks = body.blocks(&|name| body.has_native_block(name).then_some(0)).unwrap_or_default();
    let nested = blocks.iter().flat_map(|block| expressions(&block.body));
    attributes.map(|attribute| attribute.expr.clone()).chain(nested).collect()
}

/// The content of an `encryption` block, in either syntax.
fn from_variable(text: &str) -> Result<EncryptionBlock, Diagnostic> {
    let text = text.trim_start_matches('\u{feff}');
    let extension = if text.trim_start().starts_with('{') { ".json" } else { "" };
    let file = SourceFile::new(format!("{VARIABLE}{extension}"), text);
    let body = parse_file(&file).map_err(|cause| {
        // The parser's own words could repeat a part of a passphrase.
        let mut error = Diagnostic::error("this is neither valid HCL nor valid JSON")
            .with_detail("The variable holds what an encryption block would, without its braces.");
        error.span.clone_from(&cause.span);
        without_quote(error)
    })?;
    EncryptionBlock::decode(&body).map_err(without_quote)
}
