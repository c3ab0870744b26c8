//! One entry of `discover`, which in Kubernetes is the spec of a `StackSet`. The comments on its
//! fields are the descriptions in the CRD.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_yaml::{Mapping, Value};

use super::error::SetError;
use crate::stack::{Mode, Platform, Source, StackSpec, inherit, tree_digest};
use crate::yaml::typed;

/// The root modules and Terragrunt units of one source, each of which becomes a stack.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SetSpec {
    /// The tree to look in.
    pub source: Source,
    /// Patterns for the directories to take, from the source's top. By default all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<String>,
    /// Patterns for the directories to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// What each stack's name begins with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// A pattern for variable files in a root module. Each gets a stack and a workspace of its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub each_var_file: Option<String>,
    /// Any fields of a stack but source. {name} and {path} are filled in.
    #[serde(default, skip_serializing_if = "Mapping::is_empty")]
    #[schemars(with = "StackSpec")]
    pub stack: Mapping,
    /// Other fields for some of the stacks. Of several that fit, the later wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// A pattern for the directory.
    #[serde(rename = "match")]
    pub pattern: String,
    /// Any fields of a stack but source.
    #[schemars(with = "StackSpec")]
    pub stack: Mapping,
}

/// A validated [`SetSpec`], with everything else that decides the specs of its stacks.
#[derive(Clone)]
pub struct StackSet {
    pub spec: SetSpec,
    pub platform: Platform,
    defaults: Mapping,
    daemon_mode: Mode,
    include: GlobSet,
    exclude: GlobSet,
    overrides: Vec<GlobSet>,
    var_files: Option<GlobSet>,
}

impl PartialEq for StackSet {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec && self.defaults == other.defaults
    }
}

impl StackSet {
    /// Validates `spec`. `defaults` apply to all stacks of the daemon, and `daemon_mode` is the
    /// daemon's `--mode`.
    pub fn new(
        spec: SetSpec,
        defaults: Mapping,
        platform: Platform,
        daemon_mode: Mode,
    ) -> Result<Self, SetError> {
        if spec.source.inline.is_some() || spec.source.config_map.is_some() {
            return Err(SetError::SourceNotTree);
        }
        let overrides = spec.overrides.iter().enumerate().map(|(index, it)| {
            directory_patterns(&format!("overrides[{index}].match"), [&it.pattern])
        });
        let var_files = spec
            .each_var_file
            .as_ref()
            .map(|pattern| globs("eachVarFile", [pattern.trim_start_matches("./").to_owned()]));
        let set = Self {
            include: directory_patterns("include", &spec.include)?,
            exclude: directory_patterns("exclude", &spec.exclude)?,
            overrides: overrides.collect::<Result<_, _>>()?,
            var_files: var_files.transpose()?,
            spec,
            platform,
            defaults,
            daemon_mode,
        };
        set.check_fields("stack", &[])?;
        for (index, it) in set.spec.overrides.iter().enumerate() {
            set.check_fields(&format!("overrides[{index}].stack"), &[&it.stack])?;
        }
        Ok(set)
    }

    fn check_fields(&self, field: &str, overrides: &[&Mapping]) -> Result<(), SetError> {
        let field = field.to_owned();
        let fields = self.merged(overrides.iter().copied());
        if fields.contains_key("source") {
            return Err(SetError::StackSource { field });
        }
        let spec = match self.stack_spec(fields, "name", "path") {
            Ok(spec) => spec,
            Err(error) => return Err(SetError::InField { field, cause: Box::new(error) }),
        };
        if spec.destroy_on_delete {
            return Err(SetError::DestroyOnDelete { field });
        }
        Ok(())
    }

    /// A key that is equal for the sets among which a directory can move.
    pub fn scope(&self) -> String {
        format!("{}{}", tree_digest(&self.spec.source), self.spec.prefix)
    }

    pub(super) fn includes(&self, path: &str) -> bool {
        self.spec.include.is_empty() || self.include.is_match(path)
    }

    pub(super) fn excludes(&self, path: &str) -> bool {
        self.exclude.is_match(path)
    }

    /// Whether an `include` pattern matches `path` and has the directory name `name` literally in
    /// it.
    pub(super) fn includes_by_name(&self, path: &str, name: &str) -> bool {
        let has_name = |pattern: &&String| pattern.split('/').any(|part| part == name);
        let mut naming = self.spec.include.iter().filter(has_name);
        naming.any(|it| directory_patterns("include", [it]).is_ok_and(|it| it.is_match(path)))
    }

