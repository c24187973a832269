//! Finds the id column of a table, and checks that the id columns of several tables are comparable.

use std::fmt;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, plan_err};

use crate::function::Table;
use crate::input::columns::{is_unnamed, strip_id_suffix};
use crate::input::data_types::{is_string_or_binary, unwrap_dictionary};

/// A column that contains node ids.
#[derive(Clone, Copy)]
pub struct IdColumn<'a> {
    table: &'a Table,
    index: usize,
}

impl<'a> IdColumn<'a> {
    pub fn new(table: &'a Table, index: usize) -> Self {
        Self { table, index }
    }

    fn name(&self) -> &'a str {
        self.table.column_name(self.index)
    }

    fn data_type(&self) -> &'a DataType {
        self.table.field(self.index).data_type()
    }

    fn is_integer(&self) -> bool {
        unwrap_dictionary(self.data_type()).is_integer()
    }
}

impl fmt::Display for IdColumn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "column '{}' of {}", self.name(), self.table.label)
    }
}

/// Infers the index of the id column, for when the option `id` is not set.
pub fn infer_id_column(table: &Table) -> Result<usize> {
    for name in ["node_id", "id", "node"] {
        if let Some(column) = table.find_column(name)? {
            return Ok(column);
        }
    }
    // The first rule that matches any column must match exactly one.
    let candidates_by_rule = [
        table.filter_columns(|column| strip_id_suffix(table.column_name(column)).is_some()),
        table.filter_columns(|column| is_string_or_binary(table.field(column).data_type())),
        table.filter_columns(|column| !is_unnamed(table.column_name(column))),
    ];
    match candidates_by_rule.into_iter().find(|columns| !columns.is_empty()).as_deref() {
        Some(&[column]) => Ok(column),
        _ => plan_err!(
            "cannot infer the id column of {}; its columns are {}. Set id => '...'.",
            table.label,
            table.format_column_names()
        ),
    }
}

/// Checks that all the columns hold comparable ids, and returns the type of the node ids in a result.
/// That type covers `node_columns`, which define nodes. `reference_columns` only refer to nodes.
pub fn resolve_id_type(node_columns: &[IdColumn], reference_columns: &[IdColumn]) -> Result<DataType> {
    // The columns of an empty file have the null type, which is compatible with any other.
    let typed_columns = || node_columns.iter().chain(reference_columns).filter(|column| !column.data_type().is_null());
    if let Some(column) =
        typed_columns().find(|column| !column.is_integer() && !is_string_or_binary(column.data_type()))
    {
        let name = quote_identifier(column.name());
        return plan_err!(
            "ids must be integers, strings or binary, but {column} is {}. In a subquery, use CAST({name} AS BIGINT) or \
             CAST({name} AS VARCHAR).",
            column.data_type()
        );
    }
    // A CSV column is inferred as integer only because no id happens to be `007`, so it may be compared with strings.
    let string_column = typed_columns().find(|column| is_string_or_binary(column.data_type()));
    let integer_column = typed_columns().find(|column| column.is_integer() && !column.table.is_csv());
    if let (Some(integer_column), Some(string_column)) = (integer_column, string_column) {
        return plan_err!(
            "{integer_column} holds integers, but {string_column} holds strings. In a subquery, use CAST({} AS VARCHAR).",
            quote_identifier(integer_column.name())
        );
    }
    let get_effective_type = |column: &IdColumn| {
        if string_column.is_some() && column.is_integer() { DataType::Utf8 } else { column.data_type().clone() }
    };
    let mut types: Vec<_> =
        node_columns.iter().map(get_effective_type).filter(|data_type| !data_type.is_null()).collect();
    types.dedup();
    Ok(match &types[..] {
        [data_type] => data_type.clone(),
        [] => DataType::Int64,
        _ if types.iter().all(|data_type| unwrap_dictionary(data_type).is_string()) => DataType::Utf8View,
        _ if types.iter().any(is_string_or_binary) => DataType::BinaryView,
        _ if types.iter().all(|data_type| unwrap_dictionary(data_type).is_unsigned_integer()) => DataType::UInt64,
        _ => DataType::Int64,
    })
}
