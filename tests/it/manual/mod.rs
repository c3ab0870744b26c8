//! The manual against itself and against the product.

mod concepts;
mod examples;
mod getting_started;
mod links;
mod references;
mod yaml;

use regex::Regex;

use crate::support::shipped;

/// The first group of each match, in order.
fn all(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The text of each fenced block in this language.
fn blocks(language: &str, page: &str) -> Vec<String> {
    all(&format!(r"(?s)```{language}\n(.*?)```"), page)
}

/// Every Markdown file of the repository.
fn pages() -> Vec<std::path::PathBuf> {
    let found = ["README.md", "docs", "config", "tests", "benches", "charts"].map(shipped);
    let found = found.into_iter().flat_map(walkdir::WalkDir::new).flatten();
    let paths = found.map(|entry| entry.path().to_owned());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}
