//! Finds the argument for a part of an object, through nested and `dynamic` blocks.

use super::scope::{Element, TraceScope};
use super::{TraceResult, Tracer, all_of, any_of, is_json, null, reparse_block};
use crate::address::Name;
use crate::diagnostic::Span;
use crate::engine::attribute_as_blocks;
use crate::keep::Reason;
use crate::keep::drift::{differences, is_equivalent, value_at};
use crate::keep::edit::{Goal, Step, Target};
use crate::keep::layout::{BodyLayout, lines_of_block, range_of};
use crate::keep::literal::NewBlock;
use crate::provider::{self, NestedBlock, Nesting};
use crate::syntax::{Attribute, Body, ExprKind};
use crate::value::{Kind, Path, PathStep, Type, Value};

/// A block as it is written. A `dynamic` block gives its `content` block once for each element.
pub struct WrittenBlock {
    pub body: Body,
    pub header: Span,
    pub scope: TraceScope,
}

struct NestedInstance {
    written: WrittenBlock,
    /// The element from which a `dynamic` block generated this block.
    element: Option<Element>,
}

/// The value of a block: as it is now, and as the plan would make it.
pub struct BlockValues {
    pub live: Value,
    pub planned: Value,
}

impl BlockValues {
    fn at(&self, steps: &[PathStep]) -> Self {
        let path = Path(steps.to_vec());
        Self { live: value_at(&self.live, &path), planned: value_at(&self.planned, &path) }
    }
}

