//! Follows a drifted value from a resource's argument back to the text that sets it.
//!
//! What it offers are guesses. Only a plan shows whether an edit keeps the value, and what else it does.

mod blocks;
mod calls;
mod expressions;
mod place;
mod terragrunt;
mod variables;

use std::cell::Cell;
use std::sync::Arc;

use self::blocks::Objects;
use self::place::{Names, Place};
use super::drift::{DriftedValue, part};
use super::edit::{Candidate, Edit, Goal, Target};
use super::layout::{BodyLayout, Sequence};
use super::literal::Syntax;
use super::originals::Original;
use super::{Originals, Reason, Wish};
use crate::address::{ModuleInstance, Name};
use crate::config::{Config, Inputs, Module};
use crate::diagnostic::Span;
use crate::engine::{Evaluation, Plan, Schemas};
use crate::syntax::{Block, Body, Expr, ExprKind, parse_file, parse_json};
use crate::terragrunt::UnitReader;
use crate::value::{PathStep, Type, Value};

/// Each costs a plan if those before it fail.
const MOST_CANDIDATES: usize = 3;
/// Ends the search for one value, and bounds its recursion.
const MOST_EXPRESSIONS: usize = 500;

/// The best first.
type Traced = Result<Vec<Candidate>, Reason>;

pub struct Tracer<'a> {
    config: &'a Config,
    evaluation: &'a Evaluation<'a>,
    inputs: &'a Inputs,
    unit: Option<&'a UnitReader>,
    originals: Originals<'a>,
    expressions_seen: Cell<usize>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        config: &'a Config,
        evaluation: &'a Evaluation<'a>,
        inputs: &'a Inputs,
        unit: Option<&'a UnitReader>,
        originals: Originals<'a>,
    ) -> Self {
        Self { config, evaluation, inputs, unit, originals, expressions_seen: Cell::new(0) }
    }

    /// `plan` is the one that would undo the value. None for a value that the provider merely works
    /// out anew in any change, such as a time of modification.
    pub fn wish(&self, value: DriftedValue, plan: &Plan, schemas: &Schemas) -> Option<Wish> {
        self.expressions_seen.set(0);
        let may_follow = self.may_follow(&value, plan, schemas).unwrap_or(false);
        let planned = part(&plan.change(&value.address.current())?.after, &value.path);
        if may_follow && !planned.is_known() {
            return None;
        }
        let traced = match &value.obstacle {
            Some(reason) => Err(reason.clone()),
            None => self.resource(&value, plan, schemas).unwrap_or(Err(Reason::NoEffect)),
        };
        let reason = traced.as_ref().err().cloned();
        let mut candidates = traced.unwrap_or_default();
        candidates.retain(|candidate| !candidate.is_empty());
        candidates.truncate(MOST_CANDIDATES);
        Some(Wish { value, candidates, reason, may_follow })
    }

    fn may_follow(&self, value: &DriftedValue, plan: &Plan, schemas: &Schemas) -> Option<bool> {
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

    fn resource(&self, value: &DriftedValue, plan: &Plan, schemas: &Schemas) -> Option<Traced> {
        let address = &value.address;
        let change = plan.change(&address.current())?;
        let schema = schemas.get(&change.provider.provider, &address.resource)?;
        let block = self.module(&address.module)?.resources.get(&address.resource)?;
        let place = self.instance_place(&address.module, &block.repetition, &address.key);
        let objects = Objects { live: change.before.clone(), planned: change.after.clone() };
        let body = blocks::Written { body: block.body.clone(), header: block.span.clone(), place };
        Some(self.in_body(&body, &schema.block, &objects, &value.path.0))
    }

    fn module(&self, instance: &ModuleInstance) -> Option<&'a Module> {
        self.config.modules.get(&instance.path()).map(|module| &**module)
    }

    /// The outermost call on the way to `instance` whose source is not a local path.
    fn remote_call(&self, instance: &ModuleInstance) -> Option<String> {
        let (caller, step) = instance.split_last()?;
        self.remote_call(&caller).or_else(|| {
            let source = &self.module(&caller)?.calls.get(&step.name)?.source;
            let source = self.evaluate(source, &Place::new(Names::Module(caller)))?;
            let source = source.as_str()?.replace('\\', "/");
            let is_local = source.starts_with("./") || source.starts_with("../");
            (!is_local).then(|| instance.path().to_string())
        })
    }

    fn original(&self, span: &Span, place: &Place) -> Result<Arc<Original>, Reason> {
        match &place.names {
            Names::Unit(_) => self.originals.of_unit_file(&span.file),
            Names::Module(module) | Names::Constant(module) => match self.remote_call(module) {
                Some(call) => Err(Reason::RemoteModule(call)),
                None => self.originals.of_module_file(&span.file),
            },
        }
    }

    /// The reason for an expression that cannot be followed.
    fn computed(&self, expr: &Expr, place: &Place) -> Reason {
        let line = expr.span.position().0;
        match self.original(&expr.span, place) {
            Ok(file) => Reason::Computed(format!("{}:{line}", file.path)),
            Err(reason) => reason,
        }
    }

    /// An edit of the file that `span` is in, which writes `base` as `goal` changes it.
    fn write(
        &self,
        span: &Span,
        place: &Place,
        target: Target,
        base: Value,
        goal: &Goal,
    ) -> Traced {
        let syntax = match place.names {
            _ if !is_json(span) => Syntax::Native,
            Names::Constant(_) => Syntax::Json,
            _ => Syntax::JsonTemplates,
        };
        let file = self.original(span, place)?;
        Ok(vec![vec![Edit { file, syntax, target, base, goal: goal.clone() }]])
    }

    /// An edit whose target says all that there is to say.
    fn change(&self, span: &Span, place: &Place, target: Target) -> Traced {
        self.write(span, place, target, null(), &Goal::whole(null()))
    }

    /// Adds an argument to the block with this `header`, or to the file if that is empty.
    fn add_argument(
        &self,
        header: &Span,
        place: &Place,
        name: &Name,
        base: Value,
        goal: &Goal,
    ) -> Traced {
        let is_file = header.start == header.end;
        let target = if is_json(header) {
            let root = parse_json(&header.file).ok();
            let object =
                root.as_ref().and_then(|it| if is_file { Some(it) } else { member(it, header) });
            let object = object.filter(|it| matches!(it.kind, ExprKind::Object(_)));
            object.map(|object| Target::NewEntry(Sequence::of(object), name.clone()))
        } else if is_file {
            let body = parse_file(&header.file).ok();
            body.map(|body| Target::NewArgument(BodyLayout::of_file(&body), name.clone()))
        } else {
            whole_block(header)
                .map(|it| Target::NewArgument(BodyLayout::of_block(&it), name.clone()))
        };
        self.write(header, place, target.ok_or(Reason::NoEffect)?, base, goal)
    }
}

