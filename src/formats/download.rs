//! Local copies of remote files whose contents must be inspected before they can be scanned.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use graphcluster_udfs::internal::{TemporaryDirectoryGuard, describe_local_file};
use object_store::path::Path as ObjectPath;
use object_store::{GetResult, ObjectStoreExt};
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::OnceCell;

use super::file_set::FileSet;
use super::listing::{Entry, FileMetadata, Listing};
use crate::storage::{Location, PinnedObject, Registry, compute_digest, format_object_version};

const MAX_CONCURRENT_DOWNLOADS: usize = 16;

/// A temporary directory with one file per URL and version. Nothing is evicted before the session ends, since a view
/// may still refer to an older version.
#[derive(Default)]
pub struct DownloadCache(OnceCell<(TempDir, TemporaryDirectoryGuard)>);

impl DownloadCache {
    /// Downloads the listed version of each file that is not cached, and redirects `file_set` to the local copies.
    pub async fn fetch_files(&self, file_set: &mut FileSet, root: &Location, registry: &Registry) -> Result<()> {
        let (store, _) = root.resolve_object(registry)?;
        let directory = self.get_directory().await?;
        let mut downloads = Vec::new();
        for file in &mut file_set.files {
            let object = PinnedObject { store: Arc::clone(&store), metadata: file.metadata.object.clone() };
            file.path = directory.join(format_file_name(root, &file.relative_path, &file.metadata.version));
            downloads.push(async move {
                if !file.path.exists() {
                    persist_download(write_response(object.open(None).await?, directory, |_| {}).await?, &file.path)?;
                }
                file.metadata.object = describe_local_file(ObjectPath::default(), &file.path.metadata()?);
                Result::<()>::Ok(())
            });
        }
        stream::iter(downloads).buffer_unordered(MAX_CONCURRENT_DOWNLOADS).try_collect().await
    }

    /// Lists a file on a web server by downloading it, so that one response provides the version and the contents.
    pub async fn fetch_web_file(&self, location: &Location, registry: &Registry) -> Result<Listing> {
        let (store, path) = location.resolve_object(registry)?;
        let response = match store.get(&path).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(Listing::Missing),
            response => response?,
        };
        let directory = self.get_directory().await?;
        let get_cache_path = |version: &str| directory.join(format_file_name(location, Path::new(""), version));
        let mut object = response.meta.clone();
        let mut version = format_object_version(&object);
        // Both headers are optional in HTTP. Without them, only the contents identify a version.
        if object.e_tag.is_none() && object.last_modified.timestamp() == 0 {
            let mut hasher = Sha256::new();
            let download = write_response(response, directory, |chunk| hasher.update(chunk)).await?;
            object.size = download.as_file().metadata()?.len();
            version = format!("{} {}", object.size, compute_digest(&hasher.finalize().to_vec()));
            persist_download(download, &get_cache_path(&version))?;
        } else if !get_cache_path(&version).exists() {
            persist_download(write_response(response, directory, |_| {}).await?, &get_cache_path(&version))?;
        }
        Ok(Listing::Entries(vec![Entry::from_file(PathBuf::new(), FileMetadata { object, version })]))
    }

    async fn get_directory(&self) -> Result<&Path> {
        let create_directory = || async {
            let directory = tempfile::Builder::new().prefix("graphcluster-").tempdir()?;
            let guard = TemporaryDirectoryGuard::new(directory.path());
            io::Result::Ok((directory, guard))
        };
        Ok(self.0.get_or_try_init(create_directory).await?.0.path())
    }
}

fn format_file_name(root: &Location, relative_path: &Path, version: &str) -> String {
    compute_digest(&(root.to_string(), relative_path.to_string_lossy(), version))
}

async fn write_response(
    response: GetResult,
    directory: &Path,
    mut inspect_chunk: impl FnMut(&[u8]),
) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(directory)?;
    let mut chunks = response.into_stream();
    while let Some(chunk) = chunks.try_next().await? {
        inspect_chunk(&chunk);
        file.write_all(&chunk)?;
    }
    Ok(file)
}

/// Keeps an existing file at `path`, which has the same contents and may be pinned by a scan.
fn persist_download(download: NamedTempFile, path: &Path) -> io::Result<()> {
    match download.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
