//! Finds a unit's state: from `remote_state` or a backend block, and for a local backend the file's
//! path.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::arguments::ExtraArguments;
use super::constants::constants;
use super::context::{Document, Session};
use super::copy::is_module_file;
use super::generate::{GeneratedFile, literal};
use super::section::Section;
use super::source::{Layout, Package};
use super::{Result, absolute, if_known, schema};
use crate::backend::{DEFAULT_WORKSPACE, Settings};
use crate::diagnostic::{Diagnostic, SourceFile, Span};
use crate::syntax::{Body, parse_file};
use crate::value::{Entries, Value};

/// The settings with which Terragrunt creates a bucket. They are not passed to the backend.
const S3_BOOTSTRAP: [&str; 21] = [
    "accesslogging_bucket_name",
    "accesslogging_bucket_tags",
    "accesslogging_target_object_partition_date_source",
    "accesslogging_target_prefix",
    "bucket_sse_algorithm",
    "bucket_sse_kms_key_id",
    "disable_aws_client_checksums",
    "disable_bucket_update",
    "dynamodb_table_tags",
    "enable_lock_table_ssencryption",
    "s3_bucket_tags",
    "skip_accesslogging_bucket_acl",
    "skip_accesslogging_bucket_enforced_tls",
    "skip_accesslogging_bucket_public_access_blocking",
    "skip_accesslogging_bucket_ssencryption",
    "skip_bucket_accesslogging",
    "skip_bucket_enforced_tls",
    "skip_bucket_public_access_blocking",
    "skip_bucket_root_access",
    "skip_bucket_ssencryption",
    "skip_bucket_versioning",
];
const GCS_BOOTSTRAP: [&str; 6] = [
    "enable_bucket_policy_only",
    "gcs_bucket_labels",
    "location",
    "project",
    "skip_bucket_creation",
    "skip_bucket_versioning",
];

pub struct RemoteState<'a> {
    /// The backend's settings, some of which may be unknown.
    pub settings: Settings,
    pub block: Section<'a>,
}

impl<'a> RemoteState<'a> {
    pub fn of(document: &'a Document) -> Result<Option<Self>> {
        let Some(block) = document.merged().block(&schema::REMOTE_STATE)? else { return Ok(None) };
        let kind = block.require("backend")?.text()?;
        let mut values =
            block.get("config")?.map(|setting| setting.entries()).transpose()?.unwrap_or_default();
        let bootstrap: &[&str] = match kind.as_str() {
            "s3" => &S3_BOOTSTRAP,
            "gcs" => &GCS_BOOTSTRAP,
            _ => &[],
        };
        values.retain(|name, value| !value.is_null() && !bootstrap.contains(&&**name));
        if kind == "s3"
            && let Some(table) = values.remove("lock_table")
        {
            values.entry("dynamodb_table".into()).or_insert(table);
        }
        Ok(Some(Self { settings: Settings { kind, values }, block }))
    }

    /// The file with the backend block, if `remote_state` has a `generate` argument.
    pub fn generated_file(&self) -> Result<Option<GeneratedFile>> {
        let Some(generate) = self.block.get("generate")? else { return Ok(None) };
        let generate = self.block.of_object(&generate, "", &schema::GENERATE)?;
        let Settings { kind, values } = &self.settings;
        let backend = format!("backend {}", literal(&Value::string(kind)));
        let text = format!(
            "terraform {{\n{}{}}}\n",
            block_text(&backend, values, "  "),
            self.encryption()?
        );
        GeneratedFile::with_contents(&generate, &text).map(Some)
    }

    fn encryption(&self) -> Result<String> {
        let Some(setting) = self.block.get("encryption")? else { return Ok(String::new()) };
        setting.known()?;
        let mut values = setting.entries()?;
        values.retain(|_, value| !value.is_null() && value.as_str() != Some(""));
        if values.is_empty() {
            return Ok(String::new());
        }
        let provider = values.remove("key_provider");
        let provider = provider.as_ref().and_then(Value::as_str);
        let provider = provider.filter(|name| crate::syntax::is_identifier(name));
        let provider = provider.ok_or_else(|| setting.error("needs a key_provider"))?;
        let mut text = String::from("  encryption {\n");
        text += &block_text(&format!("key_provider \"{provider}\" \"default\""), &values, "    ");
        text += "    method \"aes_gcm\" \"default\" {\n";
        text += &format!("      keys = key_provider.{provider}.default\n    }}\n");
        for target in ["state", "plan"] {
            text += &format!("    {target} {{\n      method = method.aes_gcm.default\n    }}\n");
        }
        Ok(text + "  }\n")
    }
}

