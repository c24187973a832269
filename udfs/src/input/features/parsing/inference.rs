//! Infers whether a string column contains categories, numeric codes, numbers or dates.

use std::collections::BTreeSet;

use datafusion::arrow::array::StringViewArray;

use super::amounts::{Amount, is_digits};
use super::dates::{detect_date_format, parse_iso_timestamp};
use crate::input::examples::Examples;

/// Strings that stand for a missing value, matched case-insensitively.
const NULL_MARKERS: [&str; 17] =
    ["", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "\\n"];
/// Up to this many distinct unparsed strings may be invalid entries of a number or date column.
const MAX_DISTINCT_INVALID_VALUES: usize = 5;
/// With more distinct unparsed strings, numbers or dates must outnumber those strings by this factor.
const MIN_PARSED_RATIO: usize = 20;

pub enum InferredType {
    Categories,
    /// Only digits, such as postcodes. Treated as categories.
    NumericCodes,
    Numbers,
    Dates,
}

/// Counts the strings of a column by what they parse as. Mergeable across batches.
#[derive(Default)]
pub struct TextStatistics {
    number_count: usize,
    /// The numbers that consist only of digits.
    code_count: usize,
    /// Whether any code has a leading zero.
    has_leading_zero: bool,
    /// The units of the numbers. The empty string stands for no unit.
    pub units: BTreeSet<&'static str>,
    date_count: usize,
    null_marker_count: usize,
    /// The strings that are no number, date or null marker.
    unparsed_count: usize,
    unparsed_examples: Examples<{ MAX_DISTINCT_INVALID_VALUES + 1 }>,
}

impl TextStatistics {
    pub fn from_array(array: &StringViewArray) -> Self {
        let mut statistics = Self::default();
        array.iter().flatten().for_each(|text| statistics.add_value(text));
        statistics
    }

    fn add_value(&mut self, text: &str) {
        let amount = Amount::new(text);
        if is_digits(text.strip_prefix('+').unwrap_or(text)) {
            self.number_count += 1;
            self.code_count += 1;
            self.has_leading_zero |= text.len() > 1 && text.starts_with('0');
            // Zero is compatible with any unit.
            self.units.extend((text != "0").then_some(""));
        } else if amount.is_number() {
            self.number_count += 1;
            self.units.insert(amount.unit);
        } else if is_null_marker(text) {
            self.null_marker_count += 1;
        } else if parse_iso_timestamp(text.trim()).is_some() || detect_date_format(text.trim()).is_some() {
            self.date_count += 1;
        } else {
            self.unparsed_count += 1;
            self.unparsed_examples.insert(text);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.number_count += other.number_count;
        self.code_count += other.code_count;
        self.has_leading_zero |= other.has_leading_zero;
        self.units.extend(other.units);
        self.date_count += other.date_count;
        self.null_marker_count += other.null_marker_count;
        self.unparsed_count += other.unparsed_count;
        self.unparsed_examples.merge(other.unparsed_examples);
    }

    /// Returns the smallest string that is no number, date or null marker.
    pub fn get_unparsed_example(&self) -> Option<&str> {
        self.unparsed_examples.first()
    }

    pub fn infer_type(&self) -> InferredType {
        let has_few_invalid_values = self.unparsed_examples.iter().count() <= MAX_DISTINCT_INVALID_VALUES;
        let threshold = self.unparsed_count * if has_few_invalid_values { 1 } else { MIN_PARSED_RATIO };
        let has_only_numbers = self.date_count + self.null_marker_count + self.unparsed_count == 0;
        if self.date_count > self.number_count.max(threshold) {
            InferredType::Dates
        } else if self.number_count <= threshold {
            InferredType::Categories
        } else if self.code_count == self.number_count && (self.has_leading_zero || has_only_numbers) {
            InferredType::NumericCodes
        } else {
            InferredType::Numbers
        }
    }
}

/// Whether `text` is a common placeholder for a missing value, such as `N/A`.
pub fn is_null_marker(text: &str) -> bool {
    let text = text.trim();
    NULL_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text))
}
