//! The batch-level function that a step creates for each partition.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use super::statistics::StageStatistics;

/// Maps each non-empty input batch of one partition to output batches, and updates the statistics.
pub type BatchTransform = Box<dyn FnMut(RecordBatch, &mut StageStatistics) -> Result<Vec<RecordBatch>> + Send>;

/// Creates a transform that returns one batch for each input batch.
pub fn map_batches(
    mut map: impl FnMut(RecordBatch, &mut StageStatistics) -> Result<RecordBatch> + Send + 'static,
) -> BatchTransform {
    Box::new(move |batch, statistics| Ok(vec![map(batch, statistics)?]))
}