fn block_text(header: &str, values: &Entries, indent: &str) -> String {
    let lines =
        values.iter().map(|(name, value)| format!("{indent}  {name} = {}\n", literal(value)));
    format!("{indent}{header} {{\n{}{indent}}}\n", lines.collect::<String>())
}

pub fn require_known(session: &Session, settings: &Settings, span: &Span) -> Result<()> {
    let is_known = settings.values.values().all(Value::is_wholly_known);
    if is_known { Ok(()) } else { Err(session.unknown(span)) }
}

/// The settings of a unit's backend, without preparing the unit. Some values may be unknown. With
/// `reads_modules`, a backend block in the unit's or the source's own files also counts.
pub fn settings(document: &Document, reads_modules: bool) -> Result<Option<Settings>> {
    let remote_state = RemoteState::of(document)?;
    let mut found = match remote_state {
        Some(remote_state) => Some(remote_state.settings),
        None => last_backend_block(&module_files(document, reads_modules, "backend")?),
    };
    if let Some(settings) = &mut found {
        let layout = Layout::of(document);
        let dirs = layout.iter().filter_map(|layout| layout.source.local_module());
        let dirs: Vec<_> = [document.dir.clone()].into_iter().chain(dirs).collect();
        settings
            .values
            .extend(ExtraArguments::of(document, "init")?.backend_config(document.session, &dirs)?);
    }
    Ok(found)
}

/// The root module's files that may hold a `block_name` block. Override files come last.
pub fn module_files(
    document: &Document,
    reads_modules: bool,
    block_name: &str,
) -> Result<Vec<Arc<SourceFile>>> {
    let session = document.session;
    let mut files = std::collections::BTreeMap::new();
    let mut dirs = Vec::new();
    if reads_modules {
        let source = Layout::of(document)?.source;
        let package = match (&source.package, session.effects) {
            (Package::Local(dir), _) => Some(dir.clone()),
            (_, effects) => effects.map(|effects| source.fetch(effects)).transpose()?,
        };
        dirs.extend(package.map(|package| absolute(&package, &source.subdir)));
        dirs.push(document.dir.clone());
    }
    for dir in dirs {
        for path in module_paths(session, &dir) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            files.insert(name, session.read(&path)?);
        }
    }
    for block in document.merged().generates()? {
        // Evaluating `contents` may read other units' states, so skip a block that cannot produce
        // `block_name`.
        if !block.may_mention("contents", block_name) {
            continue;
        }
        let file = GeneratedFile::of(&block)?;
        let name = crate::paths::clean(&file.path);
        let is_kept = file.keeps_existing() && files.contains_key(&name);
        if let Some(text) = file.text
            && !is_kept
            && !name.contains('/')
            && is_module_file(name.as_ref())
        {
            files.insert(name.clone(), SourceFile::new(name, text));
        }
    }
    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_by_key(|(name, _)| name.contains("override."));
    Ok(files.into_iter().map(|(_, file)| file).collect())
}

fn module_paths(session: &Session, dir: &Path) -> Vec<PathBuf> {
    let origin = session.origin(dir);
    let entries = session.may_read(&origin).then(|| origin.read_dir().ok()).flatten();
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| is_module_file(path)).collect()
}

fn has_own_block(session: &Session, dir: &Path) -> bool {
    let paths = module_paths(session, dir);
    last_backend_block(&paths.iter().filter_map(|path| session.read(path).ok()).collect::<Vec<_>>())
        .is_some()
}

/// The settings of the last backend block in `files`. A value that is not a constant is unknown.
fn last_backend_block(files: &[Arc<SourceFile>]) -> Option<Settings> {
    let blocks = |body: &Body, kind: &str, labels| {
        body.blocks(&|name| (name == kind).then_some(labels)).unwrap_or_default()
    };
    let files =
        files.iter().filter(|file| file.text.contains("backend") || file.text.contains("cloud"));
    let settings = files
        .filter_map(|file| parse_file(file).ok())
        .flat_map(|body| blocks(&body, "terraform", 0));
    let backends = settings
        .flat_map(|block| [blocks(&block.body, "backend", 1), blocks(&block.body, "cloud", 0)]);
    let block = backends.flatten().next_back()?;
    let kind = block.labels.first().map_or(&block.name, |label| &label.text).to_string();
    Some(Settings { kind, values: constants(&block.body) })
}

/// The backend's settings as far as they are known, with the path of a local state made absolute.
pub fn outline(document: &Document) -> Option<Settings> {
    let mut settings = if_known(settings(document, false)).ok().flatten().flatten()?;
    if let Ok(layout) = Layout::of(document)
        && let Ok(placed) = place_local_state(&settings, DEFAULT_WORKSPACE, &layout, false)
    {
        settings = placed;
    }
    Some(settings)
}

