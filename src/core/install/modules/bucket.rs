//! Modules in S3 and Google Cloud Storage: one archive, or all the objects below a prefix.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use super::source::Query;
use crate::backend::{Objects, Settings, Surroundings};
use crate::diagnostic::Diagnostic;
use crate::install::archive::Tree;
use crate::install::{Installer, files};
use crate::limits;
use crate::value::{Entries, Value};

const AWS_DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu"];
const DEFAULT_REGION: &str = "us-east-1";
/// The arguments of an S3 source, each with its name in the settings of the backend.
const S3_CREDENTIALS: [(&str, &str); 4] = [
    ("aws_access_key_id", "access_key"),
    ("aws_access_key_secret", "secret_key"),
    ("aws_access_token", "token"),
    ("aws_profile", "profile"),
];

#[derive(Clone, PartialEq)]
pub struct BucketPath {
    /// The kind of backend that reaches the bucket, and its settings.
    kind: &'static str,
    settings: BTreeMap<&'static str, String>,
    /// An object's name, or the prefix of several.
    name: String,
    version: Option<String>,
}

pub fn is_aws_host(host: &str) -> bool {
    AWS_DOMAINS.iter().any(|domain| host.ends_with(domain))
}

impl BucketPath {
    /// `url` is one of Amazon's, or `ENDPOINT/BUCKET/KEY` at any other host.
    pub fn s3(url: &Url, query: &mut Query) -> Result<Self, String> {
        let host = url.host_str().unwrap_or_default();
        let mut settings = BTreeMap::new();
        let in_query = query.take("region");
        let (in_host, region) = match AWS_DOMAINS.iter().find_map(|it| host.strip_suffix(it)) {
            Some(labels) => parse_aws_host(labels).ok_or("its host is not one of S3's")?,
            None => {
                let scheme = if url.scheme() == "http" { "http" } else { "https" };
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                settings.insert("endpoint", format!("{scheme}://{host}{port}"));
                (None, None)
            }
        };
        let path = decoded_path(url);
        let (bucket, name) = match &in_host {
            Some(bucket) => (bucket.as_str(), path.as_str()),
            None => path.split_once('/').ok_or("it must name a bucket and a key in it")?,
        };
        settings.extend([
            ("bucket", bucket.to_owned()),
            ("region", region.or(in_query).unwrap_or_else(|| DEFAULT_REGION.into())),
            ("use_path_style", "true".into()),
            // The backend needs the name of a state.
            ("key", "unused".into()),
        ]);
        for (argument, setting) in S3_CREDENTIALS {
            // An unescaped `+` of a secret key has been read as a space.
            let repair = |it: String| if setting == "profile" { it } else { it.replace(' ', "+") };
            settings.extend(query.take(argument).map(|value| (setting, repair(value))));
        }
        Ok(Self { kind: "s3", settings, name: name.to_owned(), version: query.take("version") })
    }

    /// `url` is `https://www.googleapis.com/storage/v1/BUCKET/NAME`, perhaps with `#GENERATION`.
    pub fn gcs(url: &Url) -> Result<Self, String> {
        let is_google = url.host_str().is_some_and(|host| host.ends_with(".googleapis.com"));
        let path = decoded_path(url);
        let (true, [_, _, bucket, name]) =
            (is_google, &path.splitn(4, '/').collect::<Vec<_>>()[..])
        else {
            return Err("it is not like https://www.googleapis.com/storage/v1/BUCKET/NAME".into());
        };
        Ok(Self {
            kind: "gcs",
            settings: [("bucket", (*bucket).to_owned())].into(),
            name: (*name).to_owned(),
            version: url.fragment().map(str::to_owned),
        })
    }
}

fn decoded_path(url: &Url) -> String {
    percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy().into_owned()
}

/// The bucket and the region in `[BUCKET.]s3[-REGION | .REGION]`.
fn parse_aws_host(labels: &str) -> Option<(Option<String>, Option<String>)> {
    let labels: Vec<_> = labels.split('.').collect();
    let service = labels.iter().rposition(|label| *label == "s3" || label.starts_with("s3-"))?;
    let (bucket, rest) = labels.split_at(service);
    let region = match rest {
        [only] => only.strip_prefix("s3-").filter(|name| *name != "external-1"),
        _ => rest.last().copied(),
    };
    Some(((!bucket.is_empty()).then(|| bucket.join(".")), region.map(str::to_owned)))
}

