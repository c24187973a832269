//! Temporal columns, whose values are read as seconds.

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::temporal_conversions::{time32s_to_time, timestamp_s_to_datetime};
use serde::{Deserialize, Serialize};

use crate::input::data_types::unwrap_dictionary;
use crate::message::format_count;

pub const SECONDS_PER_DAY: f64 = 86_400.0;

/// What the seconds of a temporal column measure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TimeKind {
    /// A date or timestamp: seconds since the Unix epoch.
    Timestamp,
    /// Seconds since midnight.
    TimeOfDay,
    Duration,
}

impl TimeKind {
    pub(super) fn from_data_type(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => Some(Self::Timestamp),
            DataType::Time32(_) | DataType::Time64(_) => Some(Self::TimeOfDay),
            DataType::Duration(_) => Some(Self::Duration),
            _ => None,
        }
    }

    /// Returns `None` if `seconds` is NaN or out of range.
    pub fn format_seconds(self, seconds: f64) -> Option<String> {
        let rounded = Some(seconds.round()).filter(|seconds| seconds.is_finite())?;
        let format_time =
            |seconds: f64| time32s_to_time((seconds % SECONDS_PER_DAY) as i32).map(|time| time.to_string());
        match self {
            Self::Timestamp => timestamp_s_to_datetime(rounded as i64).map(|timestamp| timestamp.to_string()),
            Self::TimeOfDay => format_time(rounded),
            Self::Duration if seconds.abs() < 60.0 => Some(format!("{} s", seconds as f32)),
            Self::Duration => {
                let sign = if seconds < 0.0 { "-" } else { "" };
                let day_count = (rounded.abs() / SECONDS_PER_DAY) as usize;
                let days = if day_count > 0 { format_count(day_count, "day") + " " } else { String::new() };
                Some(format!("{sign}{days}{}", format_time(rounded.abs())?))
            }
        }
    }
}

/// Formats a `mean` in seconds as the `value` column of `cluster_profile` does. Returns `None` unless `column_type`
/// is temporal.
pub fn format_time_mean(column_type: &DataType, mean: f64) -> Option<String> {
    TimeKind::from_data_type(unwrap_dictionary(column_type))?.format_seconds(mean)
}
