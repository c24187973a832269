//! Reads columns of numeric lists, which must all have the same length.

use std::borrow::Cow;
use std::sync::OnceLock;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float32Array, LargeListArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use graphcluster_engine::{FeatureColumn, VectorBlock};

use super::reader::{
    ChunkBuffer, ColumnOutcome, ColumnReader, MAX_DIMENSION, MissingCounts, NO_VALUES, overflow_error,
};
use crate::context::CallContext;
use crate::error::input_err;
use crate::input::features::layout::ColumnKind;
use crate::input::ids::array::IdArray;
use crate::message::{format_count, format_number};

pub struct ListReader {
    column_name: String,
    expected_length: OnceLock<ExpectedLength>,
    chunks: ChunkBuffer<ListChunk>,
}

struct ExpectedLength {
    dimension: usize,
    /// What determined `dimension`, for errors: the model, or the first node read.
    origin: String,
}

enum ListChunk {
    Values {
        block: VectorBlock,
        missing_count: usize,
    },
    /// Only NULL lists. They are expanded once another chunk has determined the dimension.
    Nulls {
        row_count: usize,
    },
}

impl ListReader {
    pub fn new(column_name: &str, model_dimension: Option<usize>) -> Self {
        let expected_length = match model_dimension {
            Some(dimension) => ExpectedLength { dimension, origin: "the model".to_owned() }.into(),
            None => OnceLock::new(),
        };
        Self { column_name: column_name.to_owned(), expected_length, chunks: ChunkBuffer::default() }
    }

    /// Checks the lengths of the non-NULL `lists` and returns the common one. Returns `None` if all lists are NULL.
    fn check_lengths(&self, lists: &LargeListArray, ids: &IdArray) -> Result<Option<usize>> {
        let mut valid_rows = (0..lists.len()).filter(|&row| lists.is_valid(row)).peekable();
        let get_length = |row| lists.value_length(row) as usize;
        let Some(&first_row) = valid_rows.peek() else { return Ok(None) };
        let &ExpectedLength { dimension, ref origin } = self.expected_length.get_or_init(|| ExpectedLength {
            dimension: get_length(first_row),
            origin: format!("node {}", ids.get(first_row)),
        });
        let name = &self.column_name;
        if let Some(row) = valid_rows.find(|&row| get_length(row) != dimension) {
            return input_err!(
                "the lists of column '{name}' must be of one length, but {origin} has {} and node {} has {}.",
                format_count(dimension, "value"),
                ids.get(row),
                format_number(get_length(row))
            );
        }
        if dimension > MAX_DIMENSION {
            return input_err!(
                "the lists of column '{name}' are longer than the limit of {}.",
                format_number(MAX_DIMENSION)
            );
        }
        Ok(Some(dimension))
    }
}

impl ColumnReader for ListReader {
    fn read_chunk(&self, row_offset: usize, array: &ArrayRef, ids: &IdArray) -> Result<usize> {
        // For lists of `f32`, this cast does not copy the values.
        let lists = cast(array, &DataType::new_large_list(DataType::Float32, true))?;
        let lists = lists.as_list::<i64>();
        let dimension = match self.check_lengths(lists, ids)? {
            Some(0) => return Ok(0),
            Some(dimension) => dimension,
            None => {
                self.chunks.insert(row_offset, ListChunk::Nulls { row_count: lists.len() });
                return Ok(0);
            }
        };
        let values = flatten_lists(lists, dimension);
        let mut missing_count = 0;
        // Unlike `all`, `fold` has no early exit, so the compiler vectorises it.
        if !values.iter().fold(true, |are_finite, value| are_finite & value.is_finite()) {
            if let Some(index) = values.iter().position(|value| value.is_infinite()) {
                return Err(overflow_error(&self.column_name, ids.get(index / dimension)));
            }
            missing_count = values.iter().filter(|value| value.is_nan()).count();
        }
        let block = VectorBlock::from_dense(dimension, &values);
        let byte_count = block.byte_size();
        self.chunks.insert(row_offset, ListChunk::Values { block, missing_count });
        Ok(byte_count)
    }

    fn finish_column(&self, context: &CallContext) -> Result<ColumnOutcome> {
        let Some(&ExpectedLength { dimension: dimension @ 1.., .. }) = self.expected_length.get() else {
            return Ok(NO_VALUES);
        };
        let (mut blocks, mut counts) = (Vec::new(), MissingCounts::default());
        for chunk in self.chunks.drain() {
            let (block, missing_count) = match chunk {
                ListChunk::Values { block, missing_count } => (block, missing_count),
                ListChunk::Nulls { row_count } => {
                    let value_count = row_count * dimension;
                    context.reserve_input(size_of::<f32>() * value_count)?;
                    (VectorBlock::from_dense(dimension, &vec![f32::NAN; value_count]), value_count)
                }
            };
            blocks.push(block);
            counts.missing += missing_count;
        }
        Ok(ColumnOutcome::Used {
            column: FeatureColumn::Vector { dimension, blocks },
            kind: ColumnKind::List { dimension },
            counts,
        })
    }
}

/// Returns the row-major `[lists.len(), dimension]` matrix of `lists`, with NaN for NULL. Copies only if there are NULLs.
fn flatten_lists(lists: &LargeListArray, dimension: usize) -> Cow<'_, [f32]> {
    let elements: &Float32Array = lists.values().as_primitive();
    let get_offset = |row: usize| lists.value_offsets()[row] as usize;
    if lists.null_count() + elements.null_count() == 0 {
        return Cow::Borrowed(&elements.values()[get_offset(0)..get_offset(lists.len())]);
    }
    let mut values = vec![f32::NAN; lists.len() * dimension];
    for row in (0..lists.len()).filter(|&row| lists.is_valid(row)) {
        for index in (0..dimension).filter(|index| elements.is_valid(get_offset(row) + index)) {
            values[row * dimension + index] = elements.value(get_offset(row) + index);
        }
    }
    Cow::Owned(values)
}
