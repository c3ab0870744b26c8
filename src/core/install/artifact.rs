//! Downloads a tree of files by its digest: an OCI artifact, or an archive at a URL.

use std::fs::File;
use std::path::Path;

use futures::future::BoxFuture;
use url::{Host, Url};

use super::archive::{Format, Tree, unpack};
use super::files::{self, file_error};
use super::http::Http;
use super::oci::{
    ContentDigest, CredentialSearch, Layer, Manifest, OciClient, OciReference, OciReferenceError,
    OciSettings,
};
use super::progress::Reporter;
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::limits::MODULE_BYTES;

/// The annotation in which `oras push` keeps a file's name.
const TITLE: &str = "org.opencontainers.image.title";

/// One repository of a registry, and a tag or digest in it.
pub struct Registry {
    reference: OciReference,
    /// Whether the registry may be reached without TLS.
    is_insecure: bool,
    http: Http,
    env: Environment,
    is_confined: bool,
}

/// Why a URL, tag and digest do not name an artifact in a registry.
#[derive(Debug, thiserror::Error)]
pub enum RegistryUrlError {
    #[error("it must begin with oci://")]
    WrongScheme,
    #[error("give the tag or the digest in a field of its own")]
    HasTagOrDigest,
    #[error(transparent)]
    Malformed(#[from] url::ParseError),
    #[error(transparent)]
    Reference(#[from] OciReferenceError),
}

impl Registry {
    /// `url` is `oci://HOST/REPOSITORY`, with or without the scheme.
    pub fn new(
        url: &str,
        tag: Option<String>,
        digest: Option<String>,
        is_insecure: bool,
        env: &Environment,
        is_confined: bool,
    ) -> Result<Self, RegistryUrlError> {
        let (scheme, address) = url.split_once("://").unwrap_or(("oci", url));
        if !["oci", "https", "http"].contains(&scheme) {
            return Err(RegistryUrlError::WrongScheme);
        }
        if address.split_once('/').is_some_and(|(_, repository)| repository.contains([':', '@'])) {
            return Err(RegistryUrlError::HasTagOrDigest);
        }
        let parsed = Url::parse(&format!("https://{address}"))?;
        // As Docker does, allow plain HTTP on loopback, where nobody can eavesdrop.
        let is_loopback = match parsed.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        Ok(Self {
            reference: OciReference::new(&parsed, tag, digest)?,
            is_insecure: is_insecure || is_loopback || scheme == "http",
            http: Http::new(Path::new("/"), env),
            env: env.clone(),
            is_confined,
        })
    }

    /// The digest of the manifest that the reference names now. `login` is the text of a Docker
    /// configuration.
    pub fn resolve<'a>(
        &'a self,
        login: Option<&'a str>,
    ) -> BoxFuture<'a, Result<String, Diagnostic>> {
        Box::pin(async move { self.pull(&self.reference, login, None).await })
    }

    /// Downloads the artifact with this digest into the new directory `dir`.
    pub fn download<'a>(
        &'a self,
        digest: &'a str,
        login: Option<&'a str>,
        dir: &'a Path,
    ) -> BoxFuture<'a, Result<(), Diagnostic>> {
        Box::pin(async move {
            let digest = ContentDigest::try_from(digest.to_owned()).map_err(Diagnostic::error)?;
            let reference = OciReference { digest: Some(digest), ..self.reference.clone() };
            self.pull(&reference, login, Some(dir)).await.map(drop)
        })
    }

    async fn pull(
        &self,
        reference: &OciReference,
        login: Option<&str>,
        dir: Option<&Path>,
    ) -> Result<String, Diagnostic> {
        let mut env = self.env.clone();
        if let Some(login) = login {
            env.set("DOCKER_AUTH_CONFIG", login);
        }
        let settings = OciSettings::default();
        let client = || {
            let confined_to = self.is_confined.then_some(&[][..]);
            let search = CredentialSearch {
                settings: &settings,
                root: Path::new("/"),
                env: &env,
                confined_to,
            };
            OciClient::new(&self.http, reference, search)
        };
        let uses_plain_http = self.is_insecure && self.answers_without_tls().await;
        let mut client = if uses_plain_http { client().without_tls() } else { client() };
        let (manifest, digest) = client.manifest().await?;
        if let Some(dir) = dir {
            save_layers(&mut client, &manifest, dir).await?;
        }
        Ok(digest.to_string())
    }

    /// Probes the registry with plain HTTP. A server that speaks TLS answers with 400, or not at
    /// all.
    async fn answers_without_tls(&self) -> bool {
        let Ok(url) = Url::parse(&format!("http://{}/v2/", self.reference.registry)) else {
            return false;
        };
        self.http
            .get(&url, None)
            .await
            .is_ok_and(|reply| [200, 401].contains(&reply.status().as_u16()))
    }
}

