//! Which files of a repository a stack can get at, so that it needs no copy of the others, and
//! no cycle when they change.
//!
//! A stack leaves its directory only by a path that climbs. So it reaches its own directory, every
//! path with `..` in the text there, and so on from each of those. The text is not parsed, since
//! the result must err towards too much, also for files that are broken.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::is_module_file;
use crate::paths::shortest;
use crate::syntax::decode_lines;

/// Of the files that may name others, by how their names end.
const TEXT_FILES: [&str; 9] =
    [".tf", ".tofu", ".hcl", ".tfvars", ".json", ".yaml", ".yml", ".tftpl", ".tpl"];
/// A larger file is data, unless it is part of a module.
const DATA_BYTES: u64 = 1 << 20;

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
static MAY_GO_ANYWHERE: Pattern = LazyLock::new(|| {
    Regex::new(r#"\blocal-exec\b|\blocal_command\b|data"?[\s:{]*"?external\b|\bdirname\s*\("#).ok()
});
static RUNS_HOOKS: Pattern =
    LazyLock::new(|| Regex::new(r"\b(?:run_cmd|before_hook|after_hook|error_hook)\b").ok());

/// How much of a repository a working directory gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Whole,
    /// What the root module can reach, with these texts of the stack's that may be paths.
    Reachable(Vec<String>),
    /// Only the files that may hold configuration.
    Configuration,
}

/// Paths are relative to the repository's top.
#[derive(Default)]
pub struct Reach {
    /// Each stands for all that is below it too, and need not exist.
    named: BTreeSet<PathBuf>,
    /// Whether it may get at more than it names.
    pub is_unbounded: bool,
    pub has_terragrunt: bool,
}

pub fn may_name_files(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    TEXT_FILES.iter().any(|end| name.ends_with(end))
}

/// The keys of `files` that are `dir`, or are in it.
pub fn below<'a, T>(
    files: &'a BTreeMap<PathBuf, T>,
    dir: &Path,
) -> impl Iterator<Item = &'a PathBuf> + use<'a, T> {
    let dir = dir.to_owned();
    files.range(dir.clone()..).map(|(path, _)| path).take_while(move |path| path.starts_with(&dir))
}

impl Reach {
    /// `files` are those in `top`. `hints` are texts whose paths start from `root`.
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
            waiting: Vec::new(),
            read: BTreeSet::new(),
        };
        search.add(root.to_owned());
        for hint in hints {
            search.follow_climbs(hint, root);
        }
        while let Some(path) = search.waiting.pop() {
            search.read_file(path);
        }
        search.reach
    }

    pub fn everything() -> Self {
        Self { named: [PathBuf::new()].into(), is_unbounded: true, has_terragrunt: false }
    }

    pub fn names(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.named.contains(above))
    }

    /// Whether a change of `path` concerns it. A submodule changes as one path.
    pub fn is_touched_by(&self, path: &Path) -> bool {
        let first_below = self.named.range(path.to_owned()..).next();
        self.names(path) || first_below.is_some_and(|named| named.starts_with(path))
    }

    pub fn files<'a>(
        &'a self,
        all: &'a BTreeMap<PathBuf, String>,
    ) -> impl Iterator<Item = &'a PathBuf> {
        self.named.iter().flat_map(|named| below(all, named))
    }
}

struct Search<'a> {
    top: &'a Path,
    files: &'a BTreeMap<PathBuf, String>,
    root: &'a Path,
    reach: Reach,
    waiting: Vec<&'a PathBuf>,
    read: BTreeSet<&'a PathBuf>,
}

fn is_found(pattern: &Pattern, text: &str) -> bool {
    pattern.as_ref().is_none_or(|pattern| pattern.is_match(text))
}