fn null() -> Value {
    Value::null(Type::Dynamic)
}

fn is_json(span: &Span) -> bool {
    span.file.name.ends_with(".json")
}

/// The native block with this header as it is written, with its meta-arguments.
fn whole_block(header: &Span) -> Option<Block> {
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
fn member<'e>(json: &'e Expr, name: &Span) -> Option<&'e Expr> {
    if let ExprKind::Object(entries) = &json.kind
        && let Some((_, value)) = entries.iter().find(|(key, _)| key.span.start == name.start)
    {
        return Some(value);
    }
    json.parts().into_iter().find_map(|part| member(part, name))
}

/// The candidates of each alternative in turn. If there are none, the first reason.
fn any_of(alternatives: impl IntoIterator<Item = Traced>) -> Traced {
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

/// The best candidates of all parts as one, and then their last resorts as one.
fn all_of(parts: impl IntoIterator<Item = Traced>) -> Traced {
    let parts = parts.into_iter().collect::<Result<Vec<_>, _>>()?;
    let best: Candidate = parts.iter().filter_map(|it| it.first()).flatten().cloned().collect();
    let last: Candidate = parts.iter().filter_map(|it| it.last()).flatten().cloned().collect();
    Ok(if best == last { vec![best] } else { vec![best, last] })
}
