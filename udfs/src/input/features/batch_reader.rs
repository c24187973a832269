//! Converts a feature table one batch at a time, for out-of-core execution.

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use graphcluster_engine::FeatureTable;

use super::columns::reader::{ColumnOutcome, ColumnReader, MissingCounts};
use super::columns::reader_kind::ReaderKind;
use super::columns::text::ParsedType;
use super::parsing::conversion::suggest_number_casts;
use super::schema::NodeTable;
use crate::context::CallContext;
use crate::error::input_err;
use crate::input::ids::array::IdArray;

/// Converts independent batches to the columns of a model.
pub struct FeatureBatchReader {
    nodes: NodeTable,
    column_readers: Vec<Box<dyn ColumnReader>>,
}

impl FeatureBatchReader {
    /// `nodes` must come from [`NodeTable::with_layout`].
    pub fn new(nodes: &NodeTable) -> Self {
        Self { column_readers: nodes.create_readers(), nodes: nodes.clone() }
    }

    /// Returns the features of `batch`, and the missing values of each column. `ids` identify the rows in errors.
    pub fn read_batch(
        &self,
        batch: &RecordBatch,
        ids: &IdArray,
        context: &CallContext,
    ) -> Result<(FeatureTable, Vec<MissingCounts>)> {
        let (mut columns, mut missing_counts) = (Vec::new(), Vec::new());
        let initial_reservation = context.reserved_bytes();
        for (reader, feature) in self.column_readers.iter().zip(&self.nodes.features) {
            let (name, array) = (self.nodes.table.column_name(feature.column), batch.column(feature.column));
            if matches!(feature.reader_kind, ReaderKind::ParsedText(ParsedType::Numbers)) {
                check_no_commas(name, array)?;
            }
            reader.read_chunk(0, array, ids)?;
            let ColumnOutcome::Used { column, counts, .. } = reader.finish_column(context)? else {
                return internal_err!("the reader skipped column '{name}', which the model requires");
            };
            columns.push(column);
            missing_counts.push(counts);
        }
        // Releases what the column readers reserved, so that the reservation does not grow with each batch.
        context.reserve_total("reading", initial_reservation)?;
        Ok((FeatureTable::new(columns, (0..ids.len() as u32).collect()), missing_counts))
    }
}

/// One batch is not enough to infer whether a comma is the decimal or the thousands separator.
fn check_no_commas(column_name: &str, array: &ArrayRef) -> Result<()> {
    let strings = cast(array, &DataType::Utf8View)?;
    match strings.as_string_view().iter().flatten().find(|text| text.contains(',')) {
        Some(text) => input_err!(
            "column '{column_name}' is text with commas, such as '{text}', which out-of-core execution cannot parse. {}.",
            suggest_number_casts(column_name)
        ),
        None => Ok(()),
    }
}
