//! Reads scalar columns: numbers, booleans and temporal values.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, TimeUnit};
use datafusion::common::Result;
use graphcluster_engine::FeatureColumn;

use super::reader::{ChunkBuffer, ColumnOutcome, ColumnReader, MissingCounts, NO_VALUES};
use crate::context::CallContext;
use crate::error::input_err;
use crate::input::data_types::unwrap_dictionary;
use crate::input::features::layout::ColumnKind;
use crate::input::features::time_kind::{SECONDS_PER_DAY, TimeKind};
use crate::input::ids::array::IdArray;

pub struct NumberReader {
    column_name: String,
    /// `None` for a numeric or boolean column.
    time_kind: Option<TimeKind>,
    /// Whether the column is used even if all its values are missing.
    is_required: bool,
    chunks: ChunkBuffer<Vec<f64>>,
}

impl NumberReader {
    pub fn new(column_name: &str, time_kind: Option<TimeKind>, is_required: bool) -> Self {
        Self { column_name: column_name.to_owned(), time_kind, is_required, chunks: ChunkBuffer::default() }
    }
}

impl ColumnReader for NumberReader {
    fn read_chunk(&self, row_offset: usize, array: &ArrayRef, ids: &IdArray) -> Result<usize> {
        let values = if self.time_kind.is_some() { convert_to_seconds(array)? } else { convert_to_f64(array)? };
        if let Some(row) = values.iter().position(|value| value.is_infinite()) {
            let (name, id) = (&self.column_name, ids.get(row));
            return input_err!("column '{name}' is infinite for node {id}. Use NULL for a missing value.");
        }
        self.chunks.insert(row_offset, values);
        Ok(size_of::<f64>() * array.len())
    }

    fn finish_column(&self, _context: &CallContext) -> Result<ColumnOutcome> {
        let kind = self.time_kind.map_or(ColumnKind::Number, ColumnKind::Time);
        Ok(build_scalar_column(self.chunks.drain().collect::<Vec<_>>().concat(), kind, self.is_required))
    }
}

/// NaN in `values` means missing. A column of only missing values is skipped unless `is_required`.
pub fn build_scalar_column(values: Vec<f64>, kind: ColumnKind, is_required: bool) -> ColumnOutcome {
    let missing = values.iter().filter(|value| value.is_nan()).count();
    if missing == values.len() && !is_required {
        return NO_VALUES;
    }
    ColumnOutcome::Used { column: FeatureColumn::Scalar(values), kind, counts: MissingCounts { missing, unseen: 0 } }
}

/// NULL becomes NaN.
fn convert_to_f64(array: &ArrayRef) -> Result<Vec<f64>> {
    let array = cast(array, &DataType::Float64)?;
    Ok(array.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect())
}

fn convert_to_seconds(array: &ArrayRef) -> Result<Vec<f64>> {
    let array = cast(array, unwrap_dictionary(array.data_type()))?;
    let get_unit_seconds = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1.0,
        TimeUnit::Millisecond => 1e-3,
        TimeUnit::Microsecond => 1e-6,
        TimeUnit::Nanosecond => 1e-9,
    };
    let (storage_type, seconds_per_tick) = match array.data_type() {
        DataType::Date32 => (DataType::Int32, SECONDS_PER_DAY),
        DataType::Time32(unit) => (DataType::Int32, get_unit_seconds(unit)),
        DataType::Timestamp(unit, _) | DataType::Time64(unit) | DataType::Duration(unit) => {
            (DataType::Int64, get_unit_seconds(unit))
        }
        // `Date64`, or the null type.
        _ => (DataType::Int64, get_unit_seconds(&TimeUnit::Millisecond)),
    };
    Ok(convert_to_f64(&cast(&array, &storage_type)?)?.into_iter().map(|ticks| ticks * seconds_per_tick).collect())
}
