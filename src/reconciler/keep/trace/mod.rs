//! Follows a drifted value from a resource's argument back to the text that sets it.
//!
//! The edits that it proposes are guesses. Only a plan shows whether an edit keeps the value, and
//! what else the edit does.

mod blocks;
mod calls;
mod expressions;
mod scope;
mod terragrunt;
mod variables;

use std::cell::Cell;
use std::sync::Arc;

use self::blocks::BlockValues;
use self::scope::{Namespace, TraceScope};
use super::drift::{DriftedValue, value_at};
use super::edit::{Candidate, Edit, Goal, Target};
use super::layout::{BodyLayout, Sequence};
use super::literal::Syntax;
use super::originals::EditableFile;
use super::{EditableFiles, KeepTarget, Reason};
use crate::address::{ModuleInstance, Name};
use crate::config::{Config, Inputs, Module};
use crate::diagnostic::Span;
use crate::engine::{Evaluation, Plan, Schemas};
use crate::syntax::{Block, Body, Expr, ExprKind, parse_file, parse_json};
use crate::terragrunt::UnitReader;
use crate::value::{PathStep, Type, Value};

/// The most candidates for one value. Each candidate that is tried costs a plan.
const MAX_CANDIDATES: usize = 3;
/// The most expressions to visit for one value, which also bounds the recursion.
const MAX_EXPRESSIONS: usize = 500;

/// The candidate edits, best first, or the reason why there are none.
type TraceResult = Result<Vec<Candidate>, Reason>;

pub struct Tracer<'a> {
    config: &'a Config,
    evaluation: &'a Evaluation<'a>,
    inputs: &'a Inputs,
    unit: Option<&'a UnitReader>,
    originals: EditableFiles<'a>,
    expressions_seen: Cell<usize>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        config: &'a Config,
        evaluation: &'a Evaluation<'a>,
        inputs: &'a Inputs,
        unit: Option<&'a UnitReader>,
        originals: EditableFiles<'a>,
    ) -> Self {
        Self { config, evaluation, inputs, unit, originals, expressions_seen: Cell::new(0) }
    }

    /// Finds candidate edits for `value`, which `plan` would revert. Returns `None` for a value
    /// that the provider recomputes on any change, such as a modification time.
    pub fn trace(&self, value: DriftedValue, plan: &Plan, schemas: &Schemas) -> Option<KeepTarget> {
        self.expressions_seen.set(0);
        let may_be_derived = self.may_be_derived(&value, plan, schemas).unwrap_or(false);
        let planned = value_at(&plan.change(&value.address.current())?.after, &value.path);
        if may_be_derived && !planned.is_known() {
            return None;
        }
        let traced = match &value.obstacle {
            Some(reason) => Err(reason.clone()),
            None => self.trace_resource(&value, plan, schemas).unwrap_or(Err(Reason::NoEffect)),
        };
        let reason = traced.as_ref().err().cloned();
        let mut candidates = traced.unwrap_or_default();
        candidates.retain(|candidate| !candidate.is_empty());
        candidates.truncate(MAX_CANDIDATES);
        Some(KeepTarget { value, candidates, reason, may_be_derived })
    }

    fn may_be_derived(&self, value: &DriftedValue, plan: &Plan, schemas: &Schemas) -> Option<bool> {
        let address = &value.address;
        let PathStep::Attribute(name) = value.path.0.first()? else { return None };
        let change = plan.change(&address.current())?;
        let schema = schemas.get(&change.provider.provider, &address.resource)?;
        let body = &self.module(&address.module)?.resources.get(&address.resource)?.body;
        let mut labels = body.native_blocks("dynamic").into_iter().flat_map(|block| block.labels);
        let is_written =
            body.names().iter().any(|(it, _)| *it == name) || labels.any(|it| it.text == *name);
        Some(schema.block.attributes.get(name)?.computed && !is_written)
    }

    fn trace_resource(
        &self,
        value: &DriftedValue,
        plan: &Plan,
        schemas: &Schemas,
    ) -> Option<TraceResult> {
        let address = &value.address;
        let change = plan.change(&address.current())?;
        let schema = schemas.get(&change.provider.provider, &address.resource)?;
        let block = self.module(&address.module)?.resources.get(&address.resource)?;
        let scope = self.instance_scope(&address.module, &block.repetition, &address.key);
        let objects = BlockValues { live: change.before.clone(), planned: change.after.clone() };
        let body =
            blocks::WrittenBlock { body: block.body.clone(), header: block.span.clone(), scope };
        Some(self.trace_body(&body, &schema.block, &objects, &value.path.0))
    }

    fn module(&self, instance: &ModuleInstance) -> Option<&'a Module> {
        self.config.modules.get(&instance.path()).map(|module| &**module)
    }

    /// The outermost module call on the way to `instance` whose source is not a local path.
    fn remote_call(&self, instance: &ModuleInstance) -> Option<String> {
        let (caller, step) = instance.split_last()?;
        self.remote_call(&caller).or_else(|| {
            let source = &self.module(&caller)?.calls.get(&step.name)?.source;
            let source = self.evaluate(source, &TraceScope::new(Namespace::Module(caller)))?;
            let source = source.as_str()?.replace('\\', "/");
            let is_local = source.starts_with("./") || source.starts_with("../");
            (!is_local).then(|| instance.path().to_string())
        })
    }

    fn original(&self, span: &Span, scope: &TraceScope) -> Result<Arc<EditableFile>, Reason> {
        match &scope.namespace {
            Namespace::Unit(_) => self.originals.of_unit_file(&span.file),
            Namespace::Module(module) | Namespace::Constant(module) => {
                match self.remote_call(module) {
                    Some(call) => Err(Reason::RemoteModule(call)),
                    None => self.originals.of_module_file(&span.file),
                }
            }
        }
    }

    /// The reason to report for an expression that cannot be traced.
    fn computed_reason(&self, expr: &Expr, scope: &TraceScope) -> Reason {
        let line = expr.span.position().0;
        match self.original(&expr.span, scope) {
            Ok(file) => Reason::Computed(format!("{}:{line}", file.path)),
            Err(reason) => reason,
        }
    }

    /// An edit of the file that `span` is in, which writes `base` with `goal` applied.
    fn write_value(
        &self,
        span: &Span,
        scope: &TraceScope,
        target: Target,
        base: Value,
        goal: &Goal,
    ) -> TraceResult {
        let syntax = match scope.namespace {
            _ if !is_json(span) => Syntax::Native,
            Namespace::Constant(_) => Syntax::Json,
            _ => Syntax::JsonTemplates,
        };
        let file = self.original(span, scope)?;
        Ok(vec![vec![Edit { file, syntax, target, base, goal: goal.clone() }]])
    }

    /// An edit that needs no value, because its target describes it fully.
    fn structural_edit(&self, span: &Span, scope: &TraceScope, target: Target) -> TraceResult {
        self.write_value(span, scope, target, null(), &Goal::whole(null()))
    }

    /// Adds an argument to the block with this `header`, or to the file if `header` is an empty
    /// span.
    fn add_argument(
        &self,
        header: &Span,
        scope: &TraceScope,
        name: &Name,
        base: Value,
        goal: &Goal,
    ) -> TraceResult {
        let is_file = header.start == header.end;
        let target = if is_json(header) {
            let root = parse_json(&header.file).ok();
            let object = root
                .as_ref()
                .and_then(|it| if is_file { Some(it) } else { json_member(it, header) });
            let object = object.filter(|it| matches!(it.kind, ExprKind::Object(_)));
            object.map(|object| Target::NewEntry(Sequence::of(object), name.clone()))
        } else if is_file {
            let body = parse_file(&header.file).ok();
            body.map(|body| Target::NewArgument(BodyLayout::of_file(&body), name.clone()))
        } else {
            reparse_block(header)
                .map(|it| Target::NewArgument(BodyLayout::of_block(&it), name.clone()))
        };
        self.write_value(header, scope, target.ok_or(Reason::NoEffect)?, base, goal)
    }
}

