//! Parses `terraform.source`, and finds the directory in which Terragrunt keeps its copy.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha1::{Digest, Sha1};

use super::context::Document;
use super::effects::Effects;
use super::section::Setting;
use super::{CACHE_DIR, Result, absolute, schema};
use crate::diagnostic::{Diagnostic, Span};
use crate::environment::Environment;

/// The characters that Terragrunt escapes in a URL's path before hashing it to name a cache
/// directory.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');
const FORGES: [&str; 3] = ["github.com/", "gitlab.com/", "bitbucket.org/"];

#[derive(Clone)]
pub struct Source {
    pub package: Package,
    /// The module's directory in the package.
    pub subdir: PathBuf,
    pub span: Span,
}

#[derive(Clone)]
pub enum Package {
    Local(PathBuf),
    /// A remote package. `url` is the full form without the query, as in
    /// `git::ssh://git@example.com/modules.git`.
    Remote {
        url: String,
        query: String,
    },
}

impl Source {
    /// Parses a `source` setting. A relative path starts at `dir`.
    pub fn of(setting: &Setting, dir: &Path, env: &Environment) -> Result<Self> {
        Self::parse(&apply_source_map(&setting.text()?, env), dir, setting)
    }

    fn parse(text: &str, dir: &Path, setting: &Setting) -> Result<Self> {
        let (location, query) = text.split_once('?').unwrap_or((text, ""));
        let (location, subdir) = split_subdir(location);
        let (package, inner) = match expand_remote(location, dir) {
            Some((url, inner)) => (Package::Remote { url, query: query.to_owned() }, inner),
            None => (Package::Local(absolute(dir, location.trim_start_matches("file://"))), ""),
        };
        let subdir = crate::paths::clean(&format!("./{inner}/{subdir}"));
        if Path::new(&subdir).starts_with("..") {
            return Err(setting.error("has a subdirectory that lies outside its package").into());
        }
        let subdir = crate::paths::parts(&subdir).collect();
        Ok(Self { package, subdir, span: setting.span.clone() })
    }

    /// The directory of a remote source's whole package.
    pub fn fetch(&self, effects: &Effects) -> Result<PathBuf, Diagnostic> {
        let (address, version) = self.package.as_module_call(&effects.request.install.env);
        effects.fetch(&address, version.as_deref(), &self.span)
    }

    pub fn local_module(&self) -> Option<PathBuf> {
        match &self.package {
            Package::Local(dir) => Some(absolute(dir, &self.subdir)),
            Package::Remote { .. } => None,
        }
    }
}

impl Package {
    fn url(&self) -> String {
        match self {
            Self::Local(dir) => {
                format!("file://{}", utf8_percent_encode(&dir.to_string_lossy(), ESCAPED))
            }
            Self::Remote { url, .. } => url.clone(),
        }
    }

    /// The package's URL for messages, without credentials or a query.
    pub fn display_url(&self) -> String {
        crate::git::without_credentials(&self.url())
    }

    /// The `source` and `version` of a module call that would install this package.
    pub fn as_module_call(&self, env: &Environment) -> (String, Option<String>) {
        let (url, query) = match self {
            Self::Local(_) => return (self.url(), None),
            Self::Remote { url, query } => (url, query),
        };
        let Some(address) = url.strip_prefix("tfr://") else {
            return (if query.is_empty() { url.clone() } else { format!("{url}?{query}") }, None);
        };
        let version =
            url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "version");
        let has_host = !address.starts_with('/');
        let host = if has_host { None } else { env.get("TG_TF_DEFAULT_REGISTRY_HOST") };
        let address = format!("{}{address}", host.unwrap_or_default());
        (address.trim_matches('/').to_owned(), version.map(|(_, version)| version.into_owned()))
    }
}

fn split_subdir(location: &str) -> (&str, &str) {
    let start = location.find("://").map_or(0, |at| at + "://".len());
    let found = location.get(start..).and_then(|rest| rest.find("//"));
    found.map_or((location, ""), |at| location.split_at(start + at))
}

