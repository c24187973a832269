//! Removes the Parquet statistics that do not describe all values.
//!
//! DataFusion uses statistics to skip files, row groups and pages, to answer `min` and `max`, and to replace a column
//! by a constant. All of these assume that every value lies within the bounds.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion::datasource::file_format::FileMeta;
use datafusion::datasource::physical_plan::parquet::metadata::{DFParquetMetadata, ordering_from_parquet_metadata};
use datafusion::parquet::basic::{LogicalType, SortOrder, Type};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::statistics::Statistics as ChunkStatistics;

/// Whether a value of `data_type` may be or contain NaN.
pub fn contains_float(data_type: &DataType) -> bool {
    use DataType::{Dictionary, FixedSizeList, LargeList, LargeListView, List, ListView, Map, Struct};
    match data_type {
        Struct(fields) => fields.iter().any(|field| contains_float(field.data_type())),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) | Map(item, _) => {
            contains_float(item.data_type())
        }
        Dictionary(_, value_type) => contains_float(value_type),
        _ => data_type.is_floating(),
    }
}

/// Returns `metadata` without the bounds, page indexes and Bloom filters of the chunks that must not be pruned. Its page
/// indexes must not be loaded yet.
pub(super) fn sanitize_metadata(metadata: ParquetMetaData) -> Result<ParquetMetaData, ParquetError> {
    let mut builder = metadata.into_builder();
    let mut row_groups = builder.take_row_groups();
    for chunk in row_groups.iter_mut().flat_map(|row_group| row_group.columns_mut()) {
        if !is_prunable(chunk) {
            *chunk = remove_chunk_bounds(chunk.clone())?;
        }
    }
    Ok(builder.set_row_groups(row_groups).build())
}

fn is_prunable(chunk: &ColumnChunkMetaData) -> bool {
    let column = chunk.column_descr();
    // Writers omit NaN from the bounds, and a Bloom filter distinguishes -0.0 from 0.0.
    let is_float = matches!(chunk.column_type(), Type::FLOAT | Type::DOUBLE)
        || column.logical_type_ref() == Some(&LogicalType::Float16);
    let is_valid = |statistics: &ChunkStatistics| {
        // The deprecated bounds compare signed bytes and integers, whatever the column's type.
        let is_signed_number =
            matches!(chunk.column_type(), Type::INT32 | Type::INT64) && column.sort_order() == SortOrder::SIGNED;
        let has_wrong_order =
            statistics.is_min_max_deprecated() && statistics.min_bytes_opt().is_some() && !is_signed_number;
        // DataFusion takes a missing NULL count for 0.
        !has_wrong_order && (statistics.null_count_opt().is_some() || column.max_def_level() == 0)
    };
    // INT96 has no defined order.
    !is_float && chunk.column_type() != Type::INT96 && chunk.statistics().is_none_or(is_valid)
}

fn remove_chunk_bounds(chunk: ColumnChunkMetaData) -> Result<ColumnChunkMetaData, ParquetError> {
    let null_count = chunk.statistics().and_then(ChunkStatistics::null_count_opt);
    let column_type = chunk.column_type();
    let builder = chunk.into_builder().set_column_index_offset(None).set_bloom_filter_offset(None);
    match (column_type, null_count) {
        (Type::FLOAT, Some(_)) => builder.set_statistics(ChunkStatistics::float(None, None, None, null_count, false)),
        (Type::DOUBLE, Some(_)) => builder.set_statistics(ChunkStatistics::double(None, None, None, null_count, false)),
        _ => builder.clear_statistics(),
    }
    .build()
}

/// The statistics and the sort order of a whole file. `metadata` must be sanitized.
pub(super) fn summarize_file(metadata: &ParquetMetaData, schema: &SchemaRef) -> Result<FileMeta> {
    let leaves = metadata.file_metadata().schema_descr().columns().iter().enumerate();
    let leaf_indices: HashMap<_, _> =
        leaves.filter(|(_, leaf)| leaf.path().parts().len() == 1).map(|(index, leaf)| (leaf.name(), index)).collect();
    // DataFusion combines the bounds of the row groups that have any, and ignores the other row groups.
    let has_exact_bounds = |&leaf_index: &usize| {
        let mut chunk_statistics = metadata.row_groups().iter().map(|group| group.column(leaf_index).statistics());
        chunk_statistics.all(|chunk| chunk.is_some_and(|chunk| chunk.min_is_exact() && chunk.max_is_exact()))
    };
    let mut statistics = DFParquetMetadata::statistics_from_parquet_metadata(metadata, schema)?;
    for (field, column) in schema.fields().iter().zip(&mut statistics.column_statistics) {
        column.distinct_count = column.distinct_count.to_inexact();
        if !leaf_indices.get(field.name().as_str()).is_some_and(has_exact_bounds) {
            (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
        }
    }
    // Writers differ in where they sort NaN.
    let ordering = ordering_from_parquet_metadata(metadata, schema)?.filter(|ordering| {
        ordering.iter().all(|sort| sort.expr.data_type(schema).is_ok_and(|data_type| !contains_float(&data_type)))
    });
    Ok(FileMeta::new(statistics).with_ordering(ordering))
}
