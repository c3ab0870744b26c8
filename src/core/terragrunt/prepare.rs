//! Prepares a [`Unit`]: evaluates its files, fills its working directory and runs its early hooks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::runtime::Handle;

use super::arguments::ExtraArguments;
use super::backend::{self, RemoteState};
use super::context::{Document, Mocks, Session};
use super::copy::{Content, Filter, Tree, is_module_file, replace};
use super::effects::Effects;
use super::exclusion::Exclusion;
use super::generate::GeneratedFile;
use super::hooks::{Hook, STAGES};
use super::inputs::{null_inputs, pass_inputs};
use super::request::{Purpose, Request};
use super::source::{Layout, Package};
use super::unit::Unit;
use super::{
    Result, UnitError, absolute, aws_role, file_error, if_known, resolver, schema, stacks,
};
use crate::config::{Overlay, RemoteBackend};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::disk::if_present;
use crate::value::{Entries, Value};

/// Marks a working directory whose early hooks have succeeded since its files last changed.
const READY_FILE: &str = ".undrift-ready";
/// Terragrunt copies the source again if this file is missing.
const SOURCE_VERSION_FILE: &str = ".terragrunt-source-version";
/// Terragrunt runs `init` if this file is present.
const INIT_REQUIRED_FILE: &str = ".terragrunt-init-required";

pub struct Preparation {
    /// The prepared unit. `None` if the directory turns out not to be a unit.
    pub unit: Result<Option<Unit>>,
    /// The files that were read or looked for, even if the preparation failed.
    pub files: BTreeSet<PathBuf>,
}

/// The settings that may use the outputs of dependencies.
struct Evaluated {
    inputs: Entries,
    generated: Vec<GeneratedFile>,
    extra: ExtraArguments,
    hooks: Vec<Hook>,
}

/// Runs `work` in a new session on a thread that may block. Also returns the files that it read.
pub(super) async fn in_session<T: Send + 'static>(
    request: Arc<Request>,
    work: impl FnOnce(&Session, &Effects) -> Result<T> + Send + 'static,
) -> (Result<T>, BTreeSet<PathBuf>) {
    let runtime = Handle::current();
    let run = move || {
        let effects = Effects::new(&request, runtime);
        let mut session = Session::new(
            &request.dir,
            &request.top,
            &request.install.env,
            request.confined,
            resolver::evaluate,
        );
        session.command = &request.command;
        session.effects = Some(&effects);
        (work(&session, &effects), session.files())
    };
    let stopped =
        |_| (Err(Diagnostic::error("the unit's evaluation stopped").into()), BTreeSet::new());
    tokio::task::spawn_blocking(run).await.unwrap_or_else(stopped)
}

/// Generates every unit of the stack in the request's directory, and returns their directories.
pub async fn generate_stack(request: Request) -> Result<Vec<PathBuf>> {
    let generate = |session: &Session, effects: &Effects| {
        let units = stacks::units(session, &effects.request.dir)?;
        let generated = session.generated.borrow().clone();
        generated.iter().try_for_each(|generated| stacks::generate(session, generated))?;
        Ok(units.into_iter().map(|(unit, _)| unit.dir).collect())
    };
    in_session(Arc::new(request), generate).await.0
}

impl Unit {
    /// Prepares the unit in the request's directory. `is_excluded` says whether the caller will
    /// skip a unit with that exclusion, in which case nothing more is prepared.
    pub fn prepare(
        request: Request,
        is_excluded: fn(&Exclusion, &str) -> bool,
    ) -> BoxFuture<'static, Preparation> {
        Box::pin(async move {
            let request = Arc::new(request);
            let evaluate =
                move |session: &Session, effects: &Effects| prepare(session, effects, is_excluded);
            let (mut unit, files) = in_session(request.clone(), evaluate).await;
            if let Ok(Some(prepared)) = &unit
                && prepared.exclusion.is_none()
                && let Err(error) = prepared.run_early_hooks(&request).await
            {
                unit = Err(error.into());
            }
            if let Ok(Some(prepared)) = &mut unit {
                prepared.written.record_current();
            }
            let scrub = |error: Diagnostic| {
                let scrubbed = request.secrets.scrub_all(error.clone().into());
                scrubbed.into_iter().next().unwrap_or(error)
            };
            let unit = unit.map_err(|error| match error {
                UnitError::Invalid(error) => UnitError::Invalid(scrub(error)),
                UnitError::Unknown(error) => UnitError::Unknown(scrub(error)),
            });
            Preparation { unit, files }
        })
    }

    async fn run_early_hooks(&self, request: &Request) -> Result<(), Diagnostic> {
        let ready = self.root.join(READY_FILE);
        let is_ready = self.package_dir.is_none() || ready.exists();
        let is_due =
            |stage: &&str| *stage == "read-config" || !(is_ready || *stage == request.command);
        for stage in STAGES.into_iter().filter(is_due) {
            let mut errors = match stage {
                "read-config" => Diagnostics::new(),
                _ => self.run_hooks_before(stage, &request.stop).await,
            };
            errors.extend(self.run_hooks_after(stage, &errors, &request.stop).await);
            if let Some(error) = errors.into_iter().next() {
                return Err(error);
            }
        }
        if is_ready {
            return Ok(());
        }
        replace(&ready, 0o644, |_| Ok(())).map_err(|cause| file_error("write", &ready, cause))
    }
}

