//! Finds the files of a repository that a stack can reach, so that the stack needs no copy of the
//! other files, and no cycle when they change.
//!
//! A stack can leave its directory only by a path with `..`. So it reaches its own directory, every
//! such path in the files there, and so on from each of those paths. The files are searched and not
//! parsed, since the result must err towards too many files, even when a file is broken.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::file_names::is_module_file;
use crate::paths::shortest;
use crate::syntax::decode_lines;

/// The suffixes of files that may refer to other files.
const SEARCHED_SUFFIXES: [&str; 9] =
    [".tf", ".tofu", ".hcl", ".tfvars", ".json", ".yaml", ".yml", ".tftpl", ".tpl"];
/// A larger file is taken for data and not searched, unless it is part of a module.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;

type Pattern = LazyLock<Option<Regex>>;

/// A run of characters that a path may have, with any interpolations in it.
static WORD: Pattern = LazyLock::new(|| {
    Regex::new(r#"(?:\$\{(?:[^{}]|\{[^{}]*\})*\}|[^\s"'`,:=()\[\]{}<>|;&$]|\$\w*)+"#).ok()
});
static QUOTED: Pattern = LazyLock::new(|| Regex::new(r#""([^"\s$]+)""#).ok());
static COMMENT_LINE: Pattern = LazyLock::new(|| Regex::new(r"(?m)^\s*(?:#|//).*$").ok());
static OWN_DIRECTORY: Pattern = LazyLock::new(|| {
    Regex::new(r"^\$\{\s*(?:path\.(?:module|root|cwd)|get_terragrunt_dir\(\))\s*\}/").ok()
});
/// A program can find any file, and `dirname` climbs without a `..`.
static UNBOUNDED_ACCESS: Pattern = LazyLock::new(|| {
    Regex::new(r#"\blocal-exec\b|\blocal_command\b|data"?[\s:{]*"?external\b|\bdirname\s*\("#).ok()
});
static RUNS_HOOKS: Pattern =
    LazyLock::new(|| Regex::new(r"\b(?:run_cmd|before_hook|after_hook|error_hook)\b").ok());

/// How much of a repository a working directory gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CheckoutScope {
    #[default]
    Whole,
    /// The files that the root module can reach. The strings are values from the stack's spec that
    /// may be paths.
    Reachable(Vec<String>),
    /// Only the files that may hold configuration.
    Configuration,
}

/// The paths that a stack can reach, relative to the repository's top.
#[derive(Default)]
pub struct Reach {
    /// Each path includes everything below it, and need not exist.
    paths: BTreeSet<PathBuf>,
    /// Whether the stack may also reach paths that the search could not find.
    pub is_unbounded: bool,
    pub has_terragrunt: bool,
}

pub fn may_refer_to_files(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    SEARCHED_SUFFIXES.iter().any(|end| name.ends_with(end))
}

/// The keys of `files` that are `dir` or lie under `dir`.
pub fn below<'a, T>(
    files: &'a BTreeMap<PathBuf, T>,
    dir: &Path,
) -> impl Iterator<Item = &'a PathBuf> + use<'a, T> {
    let dir = dir.to_owned();
    files.range(dir.clone()..).map(|(path, _)| path).take_while(move |path| path.starts_with(&dir))
}

impl Reach {
    /// Searches from the root module `root`. `files` lists the checkout at `top`, and `hints` are
    /// strings that may hold paths relative to `root`.
    pub fn of(
        top: &Path,
        files: &BTreeMap<PathBuf, String>,
        root: &Path,
        hints: &[String],
    ) -> Self {
        let mut search = Search {
            top,
            files,
            root,
            reach: Self::default(),
            queue: Vec::new(),
            read: BTreeSet::new(),
        };
        search.add(root.to_owned());
        for hint in hints {
            search.add_parent_paths(hint, root);
        }
        while let Some(path) = search.queue.pop() {
            search.read_file(path);
        }
        search.reach
    }

    pub fn everything() -> Self {
        Self { paths: [PathBuf::new()].into(), is_unbounded: true, has_terragrunt: false }
    }

    pub fn includes(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.paths.contains(above))
    }

    /// Whether a change to `path` affects the stack. Git reports a changed submodule as one path,
    /// so a directory above a reachable path counts too.
    pub fn is_touched_by(&self, path: &Path) -> bool {
        let first_below = self.paths.range(path.to_owned()..).next();
        self.includes(path) || first_below.is_some_and(|paths| paths.starts_with(path))
    }

    pub fn files<'a>(
        &'a self,
        all: &'a BTreeMap<PathBuf, String>,
    ) -> impl Iterator<Item = &'a PathBuf> {
        self.paths.iter().flat_map(|paths| below(all, paths))
    }
}

