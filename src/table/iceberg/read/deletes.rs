//! Loads position deletes, deletion vectors and equality deletes, and removes their rows from a data file.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array_58::cast::as_primitive_array;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::arrow::ArrowReader;
use iceberg::metadata_columns::RESERVED_FIELD_ID_POS;
use iceberg::scan::{FileScanTask, FileScanTaskDeleteFile};
use iceberg::spec::{DataFile, Schema, TableMetadata, Type, prune_columns};
use tokio::sync::OnceCell;

use super::parquet_file::ParquetReader;
use super::projection::Column;
use super::pruning::ColumnFilter;
use crate::error::{wrap_external, wrap_io_error};
use crate::table::iceberg::manifest::LiveFile;

/// The deletes that apply to one data file.
pub struct FileDeletes {
    pub(super) positions: Vec<LiveFile>,
    pub(super) equalities: Vec<Arc<EqualityDeletes>>,
}

impl FileDeletes {
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty() && self.equalities.is_empty()
    }

    /// Reads `columns` of the rows of `file` that are not deleted, from the row groups that may match `filters`.
    pub(super) async fn read_live_rows(
        &self,
        reader: &ParquetReader,
        metadata: &TableMetadata,
        file: &LiveFile,
        columns: &[Column],
        filters: &[ColumnFilter],
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if self.is_empty() {
            return Ok(reader.read_file(file, columns, filters).await?.batches);
        }
        // The key columns follow the requested ones.
        let (mut read_columns, mut key_sets) = (columns.to_vec(), Vec::new());
        for deletes in &self.equalities {
            let keys = deletes.keys.get_or_try_init(|| deletes.load_keys(reader, metadata)).await?;
            key_sets.push((Arc::clone(keys), read_columns.len()..read_columns.len() + keys.columns.len()));
            read_columns.extend_from_slice(&keys.columns);
        }
        let rows = reader.read_file(file, &read_columns, filters).await?;
        let mut live_positions = None;
        if !self.positions.is_empty() {
            let result = find_live_positions(reader.position_reader.clone(), file.data_file(), &self.positions).await;
            let operation = "apply the deletes to";
            let add_path = |error| wrap_io_error(operation, &file.data_file().file_path(), wrap_external(error));
            live_positions = Some(result.map_err(add_path)?);
        }
        let mut positions = rows.positions.into_iter().flatten();
        let (output_indices, sequence_number) = (Vec::from_iter(0..columns.len()), file.sequence_number);
        let batches = rows.batches.map(move |batch| {
            let batch = batch?;
            let batch_positions = positions.by_ref().take(batch.num_rows());
            let is_live_position = |position| live_positions.as_ref().is_none_or(|bits| bits.value(position as usize));
            let mut is_live = Vec::from_iter(batch_positions.map(is_live_position));
            for (keys, column_range) in &key_sets {
                let row_keys = keys.encode_keys(&batch.columns()[column_range.clone()])?;
                for (is_live, key) in is_live.iter_mut().zip(&row_keys) {
                    *is_live &= keys.sequence_numbers.get(key.data()).is_none_or(|&number| number <= sequence_number);
                }
            }
            Ok(filter_record_batch(&batch.project(&output_indices)?, &BooleanArray::from(is_live))?)
        });
        Ok(batches.boxed())
    }
}

/// Returns whether each row of `file` survives `deletes`, which are position delete files or deletion vectors.
///
/// The `iceberg` crate keeps its decoders private, so this makes it scan only the file's row positions.
async fn find_live_positions(
    reader: ArrowReader,
    file: &DataFile,
    deletes: &[LiveFile],
) -> iceberg::Result<BooleanBuffer> {
    let describe_deletes = |deletes: &LiveFile| {
        let file = deletes.data_file();
        FileScanTaskDeleteFile::builder()
            .with_file_path(file.file_path().to_owned())
            .with_file_size_in_bytes(file.file_size_in_bytes())
            .with_file_type(file.content_type())
            .with_file_format(file.file_format())
            .with_partition_spec_id(deletes.spec.spec_id())
            .with_referenced_data_file(file.referenced_data_file())
            .with_content_offset(file.content_offset())
            .with_content_size_in_bytes(file.content_size_in_bytes())
            .with_record_count(Some(file.record_count()))
            .build()
    };
    let task = FileScanTask::builder()
        .with_data_file_path(file.file_path().to_owned())
        .with_data_file_format(file.file_format())
        .with_file_size_in_bytes(file.file_size_in_bytes())
        .with_start(0)
        .with_length(0)
        .with_schema(Arc::new(Schema::builder().build()?))
        .with_project_field_ids(vec![RESERVED_FIELD_ID_POS])
        .with_case_sensitive(true)
        .with_deletes(deletes.iter().map(describe_deletes).collect())
        .build();
    let mut batches = reader.read(stream::iter([task]).boxed())?.stream();
    let mut is_live = BooleanBufferBuilder::new(0);
    is_live.append_n(file.record_count() as usize, false);
    while let Some(batch) = batches.try_next().await? {
        for &position in as_primitive_array::<arrow_array_58::types::Int64Type>(batch.column(0)).values() {
            is_live.set_bit(position as usize, true);
        }
    }
    Ok(is_live.finish())
}

