//! Validates the header of a CSV file against its data rows. Otherwise a file without a header would lose its
//! first row, and a second header row of names or units would become a node.

use csv::StringRecord;
use datafusion::common::{Result, plan_err};

use crate::formats::inference::InferredType;

/// Typical names of id and endpoint columns. In a graph of words, they also occur as values.
const TYPICAL_COLUMN_NAMES: [&str; 8] = ["id", "node", "src", "source", "from", "head", "parent", "word"];
/// The number of integer rows that must follow a text row before it is rejected as a second header.
const MIN_INTEGER_ROWS: usize = 10;

pub struct HeaderValidator<'a> {
    column_names: &'a [String],
    /// Per column: whether its name also occurs as a value.
    is_name_in_values: Vec<bool>,
    /// Per column: whether its name is a code such as `C0007`, with the same pattern as all of its values.
    is_name_like_codes: Vec<bool>,
    row_count: usize,
    /// Whether the first two columns contain words in the first row, and integers in all later rows.
    has_second_header: bool,
}

impl<'a> HeaderValidator<'a> {
    pub fn new(column_names: &'a [String]) -> Self {
        let is_code = |name: &String| name.bytes().filter(u8::is_ascii_digit).count() >= 2;
        Self {
            column_names,
            is_name_in_values: vec![false; column_names.len()],
            is_name_like_codes: column_names.iter().map(is_code).collect(),
            row_count: 0,
            has_second_header: column_names.len() >= 2,
        }
    }

    pub fn add_row(&mut self, row: &StringRecord) {
        for (index, (name, field)) in self.column_names.iter().zip(row).enumerate() {
            // In an edge table, a node id may recur in either endpoint column.
            self.is_name_in_values[index] |= name == field || (index < 2 && row.get(1 - index) == Some(name));
            self.is_name_like_codes[index] =
                self.is_name_like_codes[index] && (field.is_empty() || has_same_code_pattern(name, field));
        }
        let matches_pattern = |field: &str| match self.row_count {
            0 => !field.is_empty() && !has_digit(field),
            _ => matches!(InferredType::from_text(field), InferredType::Integer | InferredType::Null),
        };
        self.has_second_header = self.has_second_header && row.iter().take(2).all(matches_pattern);
        self.row_count += 1;
    }

    /// Rejects the header on `line_number` if it resembles data, or if a second header follows it.
    pub fn validate_header(&self, line_number: u64, column_types: &[InferredType]) -> Result<()> {
        if self.has_second_header && self.row_count > MIN_INTEGER_ROWS && column_types[..2] == [InferredType::Text; 2] {
            return plan_err!(
                "the row after the header on line {line_number} contains text where all other rows contain integers. \
                 If it is a row of units or a second header, remove it"
            );
        }
        let advice = format!("Insert a header line with a name for each of the {} fields", self.column_names.len());
        if self.has_numeric_names(column_types) {
            return plan_err!("expected a header on line {line_number}, but it contains numbers. {advice}");
        }
        if self.has_value_like_names(column_types) {
            return plan_err!(
                "expected a header on line {line_number}, but it resembles the data rows. {advice}. If it is the \
                 header, use column names that do not resemble the values"
            );
        }
        Ok(())
    }

    /// pandas and spreadsheets name some columns `0` or `2024`, but not all of them, and never `0.5`.
    fn has_numeric_names(&self, column_types: &[InferredType]) -> bool {
        let is_number =
            |name: &String| matches!(InferredType::from_text(name), InferredType::Integer | InferredType::Float);
        let is_fraction = |(name, &column_type): (&String, &InferredType)| {
            column_type == InferredType::Float && InferredType::from_text(name) == column_type && name.contains('.')
        };
        self.column_names.iter().all(is_number) || self.column_names.iter().zip(column_types).any(is_fraction)
    }

    /// Whether the majority of names could be values of their columns. Integer names are inconclusive, and ignored.
    fn has_value_like_names(&self, column_types: &[InferredType]) -> bool {
        let is_value_like = |(index, name): (usize, &String)| match InferredType::from_text(name) {
            InferredType::Integer => None,
            InferredType::Text => Some(
                column_types[index] == InferredType::Text
                    && (self.is_name_in_values[index] || self.is_name_like_codes[index]),
            ),
            name_type => Some(name_type == column_types[index]),
        };
        let results: Vec<_> = self.column_names.iter().enumerate().filter_map(is_value_like).collect();
        let value_like_count = results.iter().filter(|&&is_value_like| is_value_like).count();
        let is_typical = |name: &String| TYPICAL_COLUMN_NAMES.iter().any(|typical| typical.eq_ignore_ascii_case(name));
        2 * value_like_count > results.len() && !self.column_names.iter().any(is_typical)
    }
}

/// Whether `value` has a digit and differs from `name` only in alphanumeric characters, as `C0007` and `C0012` do.
fn has_same_code_pattern(name: &str, value: &str) -> bool {
    let is_compatible =
        |(left, right): (u8, u8)| left == right || (left.is_ascii_alphanumeric() && right.is_ascii_alphanumeric());
    name.len() == value.len() && name.bytes().zip(value.bytes()).all(is_compatible) && has_digit(value)
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}
