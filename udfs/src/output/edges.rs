//! Converts a sparse matrix to rows of `src`, `dst` and `weight`.

use std::sync::Arc;

use datafusion::arrow::array::{Float32Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use graphcluster_engine::Csr;

use super::batches::build_batches;
use crate::context::CallContext;
use crate::input::ids::index::NodeIds;

pub fn build_edge_schema(id_type: &DataType) -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("src", id_type.clone(), false),
        Field::new("dst", id_type.clone(), false),
        Field::new("weight", DataType::Float32, false),
    ]))
}

/// Estimates the peak memory of [`build_edge_batches`]: `ids`, the matrix, and two output ids per entry.
pub fn estimate_edge_batch_bytes(ids: &NodeIds, node_count: usize, entry_count: usize) -> usize {
    let matrix_bytes = 8 * node_count + 8 * entry_count;
    let bytes_per_id = ids.size_in_bytes().div_ceil(node_count.max(1));
    ids.size_in_bytes() + matrix_bytes + 2 * bytes_per_id * entry_count
}

/// Builds one row per stored entry of `matrix`, whose row and column indices are node indices.
pub fn build_edge_batches(
    matrix: Csr,
    ids: &NodeIds,
    schema: &SchemaRef,
    context: &CallContext,
) -> Result<Vec<RecordBatch>> {
    let Csr { offsets, columns, values } = matrix;
    let weights = Float32Array::from(values);
    build_batches(schema, columns.len(), context, |entries| {
        let mut row = offsets.partition_point(|&offset| offset <= entries.start) - 1;
        let source_nodes = entries.clone().map(|entry| {
            while offsets[row + 1] <= entry {
                row += 1;
            }
            row as u32
        });
        Ok(vec![
            ids.take_ids(source_nodes)?,
            ids.take_ids(columns[entries.clone()].iter().copied())?,
            Arc::new(weights.slice(entries.start, entries.len())),
        ])
    })
}
