//! Reads columns of maps from keys to numbers as sparse vectors, without a dense intermediate.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float32Type};
use datafusion::common::Result;
use graphcluster_engine::{Csr, FeatureColumn, VectorBlock};
use rayon::prelude::*;

use super::reader::{
    ChunkBuffer, ColumnOutcome, ColumnReader, MAX_DIMENSION, MissingCounts, NO_VALUES, overflow_error,
};
use super::vocabulary::{NO_CODE, TermOrder, Vocabulary};
use crate::context::{CallContext, lock_ignoring_poison};
use crate::error::input_err;
use crate::input::data_types::unwrap_dictionary;
use crate::input::features::layout::ColumnKind;
use crate::input::ids::array::IdArray;
use crate::message::format_number;

pub struct MapReader {
    column_name: String,
    vocabulary: Mutex<Vocabulary>,
    /// Matrices whose column indices are vocabulary codes, not yet final dimensions.
    chunks: ChunkBuffer<Csr>,
    missing_count: AtomicUsize,
}

impl MapReader {
    pub fn new(column_name: &str, model_keys: Option<&[String]>) -> Self {
        Self {
            column_name: column_name.to_owned(),
            vocabulary: Mutex::new(Vocabulary::new(model_keys, MAX_DIMENSION)),
            chunks: ChunkBuffer::default(),
            missing_count: AtomicUsize::new(0),
        }
    }

    fn encode_maps(&self, array: &ArrayRef, ids: &IdArray) -> Result<Csr> {
        let array = cast(array, unwrap_dictionary(array.data_type()))?;
        self.missing_count.fetch_add(array.logical_null_count(), Ordering::Relaxed);
        // In a prediction, the column may have the null type.
        let Some(maps) = array.as_map_opt() else {
            return Ok(Csr { offsets: vec![0; array.len() + 1], ..Csr::default() });
        };
        // A sliced map array still holds the entries of all rows, so slice them before the cast.
        let offsets = maps.value_offsets();
        let (first_entry, entry_count) = (offsets[0] as usize, (offsets[maps.len()] - offsets[0]) as usize);
        let keys = cast(&maps.keys().slice(first_entry, entry_count), &DataType::Utf8View)?;
        let values = cast(&maps.values().slice(first_entry, entry_count), &DataType::Float32)?;
        let (keys, values) = (keys.as_string_view(), values.as_primitive::<Float32Type>());
        let (mut matrix, mut vocabulary) = (Csr::default(), lock_ignoring_poison(&self.vocabulary));
        for (row, bounds) in offsets.windows(2).enumerate() {
            let entries = bounds[0] as usize - first_entry..bounds[1] as usize - first_entry;
            for entry in entries.filter(|_| maps.is_valid(row)) {
                let value = if values.is_valid(entry) { values.value(entry) } else { f32::NAN };
                if value.is_infinite() {
                    return Err(overflow_error(&self.column_name, ids.get(row)));
                }
                let code = vocabulary.encode_term(keys.value(entry));
                if code != NO_CODE && value != 0.0 {
                    matrix.columns.push(code);
                    matrix.values.push(value);
                }
            }
            matrix.offsets.push(matrix.columns.len());
        }
        if vocabulary.has_overflowed() {
            return input_err!(
                "column '{}' has more than the limit of {} keys.",
                self.column_name,
                format_number(MAX_DIMENSION)
            );
        }
        self.missing_count.fetch_add(matrix.values.iter().filter(|value| value.is_nan()).count(), Ordering::Relaxed);
        Ok(matrix)
    }
}

impl ColumnReader for MapReader {
    fn read_chunk(&self, row_offset: usize, array: &ArrayRef, ids: &IdArray) -> Result<usize> {
        let matrix = self.encode_maps(array, ids)?;
        let byte_count = matrix.byte_size();
        self.chunks.insert(row_offset, matrix);
        Ok(byte_count)
    }

    fn finish_column(&self, _context: &CallContext) -> Result<ColumnOutcome> {
        let mut vocabulary = lock_ignoring_poison(&self.vocabulary);
        let TermOrder { terms: keys, dimensions_by_code } = vocabulary.compute_order();
        if keys.is_empty() {
            return Ok(NO_VALUES);
        }
        let chunks: Vec<_> = self.chunks.drain().collect();
        let blocks = chunks
            .into_par_iter()
            .map(|chunk| VectorBlock::from_sparse(remap_columns(&chunk, &dimensions_by_code)))
            .collect();
        Ok(ColumnOutcome::Used {
            column: FeatureColumn::Vector { dimension: keys.len(), blocks },
            kind: ColumnKind::Map { keys },
            counts: MissingCounts {
                missing: self.missing_count.swap(0, Ordering::Relaxed),
                unseen: std::mem::take(&mut vocabulary.rejected_count),
            },
        })
    }
}

/// Replaces codes with dimensions, sorts each row by dimension, and sums the values of duplicate keys.
fn remap_columns(encoded: &Csr, dimensions_by_code: &[u32]) -> Csr {
    let (mut matrix, mut entries) = (Csr::default(), Vec::new());
    for row in 0..encoded.row_count() {
        entries.clear();
        entries.extend(encoded.row(row).map(|(code, value)| (dimensions_by_code[code as usize], value)));
        entries.sort_by_key(|&(dimension, _)| dimension);
        for duplicates in entries.chunk_by(|left, right| left.0 == right.0) {
            matrix.columns.push(duplicates[0].0);
            matrix.values.push(duplicates.iter().map(|(_, value)| value).sum::<f32>().clamp(f32::MIN, f32::MAX));
        }
        matrix.offsets.push(matrix.columns.len());
    }
    matrix
}
