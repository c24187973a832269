//! Selects the reader for a column from its Arrow type.

use std::mem::discriminant;

use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::categories::CategoryReader;
use super::lists::ListReader;
use super::maps::MapReader;
use super::numbers::NumberReader;
use super::reader::ColumnReader;
use super::text::{ParsedTextReader, ParsedType, TextReader};
use crate::input::data_types::unwrap_dictionary;
use crate::input::features::layout::ColumnKind;
use crate::input::features::time_kind::TimeKind;

/// How a column is read. `is_required` means that an option or a model names the column, so it must not be skipped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReaderKind {
    Number,
    Time(TimeKind),
    List,
    Map,
    Category {
        is_required: bool,
    },
    /// Strings, which are categories unless they parse as numbers or dates.
    Text {
        is_required: bool,
    },
    /// Strings that must parse as this type.
    ParsedText(ParsedType),
}

impl ReaderKind {
    /// Returns `None` if `data_type` is not supported. `is_categorical` forces any scalar type to be read as categories.
    pub fn for_type(data_type: &DataType, is_categorical: bool, is_required: bool) -> Option<Self> {
        use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Map, Struct};
        let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == DataType::Boolean;
        let is_label = |data_type: &DataType| !data_type.is_nested() && can_cast_types(data_type, &DataType::Utf8View);
        match unwrap_dictionary(data_type) {
            value_type if is_categorical => is_label(value_type).then_some(Self::Category { is_required }),
            value_type if value_type.is_string() => Some(Self::Text { is_required }),
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
                is_number(item.data_type()).then_some(Self::List)
            }
            Map(entry, _) => match entry.data_type() {
                Struct(fields) if is_label(fields[0].data_type()) && is_number(fields[1].data_type()) => {
                    Some(Self::Map)
                }
                _ => None,
            },
            value_type if is_number(value_type) || value_type.is_null() => Some(Self::Number),
            value_type => TimeKind::from_data_type(value_type).map(Self::Time),
        }
    }

    /// Returns `None` if a column of `data_type` cannot be read as `model_kind`.
    pub fn for_model_column(data_type: &DataType, model_kind: &ColumnKind) -> Option<Self> {
        let expected = match model_kind {
            ColumnKind::Number => Self::Number,
            ColumnKind::Time(time_kind) => Self::Time(*time_kind),
            ColumnKind::List { .. } => Self::List,
            ColumnKind::Category { .. } => Self::Category { is_required: true },
            ColumnKind::Map { .. } => Self::Map,
        };
        match (&expected, Self::for_type(data_type, model_kind.is_category(), true)?) {
            _ if data_type.is_null() => Some(expected),
            (Self::Number, Self::Text { .. }) => Some(Self::ParsedText(ParsedType::Numbers)),
            (Self::Time(TimeKind::Timestamp), Self::Text { .. }) => Some(Self::ParsedText(ParsedType::Dates)),
            (Self::Time(expected_kind), Self::Time(actual_kind)) => (*expected_kind == actual_kind).then_some(expected),
            (_, actual) => (discriminant(&expected) == discriminant(&actual)).then_some(expected),
        }
    }

    /// With a `model_kind`, the reader always produces a column of that kind, dimension and vocabulary.
    pub fn create_reader(&self, column_name: &str, model_kind: Option<&ColumnKind>) -> Box<dyn ColumnReader> {
        let (dimension, terms) = match model_kind {
            Some(ColumnKind::List { dimension }) => (Some(*dimension), None),
            Some(ColumnKind::Category { values: terms } | ColumnKind::Map { keys: terms }) => (None, Some(&terms[..])),
            _ => (None, None),
        };
        match *self {
            Self::Number => Box::new(NumberReader::new(column_name, None, model_kind.is_some())),
            Self::Time(time_kind) => Box::new(NumberReader::new(column_name, Some(time_kind), model_kind.is_some())),
            Self::List => Box::new(ListReader::new(column_name, dimension)),
            Self::Map => Box::new(MapReader::new(column_name, terms)),
            Self::Category { is_required } => Box::new(CategoryReader::new(column_name, terms, is_required)),
            Self::Text { is_required } => Box::new(TextReader::new(column_name, is_required)),
            Self::ParsedText(parsed_type) => Box::new(ParsedTextReader::new(column_name, parsed_type)),
        }
    }
}
