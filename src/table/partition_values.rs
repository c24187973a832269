//! Checks of the partition values of a result, before it is written.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::prelude::{SessionContext, ident};

use super::buffered_rows::BufferedRows;

/// The limit of common file systems, and of the object stores that are built on them.
const MAX_DIRECTORY_NAME_BYTES: usize = 255;
/// The number of characters of an overlong directory name that an error quotes.
const QUOTED_CHARACTER_COUNT: usize = 40;

/// Returns the distinct tuples of `columns` in `rows`, in any order. Empty if `columns` is.
pub async fn collect_partition_values(
    rows: &BufferedRows,
    columns: &[String],
    session: &SessionContext,
) -> Result<Vec<Vec<ScalarValue>>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let frame = session.read_table(rows.to_table_provider()?)?;
    let batches = frame.aggregate(columns.iter().map(ident).collect(), Vec::new())?.collect().await?;
    let read_row = |batch: &RecordBatch, index: usize| -> Result<Vec<_>> {
        batch.columns().iter().map(|column| ScalarValue::try_from_array(column, index)).collect()
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| read_row(batch, index))).collect()
}

/// `name` is the percent-encoded `column=value`.
pub fn validate_directory_name(column: &str, name: &str) -> Result<()> {
    if name.len() <= MAX_DIRECTORY_NAME_BYTES {
        return Ok(());
    }
    plan_err!(
        "a value of the partition column {column} is too long: the directory name {}... has {} bytes, but the limit \
         is {MAX_DIRECTORY_NAME_BYTES}. Shorten or hash the values",
        String::from_iter(name.chars().take(QUOTED_CHARACTER_COUNT)),
        name.len()
    )
}