fn null() -> Value {
    Value::null(Type::Dynamic)
}

fn is_json(span: &Span) -> bool {
    span.file.name.ends_with(".json")
}

/// Parses the file again for the native block with this header, to get it with its meta-arguments.
fn reparse_block(header: &Span) -> Option<Block> {
    let mut body: Body = parse_file(&header.file).ok()?;
    loop {
        let names = body.names();
        let (name, _) = names.iter().rfind(|(_, span)| span.start <= header.start)?;
        let block =
            body.native_blocks(name).into_iter().rfind(|it| it.span.start <= header.start)?;
        if block.span.start == header.start {
            return Some(block);
        }
        body = block.body;
    }
}

/// The value of the JSON property whose name is at `name`.
fn json_member<'e>(json: &'e Expr, name: &Span) -> Option<&'e Expr> {
    if let ExprKind::Object(entries) = &json.kind
        && let Some((_, value)) = entries.iter().find(|(key, _)| key.span.start == name.start)
    {
        return Some(value);
    }
    json.parts().into_iter().find_map(|part| json_member(part, name))
}

/// Joins the candidates of all alternatives, in order. If there are none, returns the first reason.
fn any_of(alternatives: impl IntoIterator<Item = TraceResult>) -> TraceResult {
    let mut candidates = Vec::new();
    let mut first_reason = None;
    for alternative in alternatives {
        match alternative {
            Ok(more) => candidates.extend(more),
            Err(reason) => first_reason = first_reason.or(Some(reason)),
        }
    }
    if candidates.is_empty() {
        Err(first_reason.unwrap_or(Reason::NoEffect))
    } else {
        Ok(candidates)
    }
}

/// Combines edits that must all be made. One candidate joins each part's best candidate, and a
/// second joins each part's last.
fn all_of(parts: impl IntoIterator<Item = TraceResult>) -> TraceResult {
    let parts = parts.into_iter().collect::<Result<Vec<_>, _>>()?;
    let best: Candidate = parts.iter().filter_map(|it| it.first()).flatten().cloned().collect();
    let last: Candidate = parts.iter().filter_map(|it| it.last()).flatten().cloned().collect();
    Ok(if best == last { vec![best] } else { vec![best, last] })
}