impl Tracer<'_> {
    pub(super) fn trace_body(
        &self,
        block: &WrittenBlock,
        schema: &provider::Block,
        objects: &BlockValues,
        path: &[PathStep],
    ) -> TraceResult {
        let Some((step @ PathStep::Attribute(name), rest)) = path.split_first() else {
            return Err(Reason::NoEffect);
        };
        let objects = objects.at(std::slice::from_ref(step));
        if let Some(nested) = schema.blocks.get(name) {
            return self.trace_nested_blocks(block, name, nested, &objects, rest);
        }
        let attribute = schema.attributes.get(name).ok_or(Reason::NoEffect)?;
        let argument = block.body.attribute(name);
        if argument.is_none()
            && let Some(nested) = attribute_as_blocks(attribute)
            && !self.nested_blocks(block, name)?.is_empty()
        {
            return self.trace_nested_blocks(block, name, &nested, &objects, rest);
        }
        // The legacy plugin SDK declares these two as arguments, though they are not meant to be
        // written.
        let is_pseudo = attribute.computed && ["id", "tags_all"].contains(&&**name);
        if !(attribute.optional || attribute.required) || (is_pseudo && argument.is_none()) {
            return Err(Reason::ComputedByProvider);
        }
        let goal = goal_at(&objects.live, rest);
        let Some(argument) = argument else {
            let is_known = objects.planned.is_wholly_known();
            let base = if is_known { objects.planned } else { objects.live };
            return self.add_argument(&block.header, &block.scope, name, base, &goal);
        };
        let followed = self.trace_expression(&argument.expr, &block.scope, &goal);
        let is_new_entry = matches!(attribute.ty, Type::Map(_))
            && rest.len() == 1
            && objects.at(rest).planned.is_null();
        if !is_new_entry {
            return followed;
        }
        any_of([followed].into_iter().chain(self.wrap_in_merge(argument, &block.scope, &goal)))
    }

    /// Wraps the argument in `merge`. This is the last resort for a new tag in a shared or computed
    /// map.
    fn wrap_in_merge(
        &self,
        argument: &Attribute,
        scope: &TraceScope,
        goal: &Goal,
    ) -> Option<TraceResult> {
        let expr = &argument.expr;
        let is_literal = matches!(expr.kind, ExprKind::Object(_) | ExprKind::Literal(_));
        let target = Target::Merge(range_of(expr));
        (!is_literal && !is_json(&expr.span))
            .then(|| self.write_value(&expr.span, scope, target, null(), goal))
    }

    /// The blocks named `name` in `parent`, with `dynamic` blocks expanded, in the order of their
    /// values.
    fn nested_blocks(
        &self,
        parent: &WrittenBlock,
        name: &str,
    ) -> Result<Vec<NestedInstance>, Reason> {
        let labels = |it: &str| if it == name { Some(0) } else { (it == "dynamic").then_some(1) };
        let mut all = Vec::new();
        for block in parent.body.blocks(&labels).map_err(|_| Reason::NoEffect)? {
            let Some(label) = block.labels.first() else {
                let scope = parent.scope.clone();
                let written = WrittenBlock { body: block.body, header: block.span, scope };
                all.push(NestedInstance { written, element: None });
                continue;
            };
            if &*label.text != name {
                continue;
            }
            let collection = &block.body.attribute("for_each").ok_or(Reason::NoEffect)?.expr;
            let elements = self.elements(collection, &parent.scope);
            let iterator = block.body.attribute("iterator").and_then(Attribute::as_traversal);
            let iterator = iterator.map_or_else(|| label.text.clone(), |it| it.root);
            let content = block.body.blocks(&|it| (it == "content").then_some(0)).ok();
            let content = content.and_then(|all| all.into_iter().next()).ok_or(Reason::NoEffect)?;
            for element in
                elements.ok_or_else(|| self.computed_reason(collection, &parent.scope))?
            {
                let scope = parent.scope.with_iterator(&iterator, element.clone());
                let written = WrittenBlock {
                    body: content.body.clone(),
                    header: content.span.clone(),
                    scope,
                };
                all.push(NestedInstance { written, element: Some(element) });
            }
        }
        Ok(all)
    }

    /// Traces `path` into the nested blocks named `name`. `objects` holds the values of all of
    /// them.
    fn trace_nested_blocks(
        &self,
        parent: &WrittenBlock,
        name: &Name,
        nested: &NestedBlock,
        objects: &BlockValues,
        path: &[PathStep],
    ) -> TraceResult {
        let blocks = self.nested_blocks(parent, name)?;
        let (position, steps_to_block) = match (nested.nesting, path.first()) {
            (Nesting::Map, _) => return Err(Reason::NoEffect),
            (_, None) => return self.match_nested_blocks(parent, name, nested, blocks, objects),
            (Nesting::List, Some(PathStep::Index(index))) => (*index, 1),
            _ => (0, 0),
        };
        let (to_block, rest) = path.split_at(steps_to_block);
        let objects = objects.at(to_block);
        match blocks.get(position) {
            Some(block) => self.trace_body(&block.written, &nested.block, &objects, rest),
            // The provider has planned a block of defaults.
            None => self.add_block(parent, name, &nested.block, &objects.live),
        }
    }

    /// Leaves the blocks that still match a live object, edits each other block to match the most
    /// similar live object, and adds or removes the rest.
    fn match_nested_blocks(
        &self,
        parent: &WrittenBlock,
        name: &Name,
        nested: &NestedBlock,
        mut blocks: Vec<NestedInstance>,
        objects: &BlockValues,
    ) -> TraceResult {
        let schema = &nested.block;
        let mut planned = block_values(&objects.planned);
        let mut live = block_values(&objects.live);
        let is_set = nested.nesting == Nesting::Set;
        if is_set {
            // One block's arguments may be a subset of another's, so the block with more arguments
            // is matched first.
            blocks.sort_by_key(|block| std::cmp::Reverse(block.written.body.names().len()));
        }
        let mut stale = Vec::new();
        for block in blocks {
            let mut objects = planned.iter();
            let position =
                objects.position(|it| !is_set || self.matches_object(&block.written, it));
            let planned = planned.remove(position.ok_or(Reason::NoEffect)?);
            match live.iter().position(|it| changed_paths(it, &planned).is_empty()) {
                Some(unchanged) => drop(live.remove(unchanged)),
                None => stale.push((block, planned)),
            }
        }
        let distance = |planned: &Value, live: &Value| changed_paths(live, planned).len();
        stale.sort_by_key(|(_, planned)| live.iter().map(|it| distance(planned, it)).min());
        let mut parts = Vec::new();
        for (block, planned) in stale {
            let nearest = live.iter().enumerate().min_by_key(|(_, it)| distance(&planned, it));
            let Some((nearest, _)) = nearest else {
                parts.push(self.remove_block(&block));
                continue;
            };
            let objects = BlockValues { live: live.remove(nearest), planned };
            for path in changed_paths(&objects.live, &objects.planned) {
                let traced = self.trace_body(&block.written, schema, &objects, &path.0);
                if traced != Err(Reason::ComputedByProvider) {
                    parts.push(traced);
                }
            }
        }
        parts.extend(live.iter().map(|object| self.add_block(parent, name, schema, object)));
        all_of(parts)
    }

    /// Whether each argument that the block sets has its value in `object`.
    fn matches_object(&self, block: &WrittenBlock, object: &Value) -> bool {
        let names = block.body.names();
        names.iter().filter_map(|(name, _)| block.body.attribute(name)).all(|argument| {
            let is_unset =
                self.evaluate(&argument.expr, &block.scope).is_none_or(|it| it.is_null());
            let value = object.get(&argument.name).filter(|value| value.is_wholly_known());
            is_unset
                || value.is_none_or(|value| self.evaluates_to(&argument.expr, &block.scope, value))
        })
    }

    fn add_block(
        &self,
        parent: &WrittenBlock,
        name: &Name,
        schema: &provider::Block,
        object: &Value,
    ) -> TraceResult {
        let layout = BodyLayout::of_block(&self.native_block(parent)?);
        let target = Target::NewBlock(layout, new_block(name, schema, object));
        self.structural_edit(&parent.header, &parent.scope, target)
    }

    fn remove_block(&self, block: &NestedInstance) -> TraceResult {
        if let Some(element) = &block.element {
            return self.trace_element(element, &Goal { path: Vec::new(), value: None });
        }
        let lines = lines_of_block(&self.native_block(&block.written)?);
        self.structural_edit(
            &block.written.header,
            &block.written.scope,
            Target::RemovedLines(lines),
        )
    }

    fn native_block(&self, block: &WrittenBlock) -> Result<crate::syntax::Block, Reason> {
        let file = self.original(&block.header, &block.scope)?;
        if is_json(&block.header) {
            return Err(Reason::JsonBlock(format!("{}:{}", file.path, block.header.position().0)));
        }
        reparse_block(&block.header).ok_or(Reason::NoEffect)
    }
}