impl<'a> Search<'a> {
    fn add(&mut self, path: PathBuf) {
        if self.reach.names(&path) {
            return;
        }
        // The way there may lead through a link.
        let links = path.ancestors().skip(1).filter_map(|it| self.files.get_key_value(it));
        let links: Vec<_> = links.map(|(link, _)| link).collect();
        self.waiting.extend(below(self.files, &path).chain(links.iter().copied()));
        self.reach.named.extend(links.into_iter().cloned().chain([path]));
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
        let is_readable =
            |size| size <= if is_module { crate::limits::FILE_BYTES } else { DATA_BYTES };
        if !may_name_files(path)
            || !file.metadata().is_ok_and(|it| it.is_file() && is_readable(it.len()))
        {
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
            self.reach.is_unbounded |= is_found(&RUNS_HOOKS, &text);
            self.follow_terragrunt(&text, dir);
        } else {
            self.reach.is_unbounded |= is_module && is_found(&MAY_GO_ANYWHERE, &text);
            self.follow_climbs(&text, dir);
        }
    }

    /// A module's paths start from its own directory or from the root's.
    fn follow_climbs(&mut self, text: &str, dir: &Path) {
        if !text.contains("..") {
            return;
        }
        for word in WORD.iter().flat_map(|pattern| pattern.find_iter(text)) {
            let whole = word.as_str().replace('\\', "/");
            let path =
                OWN_DIRECTORY.as_ref().map_or(whole.as_str().into(), |it| it.replace(&whole, ""));
            let (before, after) = (&text[..word.start()], &text[word.end()..]);
            // A path may also be within an interpolation.
            for quoted in path.split('"').skip(1).step_by(2) {
                self.follow_climbs(quoted, dir);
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
            let is_open = !rest.is_empty() || after.starts_with(' ');
            let is_call = before.trim_end_matches(['"', '=', ':', ' ']).ends_with("source")
                && self.is_module(&shortest(&dir.join(known)));
            self.add_from(dir, known, is_open);
            if !is_call && !whole.contains("path.module") {
                self.add_from(self.root, known, is_open);
            }
        }
    }

    /// Terragrunt's functions lead to any directory above a unit, so a path may start from each.
    fn follow_terragrunt(&mut self, text: &str, dir: &Path) {
        let words = WORD.iter().flat_map(|pattern| pattern.find_iter(text));
        let mut paths = Vec::new();
        for word in words.map(|word| word.as_str()) {
            let is_from_own = OWN_DIRECTORY.as_ref().is_some_and(|it| it.is_match(word));
            if word.starts_with("..") || is_from_own {
                self.follow_climbs(word.split_once("//").map_or(word, |(copied, _)| copied), dir);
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
            let starts: BTreeSet<_> = dir.ancestors().chain(self.root.ancestors()).collect();
            for start in starts.into_iter().filter(|_| !known.is_empty()) {
                let is_above = dir.starts_with(shortest(&start.join(known)));
                if rest.is_empty() || !is_above {
                    self.add_from(start, known, !rest.is_empty());
                }
            }
        }
    }

    /// What `find_in_parent_folders` may find.
    fn add_files_above(&mut self, dir: &Path) {
        for above in dir.ancestors().skip(1) {
            let direct = below(self.files, above).filter(|path| path.parent() == Some(above));
            for path in direct.filter(|path| may_name_files(path)) {
                self.add(path.clone());
            }
        }
    }

    /// If `is_open`, the last name in `path` is only the start of one.
    fn add_from(&mut self, start: &Path, path: &str, is_open: bool) {
        let (directory, last) = path.rsplit_once('/').unwrap_or(("", path));
        if !is_open || matches!(last, "" | "." | "..") {
            return self.add(shortest(&start.join(path)));
        }
        let directory = shortest(&start.join(directory));
        let names = below(self.files, &directory)
            .filter_map(|it| it.strip_prefix(&directory).ok()?.iter().next());
        let fitting: BTreeSet<_> =
            names.filter(|name| name.to_string_lossy().starts_with(last)).collect();
        for name in fitting {
            self.add(directory.join(name));
        }
    }

    fn is_module(&self, dir: &Path) -> bool {
        let mut direct = below(self.files, dir).filter(|path| path.parent() == Some(dir));
        direct.any(|path| is_module_file(&path.file_name().unwrap_or_default().to_string_lossy()))
    }
}

/// At the first interpolation, format verb or wildcard.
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

    /// The other files that `envs/app` reaches when `name` there has this text, or `all`.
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
        let others: Vec<_> = OTHERS.into_iter().filter(|it| reach.names(it.as_ref())).collect();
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
