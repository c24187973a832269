//! One batch of an edge table, before validation.

use datafusion::arrow::array::{AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use crate::input::ids::array::IdArray;

/// Rows of an [`EdgeTable`](super::schema::EdgeTable). The endpoints are still ids, not node indices.
pub struct EdgeBatch {
    /// Source and destination.
    pub endpoints: [IdArray; 2],
    pub(super) weights: Option<Float64Array>,
}

impl EdgeBatch {
    pub fn new(batch: &RecordBatch) -> Result<Self> {
        let weights = batch.columns().get(2).map(|weights| cast(weights, &DataType::Float64)).transpose()?;
        Ok(Self {
            endpoints: [IdArray::new(batch.column(0))?, IdArray::new(batch.column(1))?],
            weights: weights.map(|weights| weights.as_primitive().clone()),
        })
    }

    pub(super) fn with_string_ids(self) -> Self {
        Self { endpoints: self.endpoints.each_ref().map(IdArray::cast_to_string), ..self }
    }

    pub(super) fn row_count(&self) -> usize {
        self.endpoints[0].len()
    }

    pub(super) fn size_in_bytes(&self) -> usize {
        let weight_bytes = self.weights.as_ref().map_or(0, |weights| size_of::<f64>() * weights.len());
        self.endpoints[0].size_in_bytes() + self.endpoints[1].size_in_bytes() + weight_bytes
    }

    /// The size of these rows as `u32` node indices and `f32` weights.
    pub(super) fn indexed_size_in_bytes(&self) -> usize {
        self.row_count() * if self.weights.is_some() { 12 } else { 8 }
    }
}
