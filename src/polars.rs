//! Conversion between Polars frames and Arrow tables. Polars has its own Arrow implementation, so columns are
//! exchanged through the Arrow C data interface, which shares their buffers.

use std::mem::transmute;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi, to_ffi};
use datafusion::common::{DataFusionError, Result};
use polars::prelude::{ArrowField, Column, CompatLevel, DataFrame, PolarsResult, Series, polars_err};
use polars_arrow::ffi::{self, ArrowArray, ArrowSchema};

use crate::cancellation::collect_batches;
use crate::error::{Error, ErrorKind, format_error, wrap_external};
use crate::session::Session;

impl Session {
    /// Registers a Polars frame as a table. An existing table called `name` is replaced.
    pub fn register_polars(&self, name: &str, frame: &DataFrame) -> Result<()> {
        let columns = frame.columns().iter().map(|column| Column::from(column.as_materialized_series().clone()));
        let mut frame = DataFrame::new(frame.height(), columns.collect()).map_err(wrap_external)?;
        let columns: Vec<_> = frame.align_chunks_par().columns().iter().map(Column::as_materialized_series).collect();
        let export_batch = |chunk_index| {
            let arrays = columns.iter().map(|series| match export_chunk(series, chunk_index) {
                Ok(array) => Ok((series.name(), array, true)),
                Err(error) => Err(create_conversion_error(series.name(), "from", error)),
            });
            Ok(RecordBatch::try_from_iter_with_nullable(arrays.collect::<Result<Vec<_>>>()?)?)
        };
        let chunk_count = columns.first().map_or(0, |series| series.n_chunks());
        let batches = (0..chunk_count).map(export_batch).collect::<Result<Vec<_>>>()?;
        let schema = batches.first().map_or_else(|| Arc::new(Schema::empty()), RecordBatch::schema);
        self.register_batches(name, &schema, &batches)
    }

    /// Runs a script like [`Session::sql`], and returns the result of its last statement as a Polars frame.
    pub async fn sql_polars(&self, sql: &str) -> Result<DataFrame> {
        let frame = self.sql(sql).await?;
        let schema = Arc::clone(frame.schema().inner());
        let mut batches = collect_batches(frame).await?;
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(Arc::clone(&schema)));
        }
        let convert_column = |(index, field): (usize, &Arc<Field>)| {
            let chunks: Vec<_> = batches.iter().map(|batch| Arc::clone(batch.column(index))).collect();
            import_column(field.name(), &chunks).map_err(|error| create_conversion_error(field.name(), "to", error))
        };
        let columns = schema.fields().iter().enumerate().map(convert_column).collect::<Result<_>>()?;
        DataFrame::new(batches.iter().map(RecordBatch::num_rows).sum(), columns).map_err(wrap_external)
    }
}

fn export_chunk(series: &Series, chunk_index: usize) -> Result<ArrayRef> {
    let array = series.to_arrow(chunk_index, CompatLevel::newest());
    // Polars exports a buffer for the null type, which the C data interface does not allow.
    if series.dtype().is_null() {
        return Ok(Arc::new(NullArray::new(array.len())));
    }
    let schema = ffi::export_field_to_c(&ArrowField::new(series.name().clone(), array.dtype().clone(), true));
    let array = ffi::export_array_to_c(array);
    // SAFETY: both crates define these types as the structs of the C data interface, and `schema` describes `array`.
    let data = unsafe {
        from_ffi(transmute::<ArrowArray, FFI_ArrowArray>(array), &transmute::<ArrowSchema, FFI_ArrowSchema>(schema))
    };
    Ok(make_array(data?))
}

/// The types that Polars supports depend on its Cargo features. Unsupported narrow integers are widened to 32 bits.
fn import_column(name: &str, chunks: &[ArrayRef]) -> Result<Column> {
    let series = match import_series(name, chunks) {
        Err(_) if chunks[0].data_type().is_integer() => {
            let widened_chunks = chunks.iter().map(|chunk| cast(chunk, &DataType::Int32));
            import_series(name, &widened_chunks.collect::<Result<Vec<_>, _>>()?)
        }
        series => series,
    };
    series.map(Column::from).map_err(wrap_external)
}

fn import_series(name: &str, chunks: &[ArrayRef]) -> PolarsResult<Series> {
    let import_chunk = |chunk: &ArrayRef| {
        let (array, schema) = to_ffi(&chunk.to_data()).map_err(|error| polars_err!(ComputeError: "{}", error))?;
        // SAFETY: as in `export_chunk`.
        unsafe {
            let field = ffi::import_field_from_c(&transmute::<FFI_ArrowSchema, ArrowSchema>(schema))?;
            ffi::import_array_from_c(transmute::<FFI_ArrowArray, ArrowArray>(array), field.dtype)
        }
    };
    let build_series =
        || Series::from_arrow_chunks(name.into(), chunks.iter().map(import_chunk).collect::<PolarsResult<_>>()?);
    // Polars panics on some unsupported types.
    catch_unwind(AssertUnwindSafe(build_series))
        .unwrap_or_else(|_| Err(polars_err!(ComputeError: "the type {} is not supported", chunks[0].data_type())))
}

/// `direction` is "to" or "from".
fn create_conversion_error(column: &str, direction: &str, cause: DataFusionError) -> DataFusionError {
    let message =
        format!("cannot convert column '{column}' {direction} Polars: {}. Cast it first.", format_error(&cause));
    Error::new(ErrorKind::InvalidInput, message).with_cause(cause).into()
}