/// Expands a remote source to its full URL and the subdirectory that it names. Returns `None` for a
/// local source.
fn expand_remote<'a>(location: &'a str, dir: &Path) -> Option<(String, &'a str)> {
    let forced =
        location.split_once("::").filter(|(name, _)| name.chars().all(char::is_alphanumeric));
    let (getter, rest) = forced.map_or((None, location), |(name, rest)| (Some(name), rest));
    let bare = rest.strip_prefix("https://").or(rest.strip_prefix("http://"));
    let bare = if getter.is_none() { bare.unwrap_or(rest) } else { rest };
    if FORGES.iter().any(|forge| bare.starts_with(forge))
        && let [host, owner, name, inner @ ..] = bare.splitn(4, '/').collect::<Vec<_>>().as_slice()
    {
        let name = name.strip_suffix(".git").unwrap_or(name);
        let inner = inner.first().copied().unwrap_or_default();
        return Some((format!("git::https://{host}/{owner}/{name}.git"), inner));
    }
    if !rest.contains("://")
        && let Some((login, path)) = rest.split_once(':')
        && login.contains('@')
        && !login.contains('/')
    {
        return Some((format!("git::ssh://{login}/{}", path.trim_start_matches('/')), ""));
    }
    let host = rest.split('/').next().unwrap_or_default();
    let is_bucket = [".amazonaws.com", ".googleapis.com"].iter().any(|end| host.ends_with(end));
    match getter {
        None if is_bucket => Some((location.to_owned(), "")),
        Some(getter) if rest.starts_with(['/', '.']) => {
            Some((format!("{getter}::{}", Package::Local(absolute(dir, rest)).url()), ""))
        }
        None if !rest.contains("://") || rest.starts_with("file://") => None,
        _ => Some((location.to_owned(), "")),
    }
}

/// Applies `TG_SOURCE_MAP`, which replaces a package and drops its query.
fn apply_source_map(text: &str, env: &Environment) -> String {
    let (package, subdir) = split_subdir(text.split('?').next().unwrap_or_default());
    let pairs = env.get("TG_SOURCE_MAP").unwrap_or_default().split(',');
    let Some((_, new)) =
        pairs.filter_map(|pair| pair.split_once('=')).find(|(old, _)| *old == package)
    else {
        return text.to_owned();
    };
    let name = package
        .rsplit('/')
        .next()
        .and_then(|segment| segment.split('.').next())
        .unwrap_or_default();
    let subdir = if subdir.is_empty() { name } else { subdir.trim_start_matches('/') };
    let (new, query) = new.split_once('?').unwrap_or((new, ""));
    format!("{}//{subdir}?{query}", new.trim_end_matches('/'))
}

/// A unit's source, and the directories that Terragrunt runs it in.
#[derive(Clone)]
pub struct Layout {
    pub unit_dir: PathBuf,
    /// The unit's `terraform.source`, or its own directory if it sets none.
    pub source: Source,
    pub has_source: bool,
    pub download_dir: PathBuf,
}

impl Layout {
    pub fn of(document: &Document) -> Result<Self> {
        let session = document.session;
        let dir = &document.dir;
        let merged = document.merged();
        let setting = merged.layers(&schema::TERRAFORM)?.get("source")?;
        let setting = setting.filter(|setting| setting.value.as_str() != Some(""));
        // `TG_SOURCE` applies to the unit itself, and not to its dependencies.
        let replacement = if *dir == session.base { session.env.get("TG_SOURCE") } else { None };
        let source = match (&setting, replacement) {
            (Some(setting), Some(text)) => Source::parse(text, dir, setting)?,
            (Some(setting), None) => Source::of(setting, dir, &session.env)?,
            (None, _) => Source {
                package: Package::Local(dir.clone()),
                subdir: PathBuf::new(),
                span: document.own.body.span.clone(),
            },
        };
        let given = merged.top().get("download_dir")?.map(|setting| setting.text()).transpose()?;
        let given = session.env.get("TG_DOWNLOAD_DIR").or(given.as_deref());
        let download_dir = absolute(dir, given.filter(|dir| !dir.is_empty()).unwrap_or(CACHE_DIR));
        Ok(Self { unit_dir: dir.clone(), source, has_source: setting.is_some(), download_dir })
    }

    /// Where the whole package is copied to.
    pub fn package_dir(&self) -> PathBuf {
        let name = |text: &str| BASE64_URL_SAFE_NO_PAD.encode(Sha1::digest(text));
        let unit = name(&self.unit_dir.to_string_lossy());
        self.download_dir.join(unit).join(name(&self.source.package.url()))
    }

    pub fn working_dir(&self) -> PathBuf {
        absolute(&self.package_dir(), &self.source.subdir)
    }
}