struct Search<'a> {
    top: &'a Path,
    files: &'a BTreeMap<PathBuf, String>,
    root: &'a Path,
    reach: Reach,
    queue: Vec<&'a PathBuf>,
    read: BTreeSet<&'a PathBuf>,
}

fn may_match(pattern: &Pattern, text: &str) -> bool {
    pattern.as_ref().is_none_or(|pattern| pattern.is_match(text))
}

impl<'a> Search<'a> {
    fn add(&mut self, path: PathBuf) {
        if self.reach.includes(&path) {
            return;
        }
        // A directory above `path` may be a symlink, which is then needed too.
        let links = path.ancestors().skip(1).filter_map(|it| self.files.get_key_value(it));
        let links: Vec<_> = links.map(|(link, _)| link).collect();
        self.queue.extend(below(self.files, &path).chain(links.iter().copied()));
        self.reach.paths.extend(links.into_iter().cloned().chain([path]));
    }

    fn read_file(&mut self, path: &'a PathBuf) {
        if !self.read.insert(path) {
            return;
        }
        let dir = path.parent().unwrap_or(path);
        let file = self.top.join(path);
        if let Ok(target) = file.read_link() {
            self.add(shortest(&dir.join(target)));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_module = is_module_file(&name);
        let max_bytes = if is_module { crate::limits::FILE_BYTES } else { MAX_SEARCHED_BYTES };
        let is_searchable = |metadata: Metadata| metadata.is_file() && metadata.len() <= max_bytes;
        if !may_refer_to_files(path) || !file.metadata().is_ok_and(is_searchable) {
            return;
        }
        let Ok(text) = std::fs::read(file).and_then(decode_lines) else { return };
        let text =
            COMMENT_LINE.as_ref().map_or(text.as_str().into(), |it| it.replace_all(&text, ""));
        if name.starts_with("terragrunt.") {
            self.reach.has_terragrunt = true;
            self.add_files_above(dir);
        }
        if self.reach.has_terragrunt && name.ends_with(".hcl") && !name.starts_with('.') {
            self.reach.is_unbounded |= may_match(&RUNS_HOOKS, &text);
            self.add_terragrunt_paths(&text, dir);
        } else {
            self.reach.is_unbounded |= is_module && may_match(&UNBOUNDED_ACCESS, &text);
            self.add_parent_paths(&text, dir);
        }
    }

    /// Adds each path with `..` in `text`. A module's paths may be relative to its own directory or
    /// to the root module's.
    fn add_parent_paths(&mut self, text: &str, dir: &Path) {
        if !text.contains("..") {
            return;
        }
        for word in WORD.iter().flat_map(|pattern| pattern.find_iter(text)) {
            let whole = word.as_str().replace('\\', "/");
            let path =
                OWN_DIRECTORY.as_ref().map_or(whole.as_str().into(), |it| it.replace(&whole, ""));
            let before = &text[..word.start()];
            let after = &text[word.end()..];
            // A path may also be within an interpolation.
            for quoted in path.split('"').skip(1).step_by(2) {
                self.add_parent_paths(quoted, dir);
            }
            let path: String = path.split('"').step_by(2).collect();
            if !path.split('/').any(|part| part == "..") {
                continue;
            }
            let (known, rest) = split_at_unknown(&path);
            if path.starts_with('/') || rest.split('/').any(|part| part == "..") {
                self.reach.is_unbounded = true;
                continue;
            }
            let is_prefix = !rest.is_empty() || after.starts_with(' ');
            let is_call = before.trim_end_matches(['"', '=', ':', ' ']).ends_with("source")
                && self.is_module(&shortest(&dir.join(known)));
            self.add_from(dir, known, is_prefix);
            if !is_call && !whole.contains("path.module") {
                self.add_from(self.root, known, is_prefix);
            }
        }
    }

    /// Adds the paths in a Terragrunt file. Terragrunt's functions can return any directory above a
    /// unit, so each path is tried from each of those directories.
    fn add_terragrunt_paths(&mut self, text: &str, dir: &Path) {
        let words = WORD.iter().flat_map(|pattern| pattern.find_iter(text));
        let mut paths = Vec::new();
        for word in words.map(|word| word.as_str()) {
            let is_from_own = OWN_DIRECTORY.as_ref().is_some_and(|it| it.is_match(word));
            if word.starts_with("..") || is_from_own {
                let copied = word.split_once("//").map_or(word, |(copied, _)| copied);
                self.add_parent_paths(copied, dir);
            } else {
                // What follows the first interpolation, as in `${get_repo_root()}/modules//vpc`.
                paths.extend(word.strip_prefix("${").and_then(|it| Some(it.split_once("}/")?.1)));
            }
        }
        let quoted = QUOTED.iter().flat_map(|pattern| pattern.captures_iter(text));
        let quoted = quoted.filter_map(|found| Some(found.get(1)?.as_str()));
        paths.extend(quoted.filter(|it| it.contains('.') && !it.starts_with('.')));
        for path in paths {
            self.reach.is_unbounded |= path.starts_with('/');
            let copied = path.split_once("//").map_or(path, |(copied, _)| copied);
            let (known, rest) = split_at_unknown(copied);
            if known.is_empty() {
                continue;
            }
            let starts: BTreeSet<_> = dir.ancestors().chain(self.root.ancestors()).collect();
            for start in starts {
                let is_above = dir.starts_with(shortest(&start.join(known)));
                if rest.is_empty() || !is_above {
                    self.add_from(start, known, !rest.is_empty());
                }
            }
        }
    }

    /// Adds the files that `find_in_parent_folders` may find from `dir`.
    fn add_files_above(&mut self, dir: &Path) {
        for above in dir.ancestors().skip(1) {
            let direct = below(self.files, above).filter(|path| path.parent() == Some(above));
            for path in direct.filter(|path| may_refer_to_files(path)) {
                self.add(path.clone());
            }
        }
    }

    /// Adds `path`, relative to `start`. If `is_prefix`, adds every entry whose name starts with
    /// the last component of `path`.
    fn add_from(&mut self, start: &Path, path: &str, is_prefix: bool) {
        let (directory, last) = path.rsplit_once('/').unwrap_or(("", path));
        if !is_prefix || matches!(last, "" | "." | "..") {
            return self.add(shortest(&start.join(path)));
        }
        let directory = shortest(&start.join(directory));
        let names = below(self.files, &directory)
            .filter_map(|it| it.strip_prefix(&directory).ok()?.iter().next());
        let matching: BTreeSet<_> =
            names.filter(|name| name.to_string_lossy().starts_with(last)).collect();
        for name in matching {
            self.add(directory.join(name));
        }
    }

    fn is_module(&self, dir: &Path) -> bool {
        let mut direct = below(self.files, dir).filter(|path| path.parent() == Some(dir));
        direct.any(|path| is_module_file(&path.file_name().unwrap_or_default().to_string_lossy()))
    }
}

/// Splits `path` at its first interpolation, format verb or wildcard.
fn split_at_unknown(path: &str) -> (&str, &str) {
    path.split_at(path.find(['$', '%', '*', '?']).unwrap_or(path.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OTHERS: [&str; 9] = [
        "README.md",
        "envs/db/main.tf",
        "envs/env-a.yaml",
        "lambda/handler.py",
        "modules/net/examples/main.tf",
        "modules/net/main.tf",
        "modules/tags/main.tf",
        "my docs/a.txt",
        "root.hcl",
    ];

    /// Which of `OTHERS` the stack in `envs/app` reaches when its file `name` has `text`, or `all`.
    fn reached(name: &str, text: &str) -> String {
        let top = tempfile::tempdir().unwrap();
        let own = format!("envs/app/{name}");
        let mut files = BTreeMap::new();
        for path in OTHERS.into_iter().chain([&*own]) {
            let content = match path {
                "modules/net/main.tf" => r#"module "tags" { source = "../tags" }"#,
                "modules/net/examples/main.tf" => r#"module "net" { source = "../" }"#,
                _ if path == own => text,
                _ => "",
            };
            std::fs::create_dir_all(top.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(top.path().join(path), content).unwrap();
            files.insert(PathBuf::from(path), String::new());
        }
        let reach = Reach::of(top.path(), &files, "envs/app".as_ref(), &[]);
        let others: Vec<_> = OTHERS.into_iter().filter(|it| reach.includes(it.as_ref())).collect();
        if reach.is_unbounded || others == OTHERS { "all".into() } else { others.join(" ") }
    }

    #[test]
    fn a_stack_reaches_what_its_text_names_and_all_when_that_cannot_be_told() {
        let modules = "modules/net/examples/main.tf modules/net/main.tf modules/tags/main.tf";
        for (text, expected) in [
            (r#"a = "1..5" # and so on..."#, ""),
            ("# see ../db", ""),
            (r#"module "net" { source = "../../modules/net" }"#, modules),
            (r#"source_dir = "${path.module}/../../lambda""#, "lambda/handler.py"),
            (r#"a = "x${file("../../lambda/handler.py")}""#, "lambda/handler.py"),
            (r#"a = file("..\\..\\lambda\\handler.py")"#, "lambda/handler.py"),
            (r#"a = file("../env-${var.name}.yaml")"#, "envs/env-a.yaml"),
            (r#"a = fileset("../../my docs", "*")"#, "my docs/a.txt"),
            (r#"a = fileset(path.module, "../../lambda/*.py")"#, "lambda/handler.py"),
            (r#"top = "${path.root}/../..""#, "all"),
            (r#"a = file("${var.base}/../x")"#, "all"),
            (r#"a = format("%s/../x", path.module)"#, "all"),
            ("a = dirname(path.cwd)", "all"),
            (r#"provisioner "local-exec" {}"#, "all"),
            (r#"data "external" "x" {}"#, "all"),
        ] {
            assert_eq!(reached("main.tf", text), expected, "{text}");
        }
    }

    #[test]
    fn a_unit_reaches_the_files_above_it_and_what_its_paths_name_from_there() {
        let above = "envs/env-a.yaml root.hcl";
        for (text, expected) in [
            (r#"include { path = find_in_parent_folders("root.hcl") }"#, above),
            (r#"config_path = "../db""#, "envs/db/main.tf envs/env-a.yaml root.hcl"),
            (
                r#"source = "${get_repo_root()}/modules/tags""#,
                "envs/env-a.yaml modules/tags/main.tf root.hcl",
            ),
            (r#"source = "${get_repo_root()}//modules/tags""#, "all"),
            (r#"before_hook "x" {}"#, "all"),
        ] {
            assert_eq!(reached("terragrunt.hcl", text), expected, "{text}");
        }
    }
}
