//! The built-in functions, one table to a file.

mod cidr;
mod conversion;
mod crypto;
mod encoding;
mod files;
mod float;
mod format;
mod lists;
mod maps;
mod numeric;
mod pattern;
mod search;
mod sensitivity;
mod sets;
#[cfg(test)]
mod signatures;
pub mod spec;
mod text;
mod time;
mod yaml;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use spec::Function;

static FUNCTIONS: LazyLock<BTreeMap<&str, Function>> = LazyLock::new(|| {
    let tables = [
        cidr::functions(),
        conversion::functions(),
        crypto::functions(),
        encoding::functions(),
        files::functions(),
        format::functions(),
        lists::functions(),
        maps::functions(),
        numeric::functions(),
        pattern::functions(),
        search::functions(),
        sensitivity::functions(),
        sets::functions(),
        text::functions(),
        time::functions(),
        yaml::functions(),
    ];
    tables.into_iter().flatten().map(|function| (function.name, function)).collect()
});

pub fn find(name: &str) -> Option<&'static Function> {
    FUNCTIONS.get(name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.keys().copied()
}
