//! Atomic replacement of a file at any [`Location`].

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::object_store::ObjectStore;
use datafusion::object_store::path::Path as ObjectPath;
use futures::future::{ready, try_join_all};
use futures::{FutureExt, TryFutureExt};

use super::atomic_file::AtomicFile;
use super::location::{Location, Registry};
use super::multipart::{MAX_PART_COUNT, MultipartWriter};
use super::sync::sync_parent_directories;
use crate::context::run_blocking;
use crate::error::Error;

/// The part size, unless the file would then exceed [`MAX_PART_COUNT`] parts.
const MIN_PART_BYTES: usize = 16 << 20;
const MAX_CONCURRENT_PARTS: usize = 4;
const READ_CHUNK_BYTES: usize = 1 << 20;

/// The pending new version of a file, buffered on the local disk. Dropping it without a commit leaves the old version
/// unchanged.
pub struct AtomicWriter {
    file: File,
    location: Location,
    target: WriteTarget,
}

enum WriteTarget {
    Local(AtomicFile),
    Remote(Arc<dyn ObjectStore>, ObjectPath),
}

impl AtomicWriter {
    /// Prepares to replace the file at `location`.
    pub fn new(location: &Location, registry: &Registry) -> Result<Self> {
        let open = || -> Result<Self> {
            let (file, target) = if let Location::Local(path) = location {
                let atomic_file = AtomicFile::new(path)?;
                (File::create_new(atomic_file.staging_path())?, WriteTarget::Local(atomic_file))
            } else {
                let (store, path) = location.resolve_object(registry)?;
                (tempfile::tempfile()?, WriteTarget::Remote(store, path))
            };
            Ok(Self { file, location: location.clone(), target })
        };
        open().map_err(|error| add_write_context(location, error))
    }

    /// The local file that receives the contents. It is open for reading too.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Writes `contents` as the whole file, and commits it.
    pub async fn write_and_commit(mut self, contents: &[u8]) -> Result<()> {
        self.file.write_all(contents).map_err(|error| add_write_context(&self.location, error.into()))?;
        self.commit().await
    }

    /// Renames or uploads the written file to its location. A local file and its directories are synced to disk.
    pub async fn commit(self) -> Result<()> {
        StagedFile::commit_all(vec![self.close()?]).await.map(drop)
    }

    /// Ends the writing without committing. A local file is synced, and no longer holds a file descriptor.
    pub fn close(self) -> Result<StagedFile> {
        Ok(StagedFile(match self.target {
            WriteTarget::Local(atomic_file) => {
                atomic_file.sync_contents()?;
                PendingCommit::Rename(atomic_file)
            }
            WriteTarget::Remote(store, path) => {
                PendingCommit::Upload { file: self.file, location: self.location, store, path }
            }
        }))
    }
}

/// A completely written file. Dropping it without a commit leaves the old version unchanged.
pub struct StagedFile(PendingCommit);

enum PendingCommit {
    Rename(AtomicFile),
    Upload { file: File, location: Location, store: Arc<dyn ObjectStore>, path: ObjectPath },
}

impl StagedFile {
    /// Commits `files`, each one atomically; uploads run concurrently. Returns their ETags, `None` for local files.
    pub async fn commit_all(files: Vec<Self>) -> Result<Vec<Option<String>>> {
        let (mut renamed_paths, mut uploads) = (Vec::new(), Vec::new());
        // There is no cancellation point between the renames.
        for Self(commit) in files {
            uploads.push(match commit {
                PendingCommit::Rename(atomic_file) => {
                    renamed_paths.push(atomic_file.rename()?);
                    ready(Ok(None)).left_future()
                }
                PendingCommit::Upload { file, location, store, path } => upload_file(file, store, path)
                    .map_err(move |error| add_write_context(&location, error))
                    .right_future(),
            });
        }
        if !renamed_paths.is_empty() {
            run_blocking(move || Ok(sync_parent_directories(renamed_paths)?)).await?;
        }
        try_join_all(uploads).await
    }
}

/// Returns the ETag of the new object.
async fn upload_file(mut file: File, store: Arc<dyn ObjectStore>, path: ObjectPath) -> Result<Option<String>> {
    let part_bytes = MIN_PART_BYTES.max((file.metadata()?.len() as usize).div_ceil(MAX_PART_COUNT));
    let mut writer = MultipartWriter::new(store, path, part_bytes, MAX_CONCURRENT_PARTS);
    file.rewind()?;
    loop {
        let mut chunk = Vec::with_capacity(READ_CHUNK_BYTES);
        if (&file).take(READ_CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
            return Ok(writer.finish_with_e_tag().await?);
        }
        writer.write(chunk.into()).await?;
    }
}

fn add_write_context(location: &Location, error: DataFusionError) -> DataFusionError {
    Error::io(format_args!("cannot write {location}"), error).into()
}
