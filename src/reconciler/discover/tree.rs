//! Finds the directories of a tree that are stacks, and why other directories with configuration
//! are not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::Serialize;
use walkdir::WalkDir;

use super::error::ScanError;
use super::fingerprint::Fingerprint;
use super::options::ScanOptions;
use super::set::StackSet;
use crate::config::outline::local_sources;
use crate::paths::shortest;
use crate::source::is_module_file;
use crate::{limits, terragrunt};

/// Directories that tools download or generate.
const CACHES: [&str; 9] = [
    ".git",
    ".terraform",
    ".terragrunt-cache",
    ".terragrunt-stack",
    ".external_modules",
    ".cache",
    ".venv",
    "node_modules",
    "vendor",
];
const EXAMPLES: [&str; 4] = ["example", "examples", "sample", "samples"];
const FIXTURES: [&str; 6] =
    ["tests", "testdata", "test-data", "fixture", "fixtures", "test-fixtures"];
const MODULES: [&str; 3] = ["modules", "terraform-modules", "tf-modules"];
/// A directory `test` beside one of these is an environment, not a test fixture.
const ENVIRONMENTS: [&str; 11] = [
    "prod",
    "production",
    "prd",
    "live",
    "staging",
    "stage",
    "stg",
    "dev",
    "development",
    "qa",
    "uat",
];
/// A directory `test` inside one of these is an environment, not a test fixture.
const ENVIRONMENT_PARENTS: [&str; 6] =
    ["env", "envs", "environments", "stages", "accounts", "live"];
const STACK_FILE: &str = "terragrunt.stack.hcl";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Terraform,
    Terragrunt,
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a directory is not a stack. Paths are relative to the tree's top.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeftOut {
    Cache,
    NotIncluded,
    Excluded,
    Example,
    Fixture,
    CalledBy(String),
    AmongModules,
    LinkedFrom(String),
    IncludedByUnits,
    ExcludedByTerragrunt,
}

impl Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cache => f.write_str("a cache"),
            Self::NotIncluded => f.write_str("no pattern of include fits it"),
            Self::Excluded => f.write_str("a pattern of exclude fits it"),
            Self::Example => f.write_str("an example"),
            Self::Fixture => f.write_str("a test fixture"),
            Self::CalledBy(caller) => write!(f, "a child module, called by {caller}"),
            Self::AmongModules => {
                f.write_str("a child module: it is among modules, with no backend")
            }
            Self::LinkedFrom(user) => write!(f, "shared files, which {user} links to"),
            Self::IncludedByUnits => f.write_str("Terragrunt settings for the units below it"),
            Self::ExcludedByTerragrunt => f.write_str("a unit that Terragrunt excludes"),
        }
    }
}

/// A directory that is a stack.
pub struct Root {
    pub kind: Kind,
    pub fingerprint: Fingerprint,
    /// The outline of a Terragrunt unit, unless its files are broken.
    pub unit: Option<terragrunt::Outline>,
    /// The units that this unit depends on.
    pub needs: Vec<PathBuf>,
    /// Whether this is a unit whose files cannot be read.
    pub is_broken: bool,
}

/// The directories of a tree, sorted into stacks and others. All paths are absolute.
#[derive(Default)]
pub struct Tree {
    pub roots: BTreeMap<PathBuf, Root>,
    pub left_out: BTreeMap<PathBuf, LeftOut>,
    /// Every directory that was listed, with the names of its files.
    pub listed: BTreeMap<PathBuf, BTreeSet<String>>,
    /// The Terragrunt files that were read.
    pub read: BTreeSet<PathBuf>,
    /// The directories in `left_out` that only examples or tests call, and so may be root modules.
    pub doubtful: BTreeSet<PathBuf>,
    /// The directories that could not be read, whose stacks are therefore unknown.
    pub unreadable: BTreeSet<PathBuf>,
    pub problems: Vec<String>,
}

/// How directories refer to each other.
#[derive(Default)]
struct References {
    /// For each module, the directories that call it.
    callers: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// For each directory, one other directory that has a symlink to one of its files.
    linkers: BTreeMap<PathBuf, PathBuf>,
}

/// The path of `dir` relative to `top`, or `.` for the top itself.
pub fn relative(top: &Path, dir: &Path) -> String {
    match dir.strip_prefix(top).unwrap_or(dir).to_string_lossy().as_ref() {
        "" => ".".to_owned(),
        path => path.to_owned(),
    }
}

