//! Reads categorical columns as one-hot vectors.

use std::sync::Mutex;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use graphcluster_engine::{Csr, FeatureColumn, VectorBlock};

use super::reader::{ChunkBuffer, ColumnOutcome, ColumnReader, MissingCounts, NO_VALUES};
use super::vocabulary::{NO_CODE, TermOrder, Vocabulary};
use crate::context::{CallContext, lock_ignoring_poison};
use crate::error::input_err;
use crate::input::features::layout::ColumnKind;
use crate::input::ids::array::IdArray;
use crate::message::format_number;

/// A column with more distinct values is considered free text.
const MAX_CATEGORIES: usize = 1000;
/// A column with fewer rows per distinct value is considered free text, unless it is required.
const MIN_ROWS_PER_CATEGORY: usize = 2;
/// The size of a one-hot row in a [`Csr`].
const BYTES_PER_ROW: usize = 12;

pub struct CategoryReader {
    column_name: String,
    /// Whether an option or a model names the column, so that it must not be skipped.
    is_required: bool,
    vocabulary: Mutex<Vocabulary>,
    code_chunks: ChunkBuffer<Vec<u32>>,
}

impl CategoryReader {
    pub fn new(column_name: &str, model_values: Option<&[String]>, is_required: bool) -> Self {
        let vocabulary = Mutex::new(Vocabulary::new(model_values, MAX_CATEGORIES));
        Self { column_name: column_name.to_owned(), is_required, vocabulary, code_chunks: ChunkBuffer::default() }
    }
}

impl ColumnReader for CategoryReader {
    fn read_chunk(&self, row_offset: usize, array: &ArrayRef, _ids: &IdArray) -> Result<usize> {
        let strings = cast(array, &DataType::Utf8View)?;
        let mut vocabulary = lock_ignoring_poison(&self.vocabulary);
        if vocabulary.has_overflowed() {
            return Ok(0);
        }
        let terms = strings.as_string_view().iter().map(|text| text.map(str::trim).filter(|term| !term.is_empty()));
        let codes = terms.map(|term| term.map_or(NO_CODE, |term| vocabulary.encode_term(term))).collect();
        self.code_chunks.insert(row_offset, codes);
        Ok(size_of::<u32>() * array.len())
    }

    fn finish_column(&self, context: &CallContext) -> Result<ColumnOutcome> {
        let mut vocabulary = lock_ignoring_poison(&self.vocabulary);
        let TermOrder { terms: values, dimensions_by_code } = vocabulary.compute_order();
        let codes: Vec<_> = self.code_chunks.drain().flatten().collect();
        let encoded_count = codes.iter().filter(|&&code| code != NO_CODE).count();
        if vocabulary.has_overflowed() && self.is_required {
            let (name, limit) = (&self.column_name, format_number(MAX_CATEGORIES));
            return input_err!("column '{name}' has more than the limit of {limit} categories.");
        } else if vocabulary.has_overflowed()
            || (!self.is_required && MIN_ROWS_PER_CATEGORY * values.len() > encoded_count)
        {
            return Ok(ColumnOutcome::Skipped { reason: "too many distinct values to be categories" });
        } else if values.is_empty() {
            return Ok(NO_VALUES);
        }
        context.reserve_input(BYTES_PER_ROW * codes.len())?;
        let mut one_hot = Csr::default();
        for &code in &codes {
            // `NO_CODE` is out of bounds, which leaves the row empty.
            one_hot.columns.extend(dimensions_by_code.get(code as usize));
            one_hot.offsets.push(one_hot.columns.len());
        }
        one_hot.values = vec![1.0; one_hot.columns.len()];
        let unseen = std::mem::take(&mut vocabulary.rejected_count);
        Ok(ColumnOutcome::Used {
            column: FeatureColumn::Vector { dimension: values.len(), blocks: vec![VectorBlock::from_sparse(one_hot)] },
            kind: ColumnKind::Category { values },
            counts: MissingCounts { missing: codes.len() - encoded_count - unseen, unseen },
        })
    }
}
