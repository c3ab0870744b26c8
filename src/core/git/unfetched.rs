//! Recognises what stands in the place of something that git has not fetched.
//!
//! Git LFS leaves a short text, the pointer, in place of a file. In place of a submodule git leaves
//! an empty directory, which would read as "delete everything". So a working directory gets a link
//! to itself there: no program can pass through it, and its target carries the reason.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

const POINTER_STARTS: [&str; 2] =
    ["version https://git-lfs.github.com/spec/v1", "version https://hawser.github.com/spec/v1"];
/// From the shortest text that can be a pointer, to the most that its specification allows.
const POINTER_BYTES: std::ops::Range<u64> = 120..1024;
const PLACEHOLDER_MARK: &str = "/unfetched submodule: ";
/// Of the reason in a placeholder, since a link's target is bounded.
const REASON_CHARACTERS: usize = 600;
/// As many as the kernel follows.
const LINKS: usize = 40;

/// The target of the link that stands for the submodule at `path`.
pub fn placeholder(path: &Path, reason: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let reason: String = reason.chars().filter(|c| *c != '\0').take(REASON_CHARACTERS).collect();
    format!("{name}{PLACEHOLDER_MARK}{reason}").into()
}

/// Whether `path` itself is the link that stands for a submodule.
pub fn is_placeholder(path: &Path) -> bool {
    path.read_link().is_ok_and(|target| target.to_string_lossy().contains(PLACEHOLDER_MARK))
}

pub fn is_pointer(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| holds_pointer(path, &metadata))
}

fn holds_pointer(path: &Path, metadata: &Metadata) -> bool {
    if !metadata.is_file() || !POINTER_BYTES.contains(&metadata.len()) {
        return false;
    }
    let text = File::open(path).and_then(|file| std::io::read_to_string(file.take(metadata.len())));
    text.is_ok_and(|text| {
        let has_line = |start| text.lines().any(|line| line.starts_with(start));
        text.lines().next().is_some_and(|first| POINTER_STARTS.contains(&first))
            && has_line("oid sha256:")
            && has_line("size ")
    })
}

/// Refuses a path that leads into a submodule which is not there. Gives what is at the path.
pub fn check_path(path: &Path) -> Result<Option<Metadata>, String> {
    match fs::metadata(path) {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
            submodule_on_the_way(path).map_or(Ok(None), Err)
        }
        found => Ok(found.ok()),
    }
}

/// Refuses a pointer too. `name` is what the message calls the file.
pub fn check_file(path: &Path, name: &str) -> Result<Option<Metadata>, String> {
    match check_path(path)? {
        Some(metadata) if holds_pointer(path, &metadata) => Err(format!(
            "{name} is under Git LFS, and only its pointer is here; install git-lfs where undrift \
             runs, and see that `git lfs pull` can get the file"
        )),
        found => Ok(found),
    }
}

/// Refuses a directory with either anywhere in it. `includes` is asked about each entry, as a path
/// relative to `dir`.
pub fn check_directory(
    dir: &Path,
    name: &str,
    includes: impl Fn(&Path) -> bool,
) -> Result<(), String> {
    let relative = |path: &Path| path.strip_prefix(dir).unwrap_or(path).to_owned();
    let entries = WalkDir::new(dir).follow_links(true).min_depth(1).into_iter();
    let entries = entries.filter_entry(|entry| {
        ![".git", ".terraform"].iter().any(|name| entry.file_name() == *name)
            && includes(&relative(entry.path()))
    });
    for entry in entries {
        let path = match &entry {
            Ok(entry) => entry.path(),
            Err(error) => match error.path() {
                Some(path) if includes(&relative(path)) => path,
                _ => continue,
            },
        };
        check_file(path, &Path::new(name).join(relative(path)).to_string_lossy())?;
    }
    Ok(())
}

/// Follows the links of a path that has no end, to the placeholder among them.
fn submodule_on_the_way(path: &Path) -> Option<String> {
    let mut path = path.to_owned();
    for _ in 0..LINKS {
        let link = path.ancestors().find(|step| step.symlink_metadata().is_ok())?;
        let target = link.read_link().ok()?;
        if let Some((name, reason)) = target.to_string_lossy().split_once(PLACEHOLDER_MARK) {
            return Some(format!("the submodule {name:?} could not be fetched: {reason}"));
        }
        path = link.parent()?.join(target);
    }
    None
}
