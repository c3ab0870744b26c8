//! The source keeps to the map in `docs/architecture.md`, and its modules have a direction.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::read_to_string;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use regex::Regex;
use walkdir::WalkDir;

/// The directories of `src` that are crates of their own.
const INNER_CRATES: [&str; 2] = ["core", "reconciler"];

/// The modules of `src/core/backend`. Each imports only from the groups before its own.
const BACKEND_GROUPS: [&[&str]; 7] = [
    &["contract", "file", "coalescer"],
    &["settings"],
    &["transport"],
    &["credentials"],
    &["kinds"],
    &["journal"],
    &["store", "keys", "objects", "sqs"],
];

#[test]
fn a_module_imports_only_from_those_above_it() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = read_to_string(project.join("docs/architecture.md")).unwrap();
    let cells = page.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    let rows: Vec<_> = cells.collect();
    let row_of = |module: &str| {
        let found = rows.iter().position(|row| row.contains(&format!("`{module}`")));
        found.unwrap_or_else(|| panic!("{module} is not on the map"))
    };
    let import = Regex::new(r"\bcrate::([a-z_]+)").unwrap();
    for (name, text) in source_files() {
        let module = name.split(['/', '.']).find(|part| !INNER_CRATES.contains(part)).unwrap();
        if !["lib", "main", "fuzz"].contains(&module) {
            for used in import.captures_iter(&text) {
                assert!(row_of(&used[1]) <= row_of(module), "{name} imports {}", &used[1]);
            }
            assert!(module == "syntax" || !text.contains(" hcl::"), "{name} imports hcl");
        }
    }
}

#[test]
fn sibling_modules_do_not_import_each_other_in_a_circle() {
    let mut found = Vec::new();
    for (directory, imports) in sibling_imports(&source_files()) {
        let describe = |circle| format!("src/{directory}: {circle}");
        found.extend(circles(&imports).into_iter().map(describe));
    }
    assert!(found.is_empty(), "these imports form circles:\n{}", found.join("\n"));
}

#[test]
fn the_backend_goes_from_its_contract_to_its_users() {
    let group_of = |module: &str| {
        let found = BACKEND_GROUPS.iter().position(|group| group.contains(&module));
        found.unwrap_or_else(|| panic!("backend::{module} is in no group"))
    };
    let imports = sibling_imports(&source_files());
    for (from, to) in &imports["core/backend"] {
        assert!(group_of(to) < group_of(from), "backend::{from} imports backend::{to}");
    }
    assert_eq!(imports.get("core/backend/kinds"), None, "one backend imports another");
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let circles_with = |second: &str| {
        let files = [
            ("top/mod.rs", "mod a; mod b; pub use a::{inner::Inner as Renamed}; struct Parent;"),
            ("top/a/mod.rs", "pub mod inner;"),
            ("top/a/inner.rs", "use super::super::{Parent, b::{self, B}};"),
            ("top/b.rs", second),
        ];
        let files = files.map(|(name, text)| (name.to_owned(), text.to_owned()));
        circles(&sibling_imports(&files)["top"])
    };
    for circular in [
        "use super::a::inner::Inner;",
        "use crate::top::{Parent, a};",
        "use super::Renamed;",
        "fn f() { crate::top::a::f() }",
    ] {
        assert_eq!(circles_with(circular), ["a -> b, b -> a"], "{circular}");
    }
    for harmless in [
        "use super::Parent;",
        "/// See [`super::a`].\nconst TEXT: &str = \"super::a\";",
        "#[cfg(test)]\nmod tests {\n    use crate::top::a;\n}",
    ] {
        assert!(circles_with(harmless).is_empty(), "{harmless}");
    }
}

/// The path below `src/` and the text of each Rust file.
fn source_files() -> Vec<(String, String)> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for entry in WalkDir::new(&source) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&source).unwrap().to_str().unwrap();
        if name.ends_with(".rs") {
            files.push((name.to_owned(), read_to_string(&path).unwrap()));
        }
    }
    files
}

/// The segments of a module's or an item's path. Those in an inner crate start with its directory.
type ItemPath = Vec<String>;

/// The names of modules of one directory, as pairs in which the first imports the second.
type Imports = BTreeSet<(String, String)>;

#[derive(Default)]
struct Module {
    /// Every path that the module's code names, by `use` or in place.
    paths: Vec<ItemPath>,
    /// What each name that `use` brings in stands for.
    aliases: BTreeMap<String, ItemPath>,
}

