//! Gives each directory that is a stack its name and spec, and notes which states it uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::error::{ScanError, SetError};
use super::fingerprint::{Fingerprint, digest};
use super::options::ScanOptions;
use super::set::StackSet;
use super::states;
use super::tree::{self, Kind, LeftOut, Root, Tree, relative};
use crate::config::outline::{Outline, StateReference, outline};
use crate::config::{Inputs, VariableArgument};
use crate::stack::{StackSpec, validate_name};
use crate::value::json::decode_plain;
use crate::value::{Entries, Value};

/// What a scan of one source found.
#[derive(Default)]
pub struct Scan {
    pub candidates: Vec<Candidate>,
    /// The directories that are not stacks, by their path from the top.
    pub left_out: BTreeMap<String, LeftOut>,
    /// The child modules among `left_out`, each as its `directory_key`.
    pub child_modules: BTreeSet<String>,
    /// The paths of the directories that could not be read, whose stacks are therefore unknown.
    pub(super) unreadable: Vec<String>,
    /// The errors that kept parts of the tree from being read.
    pub problems: Vec<String>,
    /// The directories whose configuration files were read.
    pub(super) modules: BTreeSet<PathBuf>,
    /// The other files that were read, and the directories that were listed.
    pub(super) others: BTreeSet<PathBuf>,
}

/// A stack as its own files describe it, before it is compared with other stacks.
#[derive(Clone)]
pub struct Candidate {
    pub name: String,
    /// The directory's path from the top of the tree, or `.` for the top itself.
    pub path: String,
    pub kind: Kind,
    pub spec: StackSpec,
    /// The names of the spec's fields that the stack's set specifies.
    pub given: Vec<String>,
    /// Whether the configuration says where the state is stored.
    pub has_backend: bool,
    /// The [`StackSet::scope`] of the stack's set.
    pub scope: String,
    pub(super) fingerprint: Fingerprint,
    /// A digest of the address under which other stacks read this stack's state.
    pub(super) address: Option<String>,
    /// Equal to `address` if that identifies the state for certain, and otherwise `None`.
    pub(super) state: Option<String>,
    /// Digests of the addresses of the remote states that the stack reads.
    pub(super) reads: BTreeSet<String>,
    /// The paths of the Terragrunt units that this unit depends on.
    pub(super) needs: BTreeSet<String>,
    /// Whether the stack's files cannot be read, so that `reads` and `needs` may be incomplete.
    pub(super) is_broken: bool,
    /// Whether the directory may be a child module, and so counts only if it is a stack already.
    pub(super) is_doubtful: bool,
}

/// A key that identifies a directory among the directories of all sets.
pub fn directory_key(scope: &str, path: &str) -> String {
    format!("{scope:.8} {path}")
}

impl Scan {
    /// Whether `path` is in an unreadable directory, so that a stack may exist there without a
    /// candidate.
    pub fn may_have_missed(&self, path: &str) -> bool {
        self.unreadable.iter().any(|dir| dir == "." || Path::new(path).starts_with(dir))
    }
}

/// Finds the candidate stacks of `set`. Reads files, and starts no program.
pub fn scan(set: &StackSet, options: &ScanOptions<'_>) -> Result<Scan, ScanError> {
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
    scan.child_modules = children.map(|(path, _)| directory_key(&set.scope(), path)).collect();
    scan.unreadable = tree.unreadable.iter().map(|dir| relative(options.top, dir)).collect();
    scan.others.extend(tree.listed.into_keys().chain(tree.read));
    Ok(scan)
}

/// The variable file of each stack in the directory. A directory without matching files has one
/// stack, with `None`.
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

/// The workspace for a variable file: `prod` for both `env/prod.tfvars` and
/// `env/prod/terraform.tfvars`.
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
) -> Result<Candidate, SetError> {
    let path = relative(options.top, dir);
    let top_name = top_name(set, options.top);
    let mut parts: Vec<&str> = match path.as_str() {
        "." => vec![&top_name],
        path => path.split('/').filter(|part| *part != ".terragrunt-stack").collect(),
    };
    parts.extend(var_file.map(workspace_of));
    let name = set.name(&parts);
    validate_name(&name)?;
    let (mut spec, mut given) = set.stack(&name, &path)?;
    let mut fingerprint = root.fingerprint.clone();
    if let Some(file) = var_file {
        spec.workspace = Some(workspace_of(file).to_owned());
        spec.var_files.push(file.into());
        given.extend(["workspace".into(), "varFiles".into()]);
        fingerprint = fingerprint.of_part(file);
    }

    let outline = read_outline(options, dir, root, &spec);
    let own_reference = outline.as_ref().map(|outline| own_state(outline, &spec));
    let address_of = |state: &StateReference| Some(digest(&states::address(state, dir)?));
    // Unless its source is a local directory, a stack's local state is stored under the stack's
    // name, so equal addresses do not mean one state.
    let is_certain = |state: &&StateReference| {
        states::is_complete(state) && (state.kind != "local" || spec.source.path.is_some())
    };
    Ok(Candidate {
        kind: root.kind,
        is_broken: root.is_broken || (root.kind == Kind::Terraform && outline.is_none()),
        is_doubtful: false,
        has_backend: fingerprint.has_backend
            || outline.as_ref().map_or(root.kind == Kind::Terragrunt, |it| it.backend.is_some()),
        scope: set.scope(),
        address: own_reference.as_ref().and_then(address_of),
        state: own_reference.as_ref().filter(is_certain).and_then(address_of),
        reads: outline.iter().flat_map(|it| &it.remote_states).filter_map(address_of).collect(),
        needs: root.needs.iter().map(|needed| relative(options.top, needed)).collect(),
        name,
        path,
        spec,
        given,
        fingerprint,
    })
}

/// The name for a root module at the top of the tree, which has no path to be named after.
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

/// Reads the stack's backend and the remote states that it uses. Returns `None` while its files are
/// broken.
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
    for (name, value) in &spec.env {
        env.set(name, value);
    }
    let files = spec.var_files.iter().cloned().map(VariableArgument::File);
    let values = spec.vars.iter().filter_map(|(name, json)| {
        Some(VariableArgument::OptionalValue {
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
