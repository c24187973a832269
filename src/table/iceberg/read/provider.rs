//! A DataFusion table provider for one Iceberg snapshot.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use iceberg::spec::{self, ManifestContentType, ManifestFile, SnapshotRef};
use iceberg::table::Table;
use tokio::sync::OnceCell;

use super::delete_index::DeleteIndex;
use super::parquet_file::ParquetReader;
use super::projection::{Column, NameMapping};
use super::pruning::ColumnFilter;
use crate::table::iceberg::manifest::{LiveFile, MANIFEST_CONCURRENCY, Manifest, load_manifest, load_manifest_list};

/// The manifests of a snapshot stay in memory between scans if their files are at most this large in total.
const MAX_CACHED_MANIFEST_BYTES: i64 = 8 << 20;

type BatchStream = BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone, Debug)]
pub struct SnapshotProvider {
    pub table: Table,
    /// The data files that these snapshots added are not read.
    pub excluded_snapshot_ids: Vec<i64>,
    snapshot: SnapshotRef,
    schema: SchemaRef,
    columns: Vec<Column>,
    manifest_list: Arc<OnceCell<Arc<ManifestList>>>,
}

#[derive(Debug)]
struct ManifestList {
    files: Vec<ManifestFile>,
    /// An element for each of `files`, or empty if they are too large.
    cache: Vec<OnceCell<Arc<Manifest>>>,
}

impl SnapshotProvider {
    /// Rows are returned in `read_schema`, which is the schema of `snapshot` or a later one.
    pub fn new(table: Table, snapshot: SnapshotRef, read_schema: &spec::Schema) -> Result<Self> {
        let columns = Column::from_schema(read_schema)?;
        let schema = Arc::new(Schema::new(Fields::from_iter(columns.iter().map(|column| column.arrow_field.clone()))));
        Ok(Self { table, excluded_snapshot_ids: Vec::new(), snapshot, schema, columns, manifest_list: Arc::default() })
    }

    async fn get_manifest_list(&self) -> Result<Arc<ManifestList>> {
        let load_list = || async {
            let files = load_manifest_list(&self.table, &self.snapshot).await?;
            let is_cached = files.iter().map(|file| file.manifest_length).sum::<i64>() <= MAX_CACHED_MANIFEST_BYTES;
            let cache = vec![OnceCell::new(); if is_cached { files.len() } else { 0 }];
            Ok(Arc::new(ManifestList { files, cache }))
        };
        self.manifest_list.get_or_try_init(load_list).await.cloned()
    }
}

#[async_trait]
impl TableProvider for SnapshotProvider {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let indices = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let schema = Arc::new(self.schema.project(&indices)?);
        let batch_size = state.config().batch_size();
        let scan = Scan {
            provider: self.clone(),
            reader: ParquetReader {
                file_io: self.table.file_io().clone(),
                position_reader: self.table.reader_builder().with_batch_size(batch_size).build(),
                name_mapping: NameMapping::from_metadata(self.table.metadata())?,
                batch_size,
            },
            columns: indices.iter().map(|&index| self.columns[index].clone()).collect(),
            filters: filters.iter().filter_map(|filter| ColumnFilter::from_expr(filter, &self.columns)).collect(),
            file_concurrency: state.config().target_partitions(),
        };
        let partition = Arc::new(ScanPartition { scan: Arc::new(scan), schema: Arc::clone(&schema) });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, limit)?))
    }
}

struct Scan {
    provider: SnapshotProvider,
    reader: ParquetReader,
    columns: Vec<Column>,
    filters: Vec<ColumnFilter>,
    file_concurrency: usize,
}

impl Scan {
    async fn read_snapshot(self: Arc<Self>) -> Result<BatchStream> {
        let list = self.provider.get_manifest_list().await?;
        let manifests = Vec::from_iter(list.files.iter().filter(|file| self.may_match_manifest(file)).cloned());
        let delete_index = Arc::new(DeleteIndex::load(&self.reader.file_io, &manifests).await?);
        let requests = (list.files.iter().enumerate())
            .filter(|(_, file)| file.content == ManifestContentType::Data && self.may_match_manifest(file))
            .map(|(index, _)| Arc::clone(&self).select_files(Arc::clone(&list), index).boxed());
        let files = stream::iter(Vec::from_iter(requests))
            .buffered(MANIFEST_CONCURRENCY)
            .map_ok(|files| stream::iter(files).map(Ok))
            .try_flatten();
        let concurrency = self.file_concurrency;
        let file_streams = files.map(move |file: Result<LiveFile>| {
            let (scan, delete_index) = (Arc::clone(&self), Arc::clone(&delete_index));
            async move { scan.read_file(file?, &delete_index).await }.try_flatten_stream().boxed()
        });
        Ok(file_streams.flatten_unordered(concurrency).boxed())
    }

    fn may_match_manifest(&self, file: &ManifestFile) -> bool {
        let spec = self.provider.table.metadata().partition_spec_by_id(file.partition_spec_id);
        spec.is_none_or(|spec| self.filters.iter().all(|filter| filter.may_match_manifest(file, spec)))
    }

    /// Returns the data files to read from the manifest at `index`.
    async fn select_files(self: Arc<Self>, list: Arc<ManifestList>, index: usize) -> Result<Vec<LiveFile>> {
        let load = || load_manifest(&self.reader.file_io, &list.files[index]).map_ok(Arc::new);
        let manifest = match list.cache.get(index) {
            Some(cell) => Arc::clone(cell.get_or_try_init(load).await?),
            None => load().await?,
        };
        let is_selected = |file: &&LiveFile| {
            !self.provider.excluded_snapshot_ids.contains(&file.snapshot_id)
                && self.filters.iter().all(|filter| filter.may_match_file(file))
        };
        Ok(manifest.files.iter().filter(is_selected).cloned().collect())
    }

    async fn read_file(&self, file: LiveFile, delete_index: &DeleteIndex) -> Result<BatchStream> {
        let (deletes, metadata) = (delete_index.find_deletes(&file), self.provider.table.metadata());
        deletes.read_live_rows(&self.reader, metadata, &file, &self.columns, &self.filters).await
    }
}

struct ScanPartition {
    scan: Arc<Scan>,
    schema: SchemaRef,
}

impl fmt::Debug for ScanPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanPartition").field("filters", &self.scan.filters).finish_non_exhaustive()
    }
}

impl PartitionStream for ScanPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = Arc::clone(&self.scan).read_snapshot().try_flatten_stream();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
