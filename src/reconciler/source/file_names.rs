//! Tells from a file's name whether the file matters to a stack.

use std::ffi::OsStr;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

/// Whether a file of this name is part of the module in its directory.
pub fn is_module_file(name: &str) -> bool {
    let plain = name.strip_suffix(".json").unwrap_or(name);
    !name.starts_with('.') && (plain.ends_with(".tf") || plain.ends_with(".tofu"))
}

pub fn is_configuration(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let plain = name.strip_suffix(".json").unwrap_or(&name);
    let module = is_module_file(&name);
    let variables = plain == "terraform.tfvars" || plain.ends_with(".auto.tfvars");
    module || variables && !name.starts_with(".#") || name == LOCK_FILE
}

/// Whether `name` is a state, a lock, or a temporary file of an editor or an atomic write.
pub fn is_ignored(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.contains(".tfstate")
        // Vim creates this file to test whether a directory is writable.
        || name == "4913"
        || [".terraform", ".undrift", ".tmp", ".#", "#", ".."].iter().any(|it| name.starts_with(it))
        || ["~", ".swp", ".swo", ".swx", ".tmp"].iter().any(|it| name.ends_with(it))
}
