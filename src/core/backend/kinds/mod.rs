//! The kinds of backend: each keeps one workspace's bytes and lock where Terraform keeps them.

pub(super) mod azurerm;
pub(super) mod gcs;
mod http;
mod kubernetes;
mod local;
pub(super) mod pg;
mod remote;
pub(super) mod s3;

use async_trait::async_trait;

use super::arguments::Arguments;
use super::files_read::FilesRead;
use super::retry::Retry;
use super::{
    BackendError, Holder, HostedWorkspace, LockInfo, Result, Settings, StoredVersion, Surroundings,
};

pub const NAMES: &str = "local, s3, pg, kubernetes, http, gcs, azurerm and remote";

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

    /// The versions of the state that the backend itself keeps, in any order.
    async fn versions(&self) -> Result<Vec<StoredVersion>> {
        Ok(Vec::new())
    }

    /// What one of [`Backend::versions`] holds.
    async fn read_version(&self, _id: &str) -> Result<Vec<u8>> {
        Err(BackendError::failed("read an earlier state", "this backend keeps none"))
    }

    /// Has a backend that keeps a copy of what a run first overwrites keep these bytes instead.
    async fn replace_backup(&self, _bytes: Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Whether a write that fails can leave neither the old state nor the new.
    fn writes_in_place(&self) -> bool {
        false
    }

    /// Whether it refuses a write from a run that goes without the lock.
    fn writes_only_under_lock(&self) -> bool {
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

    /// As [`Backend::unlock`], at a person's request, so that the lock may be anyone's.
    async fn force_unlock(&self, id: &str) -> Result<bool> {
        self.unlock(id).await
    }

    /// Ends a lock that lives in a descriptor or connection, as the end of the process would.
    fn abandon(&self) {}

    /// The names of the workspaces, in any order, with or without `default`.
    async fn workspaces(&self) -> Result<Vec<String>>;

    /// Removes this workspace, while its lock is held under `lock`.
    async fn delete(&self, lock: &str) -> Result<()>;

    /// False if there is no workspace `default`.
    fn has_default_workspace(&self) -> bool {
        true
    }

    /// Registers this workspace, where one must exist before it can be read or locked.
    async fn register_workspace(&self) -> Result<()> {
        Ok(())
    }

    /// What the server adds to a configuration, if the workspace lives on one.
    async fn hosted_workspace(&self) -> Result<Option<HostedWorkspace>> {
        Ok(None)
    }

    /// Fails with [`BackendError::RunsRemotely`] if only the server's own runs may change it.
    async fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    fn retry(&self) -> Retry {
        Retry::default()
    }
}

/// Checks the settings, without reaching the backend.
pub async fn open(
    settings: &Settings,
    workspace: &str,
    around: &Surroundings,
    files: &FilesRead,
) -> Result<Box<dyn Backend>> {
    let mut arguments = Arguments::new(settings, around);
    arguments.files = files.clone();
    Ok(match settings.kind.as_str() {
        "local" => Box::new(local::Local::new(arguments, workspace)?),
        "s3" => Box::new(s3::S3::new(arguments, workspace).await?),
        "pg" => Box::new(pg::Pg::new(arguments, workspace)?),
        "kubernetes" => Box::new(kubernetes::Kubernetes::new(arguments, workspace)?),
        "http" => Box::new(http::Http::new(arguments, workspace)?),
        "gcs" => Box::new(gcs::Gcs::new(arguments, workspace)?),
        "azurerm" => Box::new(azurerm::Azurerm::new(arguments, workspace)?),
        "cloud" | "remote" => Box::new(remote::Remote::new(arguments, workspace)?),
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
