//! Finds the argument for a part of an object, through nested and `dynamic` blocks.

use super::place::{Element, Place};
use super::{Traced, Tracer, all_of, any_of, is_json, null, whole_block};
use crate::address::Name;
use crate::diagnostic::Span;
use crate::engine::attribute_as_blocks;
use crate::keep::Reason;
use crate::keep::drift::{differences, is_alike, part};
use crate::keep::edit::{Goal, Step, Target};
use crate::keep::layout::{BodyLayout, lines_of_block, range_of};
use crate::keep::literal::NewBlock;
use crate::provider::{self, NestedBlock, Nesting};
use crate::syntax::{Attribute, Body, ExprKind};
use crate::value::{Kind, Path, PathStep, Type, Value};

/// A block as it is written. That of a `dynamic` block is its `content`, once for each element.
pub struct Written {
    pub body: Body,
    pub header: Span,
    pub place: Place,
}

struct Nested {
    written: Written,
    /// What a `dynamic` block has made it from.
    element: Option<Element>,
}

/// What a block stands for: as it is now, and as the plan would make it.
pub struct Objects {
    pub live: Value,
    pub planned: Value,
}

impl Objects {
    fn at(&self, steps: &[PathStep]) -> Self {
        let path = Path(steps.to_vec());
        Self { live: part(&self.live, &path), planned: part(&self.planned, &path) }
    }
}

impl Tracer<'_> {
    pub(super) fn in_body(
        &self,
        block: &Written,
        schema: &provider::Block,
        objects: &Objects,
        path: &[PathStep],
    ) -> Traced {
        let Some((step @ PathStep::Attribute(name), rest)) = path.split_first() else {
            return Err(Reason::NoEffect);
        };
        let objects = objects.at(std::slice::from_ref(step));
        if let Some(nested) = schema.blocks.get(name) {
            return self.in_blocks(block, name, nested, &objects, rest);
        }
        let attribute = schema.attributes.get(name).ok_or(Reason::NoEffect)?;
        let argument = block.body.attribute(name);
        if argument.is_none()
            && let Some(nested) = attribute_as_blocks(attribute)
            && !self.nested_blocks(block, name)?.is_empty()
        {
            return self.in_blocks(block, name, &nested, &objects, rest);
        }
        // The old SDK declares these two as arguments, though they are not meant to be written.
        let is_pseudo = attribute.computed && ["id", "tags_all"].contains(&&**name);
        if !(attribute.optional || attribute.required) || (is_pseudo && argument.is_none()) {
            return Err(Reason::ComputedByProvider);
        }
        let goal = goal_at(&objects.live, rest);
        let Some(argument) = argument else {
            let is_known = objects.planned.is_wholly_known();
            let base = if is_known { objects.planned } else { objects.live };
            return self.add_argument(&block.header, &block.place, name, base, &goal);
        };
        let followed = self.expression(&argument.expr, &block.place, &goal);
        let is_new_entry = matches!(attribute.ty, Type::Map(_))
            && rest.len() == 1
            && objects.at(rest).planned.is_null();
        if !is_new_entry {
            return followed;
        }
        any_of([followed].into_iter().chain(self.merge_in(argument, &block.place, &goal)))
    }

    /// The last resort for a new tag, where the map is shared or computed.
    fn merge_in(&self, argument: &Attribute, place: &Place, goal: &Goal) -> Option<Traced> {
        let expr = &argument.expr;
        let is_literal = matches!(expr.kind, ExprKind::Object(_) | ExprKind::Literal(_));
        let target = Target::Merge(range_of(expr));
        (!is_literal && !is_json(&expr.span))
            .then(|| self.write(&expr.span, place, target, null(), goal))
    }

    /// In the order of the values that they give.
    fn nested_blocks(&self, parent: &Written, name: &str) -> Result<Vec<Nested>, Reason> {
        let labels = |it: &str| if it == name { Some(0) } else { (it == "dynamic").then_some(1) };
        let mut all = Vec::new();
        for block in parent.body.blocks(&labels).map_err(|_| Reason::NoEffect)? {
            let Some(label) = block.labels.first() else {
                let place = parent.place.clone();
                let written = Written { body: block.body, header: block.span, place };
                all.push(Nested { written, element: None });
                continue;
            };
            if &*label.text != name {
                continue;
            }
            let collection = &block.body.attribute("for_each").ok_or(Reason::NoEffect)?.expr;
            let elements = self.elements(collection, &parent.place);
            let iterator = block.body.attribute("iterator").and_then(Attribute::as_traversal);
            let iterator = iterator.map_or_else(|| label.text.clone(), |it| it.root);
            let content = block.body.blocks(&|it| (it == "content").then_some(0)).ok();
            let content = content.and_then(|all| all.into_iter().next()).ok_or(Reason::NoEffect)?;
            for element in elements.ok_or_else(|| self.computed(collection, &parent.place))? {
                let place = parent.place.with_iterator(&iterator, element.clone());
                let written =
                    Written { body: content.body.clone(), header: content.span.clone(), place };
                all.push(Nested { written, element: Some(element) });
            }
        }
        Ok(all)
    }

    /// `objects` are the values of all the blocks named `name`.
    fn in_blocks(
        &self,
        parent: &Written,
        name: &Name,
        nested: &NestedBlock,
        objects: &Objects,
        path: &[PathStep],
    ) -> Traced {
        let blocks = self.nested_blocks(parent, name)?;
        let (position, steps_to_block) = match (nested.nesting, path.first()) {
            (Nesting::Map, _) => return Err(Reason::NoEffect),
            (_, None) => return self.all_blocks(parent, name, nested, blocks, objects),
            (Nesting::List, Some(PathStep::Index(index))) => (*index, 1),
            _ => (0, 0),
        };
        let (to_block, rest) = path.split_at(steps_to_block);
        let objects = objects.at(to_block);
        match blocks.get(position) {
            Some(block) => self.in_body(&block.written, &nested.block, &objects, rest),
            // The provider has planned a block of defaults.
            None => self.add_block(parent, name, &nested.block, &objects.live),
        }
    }

    /// Leaves the blocks that are still right, edits each other into the live object that is most like
    /// it, and adds or removes the rest.
    fn all_blocks(
        &self,
        parent: &Written,
        name: &Name,
        nested: &NestedBlock,
        mut blocks: Vec<Nested>,
        objects: &Objects,
    ) -> Traced {
        let schema = &nested.block;
        let mut planned = block_values(&objects.planned);
        let mut live = block_values(&objects.live);
        let is_set = nested.nesting == Nesting::Set;
        if is_set {
            // A block may say a part of what another does, so the fuller one chooses first.
            blocks.sort_by_key(|block| std::cmp::Reverse(block.written.body.names().len()));
        }
        let mut stale = Vec::new();
        for block in blocks {
            let mut objects = planned.iter();
            let position = objects.position(|it| !is_set || self.describes(&block.written, it));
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
            let objects = Objects { live: live.remove(nearest), planned };
            for path in changed_paths(&objects.live, &objects.planned) {
                let traced = self.in_body(&block.written, schema, &objects, &path.0);
                if traced != Err(Reason::ComputedByProvider) {
                    parts.push(traced);
                }
            }
        }
        parts.extend(live.iter().map(|object| self.add_block(parent, name, schema, object)));
        all_of(parts)
    }

    /// Whether each argument that the block sets has its value in `object`.
    fn describes(&self, block: &Written, object: &Value) -> bool {
        let names = block.body.names();
        names.iter().filter_map(|(name, _)| block.body.attribute(name)).all(|argument| {
            let is_unset =
                self.evaluate(&argument.expr, &block.place).is_none_or(|it| it.is_null());
            let value = object.get(&argument.name).filter(|value| value.is_wholly_known());
            is_unset || value.is_none_or(|value| self.gives(&argument.expr, &block.place, value))
        })
    }

    fn add_block(
        &self,
        parent: &Written,
        name: &Name,
        schema: &provider::Block,
        object: &Value,
    ) -> Traced {
        let layout = BodyLayout::of_block(&self.native_block(parent)?);
        let target = Target::NewBlock(layout, new_block(name, schema, object));
        self.change(&parent.header, &parent.place, target)
    }

    fn remove_block(&self, block: &Nested) -> Traced {
        if let Some(element) = &block.element {
            return self.element(element, &Goal { path: Vec::new(), value: None });
        }
        let lines = lines_of_block(&self.native_block(&block.written)?);
        self.change(&block.written.header, &block.written.place, Target::RemovedLines(lines))
    }

    fn native_block(&self, block: &Written) -> Result<crate::syntax::Block, Reason> {
        let file = self.original(&block.header, &block.place)?;
        if is_json(&block.header) {
            return Err(Reason::JsonBlock(format!("{}:{}", file.path, block.header.position().0)));
        }
        whole_block(&block.header).ok_or(Reason::NoEffect)
    }
}