fn prepare(
    session: &Session,
    effects: &Effects,
    is_excluded: fn(&Exclusion, &str) -> bool,
) -> Result<Option<Unit>> {
    let Request { dir, command, .. } = effects.request;
    stacks::assume_generated(session, dir)?;
    let generated = session.generated.borrow().clone();
    if generated.is_empty() && !super::is_unit(dir) {
        return Ok(None);
    }
    generated.iter().try_for_each(|generated| stacks::generate(session, generated))?;
    let document = Document::unit(session, dir)?;
    let layout = Layout::of(&document)?;
    let mut unit = Unit::new(effects.request, layout);
    unit.template = generated.last().map(|generated| generated.template.clone());
    if let Some(exclusion) =
        Exclusion::of(&document)?.filter(|exclusion| is_excluded(exclusion, command))
    {
        unit.exclusion = Some(exclusion.span);
        return Ok(Some(unit));
    }

    let remote_state = RemoteState::of(&document)?;
    if let Some(RemoteState { settings, block }) = &remote_state {
        backend::require_known(session, settings, &block.span)?;
    }
    let backend_file =
        remote_state.as_ref().map(RemoteState::generated_file).transpose()?.flatten();
    let mut overlay = Overlay::default();
    if backend_file.is_none()
        && let Some(RemoteState { settings, block }) = remote_state
    {
        overlay.backend = Some(RemoteBackend { kind: settings.kind, span: block.span });
        overlay.backend_config = settings.values;
    }
    let dirs: Vec<_> = [dir.clone()].into_iter().chain(unit.layout.source.local_module()).collect();
    overlay
        .backend_config
        .extend(ExtraArguments::of(&document, "init")?.backend_config(session, &dirs)?);

    let Evaluated { inputs, mut generated, extra, hooks } =
        evaluate_with_outputs(&document, effects.request.purpose, &mut unit)?;
    generated.extend(backend_file);
    for hook in &hooks {
        effects.request.programs.permit(&hook.name()).map_err(|error| error.at(&hook.span))?;
    }
    unit.hooks = hooks;
    unit.flags = extra.flags;
    unit.warnings = warnings(&document)?;
    unit.protection = protection(&document)?;
    let terraform = document.merged().layers(&schema::TERRAFORM)?;
    unit.copies_lock_file = terraform.flag("copy_terraform_lock_file")? != Some(false);

    if !backend::runs_in_place(&document, &unit.layout)? {
        overlay.names = fill_working_directory(&document, effects, &generated, &mut unit)?;
    }
    unit.hooks_digest = unit.digest_hooks(session, &extra.env);
    let now = jiff::Timestamp::now();
    let expires = aws_role::assume_role(effects, &document, &mut unit.env)?;
    unit.renew_at = expires.and_then(|end| now.checked_add(end.duration_since(now) / 3).ok());
    for (name, text) in extra.env {
        unit.own_variables.insert(name.clone());
        unit.env.set(name, text);
    }
    overlay.sensitive = pass_inputs(&inputs, &mut unit.env);
    inputs.values().for_each(|value| effects.request.secrets.learn(value));
    unit.variables = null_inputs(session, &inputs, &unit.root);
    unit.variables.extend(extra.variables);
    unit.overlay = Arc::new(overlay);
    unit.states = effects.states.take();
    Ok(Some(unit))
}

/// Evaluates with the real outputs of dependencies. If some are missing and `purpose` allows it,
/// evaluates again with mocks.
fn evaluate_with_outputs(
    document: &Document,
    purpose: Purpose,
    unit: &mut Unit,
) -> Result<Evaluated> {
    let session = document.session;
    let missing = match evaluate(document, purpose) {
        Err(UnitError::Unknown(missing)) if purpose != Purpose::Change => missing,
        evaluated => return evaluated,
    };
    session.mocks.set(if purpose == Purpose::Preview {
        Mocks::AllowedForCommand
    } else {
        Mocks::All
    });
    session.configs.take();
    session.missing_output.take();
    unit.mocked = Some(missing);
    evaluate(&Document::unit(session, &document.dir)?, purpose)
}

