//! Hive partitioning: paths of `column=value/` directories, and splitting batches by them.

use std::ops::Range;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::partition;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::formats::file_set::NULL_PARTITION_VALUE;
use crate::table::interface::{WriteMode, WriteOperation};
use crate::table::partition_values::validate_directory_name;

/// The characters that are percent-encoded in a partition value.
const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Consecutive rows of one partition, without the partition columns.
pub struct PartitionBatch {
    /// For example `day=2027-01-01/region=eu/`. Empty if the table is unpartitioned.
    pub partition_path: String,
    pub batch: RecordBatch,
}

/// Splits `batch` into runs of rows with equal `partition_columns`, and projects each to `data_indices`.
pub fn split_batch(
    batch: &RecordBatch,
    partition_columns: &[String],
    data_indices: &[usize],
) -> Result<Vec<PartitionBatch>> {
    let arrays = partition_columns.iter().map(|name| Ok(batch.column(batch.schema_ref().index_of(name)?).clone()));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    let all_rows = 0..batch.num_rows();
    let ranges = if arrays.is_empty() { vec![all_rows] } else { partition(&arrays)?.ranges() };
    let slice_batch = |range: Range<usize>| {
        let directories = partition_columns
            .iter()
            .zip(&arrays)
            .map(|(name, array)| format_directory(name, &ScalarValue::try_from_array(array, range.start)?));
        Ok(PartitionBatch {
            partition_path: directories.collect::<Result<_>>()?,
            batch: batch.project(data_indices)?.slice(range.start, range.len()),
        })
    };
    ranges.into_iter().filter(|range| !range.is_empty()).map(slice_batch).collect()
}

/// Returns the directories of the partition that `operation` replaces, outermost first. Empty for other modes.
pub fn format_replaced_directories(operation: &WriteOperation) -> Result<Vec<String>> {
    let WriteMode::ReplacePartition(values) = &operation.mode else { return Ok(Vec::new()) };
    let columns = operation.get_partition_columns();
    let ordered_values = columns.iter().filter_map(|column| values.iter().find(|(name, _)| name == column));
    ordered_values.map(|(column, value)| format_directory(column, value)).collect()
}

/// Returns `column=value/`. Fails if the value cannot be stored in a directory name.
pub fn format_directory(column: &str, value: &ScalarValue) -> Result<String> {
    let text =
        if value.is_null() { NULL_PARTITION_VALUE.to_owned() } else { value.cast_to(&DataType::Utf8)?.to_string() };
    // Escaping would not help, because some readers decode a name before they compare it with this text.
    if !value.is_null() && text == NULL_PARTITION_VALUE {
        return plan_err!(
            "the partition column {column} has the text '{text}', which denotes NULL in a directory name. Replace it, \
             for example with nullif({column}, '{text}')"
        );
    }
    let name = format!("{column}={}", utf8_percent_encode(&text, ESCAPED_CHARACTERS));
    validate_directory_name(column, &name)?;
    Ok(name + "/")
}

/// Whether `path` contains each of the `column=value/` `directories`.
pub fn is_in_partition(path: &str, directories: &[String]) -> bool {
    directories.iter().all(|directory| path.split_inclusive('/').any(|segment| segment == directory))
}

pub fn parse_partition_columns(path: &str) -> Vec<String> {
    path.split('/').filter_map(|segment| segment.split_once('=')).map(|(column, _)| column.to_owned()).collect()
}

pub fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