/// The imports among the modules of each directory. An import by or from a file deeper down counts
/// for the subdirectory that holds the file. An item that a parent only re-exports counts for the
/// module that defines it, and an item that the parent defines counts for no sibling.
fn sibling_imports(files: &[(String, String)]) -> BTreeMap<String, Imports> {
    let modules = parse_modules(files);
    let mut imports = BTreeMap::<String, Imports>::new();
    for (importer, module) in &modules {
        for path in &module.paths {
            let imported = defining_module(&modules, path);
            let shared = importer.iter().zip(&imported).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (importer.get(shared), imported.get(shared)) {
                let directory = importer[..shared].join("/");
                imports.entry(directory).or_default().insert((from.clone(), to.clone()));
            }
        }
    }
    imports
}

/// Describes each group of modules that can all reach each other, by the imports within it.
fn circles(imports: &Imports) -> Vec<String> {
    let edges = imports.iter().map(|(from, to)| (from.as_str(), to.as_str()));
    let graph = DiGraphMap::<&str, ()>::from_edges(edges.clone());
    let mut circles = Vec::new();
    for group in tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1) {
        let within = edges.clone().filter(|(from, to)| group.contains(from) && group.contains(to));
        let arrows: Vec<_> = within.map(|(from, to)| format!("{from} -> {to}")).collect();
        circles.push(arrows.join(", "));
    }
    circles
}

/// Follows re-exports to the module that defines the item at `path`.
fn defining_module(modules: &BTreeMap<ItemPath, Module>, path: &[String]) -> ItemPath {
    let is_module = |length: &usize| modules.contains_key(&path[..*length]);
    let length = (0..=path.len()).rev().find(is_module).unwrap_or(0);
    let (module, item) = path.split_at(length);
    match item.first().and_then(|name| modules.get(module)?.aliases.get(name)) {
        Some(original) if original != path => defining_module(modules, original),
        _ => module.to_vec(),
    }
}

/// Leaves out tests, which may import anything, and the text of comments and literals.
fn parse_modules(files: &[(String, String)]) -> BTreeMap<ItemPath, Module> {
    let not_code = Regex::new(concat!(
        r"(?s)#\[cfg\(test\)\]\nmod \w+ \{.*?\n\}|//[^\n]*",
        r##"|\bb?r#".*?"#|\br"[^"]*"|"(\\.|[^"\\])*"|'(\\.|[^'\\])'"##,
    ))
    .unwrap();
    let use_or_path = Regex::new(r"\buse ([^;]+);|\b((?:crate|super)(?:::\w+)+)").unwrap();
    let mut modules = BTreeMap::<ItemPath, Module>::new();
    for (name, text) in files {
        let mut location: ItemPath =
            name.trim_end_matches(".rs").split('/').map(Into::into).collect();
        location.pop_if(|file| ["mod", "lib", "main"].contains(&file.as_str()));
        if location.iter().any(|segment| segment == "tests") {
            continue;
        }
        let module = modules.entry(location.clone()).or_default();
        for found in use_or_path.captures_iter(&not_code.replace_all(text, "")) {
            let is_use = found.get(1).is_some();
            for leaf in flatten_use_tree(&found[if is_use { 1 } else { 2 }]) {
                let (written, alias) = leaf.split_once(" as ").unzip();
                let path = absolute_path(&location, written.unwrap_or(&leaf));
                if is_use && let Some(name) = alias.or(path.last().map(String::as_str)) {
                    module.aliases.insert(name.to_owned(), path.clone());
                }
                module.paths.push(path);
            }
        }
    }
    modules
}

/// Turns `a::{b, c::{d, e}}` into `a::b`, `a::c::d` and `a::c::e`.
fn flatten_use_tree(tree: &str) -> Vec<String> {
    let mut prefixes = Vec::new();
    let mut leaves = Vec::new();
    for piece in tree.split_inclusive(['{', ',', '}']) {
        let text = piece.trim_end_matches(['{', ',', '}']).trim();
        if piece.ends_with('{') {
            prefixes.push(text);
        } else if !text.is_empty() {
            leaves.push(prefixes.concat() + text);
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    leaves
}

/// A path into another crate comes out as an item of the importing module, and so counts for
/// nothing.
fn absolute_path(module: &[String], written: &str) -> ItemPath {
    let is_in_inner_crate = module.first().is_some_and(|it| INNER_CRATES.contains(&it.as_str()));
    let crate_depth = usize::from(is_in_inner_crate);
    let mut path = module.to_vec();
    for segment in written.split("::") {
        match segment {
            "crate" => path.truncate(crate_depth),
            "super" => _ = path.pop(),
            "self" => {}
            name => path.push(name.to_owned()),
        }
    }
    path
}