pub fn read(set: &StackSet, options: &ScanOptions<'_>) -> Result<Tree, ScanError> {
    let mut tree = Tree::default();
    tree.list(options.top)?;
    let mut references = References::default();
    let mut found = BTreeMap::new();
    for (dir, names) in &tree.listed {
        let files: Vec<&String> = names.iter().filter(|it| is_module_file(it)).collect();
        if terragrunt::is_unit(dir) || !files.is_empty() {
            let root = inspect_directory(dir, names, &files, options, &mut references);
            tree.read.extend(root.unit.iter().flat_map(|unit| unit.files.clone()));
            let own = names.iter().filter(|name| name.starts_with("terragrunt.hcl"));
            tree.read.extend(own.map(|name| dir.join(name)));
            found.insert(dir.clone(), root);
        }
    }
    tree.add_generated_units(&mut found, &mut references, options);

    let classifier =
        Classifier { set, top: options.top, tree: &tree, found: &found, references: &references };
    let left_out = found
        .iter()
        .filter_map(|(dir, root)| Some((dir.clone(), classifier.reason_to_leave_out(dir, root)?)));
    let left_out: BTreeMap<_, _> = left_out.collect();
    let is_example_or_fixture =
        |dir: &PathBuf| matches!(left_out.get(dir), Some(LeftOut::Example | LeftOut::Fixture));
    for (dir, callers) in &references.callers {
        if matches!(left_out.get(dir), Some(LeftOut::CalledBy(_)))
            && callers.iter().all(is_example_or_fixture)
        {
            tree.doubtful.insert(dir.clone());
        }
    }
    found.retain(|dir, _| !left_out.contains_key(dir) || tree.doubtful.contains(dir));
    tree.left_out.extend(left_out);
    tree.roots = found;
    Ok(tree)
}

fn inspect_directory(
    dir: &Path,
    names: &BTreeSet<String>,
    module_files: &[&String],
    options: &ScanOptions<'_>,
    references: &mut References,
) -> Root {
    let host = options.files(dir);
    let fingerprint = Fingerprint::of(&host, names);
    if fingerprint.may_call_modules {
        // A broken file must not turn the modules that it calls into stacks.
        for source in local_sources(&host).unwrap_or_else(|_| fingerprint.likely_sources.clone()) {
            references.callers.entry(shortest(&dir.join(source))).or_default().push(dir.to_owned());
        }
    }
    for target in module_files.iter().filter_map(|name| dir.join(name).read_link().ok()) {
        if let Some(shared) = shortest(&dir.join(target)).parent().filter(|it| *it != dir) {
            references.linkers.entry(shared.to_owned()).or_insert(dir.to_owned());
        }
    }
    if !terragrunt::is_unit(dir) {
        return Root {
            kind: Kind::Terraform,
            fingerprint,
            unit: None,
            needs: Vec::new(),
            is_broken: false,
        };
    }
    let unit = terragrunt::outline(dir, options.checkout, options.env, options.is_confined).ok();
    let sources: Vec<PathBuf> = match &unit {
        Some(unit) => unit.local_source.iter().cloned().collect(),
        None => fingerprint.likely_sources.iter().map(|it| shortest(&dir.join(it))).collect(),
    };
    for source in sources.into_iter().filter(|source| source != dir) {
        references.callers.entry(source).or_default().push(dir.to_owned());
    }
    let needs = unit.as_ref().map(|unit| unit.dependencies.clone()).unwrap_or_default();
    Root { kind: Kind::Terragrunt, is_broken: unit.is_none(), fingerprint, unit, needs }
}

impl Tree {
    /// Lists every directory under `top`. Symlinks to directories are not followed.
    fn list(&mut self, top: &Path) -> Result<(), ScanError> {
        let mut entries = WalkDir::new(top).into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) if error.depth() == 0 => return Err(ScanError::List(error)),
                // An entry that vanishes while the tree is listed is skipped.
                Err(error) if error.path().is_some_and(|path| !path.exists()) => continue,
                Err(error) => {
                    self.unreadable.extend(error.path().map(Path::to_owned));
                    self.problems.push(error.to_string());
                    continue;
                }
            };
            let name = entry.file_name().to_string_lossy();
            if entry.depth() > 0 && !entry.file_type().is_dir() {
                if let Some(files) = entry.path().parent().and_then(|it| self.listed.get_mut(it)) {
                    files.insert(name.to_string());
                }
            } else if entry.depth() > 0 && CACHES.contains(&&*name) {
                entries.skip_current_dir();
                if name != ".git" {
                    self.left_out.insert(entry.into_path(), LeftOut::Cache);
                }
            } else if self.listed.len() < limits::DIRECTORIES {
                self.listed.insert(entry.into_path(), BTreeSet::new());
            } else {
                return Err(ScanError::TooManyDirectories(top.to_owned()));
            }
        }
        Ok(())
    }

    /// Adds the units that each `terragrunt.stack.hcl` declares, whether or not they have been
    /// generated.
    fn add_generated_units(
        &mut self,
        found: &mut BTreeMap<PathBuf, Root>,
        references: &mut References,
        options: &ScanOptions<'_>,
    ) {
        for (dir, names) in self.listed.iter().filter(|(_, names)| names.contains(STACK_FILE)) {
            self.read.insert(dir.join(STACK_FILE));
            let ScanOptions { checkout, env, is_confined, .. } = options;
            let units = match terragrunt::stack_units(dir, checkout, env, *is_confined) {
                Ok(units) => units,
                // A stack file that takes `values` is a template, which another stack file
                // instantiates.
                Err(_) if Fingerprint::of(&options.files(dir), names).takes_values => continue,
                Err(errors) => {
                    self.unreadable.insert(dir.clone());
                    let first = errors.iter().next().map(ToString::to_string).unwrap_or_default();
                    self.problems.push(format!("{}: {first}", relative(options.top, dir)));
                    continue;
                }
            };
            for unit in units {
                if let Some(template) = unit.template {
                    references.callers.entry(template).or_default().push(dir.clone());
                }
                let fingerprint = Fingerprint::of(&options.files(dir), names);
                let fingerprint = fingerprint.of_part(&relative(dir, &unit.dir));
                let root = Root {
                    kind: Kind::Terragrunt,
                    fingerprint,
                    unit: None,
                    needs: unit.dependencies,
                    is_broken: false,
                };
                found.insert(unit.dir, root);
            }
        }
    }
}

