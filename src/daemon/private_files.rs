//! The daemon's own files that the unmerged code of a preview must not read.

use std::path::{Path, PathBuf};

use serde_yaml::Value;

use super::config_file::{Config, ConfigSource};
use crate::syntax::decode_lines;

/// `undrift.yaml`, and every file that it names in a key such as `tokenFile`.
pub fn list(source: &ConfigSource, config: &Config) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        source.file.iter().chain(&config.settings.webhook_secret_file).cloned().collect();
    let text =
        source.file.as_ref().and_then(|file| std::fs::read(file).and_then(decode_lines).ok());
    if let Some(document) = text.and_then(|text| crate::yaml::parse(&text).ok()) {
        add_named_files(&document, &config.base, &mut files);
    }
    files
}

fn add_named_files(value: &Value, base: &Path, files: &mut Vec<PathBuf>) {
    for item in value.as_sequence().into_iter().flatten() {
        add_named_files(item, base, files);
    }
    for (key, value) in value.as_mapping().into_iter().flatten() {
        let names_file = key.as_str().is_some_and(|key| key == "file" || key.ends_with("File"));
        match value.as_str() {
            Some(path) if names_file => files.push(base.join(path)),
            _ => add_named_files(value, base, files),
        }
    }
}
