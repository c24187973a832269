//! Columns with one `f32` vector per row. A vector is stored as bytes, which joins and shuffles copy contiguously.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray};
use datafusion::arrow::buffer::{Buffer, OffsetBuffer};
use datafusion::arrow::datatypes::DataType;
use graphcluster_engine::DenseMatrix;

pub const VECTOR_TYPE: DataType = DataType::LargeBinary;

pub fn decode_floats(vector: &[u8]) -> impl Iterator<Item = f32> {
    vector.as_chunks().0.iter().map(|bytes| f32::from_ne_bytes(*bytes))
}

pub fn encode_vectors(matrix: DenseMatrix) -> ArrayRef {
    let offsets = OffsetBuffer::from_repeated_length(size_of::<f32>() * matrix.column_count, matrix.row_count());
    Arc::new(LargeBinaryArray::new(offsets, Buffer::from_vec(matrix.values), None))
}

/// A NULL, which a left join produces for a node without edges, decodes to zeros.
pub fn decode_vectors(column: &dyn Array, dimension: usize) -> DenseMatrix {
    let mut values = vec![0.0; column.len() * dimension];
    for (row, vector) in values.chunks_exact_mut(dimension).zip(column.as_binary::<i64>()) {
        row.iter_mut().zip(decode_floats(vector.unwrap_or_default())).for_each(|(target, value)| *target = value);
    }
    DenseMatrix { column_count: dimension, values }
}