/// Decides whether a directory with configuration is a stack.
struct Classifier<'a> {
    set: &'a StackSet,
    top: &'a Path,
    tree: &'a Tree,
    found: &'a BTreeMap<PathBuf, Root>,
    references: &'a References,
}

impl Classifier<'_> {
    fn reason_to_leave_out(&self, dir: &Path, root: &Root) -> Option<LeftOut> {
        let path = relative(self.top, dir);
        if !self.set.includes(&path) {
            return Some(LeftOut::NotIncluded);
        }
        if self.set.excludes(&path) {
            return Some(LeftOut::Excluded);
        }
        let has_own_state = root.fingerprint.has_backend
            || root.unit.as_ref().is_some_and(|unit| unit.backend.is_some());
        for above in dir.ancestors().take_while(|it| *it != self.top) {
            let literal_name = above.file_name()?.to_string_lossy();
            if self.set.includes_by_name(&path, &literal_name) {
                continue;
            }
            let name = literal_name.trim_matches(['_', '.']).to_lowercase();
            if EXAMPLES.contains(&&*name) {
                return Some(LeftOut::Example);
            }
            let is_for_tests = name == "test" && !self.is_environment(above, has_own_state);
            if is_for_tests || FIXTURES.contains(&&*name) {
                return Some(LeftOut::Fixture);
            }
            if MODULES.contains(&&*name)
                && !has_own_state
                && !self.references.callers.contains_key(dir)
            {
                return Some(LeftOut::AmongModules);
            }
        }
        if let Some(caller) = self.references.callers.get(dir).and_then(|all| all.first()) {
            let is_for_units = self.found.get(caller).is_none_or(|it| it.kind == Kind::Terragrunt);
            // A module for Terragrunt often has an empty backend block, for `remote_state` to fill.
            if is_for_units || !has_own_state {
                return Some(LeftOut::CalledBy(relative(self.top, caller)));
            }
        }
        if let Some(linker) = self.references.linkers.get(dir)
            && (!has_own_state || !root.fingerprint.declares_objects)
        {
            return Some(LeftOut::LinkedFrom(relative(self.top, linker)));
        }
        if root.unit.as_ref().is_some_and(|unit| unit.is_excluded) {
            return Some(LeftOut::ExcludedByTerragrunt);
        }
        self.is_parent_of_units(dir, root).then_some(LeftOut::IncludedByUnits)
    }

    fn is_environment(&self, test_dir: &Path, has_own_state: bool) -> bool {
        let Some(parent) = test_dir.parent() else { return false };
        let is_named = |name: &&str| parent != self.top && parent.ends_with(name);
        let is_beside = |name: &&str| self.tree.listed.contains_key(&parent.join(name));
        let is_in_module = self.found.get(parent).is_some_and(|it| it.kind == Kind::Terraform);
        ENVIRONMENT_PARENTS.iter().any(is_named)
            || ENVIRONMENTS.iter().any(is_beside)
            || (has_own_state && !is_in_module && parent != self.top)
    }

    fn is_parent_of_units(&self, dir: &Path, root: &Root) -> bool {
        let has_module =
            self.tree.listed.get(dir).is_none_or(|it| it.iter().any(|it| is_module_file(it)));
        if root.kind != Kind::Terragrunt || has_module {
            return false;
        }
        let own_file = dir.join("terragrunt.hcl");
        let mut below =
            self.found.range(dir.to_owned()..).skip(1).take_while(|it| it.0.starts_with(dir));
        let has_source = root.unit.as_ref().is_some_and(|unit| unit.has_source);
        below.any(|(_, other)| match &other.unit {
            Some(unit) => unit.files.contains(&own_file),
            None => other.kind == Kind::Terragrunt && !has_source,
        })
    }
}
