//! The directory that holds the staged files of one call.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, io};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::object_store::ObjectStore;
use datafusion::object_store::path::Path as ObjectPath;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::{Handle, RuntimeFlavor};
use url::Url;
use uuid::Uuid;

use crate::error::Error;
use crate::io::location::Location;
use crate::io::temporary::TemporaryDirectoryGuard;

/// The timeout for deleting a directory in an object store.
const DELETE_TIMEOUT: Duration = Duration::from_secs(30);

static REMOTE_DIRECTORY_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Whether this process has no staged files in an object store. A cancelled query deletes them after a short delay.
pub fn is_staging_clean() -> bool {
    REMOTE_DIRECTORY_COUNT.load(Ordering::SeqCst) == 0
}

/// A uniquely named directory that is deleted on drop.
pub struct StagingDirectory {
    /// Ends with a slash.
    pub url: String,
    storage: DirectoryStorage,
}

/// What `drop` needs to delete the directory without a session.
enum DirectoryStorage {
    Local { path: PathBuf, _guard: TemporaryDirectoryGuard },
    Remote(Arc<dyn ObjectStore>, ObjectPath),
}

impl StagingDirectory {
    /// Creates a directory in `parent`. Without one, creates an owner-only directory in the temporary directory.
    pub fn create(parent: Option<&Url>, task_context: &TaskContext) -> Result<Self> {
        let is_private = parent.is_none();
        let parent = match parent {
            Some(url) => Location::parse(url.as_str().as_ref(), Path::new(""))?,
            None => Location::Local(std::env::temp_dir()),
        };
        let location = parent.join(&format!("graphcluster-{}", Uuid::new_v4().simple()));
        let storage = if let Location::Local(path) = &location {
            let created = create_local_directory(path, is_private);
            let path = created.map_err(|error| Error::io(format_args!("cannot create {location}"), error))?;
            DirectoryStorage::Local { _guard: TemporaryDirectoryGuard::new(&path), path }
        } else {
            let (store, path) = location.resolve_object(&task_context.runtime_env().object_store_registry)?;
            DirectoryStorage::Remote(store, path)
        };
        let url = location.to_directory_url()?.into();
        if let DirectoryStorage::Remote(..) = storage {
            REMOTE_DIRECTORY_COUNT.fetch_add(1, Ordering::SeqCst);
        }
        Ok(Self { url, storage })
    }
}

/// Returns the canonical path.
fn create_local_directory(path: &Path, is_private: bool) -> io::Result<PathBuf> {
    fs::create_dir_all(path)?;
    if is_private {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    path.canonicalize()
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        match &self.storage {
            DirectoryStorage::Local { path, .. } => {
                // A task whose cancellation is pending may add a file during the first attempt.
                record_deletion(&self.url, fs::remove_dir_all(path).or_else(|_| fs::remove_dir_all(path)));
            }
            DirectoryStorage::Remote(store, path) => {
                let (url, store, path) = (self.url.clone(), Arc::clone(store), path.clone());
                run_async_cleanup(async move {
                    let files = store.list(Some(&path)).map_ok(|file| file.location).boxed();
                    let deletion = store.delete_stream(files).try_collect::<Vec<_>>();
                    match tokio::time::timeout(DELETE_TIMEOUT, deletion).await {
                        Ok(result) => record_deletion(&url, result.map(drop)),
                        Err(elapsed) => record_deletion(&url, Err(elapsed)),
                    }
                    REMOTE_DIRECTORY_COUNT.fetch_sub(1, Ordering::SeqCst);
                });
            }
        }
    }
}

fn record_deletion(url: &str, result: Result<(), impl fmt::Display>) {
    if let Err(cause) = result {
        log::warn!("cannot delete the staged files in {url}: {cause}");
    }
}

/// Runs the asynchronous part of a `drop`. On a multi-threaded runtime it blocks until `cleanup` completes, so that
/// nothing is leaked if the process exits next.
pub fn run_async_cleanup(cleanup: impl Future<Output = ()> + Send + 'static) {
    match Handle::try_current() {
        Ok(runtime) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => {
            tokio::task::block_in_place(|| runtime.block_on(cleanup));
        }
        Ok(runtime) => drop(runtime.spawn(cleanup)),
        Err(_) => log::warn!("cannot clean up a query: its async runtime has shut down"),
    }
}
