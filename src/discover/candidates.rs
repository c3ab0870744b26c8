//! Gives each directory that is a stack its name and spec, and notes which states it uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::fingerprint::{Fingerprint, digest};
use super::set::StackSet;
use super::states;
use super::tree::{self, Kind, LeftOut, Root, Tree, relative};
use crate::config::outline::{Outline, StateReference, outline};
use crate::config::{Inputs, VariableArgument};
use crate::engine::Files;
use crate::environment::Environment;
use crate::stack::{StackSpec, validate_name};
use crate::value::json::decode_plain;
use crate::value::{Entries, Value};

pub struct ScanOptions<'a> {
    /// Absolute: the directory to look in.
    pub top: &'a Path,
    /// The whole of the source, of which `top` may be a part.
    pub checkout: &'a Path,
    pub env: &'a Environment,
    /// Whether no file outside `checkout` may be read.
    pub is_confined: bool,
}

impl ScanOptions<'_> {
    pub(super) fn files(&self, dir: &Path) -> Files {
        let bounds: Vec<_> =
            self.is_confined.then(|| self.checkout.to_owned()).into_iter().collect();
        Files::new(dir, self.env, &bounds)
    }
}

#[derive(Default)]
pub struct Scan {
    pub candidates: Vec<Candidate>,
    /// By path from the top.
    pub left_out: BTreeMap<String, LeftOut>,
    /// The child modules among those, each as [`place`] names it.
    pub child_modules: BTreeSet<String>,
    /// The paths of the directories in which it cannot be told what stacks there are.
    pub(super) unreadable: Vec<String>,
    /// What kept a part of the tree from being read.
    pub problems: Vec<String>,
    /// The directories whose configuration files were read.
    pub(super) modules: BTreeSet<PathBuf>,
    /// The other files that were read, and the directories that were listed.
    pub(super) others: BTreeSet<PathBuf>,
}

/// A stack as the files alone give it.
#[derive(Clone)]
pub struct Candidate {
    pub name: String,
    /// From the top, with `.` for that itself.
    pub path: String,
    pub kind: Kind,
    pub spec: StackSpec,
    /// The names of the spec's fields that its set gives.
    pub given: Vec<String>,
    /// Whether its configuration says where its state is.
    pub has_backend: bool,
    /// [`StackSet::scope`].
    pub scope: String,
    pub(super) fingerprint: Fingerprint,
    /// A digest of the address under which other stacks read its state.
    pub(super) address: Option<String>,
    /// The same, if it is sure that no other stack can have that address and another state.
    pub(super) state: Option<String>,
    /// The addresses of the states that it reads.
    pub(super) reads: BTreeSet<String>,
    /// The paths of the units that it needs.
    pub(super) needs: BTreeSet<String>,
    /// Whether its files cannot be read, so that `reads` and `needs` may lack something.
    pub(super) is_broken: bool,
    /// Whether it counts only if it is a stack already.
    pub(super) is_doubtful: bool,
}

/// Names a directory among those of all sets.
pub fn place(scope: &str, path: &str) -> String {
    format!("{scope:.8} {path}")
}

impl Scan {
    /// Whether a stack at this path may exist, although it is no candidate.
    pub fn may_have_missed(&self, path: &str) -> bool {
        self.unreadable.iter().any(|dir| dir == "." || Path::new(path).starts_with(dir))
    }
}

/// Reads files, and starts no program.
pub fn scan(set: &StackSet, options: &ScanOptions<'_>) -> Result<Scan, String> {
    let mut tree = tree::read(set, options)?;
    let mut scan = Scan { problems: std::mem::take(&mut tree.problems), ..Scan::default() };
    for (dir, root) in &tree.roots {
        let var_files = var_files(set, &tree, dir, root);
        scan.others.extend(var_files.iter().flatten().map(|file| dir.join(file)));
        for var_file in var_files {
            match candidate(set, options, dir, root, var_file.as_deref()) {
                Ok(candidate) => {
                    let is_doubtful = tree.doubtful.contains(dir);
                    scan.candidates.push(Candidate { is_doubtful, ..candidate });
                }
                Err(problem) => {
                    scan.problems.push(format!("{}: {problem}", relative(options.top, dir)))
                }
            }
        }
    }
    let with_configuration = tree.roots.keys().chain(tree.left_out.keys());
    scan.modules = with_configuration.filter(|it| tree.listed.contains_key(*it)).cloned().collect();
    scan.left_out =
        tree.left_out.into_iter().map(|(dir, why)| (relative(options.top, &dir), why)).collect();
    let is_child = |why: &LeftOut| matches!(why, LeftOut::CalledBy(_) | LeftOut::LinkedFrom(_));
    let children = scan.left_out.iter().filter(|(_, why)| is_child(why));
    scan.child_modules = children.map(|(path, _)| place(&set.scope(), path)).collect();
    scan.unreadable = tree.unreadable.iter().map(|dir| relative(options.top, dir)).collect();
    scan.others.extend(tree.listed.into_keys().chain(tree.read));
    Ok(scan)
}