impl Installer {
    pub(super) async fn save_object(
        &self,
        path: &BucketPath,
        file: &Path,
    ) -> Result<(), Diagnostic> {
        let objects = self.open_bucket(path).await?;
        let bytes = objects.read(&path.name, path.version.as_deref()).await;
        let bytes = bytes.map_err(Diagnostic::error)?;
        if bytes.len() as u64 > limits::MODULE_BYTES {
            let limit = limits::MODULE_BYTES;
            return Err(Diagnostic::error(format!("the archive is larger than {limit} bytes")));
        }
        tokio::fs::write(file, bytes).await.map_err(files::cannot("write", file))
    }

    /// Makes the new directory `dir` of the objects below `path`.
    pub(super) async fn save_objects(
        &self,
        path: &BucketPath,
        dir: &Path,
    ) -> Result<(), Diagnostic> {
        let objects = self.open_bucket(path).await?;
        let prefix = match path.name.trim_end_matches('/') {
            "" => String::new(),
            name => format!("{name}/"),
        };
        let mut names = objects.list(&prefix).await.map_err(Diagnostic::error)?;
        // A console makes an empty object for each folder.
        names.retain(|name| !name.ends_with('/'));
        if names.is_empty() {
            return Err(Diagnostic::error(format!("the bucket has no objects below {prefix:?}"))
                .with_detail("If that is one archive, add ?archive=zip or ?archive=tar.gz."));
        }
        let unusable =
            |error| Diagnostic::error(format!("cannot use the module's objects: {error}"));
        if names.len() > limits::ARCHIVE_ENTRIES {
            let problem = format!("there are more than {}", limits::ARCHIVE_ENTRIES);
            return Err(unusable(std::io::Error::other(problem)));
        }
        let mut tree = Tree::create(dir, limits::MODULE_BYTES).map_err(unusable)?;
        for name in &names {
            // A URL would lose these parts, and so name another object.
            if name.split('/').any(|part| matches!(part, "." | "..")) {
                return Err(unusable(std::io::Error::other(format!("{name:?} lies outside it"))));
            }
            let bytes = objects.read(name, None).await.map_err(Diagnostic::error)?;
            let relative = Path::new(name.strip_prefix(&prefix).unwrap_or(name));
            tree.file(relative, 0, &mut bytes.as_slice()).map_err(unusable)?;
        }
        tree.finish().map_err(unusable)
    }

    async fn open_bucket(&self, path: &BucketPath) -> Result<Objects, Diagnostic> {
        let env = &self.options.env;
        let mut settings = path.settings.clone();
        if let Some(host) = env.get("STORAGE_EMULATOR_HOST").filter(|_| path.kind == "gcs") {
            let scheme = if host.contains("://") { "" } else { "http://" };
            let endpoint = format!("{scheme}{}/storage/v1/", host.trim_end_matches('/'));
            // As with Google's own clients, an emulator is given no real credentials.
            settings
                .extend([("storage_custom_endpoint", endpoint), ("access_token", "none".into())]);
        }
        let values: Entries =
            settings.into_iter().map(|(name, text)| (name.into(), Value::string(text))).collect();
        let is_for_state =
            |name: &str| name.starts_with("GOOGLE_BACKEND_") || name.ends_with("ENCRYPTION_KEY");
        // The author of a confined stack cannot set this variable.
        let mut readable = self.options.modules.readable.clone();
        readable.extend(env.get("SSL_CERT_FILE").map(PathBuf::from));
        let env = env.iter().filter(|(name, _)| !is_for_state(name)).collect();
        let around = Surroundings {
            confined_to: self.confined.then_some(readable),
            shared_env: self.options.modules.shared_env.clone(),
            ..Surroundings::new(self.options.root.clone(), env, PathBuf::new())
        };
        let settings = Settings { kind: path.kind.into(), values };
        Objects::open(&settings, &around).await.map_err(|error| {
            Diagnostic::error("cannot reach the module's bucket").with_detail(error)
        })
    }
}
