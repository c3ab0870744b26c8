//! A module's `source`, in every spelling, as what to fetch and where to look inside it.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use super::bucket::{BucketPath, is_aws_host};
use crate::diagnostic::Diagnostic;
use crate::git::without_credentials;
use crate::install::archive::Format;
use crate::install::hosts;
use crate::install::oci::OciReference;

const FORGES: [&str; 2] = ["github.com", "bitbucket.org"];
const GETTERS: [&str; 7] = ["git", "http", "https", "file", "s3", "gcs", "oci"];
const SUPPORTED: &str = "Modules can come from a local path, a registry, git, HTTP, S3, Google \
                         Cloud Storage or an OCI registry.";

#[derive(Clone, PartialEq)]
pub struct Source {
    pub address: Address,
    /// The names after `//`. They may hold `*`, and never climb.
    pub subdir: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub enum Address {
    Registry(RegistryModule),
    Package(Package),
}

#[derive(Clone, PartialEq)]
pub struct RegistryModule {
    pub host: Option<String>,
    /// Namespace, name and target system.
    pub path: [String; 3],
}

#[derive(Clone, PartialEq)]
pub enum Package {
    Git(Repository),
    Archive {
        location: Location,
        format: Format,
        checksum: Option<String>,
    },
    /// All the objects below a prefix.
    Objects(BucketPath),
    Oci(OciReference),
    /// An HTTP URL that answers with another source.
    Pointer(Url),
    Directory(PathBuf),
}

#[derive(Clone, PartialEq)]
pub enum Location {
    /// HTTP or `file`.
    Url(Url),
    Bucket(BucketPath),
}

#[derive(Clone, PartialEq)]
pub struct Repository {
    pub url: Url,
    pub reference: Option<String>,
    pub depth: Option<u32>,
    /// In base64.
    pub ssh_key: Option<String>,
}

pub fn is_local(text: &str) -> bool {
    ["./", "../", ".\\", "..\\"].iter().any(|start| text.starts_with(start))
}

/// A source for messages: without credentials, and with no more of its query than its revision.
pub fn shown(text: &str) -> String {
    let (place, query) = text.split_once('?').unwrap_or((text, ""));
    let is_reference =
        |pair: &&str| ["ref=", "tag=", "digest="].iter().any(|it| pair.starts_with(it));
    let reference = query.split('&').find(is_reference);
    reference.iter().fold(without_credentials(place), |place, pair| format!("{place}?{pair}"))
}

impl Source {
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        Self::interpret(text).map_err(|problem| {
            Diagnostic::error(format!("cannot install from \"{}\": {problem}", shown(text)))
                .with_detail(SUPPORTED)
        })
    }

    /// Whether `recorded`, in which a tool may have filled in its registry, is this source.
    pub fn means(&self, recorded: &Self, registry: &str) -> bool {
        self.subdir == recorded.subdir
            && match (&self.address, &recorded.address) {
                (Address::Registry(new), Address::Registry(old)) if new.host.is_none() => {
                    new.path == old.path && old.host.iter().all(|h| hosts::is_implied(h, registry))
                }
                (new, old) => new == old,
            }
    }

    fn interpret(text: &str) -> Result<Self, String> {
        let forced =
            text.split_once("::").filter(|(name, _)| name.chars().all(char::is_alphanumeric));
        let (getter, text) = forced.map_or((None, text), |(name, rest)| (Some(name), rest));
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let start = text.find("://").map_or(0, |at| at + "://".len());
        let (place, subdir) =
            text[start..].find("//").map_or((text, ""), |at| text.split_at(start + at));
        let plain = getter.is_none() && query.is_empty();
        if let Some(module) = registry_module(place).filter(|_| plain) {
            return Ok(Self { address: Address::Registry(module), subdir: steps(subdir)? });
        }
        if let Some(name) = getter.filter(|name| !GETTERS.contains(name)) {
            return Err(format!("{name} sources are not supported"));
        }
        let (implied, url, inner) = expand(place)?;
        let mut query = Query(query.split('&').filter(|pair| !pair.is_empty()).collect());
        let package = match getter.or(implied).unwrap_or(url.scheme()) {
            "git" => Package::Git(repository(url, query)?),
            "http" | "https" | "file" => download(url, query)?,
            "s3" => in_bucket(BucketPath::s3(&url, &mut query)?, &url, query)?,
            "gcs" => in_bucket(BucketPath::gcs(&url)?, &url, query)?,
            "oci" => Package::Oci(artifact(&url, query)?),
            "ssh" => return Err("a repository's URL needs git:: before it".into()),
            other => return Err(format!("{other} sources are not supported")),
        };
        Ok(Self {
            address: Address::Package(package),
            subdir: steps(&format!("{inner}/{subdir}"))?,
        })
    }
}

fn registry_module(place: &str) -> Option<RegistryModule> {
    let (host, path) = match place.split('/').collect::<Vec<_>>()[..] {
        [namespace, name, system] => (None, [namespace, name, system]),
        [host, namespace, name, system] if host.contains('.') && !FORGES.contains(&host) => {
            (Some(hosts::parse(host)?), [namespace, name, system])
        }
        _ => return None,
    };
    let named = |part: &&str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
    };
    path.iter().all(named).then(|| RegistryModule { host, path: path.map(str::to_owned) })
}