/// One for each stack of the directory. A directory without any has one stack, as usual.
fn var_files(set: &StackSet, tree: &Tree, dir: &Path, root: &Root) -> Vec<Option<String>> {
    if set.spec.each_var_file.is_none() || root.kind == Kind::Terragrunt {
        return vec![None];
    }
    let below = tree.listed.range(dir.to_owned()..).take_while(|(it, _)| it.starts_with(dir));
    let files =
        below.flat_map(|(it, names)| names.iter().map(|name| relative(dir, &it.join(name))));
    let found: Vec<_> = files.filter(|file| set.is_var_file(file)).map(Some).collect();
    if found.is_empty() { vec![None] } else { found }
}

/// `prod` for `env/prod.tfvars`, and for `env/prod/terraform.tfvars`.
fn workspace_of(var_file: &str) -> &str {
    let mut parts = var_file.rsplit('/');
    let name = parts.next().unwrap_or_default();
    match name.trim_end_matches(".json").trim_end_matches(".tfvars") {
        "terraform" => parts.next().unwrap_or("default"),
        stem => stem,
    }
}

fn candidate(
    set: &StackSet,
    options: &ScanOptions<'_>,
    dir: &Path,
    root: &Root,
    var_file: Option<&str>,
) -> Result<Candidate, String> {
    let path = relative(options.top, dir);
    let top_name = top_name(set, options.top);
    let mut parts: Vec<&str> = match path.as_str() {
        "." => vec![&top_name],
        path => path.split('/').filter(|part| *part != ".terragrunt-stack").collect(),
    };
    parts.extend(var_file.map(workspace_of));
    let name = set.name(&parts);
    validate_name(&name).map_err(|error| error.to_string())?;
    let (mut spec, mut given) = set.stack(&name, &path)?;
    let mut fingerprint = root.fingerprint.clone();
    if let Some(file) = var_file {
        spec.workspace = Some(workspace_of(file).to_owned());
        spec.var_files.push(file.into());
        given.extend(["workspace".into(), "varFiles".into()]);
        fingerprint = fingerprint.of_part(file);
    }

    let outline = read_outline(options, dir, root, &spec);
    let own = outline.as_ref().map(|outline| own_state(outline, &spec));
    let address_of = |state: &StateReference| Some(digest(&states::address(state, dir)?));
    // Outside a directory of its own, a stack has a local state where its name says.
    let is_sure = |state: &&StateReference| {
        states::is_complete(state) && (state.kind != "local" || spec.source.path.is_some())
    };
    Ok(Candidate {
        kind: root.kind,
        is_broken: root.is_broken || (root.kind == Kind::Terraform && outline.is_none()),
        is_doubtful: false,
        has_backend: fingerprint.has_backend
            || outline.as_ref().map_or(root.kind == Kind::Terragrunt, |it| it.backend.is_some()),
        scope: set.scope(),
        address: own.as_ref().and_then(address_of),
        state: own.as_ref().filter(is_sure).and_then(address_of),
        reads: outline.iter().flat_map(|it| &it.remote_states).filter_map(address_of).collect(),
        needs: root.needs.iter().map(|needed| relative(options.top, needed)).collect(),
        name,
        path,
        spec,
        given,
        fingerprint,
    })
}

/// For a root module at the very top, which has no path to be named after.
fn top_name(set: &StackSet, top: &Path) -> String {
    let source = &set.spec.source;
    let is_whole = source.directory().is_none_or(|path| path.as_os_str().is_empty());
    match &source.git {
        Some(git) if is_whole => {
            let name = git.url.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
            name.trim_end_matches(".git").to_owned()
        }
        None if is_whole && source.path.is_none() => "root".to_owned(),
        _ => top.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    }
}

/// None while the files are broken.
fn read_outline(
    options: &ScanOptions<'_>,
    dir: &Path,
    root: &Root,
    spec: &StackSpec,
) -> Option<Outline> {
    if root.kind == Kind::Terragrunt {
        let (kind, settings) = root.unit.as_ref()?.backend.clone()?;
        let backend = StateReference {
            kind,
            settings,
            workspace: Value::string(spec.workspace_or_default()),
        };
        return Some(Outline { backend: Some(backend), remote_states: Vec::new() });
    }
    let mut env = options.env.clone();
    spec.env.iter().for_each(|(name, value)| env.set(name, value));
    let files = spec.var_files.iter().cloned().map(VariableArgument::File);
    let values = spec.vars.iter().filter_map(|(name, json)| {
        Some(VariableArgument::Offer {
            name: name.as_str().into(),
            value: decode_plain(json).ok()?,
        })
    });
    let host = options.files(dir);
    let inputs = Inputs::collect(&host, &env, &files.chain(values).collect::<Vec<_>>()).ok()?;
    outline(&host, &inputs, spec.workspace_or_default()).ok()
}

fn own_state(outline: &Outline, spec: &StackSpec) -> StateReference {
    let mut state = outline.backend.clone().unwrap_or(StateReference {
        kind: "local".into(),
        settings: Entries::new(),
        workspace: Value::string(spec.workspace_or_default()),
    });
    for (name, json) in &spec.backend_config {
        state.settings.insert(name.as_str().into(), decode_plain(json).unwrap_or(Value::dynamic()));
    }
    state
}
