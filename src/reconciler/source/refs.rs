//! Checks the name of a branch, tag or commit, and finds the refs that the name may mean.

use super::repository::DEFAULT_REF;

pub fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn is_ref_name(name: &str) -> bool {
    let special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    !name.is_empty()
        && !name.starts_with(['-', '+'])
        && !name.contains(special)
        && !name.contains("..")
}

/// The refs in the clone that a name may mean, best first.
pub fn candidates(reference: Option<&str>) -> Vec<String> {
    let branch = |name: &str| format!("refs/remotes/origin/{name}");
    match reference {
        None | Some("HEAD") => vec![DEFAULT_REF.into(), branch("main"), branch("master")],
        // Nobody may move a pinned stack by naming a branch after its commit.
        Some(name) if name.len() >= 40 && is_hexadecimal(name) => Vec::new(),
        Some(name) if name.starts_with("refs/tags/") => vec![name.into()],
        Some(name) => match name.strip_prefix("refs/heads/") {
            Some(name) => vec![branch(name)],
            None => vec![branch(name), format!("refs/tags/{name}")],
        },
    }
}
