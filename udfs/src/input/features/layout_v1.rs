//! The feature layout as model format 1 stores it, in the `columns` field of the model's description.
//!
//! The field names and tags of the types in this file are frozen. A change to the domain types in
//! [`layout`](super::layout) must change only the conversions.

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::layout::{ColumnKind, ColumnLayout, FeatureLayout};
use super::time_kind::TimeKind;
use crate::error::{Error, ErrorKind};

#[derive(Serialize, Deserialize)]
struct ColumnV1 {
    name: String,
    #[serde(flatten)]
    kind: KindV1,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum KindV1 {
    Number,
    Time { clock: ClockV1 },
    List { width: usize },
    Category { values: Vec<String> },
    Map { keys: Vec<String> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ClockV1 {
    Calendar,
    TimeOfDay,
    Duration,
}

/// Converts `layout` to the JSON that a model file stores.
pub fn encode_layout(layout: &FeatureLayout) -> serde_json::Value {
    let columns: Vec<_> = layout.columns.iter().cloned().map(ColumnV1::from).collect();
    serde_json::json!(columns)
}

/// The inverse of [`encode_layout`]. An error names `model_name`.
pub fn decode_layout(json: &serde_json::Value, model_name: &str) -> Result<FeatureLayout> {
    let columns = Vec::<ColumnV1>::deserialize(json).map_err(|error| {
        Error::new(ErrorKind::InvalidInput, format!("{model_name} is damaged ({error}).")).with_cause(error)
    })?;
    Ok(FeatureLayout { columns: columns.into_iter().map(ColumnLayout::from).collect() })
}

impl From<ColumnLayout> for ColumnV1 {
    fn from(column: ColumnLayout) -> Self {
        let kind = match column.kind {
            ColumnKind::Number => KindV1::Number,
            ColumnKind::Time(TimeKind::Timestamp) => KindV1::Time { clock: ClockV1::Calendar },
            ColumnKind::Time(TimeKind::TimeOfDay) => KindV1::Time { clock: ClockV1::TimeOfDay },
            ColumnKind::Time(TimeKind::Duration) => KindV1::Time { clock: ClockV1::Duration },
            ColumnKind::List { dimension } => KindV1::List { width: dimension },
            ColumnKind::Category { values } => KindV1::Category { values },
            ColumnKind::Map { keys } => KindV1::Map { keys },
        };
        Self { name: column.name, kind }
    }
}

impl From<ColumnV1> for ColumnLayout {
    fn from(column: ColumnV1) -> Self {
        let kind = match column.kind {
            KindV1::Number => ColumnKind::Number,
            KindV1::Time { clock: ClockV1::Calendar } => ColumnKind::Time(TimeKind::Timestamp),
            KindV1::Time { clock: ClockV1::TimeOfDay } => ColumnKind::Time(TimeKind::TimeOfDay),
            KindV1::Time { clock: ClockV1::Duration } => ColumnKind::Time(TimeKind::Duration),
            KindV1::List { width } => ColumnKind::List { dimension: width },
            KindV1::Category { values } => ColumnKind::Category { values },
            KindV1::Map { keys } => ColumnKind::Map { keys },
        };
        Self { name: column.name, kind }
    }
}
