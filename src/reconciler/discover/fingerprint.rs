//! Facts taken from the text of a directory's files, which are available even if the files do not
//! parse.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use sha2::{Digest, Sha256};

use crate::eval::Host;
use crate::limits::FILE_BYTES;
use crate::source::is_module_file;
use crate::syntax::decode_lines;

type Pattern = LazyLock<Option<Regex>>;

static BACKEND: Pattern = LazyLock::new(|| {
    Regex::new(r#"(?m)(?:^|\{)\s*(?:backend\s+"?\w+"?|cloud|"backend"\s*:|"cloud"\s*:)\s*[{\[]"#)
        .ok()
});
static LOCAL_SOURCE: Pattern =
    LazyLock::new(|| Regex::new(r#"\bsource"?\s*[=:]\s*"(\.\.?/[^"$]*)""#).ok());
static DECLARATION: Pattern =
    LazyLock::new(|| Regex::new(r#"(?m)^\s*(?:resource|module)\s+([^{\n]+?)\s*\{"#).ok());
static COMMENT_LINE: Pattern = LazyLock::new(|| Regex::new(r"(?m)^\s*(?:#|//).*$").ok());
static VALUES: Pattern = LazyLock::new(|| Regex::new(r#"[^\w./"]values\."#).ok());
static LAYOUT_AND_PARENT_DIRS: Pattern = LazyLock::new(|| Regex::new(r"(?:\.\.?/)+|\s+").ok());

#[derive(Clone, Default)]
pub struct Fingerprint {
    /// A digest of the text, without whitespace and without the `../` that people edit after a
    /// move.
    pub content: String,
    /// A digest of the declared addresses, which copies of one template share.
    pub shape: String,
    pub declares_objects: bool,
    pub has_backend: bool,
    pub may_call_modules: bool,
    pub likely_sources: Vec<String>,
    /// Whether the text refers to Terragrunt's `values`.
    pub takes_values: bool,
}

fn captures<'t>(pattern: &Pattern, text: &'t str) -> Vec<&'t str> {
    let found = pattern.iter().flat_map(|pattern| pattern.captures_iter(text));
    found.filter_map(|it| Some(it.get(1)?.as_str())).collect()
}

fn remove_matches(pattern: &Pattern, text: &str) -> String {
    pattern.as_ref().map_or(text.into(), |it| it.replace_all(text, "")).into_owned()
}

pub fn digest(text: &str) -> String {
    format!("{:.32}", hex::encode(Sha256::digest(text)))
}

impl Fingerprint {
    /// Reads the files `names` in the host's root directory.
    pub fn of(host: &dyn Host, names: &BTreeSet<String>) -> Self {
        let mut found = Self::default();
        let mut content = String::new();
        let mut declared = BTreeSet::new();
        for name in names {
            let is_terragrunt = name.starts_with("terragrunt.");
            if !(is_module_file(name) || is_terragrunt || name.contains(".tfvars")) {
                continue;
            }
            let text = remove_matches(&COMMENT_LINE, &read(host, name).unwrap_or_default());
            content += &remove_matches(&LAYOUT_AND_PARENT_DIRS, &text);
            let sources = captures(&LOCAL_SOURCE, &text);
            if is_terragrunt {
                found.takes_values |= VALUES.iter().any(|pattern| pattern.is_match(&text));
                declared.extend(
                    sources.iter().map(|source| remove_matches(&LAYOUT_AND_PARENT_DIRS, source)),
                );
            } else if is_module_file(name) {
                found.has_backend |= BACKEND.iter().any(|pattern| pattern.is_match(&text));
                found.may_call_modules |= text.contains("module");
                declared.extend(captures(&DECLARATION, &text).into_iter().map(str::to_owned));
            }
            found.likely_sources.extend(sources.into_iter().map(str::to_owned));
        }
        found.content = digest(&content);
        found.shape = digest(&format!("{declared:?}"));
        found.declares_objects = !declared.is_empty();
        found
    }

    /// The fingerprint of one of several stacks that share these files. `part` tells the stacks
    /// apart.
    pub fn of_part(&self, part: &str) -> Self {
        let content = digest(&format!("{} {part}", self.content));
        let shape = digest(&format!("{} {part}", self.shape));
        Self { content, shape, ..self.clone() }
    }
}

fn read(host: &dyn Host, name: &str) -> Option<String> {
    let path = host.open(Path::new(name)).ok().filter(|path| path.is_file())?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(FILE_BYTES).read_to_end(&mut bytes).ok()?;
    decode_lines(bytes).ok()
}
