//! Typed column access to a small query result that is held in memory.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;

use crate::cancellation::collect_batches;
use crate::session::Session;

pub struct QueryResult(RecordBatch);

impl QueryResult {
    pub async fn collect(session: &Session, sql: &str) -> Result<Self> {
        let frame = session.sql(sql).await?;
        let planned_schema = frame.schema().inner().clone();
        let batches = collect_batches(frame).await?;
        Ok(Self(concat_batches(&batches.first().map_or(planned_schema, RecordBatch::schema), &batches)?))
    }

    pub fn row_count(&self) -> usize {
        self.0.num_rows()
    }

    /// Formats a column of any type as strings.
    pub fn get_strings(&self, column_index: usize) -> Result<Vec<Option<String>>> {
        let values = self.0.column(column_index);
        let formatter = ArrayFormatter::try_new(values, &FormatOptions::new())?;
        let nulls = values.logical_nulls();
        let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let format_row = |row| is_valid(row).then(|| formatter.value(row).try_to_string()).transpose();
        Ok((0..values.len()).map(format_row).collect::<Result<_, _>>()?)
    }

    /// Casts a numeric column to `f64`. NULL becomes NaN.
    pub fn get_floats(&self, column_index: usize) -> Result<Vec<f64>> {
        let values = cast(self.0.column(column_index), &DataType::Float64)?;
        Ok(values.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect())
    }

    /// Casts a column of numeric lists to `f32` vectors.
    pub fn get_vectors(&self, column_index: usize) -> Result<Vec<Option<Vec<f32>>>> {
        let lists = cast(self.0.column(column_index), &DataType::new_list(DataType::Float32, true))?;
        let to_vector = |list: &dyn Array| list.as_primitive::<Float32Type>().values().to_vec();
        Ok(lists.as_list::<i32>().iter().map(|list| list.map(|list| to_vector(&list))).collect())
    }
}
