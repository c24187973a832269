//! Builds and rebuilds record batches.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use rayon::prelude::*;

use crate::context::CallContext;

/// Builds `row_count` rows in parallel, in batches of the session's batch size. `build_columns` returns the columns
/// of a range of rows.
pub fn build_batches(
    schema: &SchemaRef,
    row_count: usize,
    context: &CallContext,
    build_columns: impl Fn(Range<usize>) -> Result<Vec<ArrayRef>> + Sync,
) -> Result<Vec<RecordBatch>> {
    let batch_size = context.task_context.session_config().batch_size();
    let build_batch = |start: usize| {
        let columns = build_columns(start..row_count.min(start + batch_size))?;
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    };
    (0..row_count).into_par_iter().step_by(batch_size).map(build_batch).collect()
}

/// Returns the columns of `batch` under `schema`, which must have the same column types.
pub fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    rebuild_batch(schema, batch.columns().to_vec(), batch.num_rows())
}

/// Copies the values of view arrays into buffers of their own. Call it before serialising a batch, because a view
/// array of a few strings may reference the buffers of a whole file.
pub fn compact_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    let compact_column = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()) as _,
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()) as _,
        _ => Arc::clone(column),
    };
    rebuild_batch(batch.schema_ref(), batch.columns().iter().map(compact_column).collect(), batch.num_rows())
}

/// Keeps the row count of a batch without columns, and ignores the field names of list elements.
fn rebuild_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count)).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}