/// Spells out a shorthand: the getter that it implies, its URL, and a directory inside.
fn expand(place: &str) -> Result<(Option<&'static str>, Url, &str), String> {
    let url =
        |text: &str| Url::parse(text).map_err(|error| format!("its URL is malformed: {error}"));
    if place.contains("://") {
        return Ok((None, url(place)?, ""));
    }
    if let Ok(path) = Url::from_file_path(place) {
        return Ok((None, path, ""));
    }
    if let Some((login, path)) = place.split_once(':').filter(|(login, _)| login.contains('@')) {
        let path = path.trim_start_matches('/');
        return Ok((Some("git"), url(&format!("ssh://{login}/{path}"))?, ""));
    }
    let mut parts = place.splitn(4, '/');
    match (parts.next().unwrap_or_default(), parts.next(), parts.next()) {
        (host, Some(owner), Some(name)) if FORGES.contains(&host) => {
            let name = name.strip_suffix(".git").unwrap_or(name);
            let url = url(&format!("https://{host}/{owner}/{name}.git"))?;
            Ok((Some("git"), url, parts.next().unwrap_or_default()))
        }
        (host, Some(_), _) if is_aws_host(host) => {
            Ok((Some("s3"), url(&format!("https://{place}"))?, ""))
        }
        (host, Some(_), _) if host.ends_with(".googleapis.com") => {
            Ok((Some("gcs"), url(&format!("https://{place}"))?, ""))
        }
        _ => {
            Err("it is neither a URL nor a registry address, and a local path starts with ./"
                .into())
        }
    }
}

fn repository(mut url: Url, mut query: Query) -> Result<Repository, String> {
    if !["https", "http", "ssh", "git", "file"].contains(&url.scheme()) {
        return Err(format!("git over {} is not supported", url.scheme()));
    }
    let depth = query.take("depth").map(|depth| depth.parse()).transpose();
    let depth = depth.map_err(|_| "its depth is not a whole number")?.filter(|depth| *depth > 0);
    let reference = query.take("ref");
    // An unescaped `+` of base64 has been read as a space.
    let ssh_key = query.take("sshkey").map(|key| key.replace(' ', "+"));
    query.put_on(&mut url);
    Ok(Repository { url, reference, depth, ssh_key })
}

fn download(mut url: Url, mut query: Query) -> Result<Package, String> {
    let archive = archive(&url, &mut query)?;
    query.put_on(&mut url);
    match archive {
        Some((format, checksum)) => {
            Ok(Package::Archive { location: Location::Url(url), format, checksum })
        }
        None if url.scheme() == "file" => {
            url.to_file_path().map(Package::Directory).map_err(|()| "it is not a path".into())
        }
        None => Ok(Package::Pointer(url)),
    }
}

fn in_bucket(path: BucketPath, url: &Url, mut query: Query) -> Result<Package, String> {
    Ok(match archive(url, &mut query)? {
        Some((format, checksum)) => {
            Package::Archive { location: Location::Bucket(path), format, checksum }
        }
        None => Package::Objects(path),
    })
}

/// The format and the checksum, if the source is an archive.
fn archive(url: &Url, query: &mut Query) -> Result<Option<(Format, Option<String>)>, String> {
    let known = Format::NAMES.map(|(name, _)| name);
    let mut extensions = known.into_iter().chain(["gz", "bz2", "xz"]);
    let extension = extensions.find(|end| url.path().ends_with(&format!(".{end}")));
    let (kind, checksum) = (query.take("archive"), query.take("checksum"));
    let is_false = |kind: &&str| ["false", "f", "0"].contains(&&*kind.to_lowercase());
    let Some(kind) = kind.as_deref().or(extension).filter(|kind| !is_false(kind)) else {
        return checksum.map_or(Ok(None), |_| Err("only an archive can have a checksum".into()));
    };
    match Format::NAMES.into_iter().find(|(name, _)| *name == kind) {
        Some((_, format)) => Ok(Some((format, checksum))),
        None => Err(format!("a {kind} file cannot hold a module; use one of {}", known.join(", "))),
    }
}

fn artifact(url: &Url, mut query: Query) -> Result<OciReference, String> {
    if query.0.iter().any(|pair| pair.split_once('=').is_none_or(|(_, value)| value.is_empty())) {
        return Err("one of its arguments is empty".into());
    }
    let (tag, digest) = (query.take("tag"), query.take("digest"));
    if !query.0.is_empty() {
        return Err("an OCI source takes one tag or one digest, and no other argument".into());
    }
    OciReference::new(url, tag, digest)
}

/// Pairs stay as written, since a signed URL does not survive being encoded again.
pub struct Query<'a>(Vec<&'a str>);

impl Query<'_> {
    pub fn take(&mut self, name: &str) -> Option<String> {
        let at = self.0.iter().position(|pair| pair.split('=').next() == Some(name))?;
        let (_, value) = self.0.remove(at).split_once('=')?;
        let value = percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned();
        (!value.is_empty()).then_some(value)
    }

    fn put_on(self, url: &mut Url) {
        url.set_query((!self.0.is_empty()).then(|| self.0.join("&")).as_deref());
    }
}

fn steps(subdir: &str) -> Result<Vec<String>, String> {
    let mut steps = Vec::new();
    for step in subdir.split('/').filter(|step| !matches!(*step, "" | ".")) {
        if step == ".." {
            steps.pop().ok_or("its subdirectory lies outside the package")?;
        } else {
            steps.push(step.to_owned());
        }
    }
    Ok(steps)
}
