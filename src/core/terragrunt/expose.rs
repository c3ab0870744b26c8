//! Converts a file's settings to a value, for an exposed `include` and for
//! `read_terragrunt_config`.

use super::context::FileScope;
use super::dependency::Dependency;
use super::merge::{Layers, Merged};
use super::schema::{self, SCALARS, Schema};
use super::scope::member;
use super::section::Section;
use super::{Result, if_known};
use crate::address::Name;
use crate::value::{Entries, Type, Value};

const BLOCKS: [&str; 7] =
    ["dependencies", "dependency", "exclude", "feature", "generate", "remote_state", "terraform"];

/// The part of an included file that `keys` lead to, and the number of keys consumed.
pub fn part(scope: FileScope, keys: &[&str]) -> Result<(Value, usize)> {
    if let ["locals", name, ..] = keys {
        return scope.locals(Some(name)).map(|(value, used)| (value, used + 1));
    }
    select(scope, &Merged::only(scope), keys.first().copied())
}

/// All the settings of a document, with its includes merged in.
pub fn whole(scope: FileScope) -> Result<Value> {
    Ok(select(scope, &scope.document.merged(), None)?.0)
}

pub fn stack(scope: FileScope) -> Result<Value> {
    let file = Layers(vec![Section::of_file(scope)]);
    Ok(Value::object([
        ("local", scope.locals(None)?.0),
        ("stack", labelled(&file, &schema::STACK)?),
        ("unit", labelled(&file, &schema::STACK_UNIT)?),
    ]))
}

fn select(scope: FileScope, merged: &Merged, key: Option<&str>) -> Result<(Value, usize)> {
    let is_written = |name: &&str| merged.top().0.iter().any(|file| file.has(name));
    let is_always_there =
        |name: &&str| !["prevent_destroy", "iam_assume_role_duration"].contains(name);
    let scalars = SCALARS.into_iter().filter(|name| is_always_there(name) || is_written(name));
    let blocks = BLOCKS
        .into_iter()
        .filter(|name| ["dependency", "generate"].contains(name) || is_written(name));
    let names = scalars.chain(blocks).chain(["inputs", "locals"]).map(Name::from).collect();
    member(names, key, |name| {
        let exposed = || Ok(if_known(setting(scope, merged, name))?.unwrap_or_else(Value::dynamic));
        scope.memoized(format!("the included {name}"), exposed)
    })
}

fn setting(scope: FileScope, merged: &Merged, name: &str) -> Result<Value> {
    let null_if_empty = |value: Value| {
        let is_empty = value.entries().is_some_and(Entries::is_empty);
        if is_empty { Value::null(Type::Dynamic) } else { value }
    };
    let block = |schema| object(&Layers(merged.block(schema)?.into_iter().collect()), schema);
    match name {
        "locals" => Ok(null_if_empty(scope.locals(None)?.0)),
        "inputs" if merged.top().0.iter().any(|file| file.has("inputs")) => {
            Ok(Value::object(merged.inputs()?))
        }
        "inputs" => Ok(Value::null(Type::Dynamic)),
        "terraform" => object(&merged.layers(&schema::TERRAFORM)?, &schema::TERRAFORM),
        "remote_state" => block(&schema::REMOTE_STATE),
        "exclude" => block(&schema::EXCLUDE),
        "generate" => labelled(&merged.top(), &schema::GENERATE),
        "feature" => features(merged),
        "dependencies" => {
            let lists = merged.layers(&schema::DEPENDENCIES)?.all("paths")?;
            let paths = lists.iter().flat_map(|list| list.value.parts().cloned());
            Ok(Value::object([("paths", Value::tuple(paths))]))
        }
        "dependency" => dependencies(merged),
        scalar => {
            let name = SCALARS.into_iter().find(|name| *name == scalar).unwrap_or_default();
            Ok(merged.top().get(name)?.map_or_else(|| "".into(), |setting| setting.value))
        }
    }
}

fn object(layers: &Layers, schema: &Schema) -> Result<Value> {
    fields(layers, schema).map(Value::object)
}

fn default(schema: &Schema, name: &str) -> Value {
    match (schema.name, name) {
        ("remote_state", "disable_dependency_optimization" | "disable_init")
        | ("generate", "disable" | "disable_signature") => false.into(),
        ("generate", "comment_prefix") => "# ".into(),
        ("generate", "if_disabled") => "skip".into(),
        _ => Value::null(Type::Dynamic),
    }
}

fn fields(layers: &Layers, schema: &Schema) -> Result<Entries> {
    let mut fields = Entries::new();
    for name in schema.arguments {
        let value =
            layers.get(name)?.map_or_else(|| default(schema, name), |setting| setting.value);
        fields.insert((*name).into(), value);
    }
    for nested in schema.blocks {
        fields.insert(nested.name.into(), labelled(layers, nested)?);
    }
    Ok(fields)
}

fn labelled(layers: &Layers, schema: &Schema) -> Result<Value> {
    let mut all = Entries::new();
    for section in layers.labelled(schema)? {
        let label = section.label.clone();
        let mut fields = fields(&Layers(vec![section]), schema)?;
        // An exposed `generate` gets no `name`, so that it can be assigned to `generate` as it is.
        if schema.name != schema::GENERATE.name {
            fields.insert("name".into(), Value::string(&*label));
        }
        all.insert(label, Value::object(fields));
    }
    Ok(Value::object(all))
}

fn features(merged: &Merged) -> Result<Value> {
    let mut all = Entries::new();
    for block in merged.top().labelled(&schema::FEATURE)? {
        let fields =
            [("name", Value::string(&*block.label)), ("value", block.require("default")?.value)];
        all.insert(block.label, Value::object(fields));
    }
    Ok(Value::object(all))
}

fn dependencies(merged: &Merged) -> Result<Value> {
    let mut all = Entries::new();
    for dependency in Dependency::all(merged)? {
        let mut fields = fields(&dependency.blocks, &schema::DEPENDENCY)?;
        let outputs = dependency.outputs()?;
        dependency.note_if_missing(&outputs, None, &dependency.span)?;
        fields.insert("name".into(), Value::string(&*dependency.name));
        fields.insert("outputs".into(), outputs);
        all.insert(dependency.name, Value::object(fields));
    }
    Ok(Value::object(all))
}
