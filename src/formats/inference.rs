//! Type inference for CSV fields and partition values. Unlike Arrow's inference, it keeps `007` as text, and it is
//! fast enough to run on every row.

use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::{DataType, Date32Type, Float64Type, TimeUnit};
use graphcluster_udfs::internal::{is_digits, parse_iso_timestamp};

/// Every integer with at most this many digits fits in an `i64`.
const MAX_SAFE_INTEGER_DIGITS: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InferredType {
    Null,
    Boolean,
    Integer,
    Float,
    Date,
    Timestamp,
    Text,
}

impl InferredType {
    /// Infers the type of one value, using the Arrow parsers that will later read it.
    pub fn from_text(text: &str) -> Self {
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        if text.is_empty() {
            Self::Null
        } else if is_digits(digits) {
            // The value may be an id, so it is an integer only if it round-trips to the same text.
            let is_canonical = !text.starts_with('+') && (!digits.starts_with('0') || digits.len() == 1);
            let is_in_range = digits.len() <= MAX_SAFE_INTEGER_DIGITS || text.parse::<i64>().is_ok();
            if is_canonical && is_in_range { Self::Integer } else { Self::Text }
        } else if text.trim().len() < text.len() {
            Self::Text
        } else if Float64Type::parse(text).is_some() {
            Self::Float
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Self::Boolean
        } else if parse_iso_timestamp(text).is_none() {
            Self::Text
        } else if text.len() == "YYYY-MM-DD".len() && Date32Type::parse(text).is_some() {
            Self::Date
        } else {
            Self::Timestamp
        }
    }

    /// The narrowest type that represents the values of both types.
    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Null, non_null) | (non_null, Self::Null) => non_null,
            (Self::Integer | Self::Float, Self::Integer | Self::Float) => Self::Float,
            (Self::Date | Self::Timestamp, Self::Date | Self::Timestamp) => Self::Timestamp,
            _ => Self::Text,
        }
    }

    /// Widens the type to include the value `text`, which is not parsed once the type is [`Self::Text`].
    pub fn merge_text(self, text: &str) -> Self {
        if self == Self::Text { self } else { self.merge(Self::from_text(text)) }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Text => DataType::Utf8,
        }
    }
}