/// Makes the paths of a local backend absolute.
///
/// Terragrunt resolves a relative path from its working directory, and also copies a state from the
/// unit's directory to there. If both directories have a state, the newer one is used.
pub fn place_local_state(
    settings: &Settings,
    workspace: &str,
    layout: &Layout,
    runs_in_place: bool,
) -> Result<Settings, Diagnostic> {
    let mut placed = settings.clone();
    if settings.kind != "local" || !settings.values.values().all(Value::is_wholly_known) {
        return Ok(placed);
    }
    let given =
        |name, default| settings.values.get(name).and_then(Value::as_str).unwrap_or(default);
    let path = given("path", "terraform.tfstate");
    let workspace_dir = given("workspace_dir", "terraform.tfstate.d");
    let file = match workspace {
        DEFAULT_WORKSPACE => PathBuf::from(path),
        name => Path::new(workspace_dir).join(name).join("terraform.tfstate"),
    };
    let default_base = if runs_in_place { layout.unit_dir.clone() } else { layout.working_dir() };
    let is_copied = file.is_relative() && !file.iter().any(|part| part == "..");
    let base = if is_copied {
        state_directory(&file, layout)?.unwrap_or(default_base)
    } else {
        default_base
    };
    for (name, path) in [("path", path), ("workspace_dir", workspace_dir)] {
        if !path.starts_with('~') {
            placed
                .values
                .insert(name.into(), Value::string(absolute(&base, path).to_string_lossy()));
        }
    }
    Ok(placed)
}

/// The directory that holds the state `file`: the unit's own, its working directory, or neither.
fn state_directory(file: &Path, layout: &Layout) -> Result<Option<PathBuf>, Diagnostic> {
    let own = layout.unit_dir.clone();
    let working = layout.working_dir();
    let exists = |dir: &Path| dir.join(file).metadata().is_ok_and(|found| found.len() > 0);
    let display_path = |dir: &Path| dir.join(file).display().to_string();
    match (exists(&own), exists(&working)) {
        (true, false) => Ok(Some(own)),
        (false, true) => Ok(Some(working)),
        (true, true) => match (version(&own.join(file)), version(&working.join(file))) {
            (Some(own_version), Some(copy)) if own_version.lineage == copy.lineage => {
                Ok(Some(if copy.serial > own_version.serial { working } else { own }))
            }
            _ => Err(Diagnostic::error("this unit has two different states").with_detail(format!(
                "Remove {} or {}, whichever is not in use.",
                display_path(&own),
                display_path(&working)
            ))),
        },
        (false, false) => match former_working_dirs(layout).into_iter().find(|dir| exists(dir)) {
            Some(former) => Err(Diagnostic::error(
                "this unit has a state from when it had another source or directory",
            )
            .with_detail(format!(
                "To go on with it, move {} to {}. To start afresh, remove it.",
                display_path(&former),
                display_path(&working)
            ))),
            None => Ok(None),
        },
    }
}

/// Working directories from earlier runs. The cache names a directory after the unit's path and its
/// source, and either may have changed.
fn former_working_dirs(layout: &Layout) -> Vec<PathBuf> {
    let is_own_cache = layout.download_dir.starts_with(&layout.unit_dir);
    let package_dir = layout.package_dir();
    let top = if is_own_cache { &layout.download_dir } else { super::parent(&package_dir) };
    let walk = walkdir::WalkDir::new(top).into_iter().filter_entry(|entry| {
        let is_hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
        entry.file_type().is_dir() && !is_hidden
    });
    // Only a directory that a command has run in has `.terraform` or a copy of the unit's file.
    let was_run_in =
        |dir: &PathBuf| dir.join(".terraform").is_dir() || dir.join("terragrunt.hcl").is_file();
    walk.flatten().map(walkdir::DirEntry::into_path).filter(was_run_in).collect()
}

#[derive(serde::Deserialize)]
struct Version {
    lineage: String,
    serial: u64,
}

fn version(path: &Path) -> Option<Version> {
    let file = std::fs::File::open(path).ok()?;
    serde_json::from_reader(std::io::BufReader::new(file)).ok()
}

/// Whether the unit runs in its own directory. It does if it is a complete root module, with its
/// own backend block and nothing to generate, and Terragrunt has not initialised it in its cache.
pub fn runs_in_place(document: &Document, layout: &Layout) -> Result<bool> {
    let files = document.merged().top().0;
    let generates = files.iter().any(|file| file.has("generate") || file.has("remote_state"));
    let is_initialised = |dir: &Path| dir.join(".terraform/terraform.tfstate").exists();
    let is_cached = is_initialised(&layout.working_dir()) && !is_initialised(&layout.unit_dir);
    Ok(!layout.has_source
        && !generates
        && !is_cached
        && has_own_block(document.session, &layout.unit_dir))
}
