//! Streaming upload to an object store.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::JoinSet;
use datafusion::object_store::path::Path;
use datafusion::object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutPayloadMut, Result};
use tokio::runtime::Handle;

/// The limit of S3, which also requires every part but the last to have at least 5 MiB.
pub const MAX_PART_COUNT: usize = 10_000;

/// Uploads an object with a single PUT if it fits one part, and otherwise in parts of equal size.
///
/// A store keeps, and bills, the parts of an incomplete upload, so a failed or dropped upload is aborted.
pub struct MultipartWriter {
    store: Arc<dyn ObjectStore>,
    path: Path,
    part_bytes: usize,
    max_concurrent_parts: usize,
    buffer: PutPayloadMut,
    /// `Some` from the first part until the upload is completed or aborted.
    upload: Option<Box<dyn MultipartUpload>>,
    pending_parts: JoinSet<Result<()>>,
}

impl MultipartWriter {
    pub fn new(store: Arc<dyn ObjectStore>, path: Path, part_bytes: usize, max_concurrent_parts: usize) -> Self {
        let (buffer, pending_parts) = (PutPayloadMut::new(), JoinSet::new());
        Self { store, path, part_bytes, max_concurrent_parts, buffer, upload: None, pending_parts }
    }

    /// Appends `bytes`. The writer must not be used after an error.
    pub async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            if self.buffer.content_length() == self.part_bytes
                && let Err(error) = self.start_part().await
            {
                self.abort().await;
                return Err(error);
            }
            let free_bytes = self.part_bytes - self.buffer.content_length();
            self.buffer.push(bytes.split_to(bytes.len().min(free_bytes)));
        }
        Ok(())
    }

    /// Uploads the buffered bytes, and makes the object visible.
    pub async fn finish(self) -> Result<()> {
        self.finish_with_e_tag().await.map(drop)
    }

    /// Like [`Self::finish`], and returns the ETag of the object if the store reports one.
    pub async fn finish_with_e_tag(mut self) -> Result<Option<String>> {
        if self.upload.is_none() {
            return Ok(self.store.put(&self.path, std::mem::take(&mut self.buffer).freeze()).await?.e_tag);
        }
        let result = self.complete_upload().await;
        self.abort().await;
        result
    }

    /// Deletes the parts of the upload, if one is incomplete.
    pub async fn abort(&mut self) {
        self.pending_parts.shutdown().await;
        if let Some(upload) = &mut self.upload {
            // The caller reports the error that caused the abort, not this one.
            let _ = upload.abort().await;
        }
        self.upload = None;
    }

    async fn complete_upload(&mut self) -> Result<Option<String>> {
        self.start_part().await?;
        self.wait_for_parts(0).await?;
        let e_tag = match &mut self.upload {
            Some(upload) => upload.complete().await?.e_tag,
            None => None,
        };
        self.upload = None;
        Ok(e_tag)
    }

    /// Uploads the buffer as the next part, in the background.
    async fn start_part(&mut self) -> Result<()> {
        self.wait_for_parts(self.max_concurrent_parts - 1).await?;
        let upload = match &mut self.upload {
            Some(upload) => upload,
            unstarted => unstarted.insert(self.store.put_multipart(&self.path).await?),
        };
        self.pending_parts.spawn(upload.put_part(std::mem::take(&mut self.buffer).freeze()));
        Ok(())
    }

    async fn wait_for_parts(&mut self, max_pending_count: usize) -> Result<()> {
        while self.pending_parts.len() > max_pending_count
            && let Some(result) = self.pending_parts.join_next().await
        {
            result??;
        }
        Ok(())
    }
}

impl Drop for MultipartWriter {
    fn drop(&mut self) {
        if let Some((mut upload, runtime)) = self.upload.take().zip(Handle::try_current().ok()) {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}
