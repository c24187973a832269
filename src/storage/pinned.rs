//! Reads one version of an object, and fails with a conflict error if the store has another.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use chrono::TimeDelta;
use datafusion::common::{DataFusionError, Result};
use graphcluster_udfs::internal::{create_changed_file_error, verify_local_file};
use object_store::local::LocalFileSystem;
use object_store::{
    GetOptions, GetResult, GetResultPayload, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt,
    coalesce_ranges,
};

use crate::error::classify_error;

/// The version of an object that a listing returned.
pub struct PinnedObject {
    pub store: Arc<dyn ObjectStore>,
    pub metadata: ObjectMeta,
}

impl PinnedObject {
    /// Requests `range`, or else the whole object.
    pub async fn open(&self, range: Option<Range<u64>>) -> Result<GetResult> {
        // The response is compared, rather than the request made conditional: not every store honors `If-Match`.
        match self.store.get_opts(&self.metadata.location, GetOptions::new().with_range(range)).await {
            Ok(response) if self.is_same_version(&response.meta) => Ok(response),
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Err(self.create_conflict_error()),
            Err(error) => {
                // A range beyond the end of a shorter replacement is rejected without the object's metadata.
                let error = DataFusionError::from(error);
                let is_replaced = !classify_error(&error).is_transient()
                    && self.store.head(&self.metadata.location).await.is_ok_and(|head| !self.is_same_version(&head));
                Err(if is_replaced { self.create_conflict_error() } else { error })
            }
        }
    }

    pub async fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let response = self.open(Some(range)).await?;
        let local_file = match &response.payload {
            GetResultPayload::File(file, path) => Some((file.try_clone()?, path.clone())),
            GetResultPayload::Stream(_) => None,
        };
        let bytes = response.bytes().await;
        // A local file can be overwritten after it is opened.
        if let Some((file, path)) = local_file {
            verify_local_file(&path, &self.metadata, file.metadata())?;
        }
        Ok(bytes?)
    }

    /// Merges nearby ranges into one request.
    pub async fn read_remote_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        coalesce_ranges(ranges, |range| self.read_range(range), OBJECT_STORE_COALESCE_DEFAULT).await
    }

    /// Requires that the store is the local file system, where a file can change during a read.
    pub async fn read_local_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let result = self.store.get_ranges(&self.metadata.location, ranges).await;
        PinnedFile::new(self.metadata.clone())?.verify_version()?;
        Ok(result?)
    }

    fn is_same_version(&self, actual: &ObjectMeta) -> bool {
        let expected = &self.metadata;
        actual.size == expected.size
            && match (&actual.e_tag, &expected.e_tag) {
                // Azure quotes an ETag in a header, but not in a listing.
                (Some(actual), Some(expected)) => actual.trim_matches('"') == expected.trim_matches('"'),
                // A listing may have fractions of a second, which a header does not.
                _ => (actual.last_modified - expected.last_modified).abs() < TimeDelta::seconds(1),
            }
    }

    fn create_conflict_error(&self) -> DataFusionError {
        create_changed_file_error(&self.metadata.location)
    }
}

/// The version of a local file that a listing returned.
pub struct PinnedFile {
    path: PathBuf,
    metadata: ObjectMeta,
}

impl PinnedFile {
    pub fn new(metadata: ObjectMeta) -> Result<Self> {
        Ok(Self { path: LocalFileSystem::new().path_to_filesystem(&metadata.location)?, metadata })
    }

    /// Call this after a read, whether or not it succeeded: success proves that the bytes are those of this version.
    pub fn verify_version(&self) -> Result<()> {
        verify_local_file(&self.path, &self.metadata, self.path.metadata())
    }
}
