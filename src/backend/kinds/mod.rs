//! The kinds of backend: each keeps one workspace's bytes and lock where Terraform keeps them.

mod azurerm;
mod gcs;
mod http;
mod kubernetes;
mod local;
mod pg;
pub(super) mod s3;

use async_trait::async_trait;

use super::arguments::Arguments;
use super::retry::Retry;
use super::{BackendError, Holder, LockInfo, Result, Settings, Surroundings};

pub const NAMES: &str = "local, s3, pg, kubernetes, http, gcs and azurerm";

/// Every call may be repeated after [`BackendError::Unavailable`], and at most one lock is held at
/// a time.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Names the state, and holds no secret.
    fn identity(&self) -> String;

    /// Whatever is stored. Changes nothing.
    async fn read(&self) -> Result<Option<Vec<u8>>>;

    /// Refuses what [`Backend::read`] gave, if it disagrees with a record kept apart from it.
    async fn vouch_for(&self, _bytes: Option<&[u8]>) -> Result<()> {
        Ok(())
    }

    /// `lock` is the id of the lock that is held, if any.
    async fn write(&self, bytes: &[u8], lock: Option<&str>) -> Result<()>;

    /// Whether a write that fails can leave neither the old state nor the new.
    fn writes_in_place(&self) -> bool {
        false
    }

    /// False if its settings give it no lock, so that [`Backend::lock`] keeps nobody out.
    fn has_lock(&self) -> bool {
        true
    }

    /// Changes nothing.
    async fn holder(&self) -> Result<Holder>;

    /// Does not wait. Refuses with [`BackendError::Locked`], even if `info.id` is the holder.
    async fn lock(&self, info: &LockInfo) -> Result<()>;

    /// Whether the lock taken under `id` is still held, as far as can be known.
    async fn holds(&self, id: &str) -> Result<bool> {
        Ok(self.holder().await?.is(id))
    }

    /// Ends the lock with this id, and no other. Returns whether there was one.
    async fn unlock(&self, id: &str) -> Result<bool>;

    /// Ends a lock that lives in a descriptor or connection, as the end of the process would.
    fn abandon(&self) {}

    /// The names of the workspaces, in any order, with or without `default`.
    async fn workspaces(&self) -> Result<Vec<String>>;

    /// Removes this workspace, while its lock is held under `lock`.
    async fn delete(&self, lock: &str) -> Result<()>;

    fn retry(&self) -> Retry {
        Retry::default()
    }
}

/// Checks the settings, without reaching the backend.
pub async fn open(
    settings: &Settings,
    workspace: &str,
    around: &Surroundings,
) -> Result<Box<dyn Backend>> {
    let arguments = Arguments::new(settings, around);
    Ok(match settings.kind.as_str() {
        "local" => Box::new(local::Local::new(arguments, workspace)?),
        "s3" => Box::new(s3::S3::new(arguments, workspace).await?),
        "pg" => Box::new(pg::Pg::new(arguments, workspace)?),
        "kubernetes" => Box::new(kubernetes::Kubernetes::new(arguments, workspace).await?),
        "http" => Box::new(http::Http::new(arguments, workspace)?),
        "gcs" => Box::new(gcs::Gcs::new(arguments, workspace)?),
        "azurerm" => Box::new(azurerm::Azurerm::new(arguments, workspace)?),
        other => return Err(BackendError::UnknownKind(other.to_owned())),
    })
}

pub async fn open_objects(
    settings: &Settings,
    around: &Surroundings,
) -> Result<Box<dyn super::objects::ReadObjects>> {
    let (arguments, workspace) = (Arguments::new(settings, around), super::DEFAULT_WORKSPACE);
    Ok(match settings.kind.as_str() {
        "s3" => Box::new(s3::S3::new(arguments, workspace).await?),
        "gcs" => Box::new(gcs::Gcs::new(arguments, workspace)?),
        other => return Err(BackendError::UnknownKind(other.to_owned())),
    })
}