/// A map's entry that is gone is removed. Anything else that is gone becomes null.
fn goal_at(live: &Value, path: &[PathStep]) -> Goal {
    let value = part(live, &Path(path.to_vec())).unmarked_deep();
    let is_removed = value.is_null() && matches!(path.last(), Some(PathStep::Key(_)));
    let steps = path.iter().map(|step| match step {
        PathStep::Attribute(name) | PathStep::Key(name) => Step::Key(name.clone()),
        PathStep::Index(index) => Step::Index(*index),
    });
    Goal { path: steps.collect(), value: (!is_removed).then_some(value) }
}

/// Without blanks, and without what the provider has yet to work out.
fn changed_paths(live: &Value, planned: &Value) -> Vec<Path> {
    let mut paths = differences(live, planned);
    paths.retain(|path| {
        let planned = part(planned, path);
        planned.is_known() && !is_alike(&part(live, path), &planned)
    });
    paths
}

fn block_values(all: &Value) -> Vec<Value> {
    match all.kind() {
        Kind::Object(_) => vec![all.clone()],
        _ => all.items().unwrap_or_default().to_vec(),
    }
}

/// With the arguments that can be set, and that say something.
fn new_block(name: &Name, schema: &provider::Block, object: &Value) -> NewBlock {
    let mut block = NewBlock { name: name.clone(), arguments: Vec::new(), blocks: Vec::new() };
    for (name, attribute) in &schema.attributes {
        let Some(value) = object.get(name).filter(|value| !value.is_null()) else { continue };
        // A rule's port of zero must be written, and the schema does not say that it is required.
        let says_something = !value.is_blank() || value.as_number().is_some();
        if attribute.required || (attribute.optional && says_something) {
            block.arguments.push((name.clone(), value.clone()));
        }
    }
    for (name, nested) in &schema.blocks {
        let objects = object.get(name).map(block_values).unwrap_or_default();
        block.blocks.extend(objects.iter().map(|object| new_block(name, &nested.block, object)));
    }
    block
}
