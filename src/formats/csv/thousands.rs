//! Detects columns in which `.` may be a thousands separator rather than a decimal point.

use graphcluster_udfs::internal::is_digits;

/// The number formats observed in a column.
#[derive(Clone, Copy, Default)]
pub struct NumberFormats {
    /// An integer of at most three digits, such as `950`.
    has_short_integer: bool,
    /// A value that is valid under both interpretations, such as `1.250`.
    has_grouped_number: bool,
    has_other_value: bool,
}

impl NumberFormats {
    pub fn from_text(text: &str) -> Self {
        let is_digit_group = |group: &str| group.len() <= 3 && is_digits(group);
        let magnitude = text.strip_prefix('-').unwrap_or(text);
        let has_short_integer = is_digit_group(magnitude);
        let has_grouped_number = magnitude.split_once('.').is_some_and(|(thousands, units)| {
            is_digit_group(thousands) && !thousands.starts_with('0') && units.len() == 3 && is_digits(units)
        });
        let has_other_value = !has_short_integer && !has_grouped_number && !text.is_empty();
        Self { has_short_integer, has_grouped_number, has_other_value }
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            has_short_integer: self.has_short_integer | other.has_short_integer,
            has_grouped_number: self.has_grouped_number | other.has_grouped_number,
            has_other_value: self.has_other_value | other.has_other_value,
        }
    }

    /// Whether parsing the column as floats could wrongly order `1.250` below `950`.
    pub fn is_ambiguous(self) -> bool {
        self.has_short_integer && self.has_grouped_number && !self.has_other_value
    }
}
