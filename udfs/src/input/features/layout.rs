//! Describes which table column each of the engine's feature columns comes from, and how it is encoded.
//! Model files store this through [`layout_v1`](super::layout_v1).

use serde::{Deserialize, Serialize};

use super::time_kind::TimeKind;
use crate::message::{format_count, format_number};

/// One entry per [`FeatureColumn`](graphcluster_engine::FeatureColumn), in the same order. Columns are sorted by
/// name, so results are independent of the column order of the table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FeatureLayout {
    pub columns: Vec<ColumnLayout>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnLayout {
    /// In the letter case of the table.
    pub name: String,
    pub kind: ColumnKind,
}

/// `Number` and `Time` are scalar columns in the engine, and the others are vectors.
/// The serde form is used only in the plans sent to executors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnKind {
    /// A boolean is 0 or 1.
    Number,
    /// In seconds, for any time unit of the column.
    Time(TimeKind),
    List {
        dimension: usize,
    },
    /// One-hot encoded, with one dimension per value. NULL is the zero vector.
    Category {
        values: Vec<String>,
    },
    /// One dimension per key. An absent key is 0.
    Map {
        keys: Vec<String>,
    },
}

impl ColumnLayout {
    /// Formats the name and, for a vector, the dimension: `region (3 categories)`.
    pub(super) fn format_summary(&self) -> String {
        let size = match &self.kind {
            ColumnKind::Number | ColumnKind::Time(_) => return self.name.clone(),
            ColumnKind::List { dimension } => format_count(*dimension, "number"),
            ColumnKind::Category { values } if values.len() == 1 => "1 category".to_owned(),
            ColumnKind::Category { values } => format!("{} categories", format_number(values.len())),
            ColumnKind::Map { keys } => format_count(keys.len(), "key"),
        };
        format!("{} ({size})", self.name)
    }
}

impl ColumnKind {
    pub fn is_category(&self) -> bool {
        matches!(self, Self::Category { .. })
    }

    /// Names the values of such a column, for a message.
    pub(super) fn describe_values(&self) -> &'static str {
        match self {
            Self::Number => "numbers",
            Self::Time(TimeKind::Timestamp) => "dates or timestamps",
            Self::Time(TimeKind::TimeOfDay) => "times of day",
            Self::Time(TimeKind::Duration) => "durations",
            Self::List { .. } => "lists of numbers",
            Self::Category { .. } => "categories",
            Self::Map { .. } => "maps from keys to numbers",
        }
    }
}
