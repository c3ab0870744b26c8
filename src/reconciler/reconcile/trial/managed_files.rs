//! Copies into a preview the files that the stack has created in its own working directory. Without
//! them, each `local_file` would read as gone.

use std::path::{Path, PathBuf};

use crate::address::Mode;
use crate::paths::shortest;
use crate::reconcile::loader::Baseline;
use crate::state::{Attributes, Object, State};

/// The attributes in which resources that create files store their paths.
#[derive(serde::Deserialize)]
struct FileAttributes {
    path: Option<PathBuf>,
    filename: Option<PathBuf>,
}

/// Errors are ignored: a file that cannot be copied shows as drift, which the preview lists
/// separately.
pub fn copy(state: &State, baseline: &Baseline, trial_top: &Path) {
    let (Some(root), Ok(own_top)) = (&baseline.provider_root, baseline.top.canonicalize()) else {
        return;
    };
    let managed = state.objects().filter(|(at, ..)| at.instance.resource.mode == Mode::Managed);
    for path in managed.filter_map(|(.., object)| relative_path(object)) {
        let original = shortest(&root.join(path));
        let Ok(below) = original.strip_prefix(shortest(&baseline.top)) else { continue };
        let copy = trial_top.join(below);
        let is_own_file = original.canonicalize().is_ok_and(|real| real.starts_with(&own_top));
        let has_link = copy.ancestors().take(below.iter().count()).any(Path::is_symlink);
        if is_own_file && original.is_file() && !has_link && !copy.exists() {
            let _ = copy.parent().map(std::fs::create_dir_all);
            let _ = std::fs::copy(&original, &copy);
        }
    }
}

fn relative_path(object: &Object) -> Option<PathBuf> {
    let Attributes::Json(raw) = &object.attributes else { return None };
    let attributes: FileAttributes = serde_json::from_str(raw.get()).ok()?;
    attributes.filename.or(attributes.path).filter(|path| path.is_relative())
}
