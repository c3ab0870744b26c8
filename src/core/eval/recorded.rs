//! Checks the evaluator against OpenTofu's recorded answers, without an engine around it.
//!
//! It reads the cases and the fixture of `tests/conformance/expressions`, and runs much faster.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use super::{Cache, Host, OpenError, ProviderFunction, Scope, evaluate};
use crate::diagnostic::{Diagnostic, SourceFile, Span};
use crate::syntax::{Step, Traversal, parse_file};
use crate::value::{self, PathStep, Value, json};

/// The fixture's variables, as their types and defaults make them.
const VARIABLES: &str = r#"{
  str = "hello", num = 42, yes = true, secret = sensitive("hunter2"), no_str = tostring(null)
  no_list = true ? null : tolist([""]), no_map = true ? null : tomap({ a = "" })
  no_obj = true ? null : { name = "" }, empty = slice(tolist([""]), 0, 0)
  list = tolist(["b", "a", "c"]), nums = tolist([3, 1, 2]), set = toset(["x", "y", "z"])
  map = tomap({ a = "1", b = "2" }), anys = tolist([1, "two", true])
  obj = { name = "web", port = 80, tags = true ? null : tomap({ a = "" }) }
  teams = tomap({ ops = toset(["kim", "ann"]), dev = toset(["ann", "bo"]) })
  subnets = tolist([
    { name = "app", zone = "a", ports = [80, 443], public = true },
    { name = "db", zone = "b", ports = [5432], public = false },
    { name = "cache", zone = "a", ports = [], public = false },
  ])
}"#;

const LATER: &str = r#"{
  str = "later", num = 2, yes = true, none = var.no_str, json = "{\"a\":[1,2]}"
  list = var.list, set = var.set, map = var.map, obj = var.obj
}"#;

pub(crate) struct Fixture {
    root: PathBuf,
    names: BTreeMap<String, Value>,
    applying: bool,
    pub(super) cache: Cache,
}

impl Fixture {
    pub(crate) fn new(applying: bool) -> Self {
        let root = cases().join("fixture");
        let mut fixture = Self { root, names: BTreeMap::new(), applying, cache: Cache::enabled() };
        for (name, value) in fixture.evaluate(VARIABLES).unwrap().entries().unwrap() {
            fixture.names.insert(format!("var.{name}"), value.clone());
        }
        let later = fixture.evaluate(LATER).unwrap();
        fixture.define("local.u", if applying { later } else { Value::unknown(later.ty()) });
        let later = fixture.evaluate(&format!("{{ input = {LATER}, output = local.u }}")).unwrap();
        fixture.define("terraform_data.later", later);
        fixture.define("path.module", ".".into());
        fixture.define("path.root", ".".into());
        fixture.define("path.cwd", Value::string(fixture.root.to_string_lossy()));
        fixture.define("terraform.workspace", "default".into());
        fixture
    }

    pub(super) fn define(&mut self, name: &str, value: Value) {
        self.names.insert(name.into(), value);
    }

    pub(crate) fn evaluate(&self, text: &str) -> Result<Value, Diagnostic> {
        let body = parse_file(&SourceFile::new("case.tf", format!("a = {text}\n")))?;
        evaluate(&body.attribute("a").unwrap().expr, self)
    }
}

impl Scope for Fixture {
    fn resolve(&self, traversal: &Traversal, _: &Span) -> Result<(Value, usize), Diagnostic> {
        let found = match traversal.steps.first() {
            Some(Step::Attribute(name)) => self.names.get(&format!("{}.{name}", traversal.root)),
            _ => None,
        };
        found.map(|value| (value.clone(), 1)).ok_or_else(|| Diagnostic::error("undeclared"))
    }

    fn host(&self) -> &dyn Host {
        self
    }

    fn provider_function(
        &self,
        _: &str,
        _: &str,
    ) -> Result<Box<dyn ProviderFunction + '_>, Diagnostic> {
        Err(Diagnostic::error("no such provider"))
    }
}

impl Host for Fixture {
    fn root(&self) -> &Path {
        &self.root
    }

    fn home(&self) -> Option<&Path> {
        self.root.parent()
    }

    fn open(&self, path: &Path) -> Result<PathBuf, OpenError> {
        Ok(self.root.join(path))
    }

    fn impure(&self) -> bool {
        self.applying
    }

    fn plan_time(&self) -> Option<jiff::Timestamp> {
        Some(jiff::Timestamp::now())
    }

    fn cache(&self) -> Cache {
        self.cache.clone()
    }
}

fn cases() -> PathBuf {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    top.join("tests/conformance/expression-cases")
}

/// Every line of every recording, in a fixed order.
pub(crate) fn recordings() -> Vec<Json> {
    let files = fs::read_dir(cases()).unwrap().map(|entry| entry.unwrap().path());
    let files: BTreeSet<_> =
        files.filter(|file| file.to_string_lossy().ends_with(".jsonl")).collect();
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    text.lines().map(|line| json::parse(line).unwrap()).collect()
}

fn with_unknowns(value: &Value) -> Json {
    match (value.items(), value.entries()) {
        _ if !value.is_known() => "(unknown)".into(),
        (Some(items), _) => items.iter().map(with_unknowns).collect(),
        (_, Some(entries)) => {
            entries.iter().map(|(key, entry)| (&**key, with_unknowns(entry))).collect()
        }
        _ if value.as_number().is_some_and(|number| number.is_zero()) => 0.into(),
        _ => json::encode_plain(value),
    }
}

fn answer(
    text: &str,
    planning: &Fixture,
    applying: &Fixture,
) -> Result<Json, (&'static str, String)> {
    let planned = planning.evaluate(text).map_err(|error| ("plan", error.to_string()))?;
    json::encode(&planned.unknown_as_null(), &planned.ty())
        .map_err(|error| ("plan", error.to_string()))?;
    let applied = applying.evaluate(text).map_err(|error| ("apply", error.to_string()))?;
    let mut answer = json!({"expr": text, "value": with_unknowns(&applied), "type": applied.ty()});
    if with_unknowns(&planned) != answer["value"] {
        answer["planned"] = with_unknowns(&planned);
    }
    let mut paths: Vec<value::Path> = planned.sensitive_paths().into_iter().collect();
    paths.dedup_by(|inner, outer| inner.0.starts_with(&outer.0));
    let step = |step: &PathStep| match step {
        PathStep::Attribute(name) | PathStep::Key(name) => json!(name),
        PathStep::Index(index) => json!(index),
    };
    if !paths.is_empty() {
        answer["sensitive"] =
            paths.iter().map(|path| path.0.iter().map(step).collect::<Json>()).collect();
    }
    Ok(answer)
}

#[test]
fn every_expression_gives_the_answer_recorded_from_opentofu() {
    let planning = Fixture::new(false);
    let applying = Fixture::new(true);
    let recordings = recordings();
    let count = recordings.len();
    let mut failures = Vec::new();
    for wanted in recordings {
        match answer(wanted["expr"].as_str().unwrap(), &planning, &applying) {
            Ok(got) if got == wanted => {}
            Err((step, _)) if wanted["error"] == step => {}
            Ok(got) => failures.push(format!("wanted {wanted}\n   got {got}")),
            Err((_, error)) => failures.push(format!("wanted {wanted}\n   got {error}")),
        }
    }
    assert!(
        count > 0 && failures.is_empty(),
        "{}\n{} of {count} failed",
        failures.join("\n"),
        failures.len()
    );
}