    /// Whether `path`, relative to the root module, matches `eachVarFile`.
    pub(super) fn is_var_file(&self, path: &str) -> bool {
        self.var_files.as_ref().is_some_and(|pattern| pattern.is_match(path))
    }

    /// The stack's name. `parts` are the components of its directory's path and, with
    /// `eachVarFile`, the variable file's workspace.
    pub(super) fn name(&self, parts: &[&str]) -> String {
        let name = format!("{}{}", self.spec.prefix, parts.join("-"));
        match self.platform {
            Platform::Host => name,
            Platform::Kubernetes => {
                let name = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
                name.trim_matches('-').to_owned()
            }
        }
    }

    /// The spec of the stack in the directory `path`, and the names of the fields that the set
    /// gives.
    pub(super) fn stack(
        &self,
        name: &str,
        path: &str,
    ) -> Result<(StackSpec, Vec<String>), SetError> {
        let overrides = self.spec.overrides.iter().zip(&self.overrides);
        let matching = overrides.filter(|(_, pattern)| pattern.is_match(path));
        let fields = self.merged(matching.map(|(it, _)| &it.stack));
        let given: Vec<String> = fields.keys().filter_map(|it| Some(it.as_str()?.into())).collect();
        let is_given = |field: &str| given.iter().any(|it| it == field);
        let mut spec = self.stack_spec(fields, name, path)?;
        // A mode from `defaults` does not skip the review: it was written for stacks that someone
        // listed and looked at.
        let is_explicit = is_given("mode") || self.daemon_mode == Mode::Auto;
        let is_auto = spec.mode.unwrap_or(self.daemon_mode) == Mode::Auto;
        spec.review_first_plan |= !(is_auto && is_explicit);
        Ok((spec, given))
    }

    fn merged<'a>(&self, overrides: impl Iterator<Item = &'a Mapping>) -> Mapping {
        overrides.fold(self.spec.stack.clone(), |earlier, later| {
            let mut fields = later.clone();
            inherit(&mut fields, &earlier);
            fields
        })
    }

    fn stack_spec(
        &self,
        mut fields: Mapping,
        name: &str,
        path: &str,
    ) -> Result<StackSpec, SetError> {
        for value in fields.values_mut() {
            fill_placeholders(value, name, path);
        }
        inherit(&mut fields, &self.defaults);
        fields.insert("source".into(), Mapping::new().into());
        let mut spec: StackSpec = typed(fields.into()).map_err(SetError::Fields)?;
        spec.source = self.spec.source.below(Path::new(if path == "." { "" } else { path }));
        spec.validate(self.platform)?;
        Ok(spec)
    }
}

/// Replaces `{name}` and `{path}` in every string. `${name}` and `%{name}` are HCL syntax, and
/// stay.
fn fill_placeholders(value: &mut Value, name: &str, path: &str) {
    match value {
        Value::String(text) => {
            let mut filled = String::new();
            let mut rest = text.as_str();
            while let Some((before, after)) = rest.split_once('{') {
                filled += before;
                let known = [("name}", name), ("path}", path)].into_iter();
                let mut found = known.filter_map(|(key, to)| Some((after.strip_prefix(key)?, to)));
                let (after, to) = match found.next() {
                    Some(found) if !before.ends_with(['$', '%']) => found,
                    _ => (after, "{"),
                };
                filled += to;
                rest = after;
            }
            *text = filled + rest;
        }
        Value::Sequence(items) => items.iter_mut().for_each(|it| fill_placeholders(it, name, path)),
        Value::Mapping(entries) => {
            entries.values_mut().for_each(|it| fill_placeholders(it, name, path))
        }
        _ => {}
    }
}

/// Compiles patterns for directories. Both `envs` and `envs/**` match that directory and all below
/// it.
fn directory_patterns<'a>(
    field: &str,
    patterns: impl IntoIterator<Item = &'a String>,
) -> Result<GlobSet, SetError> {
    let mut all = Vec::new();
    for pattern in patterns {
        let pattern = pattern.trim().trim_start_matches("./").trim_matches('/');
        all.push(pattern.to_owned());
        if let Some(directory) = pattern.strip_suffix("/**") {
            all.push(directory.to_owned());
        } else if !pattern.contains(['*', '?']) {
            all.push(format!("{pattern}/**"));
        }
    }
    globs(field, all)
}

fn globs(field: &str, patterns: impl IntoIterator<Item = String>) -> Result<GlobSet, SetError> {
    let invalid = |cause| SetError::Pattern { field: field.to_owned(), cause };
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
        set.add(glob.map_err(invalid)?);
    }
    set.build().map_err(invalid)
}
