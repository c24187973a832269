//! Reads string columns, which may contain categories, formatted numbers or dates.

use std::collections::HashMap;
use std::sync::Mutex;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::categories::CategoryReader;
use super::numbers::build_scalar_column;
use super::reader::{ChunkBuffer, ColumnOutcome, ColumnReader};
use crate::context::{CallContext, lock_ignoring_poison};
use crate::error::input_err;
use crate::input::features::layout::ColumnKind;
use crate::input::features::parsing::conversion::{parse_date_column, parse_number_column};
use crate::input::features::parsing::inference::{InferredType, TextStatistics};
use crate::input::features::time_kind::TimeKind;
use crate::input::ids::array::IdArray;

/// A 16-byte string view, and the `f64` that it is parsed to.
const BYTES_PER_ROW: usize = 24;

/// The type that a string column is parsed to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ParsedType {
    Numbers,
    Dates,
}

/// Parses strings as numbers or dates.
pub struct ParsedTextReader {
    column_name: String,
    parsed_type: ParsedType,
    statistics: Mutex<TextStatistics>,
    /// Strings are buffered, because the decimal separator and the date order are inferred from the whole column.
    chunks: ChunkBuffer<StringViewArray>,
}

impl ParsedTextReader {
    pub fn new(column_name: &str, parsed_type: ParsedType) -> Self {
        Self {
            column_name: column_name.to_owned(),
            parsed_type,
            statistics: Mutex::default(),
            chunks: ChunkBuffer::default(),
        }
    }

    /// `extra_hint` is appended to an error message.
    fn parse_column(&self, parsed_type: ParsedType, extra_hint: &str) -> Result<ColumnOutcome> {
        let (name, chunks) = (&self.column_name, Vec::from_iter(self.chunks.drain()));
        let statistics = lock_ignoring_poison(&self.statistics);
        let (values, kind, expected) = match parsed_type {
            ParsedType::Numbers => (parse_number_column(name, &chunks, &statistics), ColumnKind::Number, "numbers"),
            ParsedType::Dates => {
                (parse_date_column(name, &chunks, &statistics), ColumnKind::Time(TimeKind::Timestamp), "dates")
            }
        };
        match values {
            Ok(values) => Ok(build_scalar_column(values, kind, true)),
            Err(problem) => {
                input_err!("column '{name}' is text that should hold {expected}, but {problem}{extra_hint}.")
            }
        }
    }
}

impl ColumnReader for ParsedTextReader {
    fn read_chunk(&self, row_offset: usize, array: &ArrayRef, _ids: &IdArray) -> Result<usize> {
        let strings = cast(array, &DataType::Utf8View)?;
        let chunk_statistics = TextStatistics::from_array(strings.as_string_view());
        let mut statistics = lock_ignoring_poison(&self.statistics);
        statistics.merge(chunk_statistics);
        // One unparsed string makes `parse_column` fail, so further strings need not be buffered.
        if statistics.get_unparsed_example().is_some() {
            return Ok(0);
        }
        let strings = strings.as_string_view().gc();
        let byte_count = BYTES_PER_ROW * array.len() + strings.total_buffer_bytes_used();
        self.chunks.insert(row_offset, strings);
        Ok(byte_count)
    }

    fn finish_column(&self, _context: &CallContext) -> Result<ColumnOutcome> {
        self.parse_column(self.parsed_type, "")
    }
}

/// Feeds both a [`CategoryReader`] and a [`ParsedTextReader`], and selects one once the whole column is read.
pub struct TextReader {
    categories: CategoryReader,
    parser: ParsedTextReader,
}

impl TextReader {
    pub fn new(column_name: &str, is_required: bool) -> Self {
        Self {
            categories: CategoryReader::new(column_name, None, is_required),
            parser: ParsedTextReader::new(column_name, ParsedType::Numbers),
        }
    }
}

impl ColumnReader for TextReader {
    fn read_chunk(&self, row_offset: usize, array: &ArrayRef, ids: &IdArray) -> Result<usize> {
        let strings = cast(array, &DataType::Utf8View)?;
        Ok(self.categories.read_chunk(row_offset, &strings, ids)?
            + self.parser.read_chunk(row_offset, &strings, ids)?)
    }

    fn finish_column(&self, context: &CallContext) -> Result<ColumnOutcome> {
        const HINT: &str = ", or list it in categorical or exclude";
        let name = &self.parser.column_name;
        let inferred_type = lock_ignoring_poison(&self.parser.statistics).infer_type();
        match inferred_type {
            InferredType::Categories => {
                let outcome = self.categories.finish_column(context)?;
                if let ColumnOutcome::Used { kind: ColumnKind::Category { values }, .. } = &outcome
                    && let Some((first, second)) = find_case_variants(values)
                {
                    context.info(format!(
                        "Column '{name}' has both '{first}' and '{second}'. If they are one category, apply lower()."
                    ));
                }
                Ok(outcome)
            }
            InferredType::NumericCodes => {
                context.info(format!(
                    "Column '{name}' is text of digits, read as categories. If they are amounts, cast it."
                ));
                self.categories.finish_column(context)
            }
            InferredType::Numbers => {
                let outcome = self.parser.parse_column(ParsedType::Numbers, HINT)?;
                context.info(format!(
                    "Column '{name}' is text, read as numbers. If they are codes, list it in categorical."
                ));
                Ok(outcome)
            }
            InferredType::Dates => self.parser.parse_column(ParsedType::Dates, HINT),
        }
    }
}

/// Returns the first two `values` that differ only in letter case.
fn find_case_variants(values: &[String]) -> Option<(&String, &String)> {
    let mut values_by_lowercase = HashMap::new();
    values.iter().find_map(|value| Some((values_by_lowercase.insert(value.to_lowercase(), value)?, value)))
}