/// The goal that makes `path` match `live`. A map entry that is gone is removed, and anything else
/// that is gone becomes null.
fn goal_at(live: &Value, path: &[PathStep]) -> Goal {
    let value = value_at(live, &Path(path.to_vec())).unmarked_deep();
    let is_removed = value.is_null() && matches!(path.last(), Some(PathStep::Key(_)));
    let steps = path.iter().map(|step| match step {
        PathStep::Attribute(name) | PathStep::Key(name) => Step::Key(name.clone()),
        PathStep::Index(index) => Step::Index(*index),
    });
    Goal { path: steps.collect(), value: (!is_removed).then_some(value) }
}

/// The paths at which the values differ, ignoring blank values and values that are not known yet.
fn changed_paths(live: &Value, planned: &Value) -> Vec<Path> {
    let mut paths = differences(live, planned);
    paths.retain(|path| {
        let planned = value_at(planned, path);
        planned.is_known() && !is_equivalent(&value_at(live, path), &planned)
    });
    paths
}

fn block_values(all: &Value) -> Vec<Value> {
    match all.kind() {
        Kind::Object(_) => vec![all.clone()],
        _ => all.items().unwrap_or_default().to_vec(),
    }
}

/// A block for `object`, with the required arguments and the optional arguments that are not blank.
fn new_block(name: &Name, schema: &provider::Block, object: &Value) -> NewBlock {
    let mut block = NewBlock { name: name.clone(), arguments: Vec::new(), blocks: Vec::new() };
    for (name, attribute) in &schema.attributes {
        let Some(value) = object.get(name).filter(|value| !value.is_null()) else { continue };
        // Zero is written too: a rule's port of zero is needed, though the schema does not say so.
        let is_meaningful = !value.is_blank() || value.as_number().is_some();
        if attribute.required || (attribute.optional && is_meaningful) {
            block.arguments.push((name.clone(), value.clone()));
        }
    }
    for (name, nested) in &schema.blocks {
        let objects = object.get(name).map(block_values).unwrap_or_default();
        block.blocks.extend(objects.iter().map(|object| new_block(name, &nested.block, object)));
    }
    block
}