fn archive_format(layer: &Layer) -> Option<Format> {
    let kind = &layer.media_type;
    if kind.ends_with("gzip") || kind.ends_with("tgz") {
        return Some(Format::TarGzip);
    }
    if kind.ends_with("zip") {
        return Some(Format::Zip);
    }
    let title = layer.annotations.get(TITLE)?;
    let mut formats = Format::NAMES.into_iter();
    formats.find(|(end, _)| title.ends_with(&format!(".{end}"))).map(|(_, format)| format)
}

/// Saves an artifact's layers in `dir`: one archive, as `flux push artifact` makes it, or one layer
/// for each file, as `oras push` does.
async fn save_layers(
    client: &mut OciClient<'_>,
    manifest: &Manifest,
    dir: &Path,
) -> Result<(), Diagnostic> {
    let scratch = dir.with_extension("layer");
    let report = Reporter(None);
    if let [layer] = &manifest.layers[..]
        && let Some(format) = archive_format(layer)
    {
        client.save_layer(layer, &scratch, MODULE_BYTES, &report).await?;
        return unpack_and_remove(&scratch, format, dir).await;
    }
    let is_file = |layer: &Layer| {
        layer.annotations.contains_key(TITLE) && !layer.media_type.ends_with("gzip")
    };
    if manifest.layers.is_empty() || !manifest.layers.iter().all(is_file) {
        return Err(
            client.failure("it must have one layer that is an archive, or one for each file")
        );
    }
    let size = manifest.layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
    if size > MODULE_BYTES {
        return Err(client.failure(&format!("it is larger than {MODULE_BYTES} bytes")));
    }
    let mut tree = Tree::create(dir, MODULE_BYTES).map_err(file_error("create", dir))?;
    for (layer, title) in
        manifest.layers.iter().filter_map(|layer| Some((layer, layer.annotations.get(TITLE)?)))
    {
        client.save_layer(layer, &scratch, MODULE_BYTES, &report).await?;
        let added =
            File::open(&scratch).and_then(|mut file| tree.file(title.as_ref(), 0, &mut file));
        added.map_err(|error| client.failure(&error.to_string()))?;
    }
    std::fs::remove_file(&scratch).map_err(file_error("remove", &scratch))
}

/// Unpacks the `.tar.gz` at `url` into the new directory `dir`. The archive must have this digest.
pub fn download_archive<'a>(
    url: &'a str,
    digest: &'a str,
    env: &'a Environment,
    dir: &'a Path,
) -> BoxFuture<'a, Result<(), Diagnostic>> {
    Box::pin(async move {
        let digest = ContentDigest::try_from(digest.to_owned()).map_err(Diagnostic::error)?;
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Diagnostic::error("the artifact has no http or https address"))?;
        let reply = Http::new(Path::new("/"), env).get(&url, None).await?;
        let file = dir.with_extension("archive");
        reply.save(&file, MODULE_BYTES, "the artifact", &Reporter(None)).await?;
        let expected = digest.clone();
        let saved = file.clone();
        if !files::blocking(move || expected.matches_file(&saved)).await? {
            return Err(Diagnostic::error(format!(
                "the artifact does not have the digest {digest}"
            )));
        }
        unpack_and_remove(&file, Format::TarGzip, dir).await
    })
}

async fn unpack_and_remove(file: &Path, format: Format, dir: &Path) -> Result<(), Diagnostic> {
    let file = file.to_owned();
    let dir = dir.to_owned();
    files::blocking(move || {
        unpack(&file, format, &dir, MODULE_BYTES)?;
        std::fs::remove_file(&file).map_err(file_error("remove", &file))
    })
    .await
}
