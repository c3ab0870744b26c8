//! What a preview's providers may read on a host: everything except the files that hold
//! credentials.
//!
//! Landlock rules can only allow access. So for each directory above a private file, its other
//! entries are listed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::environment::Environment;
use crate::provider;
use crate::reconcile::loader::own_environment;
use crate::reconcile::{Data, Definition, Shared};
use crate::sync::lock;

/// Directories that are treated as private. A confined process is separately given the parts of
/// them that any program needs.
const SYSTEM: [&str; 5] = ["/dev", "/etc", "/proc", "/run", "/sys"];

pub fn all_but_private(shared: &Shared, preview_env: &Data) -> Vec<PathBuf> {
    let options = &shared.options;
    let mut private = lock(&shared.previews.private_files).clone();
    private.extend(files_named_by(options.env.iter().map(|(_, value)| value)));
    private.extend(hidden_in_home(&options.env));
    for entry in shared.entries() {
        private.extend(of_stack(&entry.definition()));
        let store = lock(&entry.store).clone();
        if let Some(state) = store.as_ref().and_then(|it| it.identity().strip_prefix("local:")) {
            private.extend([state.into(), format!("{state}.backup").into()]);
        }
    }
    let always_open = provider::Confinement::default();
    private.retain(|path| !always_open.exposes(path));
    private.extend(SYSTEM.map(PathBuf::from));
    private.push(options.data_dir.clone());
    let private = private.iter().filter_map(|path| path.canonicalize().ok()).collect();

    let mut readable = all_but(Path::new("/"), &private);
    readable.extend(files_named_by(preview_env.values().map(String::as_str)));
    readable.extend(files_named_by(options.env.get("SSL_CERT_FILE").into_iter()));
    readable
}

fn of_stack(stack: &Definition) -> Vec<PathBuf> {
    let spec = &stack.spec;
    let mut paths: Vec<_> = spec.env_from.iter().map(|from| from.file.clone()).collect();
    paths.push(spec.source.path.clone());
    paths.extend(spec.var_files.iter().filter(|file| file.is_absolute()).cloned().map(Some));
    paths.extend(spec.outputs_to.iter().map(|to| to.file.clone()));
    if let Some(git) = &spec.source.git {
        paths.extend([git.token_file.clone(), git.ssh_key_file.clone()]);
    }
    if let Some(forge) = spec.source.forge() {
        paths.push(forge.token_file.clone());
        paths.extend(forge.app.iter().map(|app| app.private_key_file.clone()));
    }
    paths.extend(spec.source.oci.iter().map(|oci| oci.credentials_file.clone()));
    let mut paths: Vec<_> = paths.iter().flatten().map(|path| stack.base.join(path)).collect();
    let env = own_environment(stack).unwrap_or_default();
    let backend_settings = spec.backend_config.values().filter_map(|value| value.as_str());
    paths.extend(files_named_by(env.values().map(String::as_str).chain(backend_settings)));
    paths
}

/// The values that are paths of files, alone or in a list such as `KUBECONFIG`.
fn files_named_by<'a>(values: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
    let paths = values.flat_map(|value| value.split(':')).map(PathBuf::from);
    paths.filter(|path| path.is_absolute() && path.is_file()).collect()
}

/// The hidden entries of the home directory, such as `.aws` and `.ssh`, except those that contain a
/// directory of the `PATH`.
fn hidden_in_home(env: &Environment) -> Vec<PathBuf> {
    let entries = env.get("HOME").and_then(|home| std::fs::read_dir(home).ok());
    let hidden = entries.into_iter().flatten().flatten();
    let hidden = hidden.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."));
    let program_dirs = || env.get("PATH").unwrap_or_default().split(':').map(Path::new);
    let has_programs = |path: &PathBuf| program_dirs().any(|dir| dir.starts_with(path));
    hidden.map(|entry| entry.path()).filter(|path| !has_programs(path)).collect()
}

/// The fewest paths that cover everything in `dir` except `private`. Symbolic links are left out,
/// because access depends on their targets.
fn all_but(dir: &Path, private: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let mut readable = Vec::new();
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        let path = entry.path();
        if private.contains(&path) || entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        if private.range(path.clone()..).next().is_some_and(|first| first.starts_with(&path)) {
            readable.extend(all_but(&path, private));
        } else {
            readable.push(path);
        }
    }
    readable
}
