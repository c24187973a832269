//! Collects the new files of a directory, and commits them.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use datafusion::common::{Result, plan_err};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use super::directory::FileListing;
use crate::storage::{AtomicWriter, Location, Registry, StagedFile};

/// Object store requests have high latency, so files are uploaded concurrently, in groups up to these limits.
const MAX_PENDING_UPLOADS: usize = 16;
const MAX_PENDING_UPLOAD_BYTES: u64 = 16 << 20;

/// A file with the contents that a write gave it.
pub struct WrittenFile {
    pub size: u64,
    /// `None` for a local file.
    pub e_tag: Option<String>,
    /// False if the file already had these contents.
    pub is_new: bool,
}

/// Files by their path relative to the directory.
pub type WrittenFiles = BTreeMap<String, WrittenFile>;

/// Local files are all staged before the first is renamed, so a failure to encode or store one changes nothing.
pub struct FileStager<'a> {
    directory: &'a Location,
    registry: &'a Registry,
    /// Existing files that are left in place if their contents equal the new ones.
    reusable_files: &'a FileListing,
    files: WrittenFiles,
    pending_files: Vec<(String, StagedFile)>,
    pending_bytes: u64,
}

impl<'a> FileStager<'a> {
    pub fn new(directory: &'a Location, registry: &'a Registry, reusable_files: &'a FileListing) -> Self {
        let (files, pending_files) = (WrittenFiles::new(), Vec::new());
        Self { directory, registry, reusable_files, files, pending_files, pending_bytes: 0 }
    }

    /// Returns a writer for the file at the relative `path`. Pass it to [`Self::add_file`] once it is written.
    pub fn create_writer(&self, path: &str) -> Result<AtomicWriter> {
        if self.files.contains_key(path) {
            return plan_err!("two different partition values have the same path {path}. Cast the column to text");
        }
        AtomicWriter::new(&self.directory.join(path), self.registry)
    }

    pub async fn add_file(&mut self, path: String, writer: AtomicWriter) -> Result<()> {
        let size = writer.file().metadata()?.len();
        if self.reusable_files.get(&path).is_some_and(|file| file.object.size == size)
            && let Some(file) = self.find_identical_file(&path, &writer, size).await?
        {
            self.files.insert(path, file);
            return Ok(());
        }
        self.files.insert(path.clone(), WrittenFile { size, e_tag: None, is_new: true });
        self.pending_files.push((path, writer.close()?));
        self.pending_bytes += size;
        let is_group_full =
            self.pending_files.len() == MAX_PENDING_UPLOADS || self.pending_bytes > MAX_PENDING_UPLOAD_BYTES;
        if is_group_full && matches!(self.directory, Location::Remote(_)) {
            self.commit_pending_files().await?;
        }
        Ok(())
    }

    pub async fn commit(mut self) -> Result<WrittenFiles> {
        self.commit_pending_files().await?;
        Ok(self.files)
    }

    async fn commit_pending_files(&mut self) -> Result<()> {
        let (paths, files): (Vec<_>, Vec<_>) = self.pending_files.drain(..).unzip();
        for (path, e_tag) in paths.into_iter().zip(StagedFile::commit_all(files).await?) {
            self.files.entry(path).and_modify(|file| file.e_tag = e_tag);
        }
        self.pending_bytes = 0;
        Ok(())
    }

    /// Returns the existing file at `path`, if it has the `size` bytes that `writer` holds.
    async fn find_identical_file(&self, path: &str, writer: &AtomicWriter, size: u64) -> Result<Option<WrittenFile>> {
        let (store, object_path) = self.directory.join(path).resolve_object(self.registry)?;
        let object = match store.get(&object_path).await {
            Ok(object) if object.meta.size == size => object,
            Ok(_) | Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let (mut chunks, mut offset, mut new_bytes) = (object.into_stream(), 0, Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            new_bytes.resize(chunk.len(), 0);
            writer.file().read_exact_at(&mut new_bytes, offset)?;
            if chunk != new_bytes {
                return Ok(None);
            }
            offset += chunk.len() as u64;
        }
        Ok(Some(WrittenFile { size, e_tag: None, is_new: false }))
    }
}