fn evaluate(document: &Document, purpose: Purpose) -> Result<Evaluated> {
    let session = document.session;
    let merged = document.merged();
    // Terragrunt evaluates every local, and one that nothing uses may still run a program.
    for file in merged.top().0 {
        file.scope.locals(None)?;
    }
    let mut inputs = match purpose {
        Purpose::Inspect => if_known(merged.inputs())?.unwrap_or_default(),
        _ => merged.inputs()?,
    };
    if purpose == Purpose::Inspect {
        inputs.retain(|_, value| value.is_wholly_known());
    } else if !inputs.values().all(Value::is_wholly_known) {
        return Err(session.unknown(&document.own.body.span));
    }
    let mut commands = [STAGES.as_slice(), &[session.command]].concat();
    if session.effects.is_some_and(|effects| effects.request.also_plans) {
        commands.push("plan");
    }
    Ok(Evaluated {
        inputs,
        generated: merged.generates()?.iter().map(GeneratedFile::of).collect::<Result<_>>()?,
        extra: ExtraArguments::of(document, session.command)?,
        hooks: Hook::all(document, &commands)?,
    })
}

fn warnings(document: &Document) -> Result<Diagnostics> {
    let retries = document.merged().layers(&schema::ERRORS)?.labelled(&schema::RETRY)?;
    let warning = Diagnostic::warning("Terragrunt's \"retry\" is not supported, and has no effect");
    Ok(retries.iter().map(|block| warning.clone().at(&block.span)).collect())
}

fn protection(document: &Document) -> Result<Option<Span>> {
    let Some(setting) = document.merged().top().get("prevent_destroy")? else { return Ok(None) };
    Ok(setting.flag()?.then_some(setting.span))
}

/// Copies and generates the unit's files. Returns the name in messages of each configuration file,
/// by its path from the root.
fn fill_working_directory(
    document: &Document,
    effects: &Effects,
    generated: &[GeneratedFile],
    unit: &mut Unit,
) -> Result<BTreeMap<String, String>> {
    let session = document.session;
    let layout = unit.layout.clone();
    let source = &layout.source;
    let terraform = document.merged().layers(&schema::TERRAFORM)?;
    let mut filter = Filter::new(
        &terraform.patterns("include_in_copy")?,
        &terraform.patterns("exclude_from_copy")?,
    )?;
    filter.skipped.push(layout.download_dir.clone());
    filter.skipped.extend(effects.request.data_dir.clone());
    let mut tree = Tree::default();
    let (package, package_filter) = match &source.package {
        Package::Local(dir) => (dir.clone(), &filter),
        Package::Remote { .. } => (source.fetch(effects)?, &Filter::everything()),
    };
    let module = absolute(&package, &source.subdir);
    let found =
        session.open(&module).map_err(|cause| file_error("read", session.name(&module), cause));
    if !found.map_err(|error| error.at(&source.span))?.is_dir() {
        let name =
            source.local_module().map_or(source.subdir.clone(), |dir| session.name(&dir).into());
        return Err(file_error("find", name, "the source has no such directory")
            .at(&source.span)
            .into());
    }
    if layout.has_source {
        let added = tree.add_directory(session, &package, Path::new(""), package_filter);
        added.map_err(|error| error.at(&source.span))?;
    }
    tree.add_directory(session, &layout.unit_dir, &source.subdir, &filter)?;
    generated.iter().try_for_each(|file| file.add_to(&mut tree, &layout))?;
    if !tree.files.keys().any(|path| super::parent(path) == source.subdir && is_module_file(path)) {
        let error = Diagnostic::error("this unit has no .tf file, of its own or from a source");
        return Err(error.at(&source.span).into());
    }

    let package_dir = match &effects.request.spare_dir {
        Some(spare_dir) if !layout.working_dir().is_dir() => spare_dir.clone(),
        _ => layout.package_dir(),
    };
    unit.root = absolute(&package_dir, &source.subdir);
    if tree.write(session, &package_dir, true)? {
        mark_changed(&package_dir, &unit.root)
            .map_err(|cause| file_error("write in", &unit.root, cause))?;
    }
    unit.package_dir = Some(package_dir.clone());
    for (path, content) in &tree.files {
        unit.written.add(package_dir.join(path), matches!(content, Content::Generated { .. }));
    }

    let name = |content: &Content| match (content, &source.package) {
        (Content::Generated { name, .. }, _) => name.clone(),
        (Content::Copy(original), Package::Remote { .. }) if original.starts_with(&package) => {
            format!("{}//{}", source.package.display_url(), super::relative(&package, original))
        }
        (Content::Copy(original), _) => session.name(original),
    };
    let loaded = tree.files.iter().filter(|(path, _)| super::copy::is_loaded(path));
    let from_root = |path: &Path| super::relative(&unit.root, &package_dir.join(path));
    Ok(loaded.map(|(path, content)| (from_root(path), name(content))).collect())
}

/// Updates the marker files, so that both Terragrunt and undrift see that the directory has
/// changed.
fn mark_changed(package_dir: &Path, root: &Path) -> std::io::Result<()> {
    if_present(std::fs::remove_file(package_dir.join(SOURCE_VERSION_FILE)))?;
    if_present(std::fs::remove_file(root.join(READY_FILE)))?;
    replace(&root.join(INIT_REQUIRED_FILE), 0o644, |_| Ok(()))
}
