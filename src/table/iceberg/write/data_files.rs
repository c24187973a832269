//! Writes rows to new data files.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use futures::TryStreamExt;
use iceberg::arrow::RecordBatchPartitionSplitter;
use iceberg::spec::{
    DataFile, DataFileBuilder, DataFileFormat, Datum, Literal, NestedFieldRef, PartitionKey, PrimitiveLiteral,
    PrimitiveType, Struct, StructType, Type,
};
use iceberg::table::Table;
use iceberg::writer::base_writer::data_file_writer::DataFileWriterBuilder;
use iceberg::writer::file_writer::ParquetWriterBuilder;
use iceberg::writer::file_writer::location_generator::{
    DefaultFileNameGenerator, DefaultLocationGenerator, LocationGenerator,
};
use iceberg::writer::file_writer::rolling_writer::RollingFileWriterBuilder;
use iceberg::writer::partitioning::PartitioningWriter;
use iceberg::writer::partitioning::fanout_writer::FanoutWriter;
use iceberg::writer::{IcebergWriter, IcebergWriterBuilder};
use uuid::Uuid;

use crate::error::wrap_external;
use crate::table::buffered_rows::{BufferedRows, cast_batch};
use crate::table::iceberg::arrow_ffi::{export_batch, to_arrow_schema};
use crate::table::iceberg::read::{is_in_calendar_range, may_have_incomplete_bounds};

/// The length of a partition's path. It is the limit of most file systems for one name.
const MAX_PARTITION_PATH_BYTES: usize = 255;

/// Rejects the partition types whose values the `iceberg` crate cannot write to a manifest and read back.
pub fn validate_partition_types(partition_type: &StructType) -> Result<()> {
    use PrimitiveType::{TimestampNs, TimestamptzNs, Uuid};
    let is_unsupported =
        |field: &&NestedFieldRef| matches!(*field.field_type, Type::Primitive(Uuid | TimestampNs | TimestamptzNs));
    match partition_type.fields().iter().find(is_unsupported) {
        Some(field) => plan_err!(
            "the partition field {} has the type {}, which cannot be written. Partition by a transform of it",
            field.name,
            field.field_type
        ),
        None => Ok(()),
    }
}

pub async fn write_data_files(table: &Table, rows: &BufferedRows) -> Result<Vec<DataFile>> {
    let (metadata, schema) = (table.metadata(), table.current_schema_ref());
    let parquet = ParquetWriterBuilder::from_table_properties(&metadata.table_properties(), Arc::clone(&schema));
    let writer_builder = DataFileWriterBuilder::new(RollingFileWriterBuilder::new_with_default_file_size(
        parquet.map_err(wrap_external)?,
        table.file_io().clone(),
        PartitionLocations {
            generator: DefaultLocationGenerator::new(metadata).map_err(wrap_external)?,
            partition_type: metadata.default_partition_type().clone(),
        },
        // Concurrent runs with the same idempotency key must not overwrite each other's files.
        DefaultFileNameGenerator::new(Uuid::new_v4().to_string(), None, DataFileFormat::Parquet),
    ));
    let arrow_schema = to_arrow_schema(&schema)?;
    let mut batches =
        rows.stream().and_then(|batch| std::future::ready(cast_batch(&batch, &arrow_schema).and_then(export_batch)));
    let spec = metadata.default_partition_spec();
    let files: Vec<DataFile> = if spec.is_unpartitioned() {
        // Any fields of such a spec have the void transform.
        let key = PartitionKey::new((**spec).clone(), schema, Struct::from_iter(vec![None; spec.fields().len()]));
        let mut writer = writer_builder.build(Some(key)).await.map_err(wrap_external)?;
        while let Some(batch) = batches.try_next().await? {
            writer.write(batch).await.map_err(wrap_external)?;
        }
        writer.close().await.map_err(wrap_external)?
    } else {
        let splitter = RecordBatchPartitionSplitter::try_new_with_computed_values(schema, Arc::clone(spec));
        let (splitter, mut writer) = (splitter.map_err(wrap_external)?, FanoutWriter::new(writer_builder));
        while let Some(batch) = batches.try_next().await? {
            for (key, partition_batch) in splitter.split(&batch).map_err(wrap_external)? {
                writer.write(key, partition_batch).await.map_err(wrap_external)?;
            }
        }
        writer.close().await.map_err(wrap_external)?
    };
    files.into_iter().map(remove_incomplete_bounds).collect()
}

/// Other readers would skip a file that has matching rows outside its bounds.
fn remove_incomplete_bounds(file: DataFile) -> Result<DataFile> {
    if !may_have_incomplete_bounds(&file) {
        return Ok(file);
    }
    let select_complete_bounds = |bounds: &HashMap<i32, Datum>| {
        let mut bounds = bounds.clone();
        bounds.retain(|_, bound| !matches!(bound.literal(), PrimitiveLiteral::String(_) | PrimitiveLiteral::Binary(_)));
        bounds
    };
    DataFileBuilder::default()
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(file.partition().clone())
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(select_complete_bounds(file.lower_bounds()))
        .upper_bounds(select_complete_bounds(file.upper_bounds()))
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .build()
        .map_err(wrap_external)
}

/// Omits a partition's directories if their path is too long, or has a time that `generator` may fail to format. Readers
/// take partition values from the manifests, and file names are unique, so any partitions may share a directory.
#[derive(Clone)]
struct PartitionLocations {
    generator: DefaultLocationGenerator,
    partition_type: StructType,
}

impl LocationGenerator for PartitionLocations {
    fn generate_location(&self, key: Option<&PartitionKey>, file_name: &str) -> String {
        let can_format = |(value, field): (Option<&Literal>, &NestedFieldRef)| match (value, &*field.field_type) {
            (Some(Literal::Primitive(value)), Type::Primitive(data_type)) => is_in_calendar_range(value, data_type),
            _ => true,
        };
        let has_valid_path = |key: &&PartitionKey| {
            key.data().iter().zip(self.partition_type.fields()).all(can_format)
                && key.to_path().len() <= MAX_PARTITION_PATH_BYTES
        };
        self.generator.generate_location(key.filter(has_valid_path), file_name)
    }
}
