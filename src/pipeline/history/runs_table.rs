//! The history as the SQL table `runs`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::common::Result;
use serde_json::json;

use super::record::RunRecord;

/// Returns one row per run. The column names must match the serialized field names of [`RunRecord`].
pub fn build_runs_batch(runs: &[RunRecord]) -> Result<RecordBatch> {
    use DataType::{Boolean, Date32, Float64, Int64, Utf8};
    let to_fields = |columns: &[(&str, DataType)]| -> Vec<Field> {
        columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect()
    };
    let to_struct_list =
        |columns: &[(&str, DataType)]| DataType::new_list(DataType::Struct(to_fields(columns).into()), true);
    let timestamp = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let sink_columns = [("step", Utf8), ("location", Utf8), ("status", Utf8), ("rows", Int64), ("version", Utf8)];
    let schema = Arc::new(Schema::new(to_fields(&[
        ("run_id", Utf8),
        ("pipeline", Utf8),
        ("pipeline_hash", Utf8),
        ("run_date", Date32),
        ("status", Utf8),
        ("started_at", timestamp.clone()),
        ("finished_at", timestamp.clone()),
        ("scheduled_for", timestamp),
        ("host", Utf8),
        ("attempts", Int64),
        ("error", Utf8),
        ("params", to_struct_list(&[("name", Utf8), ("value", Utf8)])),
        ("inputs", to_struct_list(&[("name", Utf8), ("location", Utf8), ("version", Utf8)])),
        ("steps", to_struct_list(&[("name", Utf8), ("rows", Int64), ("seconds", Float64)])),
        ("checks", to_struct_list(&[("name", Utf8), ("passed", Boolean), ("rows", Int64)])),
        ("sinks", to_struct_list(&sink_columns)),
        ("models", to_struct_list(&[("location", Utf8), ("saved", Boolean), ("version", Utf8)])),
        ("warnings", DataType::new_list(Utf8, true)),
    ])));
    let mut decoder = ReaderBuilder::new(Arc::clone(&schema)).build_decoder()?;
    // A record without warnings omits the field, which would be NULL instead of an empty list.
    let to_row = |run: &RunRecord| {
        let mut row = json!(run);
        row["warnings"] = json!(run.warnings);
        row
    };
    decoder.serialize(&Vec::from_iter(runs.iter().map(to_row)))?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}
