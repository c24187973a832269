//! Reads a Parquet data file or delete file in the table's schema.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use datafusion::common::{Result, exec_err};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use datafusion::parquet::schema::types::ColumnDescPtr;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use iceberg::arrow::ArrowReader;
use iceberg::io::{FileIO, FileRead};
use iceberg::spec::{DataFileFormat, Transform};
use object_store::{OBJECT_STORE_COALESCE_DEFAULT, coalesce_ranges};

use super::projection::{Column, FieldResolver, FieldSource, NameMapping, project_arrays};
use super::pruning::ColumnFilter;
use crate::error::{wrap_external, wrap_io_error};
use crate::table::iceberg::manifest::LiveFile;

/// The size of the first request, which usually includes the whole footer.
const FOOTER_PREFETCH_BYTES: usize = 512 << 10;

/// The settings that all files of a scan share.
pub struct ParquetReader {
    pub file_io: FileIO,
    /// Applies position deletes. Its clones share the delete files that they have loaded.
    pub position_reader: ArrowReader,
    pub name_mapping: NameMapping,
    pub batch_size: usize,
}

pub struct FileRows {
    pub batches: BoxStream<'static, Result<RecordBatch>>,
    /// The positions in the file of the rows of `batches`.
    pub positions: Vec<Range<u64>>,
}

impl ParquetReader {
    /// Reads `columns` from the row groups that may match `filters`.
    pub async fn read_file(&self, file: &LiveFile, columns: &[Column], filters: &[ColumnFilter]) -> Result<FileRows> {
        let path = file.data_file().file_path().to_owned();
        let add_path = move |error| wrap_io_error("read", &path, error);
        let rows = self.open_file(file, columns, filters).await.map_err(&add_path)?;
        Ok(FileRows { batches: rows.batches.map_err(add_path).boxed(), ..rows })
    }

    async fn open_file(&self, file: &LiveFile, columns: &[Column], filters: &[ColumnFilter]) -> Result<FileRows> {
        let data_file = file.data_file();
        if data_file.file_format() != DataFileFormat::Parquet {
            return exec_err!("the file's format is {}. Only Parquet is supported", data_file.file_format());
        }
        let input = self.file_io.new_input(data_file.file_path()).map_err(wrap_external)?;
        let mut reader =
            RangeReader { file: input.reader().await.map_err(wrap_external)?, size: data_file.file_size_in_bytes() };
        let metadata = load_metadata(&mut reader).await?;
        let row_count = metadata.metadata().file_metadata().num_rows();
        if row_count as u64 != data_file.record_count() {
            return exec_err!("the file has {row_count} rows, but its manifest lists {}", data_file.record_count());
        }

        let partition_values = (file.spec.fields().iter().zip(data_file.partition().iter()))
            .filter(|(field, _)| field.transform == Transform::Identity)
            .map(|(field, value)| (field.source_id, value));
        let resolver = FieldResolver { name_mapping: &self.name_mapping, partition_values: partition_values.collect() };
        let mut sources = resolver.resolve_columns(columns, metadata.schema().fields())?;
        let stored_filters = filters.iter().filter_map(|filter| {
            match sources[columns.iter().position(|column| column.field.id == filter.field_id)?] {
                FieldSource::Stored(root_index, _) => Some((filter, root_index)),
                FieldSource::Constant(_) => None,
            }
        });
        let (row_groups, positions) = select_row_groups(&metadata, &stored_filters.collect::<Vec<_>>());
        let mask = ProjectionMask::roots(metadata.parquet_schema(), compact_stored_indices(&mut sources));
        let stored_batches = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, metadata)
            .with_projection(mask)
            .with_row_groups(row_groups)
            .with_batch_size(self.batch_size)
            .build()?;
        let schema = Arc::new(Schema::new(Fields::from_iter(columns.iter().map(|column| column.arrow_field.clone()))));
        let batches = stored_batches.map(move |batch| {
            let batch = batch?;
            let arrays = project_arrays(&sources, schema.fields(), batch.columns(), batch.num_rows())?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &options)?)
        });
        Ok(FileRows { batches: batches.boxed(), positions })
    }
}

