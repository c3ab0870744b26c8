//! `provisioner` and `connection` blocks.

use super::content::{Content, expected, unsupported};
use crate::config::constraint::keyword;
use crate::config::{Provisioner, ProvisionerKind, Reference};
use crate::diagnostic::Diagnostic;
use crate::syntax::{Block, Body};

pub fn all(content: &Content) -> Result<Vec<Provisioner>, Diagnostic> {
    let connection = content.block("connection")?.map(|block| &block.body);
    content.all("provisioner").map(|block| decode(block, connection)).collect()
}

/// All the arguments of a kind, and the one that it cannot do without.
fn arguments(kind: ProvisionerKind) -> (&'static [&'static str], Option<&'static str>) {
    match kind {
        ProvisionerKind::LocalExec => {
            (&["command", "interpreter", "working_dir", "environment", "quiet"], Some("command"))
        }
        ProvisionerKind::RemoteExec => (&["inline", "script", "scripts"], None),
        ProvisionerKind::File => (&["source", "content", "destination"], Some("destination")),
    }
}

fn decode(block: &Block, shared_connection: Option<&Body>) -> Result<Provisioner, Diagnostic> {
    let name = block.labels.first().map_or("", |label| &label.text);
    let Some(kind) = ProvisionerKind::ALL.into_iter().find(|kind| kind.name() == name) else {
        return Err(unsupported(&format!("the \"{name}\" provisioner"), &block.span)
            .with_detail("The provisioners are \"local-exec\", \"remote-exec\" and \"file\"."));
    };
    let (meta, rest) =
        Content::partly(&block.body, &["when", "on_failure"], &[("connection", 0), ("_", 0)])?;
    let body = meta.with_escaped(rest)?;
    let (known, required) = arguments(kind);
    let content = Content::exactly(&body, name, known, &[])?;
    required.map(|name| content.required(name)).transpose()?;
    let own_connection = meta.block("connection")?.map(|block| &block.body);
    let connections = || shared_connection.into_iter().chain(own_connection);
    let on_destroy = chooses(&meta, "when", "create", "destroy")?;
    if on_destroy {
        [&body].into_iter().chain(connections()).try_for_each(check_references)?;
    }
    Ok(Provisioner {
        kind,
        connection: connections().cloned().reduce(|shared, own| shared.overridden_by(&own)),
        on_destroy,
        continue_on_failure: chooses(&meta, "on_failure", "fail", "continue")?,
        body,
        span: block.span.clone(),
    })
}

/// Whether the argument is the keyword `other`, rather than `usual`.
fn chooses(meta: &Content, name: &str, usual: &str, other: &str) -> Result<bool, Diagnostic> {
    let Some(argument) = meta.get(name) else { return Ok(false) };
    let expr = argument.literal().unquoted()?;
    match keyword(&expr) {
        Some(word) if word == usual || word == other => Ok(word == other),
        _ => Err(expected(&expr, &format!("\"{name}\" to be {usual} or {other}"))),
    }
}

/// By the time a destroy provisioner runs, anything else may be gone.
fn check_references(body: &Body) -> Result<(), Diagnostic> {
    use Reference::{EachValue, Local, Module, Resource, Variable};
    let arguments = body.attributes()?;
    let mut references = arguments.iter().flat_map(|argument| Reference::all_in(&argument.expr));
    match references.find(|(r, _)| {
        matches!(r, Variable(_) | Local(_) | Resource(_) | Module { .. } | EachValue)
    }) {
        Some((_, span)) => {
            let summary = format!("a destroy provisioner cannot refer to {}", span.text());
            let advice = "It may use only self, count.index, each.key, path.* and terraform.*.";
            Err(Diagnostic::error(summary).at(span).with_detail(advice))
        }
        None => Ok(()),
    }
}
