//! The source keeps to the map in `docs/architecture.md`.

use std::fs::read_to_string;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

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
    let source = project.join("src");
    for entry in WalkDir::new(&source) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&source).unwrap().to_str().unwrap();
        let module = name.trim_start_matches("core/").split(['/', '.']).next().unwrap();
        if name.ends_with(".rs") && !["lib", "main", "fuzz"].contains(&module) {
            let text = read_to_string(&path).unwrap();
            for used in import.captures_iter(&text) {
                assert!(row_of(&used[1]) <= row_of(module), "{name} imports {}", &used[1]);
            }
            assert!(module == "syntax" || !text.contains(" hcl::"), "{name} imports hcl");
        }
    }
}