/// Ignores the Arrow schema that a writer may have embedded, so that lists and strings have one representation.
async fn load_metadata(reader: &mut RangeReader) -> Result<ArrowReaderMetadata> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let metadata = ArrowReaderMetadata::load_async(reader, options.clone()).await?;
    let leaves = metadata.parquet_schema().columns();
    if leaves.iter().all(|leaf| leaf.physical_type() != PhysicalType::INT96) {
        return Ok(metadata);
    }
    let mut leaves = leaves.iter();
    let fields = Fields::from_iter(metadata.schema().fields().iter().map(|field| coerce_int96(field, &mut leaves)));
    let options = options.with_schema(Arc::new(Schema::new(fields)));
    Ok(ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?)
}

/// Makes the INT96 leaves of `field` timestamps in microseconds, because nanoseconds overflow after the year 2262.
/// Consumes the descriptors of the field's leaves from `leaves`.
fn coerce_int96(field: &Field, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| coerce_int96(field, leaves)).collect()),
        DataType::List(element) => DataType::List(coerce_int96(element, leaves)),
        DataType::Map(entry, is_sorted) => DataType::Map(coerce_int96(entry, leaves), *is_sorted),
        data_type => match leaves.next().map(|leaf| leaf.physical_type()) {
            Some(PhysicalType::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => data_type.clone(),
        },
    };
    Arc::new(field.clone().with_data_type(data_type))
}

/// Returns the indices and row positions of the row groups that may match. Each filter is paired with the index of its
/// top-level field in the file.
fn select_row_groups(
    metadata: &ArrowReaderMetadata,
    filters: &[(&ColumnFilter, usize)],
) -> (Vec<usize>, Vec<Range<u64>>) {
    let schema = metadata.parquet_schema();
    let may_match = |row_group: &RowGroupMetaData| {
        filters.iter().all(|&(filter, root_index)| {
            let leaf_index = (0..schema.num_columns()).find(|&index| schema.get_column_root_idx(index) == root_index);
            let stored_type = metadata.schema().field(root_index).data_type();
            let statistics = leaf_index.and_then(|index| row_group.column(index).statistics());
            statistics.is_none_or(|statistics| filter.may_match_row_group(statistics, stored_type))
        })
    };
    let mut end = 0;
    let selected = metadata.metadata().row_groups().iter().enumerate().filter_map(|(index, row_group)| {
        let start = end;
        end += row_group.num_rows() as u64;
        may_match(row_group).then_some((index, start..end))
    });
    selected.unzip()
}

/// Returns the indices of the file's fields that `sources` use, and makes `sources` refer to a batch of only those.
fn compact_stored_indices(sources: &mut [FieldSource]) -> Vec<usize> {
    let source_indices = Vec::from_iter(sources.iter_mut().filter_map(|source| match source {
        FieldSource::Stored(index, _) => Some(index),
        FieldSource::Constant(_) => None,
    }));
    let mut root_indices = Vec::from_iter(source_indices.iter().map(|index| **index));
    root_indices.sort_unstable();
    root_indices.dedup();
    for index in source_indices {
        *index = root_indices.partition_point(|root_index| root_index < index);
    }
    root_indices
}

struct RangeReader {
    file: Box<dyn FileRead>,
    size: u64,
}

fn wrap_read_error(error: iceberg::Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for RangeReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.file.read(range).map_err(wrap_read_error).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let file = &self.file;
        async move { coalesce_ranges(&ranges, |range| file.read(range), OBJECT_STORE_COALESCE_DEFAULT).await }
            .map_err(wrap_read_error)
            .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let (reader, size) = (ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_PREFETCH_BYTES)), self.size);
        reader.load_and_finish(self, size).map_ok(Arc::new).boxed()
    }
}