/// The equality delete files of one partition that have the same key fields. They are loaded once, on first use.
#[derive(Debug)]
pub struct EqualityDeletes {
    field_ids: Vec<i32>,
    files: Vec<LiveFile>,
    keys: OnceCell<Arc<DeletedKeys>>,
}

#[derive(Debug)]
struct DeletedKeys {
    /// One for each key field. A nested key field is the only leaf of its column.
    columns: Vec<Column>,
    converter: RowConverter,
    /// The sequence number of the latest delete of each key, which applies to the data files with a lower one.
    sequence_numbers: HashMap<Box<[u8]>, i64>,
}

impl EqualityDeletes {
    pub fn new(field_ids: Vec<i32>, files: Vec<LiveFile>) -> Self {
        Self { field_ids, files, keys: OnceCell::new() }
    }

    pub fn applies_to(&self, data_file: &LiveFile) -> bool {
        self.files.iter().any(|file| file.sequence_number > data_file.sequence_number)
    }

    async fn load_keys(&self, reader: &ParquetReader, metadata: &TableMetadata) -> Result<Arc<DeletedKeys>> {
        let columns = self.field_ids.iter().map(|&id| build_key_column(metadata, id)).collect::<Result<Vec<_>>>()?;
        if columns.is_empty() {
            return exec_err!("an equality delete file has no equality_ids");
        }
        let sort_fields = columns.iter().map(|column| SortField::new(get_leaf_type(&column.arrow_field).clone()));
        let converter = RowConverter::new(sort_fields.collect())?;
        let mut keys = DeletedKeys { columns, converter, sequence_numbers: HashMap::new() };
        for file in &self.files {
            let mut batches = reader.read_file(file, &keys.columns, &[]).await?.batches;
            while let Some(batch) = batches.try_next().await? {
                for key in &keys.encode_keys(batch.columns())? {
                    let number = keys.sequence_numbers.entry(key.data().into()).or_default();
                    *number = file.sequence_number.max(*number);
                }
            }
        }
        Ok(Arc::new(keys))
    }
}

impl DeletedKeys {
    /// `arrays` are the values of `self.columns`.
    fn encode_keys(&self, arrays: &[ArrayRef]) -> Result<Rows> {
        Ok(self.converter.convert_columns(&Vec::from_iter(arrays.iter().map(extract_leaf)))?)
    }
}

/// Uses the latest schema that has the field, because deletes still apply after their key field is dropped.
fn build_key_column(metadata: &TableMetadata, field_id: i32) -> Result<Column> {
    let create_error = || exec_datafusion_err!("an equality delete file refers to the unknown field id {field_id}");
    let schemas = metadata.schemas_iter().filter(|schema| schema.field_by_id(field_id).is_some());
    let schema = schemas.max_by_key(|schema| schema.schema_id()).ok_or_else(create_error)?;
    let Type::Struct(root) = prune_columns(schema, [field_id], false).map_err(wrap_external)? else {
        return Err(create_error());
    };
    let schema = Schema::builder().with_fields(root.fields().to_vec()).build().map_err(wrap_external)?;
    Column::from_schema(&schema)?.pop().ok_or_else(create_error)
}

fn get_leaf_type(field: &Field) -> &DataType {
    match field.data_type() {
        DataType::Struct(children) if children.len() == 1 => get_leaf_type(&children[0]),
        data_type => data_type,
    }
}

/// The leaf is NULL where one of its parents is.
fn extract_leaf(array: &ArrayRef) -> ArrayRef {
    match array.as_struct_opt() {
        Some(parent) if parent.num_columns() == 1 => extract_leaf(&parent.flatten().1[0]),
        _ => Arc::clone(array),
    }
}
