//! Column lookup and projection for a table argument.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::Field;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, Result, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use graphcluster_engine::options::{OptionSpec, Options, find_closest_match};

use crate::function::Table;
use crate::message::format_list;

/// The definition by which a table provider declares that its column types were inferred from CSV files.
pub const CSV_TABLE_DEFINITION: &str = "STORED AS CSV";

impl Table {
    pub(super) fn column_count(&self) -> usize {
        self.plan.schema().fields().len()
    }

    pub(super) fn field(&self, column: usize) -> &Field {
        self.plan.schema().field(column)
    }

    pub(crate) fn column_name(&self, column: usize) -> &str {
        self.field(column).name()
    }

    fn column_names(&self) -> impl Iterator<Item = &str> {
        (0..self.column_count()).map(|column| self.column_name(column))
    }

    /// Formats the names of all columns for a message.
    pub(super) fn format_column_names(&self) -> String {
        format_list(self.column_names())
    }

    /// Formats the table and one of its columns for a message: `'customers' (column 'id')`.
    pub(crate) fn format_column_label(&self, column: usize) -> String {
        format!("{} (column '{}')", self.label, self.column_name(column))
    }

    /// Returns the indices of the columns that satisfy `predicate`.
    pub(super) fn filter_columns(&self, predicate: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.column_count()).filter(|&column| predicate(column)).collect()
    }

    /// Returns the index of the column `name`. An exact match takes precedence over a case-insensitive one.
    pub(super) fn find_column(&self, name: &str) -> Result<Option<usize>> {
        let mut matches = self.filter_columns(|column| self.column_name(column) == name);
        if matches.is_empty() {
            matches = self.filter_columns(|column| self.column_name(column).to_lowercase() == name.to_lowercase());
        }
        match matches[..] {
            [] => Ok(None),
            [column] => Ok(Some(column)),
            _ => plan_err!("{} has several columns named '{name}'. Rename them in a subquery.", self.label),
        }
    }

    /// Resolves an option whose value is a column name. Returns `None` if the option is not set.
    pub(super) fn resolve_column(&self, option: &OptionSpec, options: &Options) -> Result<Option<usize>> {
        options.get::<String>(option).map(|name| self.require_column(option, &name)).transpose()
    }

    /// Resolves an option whose value is a list of column names. Returns `None` if the option is not set.
    pub(super) fn resolve_column_list(&self, option: &OptionSpec, options: &Options) -> Result<Option<Vec<usize>>> {
        let names = options.get::<Vec<String>>(option);
        names.map(|names| names.iter().map(|name| self.require_column(option, name)).collect()).transpose()
    }

    /// Resolves an option that maps column names to numbers. The result is keyed by column index.
    pub(super) fn resolve_column_map(&self, option: &OptionSpec, options: &Options) -> Result<BTreeMap<usize, f64>> {
        let mut values = BTreeMap::new();
        for (name, value) in options.get::<Vec<(String, f64)>>(option).unwrap_or_default() {
            if values.insert(self.require_column(option, &name)?, value).is_some() {
                return plan_err!("option '{}' names the column '{name}' twice.", option.name);
            }
        }
        Ok(values)
    }

    fn require_column(&self, option: &OptionSpec, name: &str) -> Result<usize> {
        if let Some(column) = self.find_column(name)? {
            return Ok(column);
        }
        let hint = match find_closest_match(name, self.column_names()) {
            Some(suggestion) => format!("Did you mean '{suggestion}'?"),
            None => format!("Its columns are: {}.", self.format_column_names()),
        };
        plan_err!("option '{}' names the column '{name}', which is missing from {}. {hint}", option.name, self.label)
    }

    /// Whether every leaf of the plan scans CSV files, whose column types are inferred and not declared.
    pub(super) fn is_csv(&self) -> bool {
        let is_non_csv_leaf = |plan: &LogicalPlan| match plan {
            LogicalPlan::TableScan(scan) => {
                let provider = source_as_provider(&scan.source)?;
                Ok(match provider.downcast_ref::<ListingTable>() {
                    Some(files) => files.options().format.get_ext() != "csv",
                    None => provider.get_table_definition() != Some(CSV_TABLE_DEFINITION),
                })
            }
            other => Ok(other.inputs().is_empty()),
        };
        matches!(self.plan.exists(is_non_csv_leaf), Ok(false))
    }

    /// Returns the table projected to `columns`, so that no other column is read.
    pub(super) fn project(&self, columns: impl IntoIterator<Item = usize>) -> Result<Self> {
        let schema = self.plan.schema();
        let columns = columns.into_iter().map(|column| Expr::Column(Column::from(schema.qualified_field(column))));
        let plan = LogicalPlanBuilder::from(self.plan.clone()).project(columns)?.build()?;
        Ok(Self { label: self.label.clone(), plan })
    }
}

/// Whether `name` is empty or generated, as for the index column that pandas writes.
pub fn is_unnamed(name: &str) -> bool {
    name.is_empty() || name.starts_with("Unnamed: ") || name == "__index_level_0__"
}

/// Removes an id suffix from a column name and lowercases the rest: `customer` for `customer_id` or `CustomerID`.
/// Returns `None` if `name` has no such suffix.
pub fn strip_id_suffix(name: &str) -> Option<String> {
    let lowercase = name.to_lowercase();
    let snake_case_stem = ["_id", " id", "_key", "_uuid"].into_iter().find_map(|suffix| lowercase.strip_suffix(suffix));
    let camel_case_stem = ["Id", "ID"].into_iter().find_map(|suffix| name.strip_suffix(suffix));
    snake_case_stem.or(camel_case_stem.filter(|stem| stem.ends_with(char::is_lowercase))).map(str::to_lowercase)
}
