//! The byte and metadata readers of Parquet scans.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetMetaData;
use datafusion::datasource::physical_plan::{ParquetFileMetrics, ParquetFileReaderFactory};
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadataCache};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::{AsyncFileReader, MetadataFetch};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::path::Path as ObjectPath;
use object_store::{ObjectMeta, ObjectStore};

use super::statistics::sanitize_metadata;
use crate::storage::{PinnedObject, compute_digest};

/// Creates readers that return sanitized metadata, and only the bytes of the listed version of a file.
#[derive(Clone, Debug)]
pub struct PinnedReaderFactory {
    pub store: Arc<dyn ObjectStore>,
    pub is_local: bool,
    pub metadata_cache: Arc<FileMetadataCache>,
    pub metadata_size_hint: Option<usize>,
}

impl PinnedReaderFactory {
    /// Loads the sanitized footer of `file`, without page indexes.
    pub async fn load_metadata(&self, file: &ObjectMeta) -> Result<Arc<ParquetMetaData>> {
        // DataFusion's key is only the path, and it validates an entry only by size and modification time.
        let version = (self.store.to_string(), file.location.as_ref(), file.size, file.last_modified, &file.e_tag);
        let cache_key = ObjectPath::from(compute_digest(&version));
        if let Some(entry) = self.metadata_cache.get(&cache_key)
            && let Some(cached) = entry.file_metadata.as_any().downcast_ref::<CachedParquetMetaData>()
        {
            return Ok(Arc::clone(cached.parquet_metadata()));
        }
        let footer_reader = FooterReader(self.pin_object(file.clone()));
        let metadata_reader = ParquetMetaDataReader::new().with_prefetch_hint(self.metadata_size_hint);
        let metadata = Arc::new(sanitize_metadata(metadata_reader.load_and_finish(footer_reader, file.size).await?)?);
        let cached = Arc::new(CachedParquetMetaData::new(Arc::clone(&metadata)));
        self.metadata_cache.put(&cache_key, CachedFileMetadataEntry::new(file.clone(), cached));
        Ok(metadata)
    }

    fn pin_object(&self, metadata: ObjectMeta) -> PinnedObject {
        PinnedObject { store: Arc::clone(&self.store), metadata }
    }
}

impl ParquetFileReaderFactory for PinnedReaderFactory {
    fn create_reader(
        &self,
        partition_index: usize,
        file: PartitionedFile,
        _metadata_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let bytes_scanned = ParquetFileMetrics::new(partition_index, file.path().as_ref(), metrics).bytes_scanned;
        Ok(Box::new(PinnedReader { factory: self.clone(), object: self.pin_object(file.object_meta), bytes_scanned }))
    }
}

struct FooterReader(PinnedObject);

impl MetadataFetch for FooterReader {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.0.read_range(range).map_err(to_parquet_error).boxed()
    }
}

struct PinnedReader {
    factory: PinnedReaderFactory,
    object: PinnedObject,
    bytes_scanned: Count,
}

impl PinnedReader {
    async fn read_ranges(&self, ranges: &[Range<u64>]) -> ParquetResult<Vec<Bytes>> {
        let result = match self.factory.is_local {
            true => self.object.read_local_ranges(ranges).await,
            false => self.object.read_remote_ranges(ranges).await,
        };
        result.inspect(|buffers| self.bytes_scanned.add(buffers.iter().map(Bytes::len).sum())).map_err(to_parquet_error)
    }
}

impl AsyncFileReader for PinnedReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move { Ok(self.read_ranges(slice::from_ref(&range)).await?.remove(0)) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.read_ranges(&ranges).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.factory.load_metadata(&self.object.metadata).map_err(to_parquet_error).boxed()
    }
}

/// Keeps `error` as the source, so that its kind is not lost.
fn to_parquet_error(error: DataFusionError) -> ParquetError {
    ParquetError::External(Box::new(error))
}
