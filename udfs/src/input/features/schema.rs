//! Selects the id column and the feature columns of a feature table.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use graphcluster_engine::options::{DefaultValue, OptionKind, OptionSpec, Options};
use serde::{Deserialize, Serialize};

use super::columns::reader::{ColumnReader, MissingCounts};
use super::columns::reader_kind::ReaderKind;
use super::layout::{ColumnKind, ColumnLayout, FeatureLayout};
use crate::context::CallContext;
use crate::error::input_err;
use crate::function::Table;
use crate::input::columns::{is_unnamed, strip_id_suffix};
use crate::input::data_types::unwrap_dictionary;
use crate::input::ids::schema::{IdColumn, infer_id_column, resolve_id_type};
use crate::message::{format_count, format_list};

pub const ID: OptionSpec = OptionSpec {
    name: "id",
    kind: OptionKind::Text,
    default: DefaultValue::Derived("`node_id`, `id` or `node`"),
    help: "The column of the features that holds the node's id.",
};
pub const COLUMNS: OptionSpec = OptionSpec {
    name: "columns",
    kind: OptionKind::TextList,
    default: DefaultValue::Derived("all but the id"),
    help: "The columns to use as features.",
};
pub const EXCLUDE: OptionSpec = OptionSpec {
    name: "exclude",
    kind: OptionKind::TextList,
    default: DefaultValue::Derived("none"),
    help: "Columns not to use as features.",
};
pub const CATEGORICAL: OptionSpec = OptionSpec {
    name: "categorical",
    kind: OptionKind::TextList,
    default: DefaultValue::Derived("strings, and integers named like ids"),
    help: "Additional columns to treat as categorical.",
};
pub const COLUMN_WEIGHTS: OptionSpec = OptionSpec {
    name: "column_weights",
    kind: OptionKind::NumbersByName { min: 0.0, max: 100.0 },
    default: DefaultValue::Derived("1 for each column"),
    help: "The weight of each column, as in {'age': 2, 'region': 0.5}. 0 excludes the column.",
};
/// The options that select the columns of a [`NodeTable`].
pub const NODE_OPTIONS: &[&OptionSpec] = &[&ID, &COLUMNS, &EXCLUDE, &CATEGORICAL];

/// The maximum number of values per column in a batch. At 1 MiB, they stay in the CPU cache from decoding to storing.
const MAX_BATCH_VALUES: usize = 1 << 18;
/// The assumed length of a nested value whose type does not fix one.
const ASSUMED_LIST_LENGTH: usize = 1024;

/// A feature table, projected so that its first column is the node id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeTable {
    pub table: Table,
    pub(super) features: Vec<FeatureSpec>,
    /// The columns that are skipped because of their name or type, each formatted as `name (reason)`.
    pub(super) skipped_columns: Vec<String>,
}

/// How to read one column of a [`NodeTable`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FeatureSpec {
    /// The index in [`NodeTable::table`].
    pub column: usize,
    pub reader_kind: ReaderKind,
    pub weight: f64,
    /// The encoding that a saved model requires. `None` in a fit.
    pub model_kind: Option<ColumnKind>,
}

impl NodeTable {
    /// Projects `table` to its id and the supported columns that `options` select.
    pub fn new(table: &Table, options: &Options) -> Result<Self> {
        let id_column = resolve_id_column(table, options)?;
        let included = table.resolve_column_list(&COLUMNS, options)?;
        let excluded = table.resolve_column_list(&EXCLUDE, options)?.unwrap_or_default();
        let categorical = table.resolve_column_list(&CATEGORICAL, options)?.unwrap_or_default();
        let weights = table.resolve_column_map(&COLUMN_WEIGHTS, options)?;
        let is_named_in_option = |column: usize| {
            included.iter().flatten().chain(&categorical).chain(weights.keys()).any(|&named| named == column)
        };
        if is_named_in_option(id_column) {
            let name = table.column_name(id_column);
            return plan_err!("column '{name}' is the id of {}, so it cannot be a feature.", table.label);
        }
        let (mut projection, mut features, mut skipped_columns) = (vec![id_column], Vec::new(), Vec::new());
        for column in table.filter_columns(|column| column != id_column && !excluded.contains(&column)) {
            let weight = weights.get(&column).copied().unwrap_or(1.0);
            if weight == 0.0 || included.as_ref().is_some_and(|included| !included.contains(&column)) {
                continue;
            }
            let (name, data_type) = (table.column_name(column), table.field(column).data_type());
            // Rejects a duplicate name, because a saved model identifies its columns by name.
            table.find_column(name)?;
            let is_required = is_named_in_option(column);
            let is_categorical = categorical.contains(&column) || is_implicitly_categorical(name, data_type);
            match ReaderKind::for_type(data_type, is_categorical, is_required) {
                _ if is_unnamed(name) && !is_required => skipped_columns.push(format!("{name} (unnamed column)")),
                Some(reader_kind) => {
                    features.push(FeatureSpec { column: projection.len(), reader_kind, weight, model_kind: None });
                    projection.push(column);
                }
                None if is_required => {
                    let role = if is_categorical { "a categorical feature" } else { "a feature" };
                    return plan_err!(
                        "column '{name}' of {} is {data_type}, which is not supported as {role}. Convert it in a \
                         subquery, or exclude it.",
                        table.label
                    );
                }
                None => skipped_columns.push(format!("{name} ({data_type})")),
            }
        }
        Ok(Self { table: table.project(projection)?, features, skipped_columns })
    }

    /// Keeps all columns. [`Self::with_layout`] selects from them once the model is read.
    pub fn for_prediction(table: &Table, options: &Options) -> Result<Self> {
        let id_column = resolve_id_column(table, options)?;
        let projection = [id_column].into_iter().chain(table.filter_columns(|column| column != id_column));
        Ok(Self { table: table.project(projection)?, features: Vec::new(), skipped_columns: Vec::new() })
    }

    /// Returns the same table, set up to be read into exactly the columns of a model's `layout`.
    pub fn with_layout(&self, layout: &FeatureLayout) -> Result<Self> {
        let table = &self.table;
        let mut features = Vec::new();
        for ColumnLayout { name, kind } in &layout.columns {
            let Some(column) = table.find_column(name)? else {
                return input_err!(
                    "the model needs the column '{name}', which is missing from {}. Its columns are: {}.",
                    table.label,
                    table.format_column_names()
                );
            };
            let data_type = table.field(column).data_type();
            let Some(reader_kind) = ReaderKind::for_model_column(data_type, kind) else {
                let expected = kind.describe_values();
                return input_err!(
                    "the model needs {expected} in column '{name}', but in {} it is {data_type}.",
                    table.label
                );
            };
            features.push(FeatureSpec { column, reader_kind, weight: 1.0, model_kind: Some(kind.clone()) });
        }
        Ok(Self { table: table.clone(), features, skipped_columns: Vec::new() })
    }

    /// Returns the type of the id column, or an error if it is not a supported id type.
    pub fn resolve_id_type(&self) -> Result<DataType> {
        resolve_id_type(&[IdColumn::new(&self.table, 0)], &[])
    }

    /// Whether any column other than the id is read.
    pub fn has_features(&self) -> bool {
        !self.features.is_empty()
    }

    /// The batch size for reading this table. It depends on the widest column and not on the total width, which
    /// would give tiny batches for a table of many scalar columns.
    pub fn max_batch_rows(&self) -> usize {
        let get_width = |column| match self.table.field(column).data_type() {
            DataType::FixedSizeList(_, length) => *length as usize,
            other if other.is_nested() => ASSUMED_LIST_LENGTH,
            _ => 1,
        };
        MAX_BATCH_VALUES / (0..self.table.column_count()).map(get_width).fold(1, usize::max)
    }

    /// Creates one reader per entry of `self.features`.
    pub(super) fn create_readers(&self) -> Vec<Box<dyn ColumnReader>> {
        let create_reader = |feature: &FeatureSpec| {
            feature.reader_kind.create_reader(self.table.column_name(feature.column), feature.model_kind.as_ref())
        };
        self.features.iter().map(create_reader).collect()
    }

    /// Reports the used and the skipped columns. `missing_counts` has one entry per entry of `used_columns`.
    pub fn report_features(
        &self,
        node_count: usize,
        used_columns: &[ColumnLayout],
        missing_counts: &[MissingCounts],
        skipped_columns: &[String],
        context: &CallContext,
    ) {
        let features = match used_columns {
            [] => "none".to_owned(),
            _ => format_list(used_columns.iter().map(ColumnLayout::format_summary)),
        };
        let (nodes, id_name) = (format_count(node_count, "node"), self.table.column_name(0));
        context.info(format!("{nodes} in {}, by {id_name}; features: {features}.", self.table.label));
        let format_counts = |get_count: fn(&MissingCounts) -> usize| {
            let counts = missing_counts.iter().map(get_count).zip(used_columns).filter(|(count, _)| *count > 0);
            format_list(counts.map(|(count, column)| format!("{} of {}", format_count(count, "value"), column.name)))
        };
        for (heading, items) in [
            ("Skipped feature columns", skipped_columns.join(", ")),
            ("Imputed for NULL or NaN", format_counts(|counts| counts.missing)),
            ("Ignored, as categories or keys that the model has not seen", format_counts(|counts| counts.unseen)),
        ] {
            if !items.is_empty() {
                context.info(format!("{heading}: {items}."));
            }
        }
    }
}

/// Returns the index of the column that the option `id` names, or else infers it.
pub fn resolve_id_column(table: &Table, options: &Options) -> Result<usize> {
    table.resolve_column(&ID, options)?.map_or_else(|| infer_id_column(table), Ok)
}

/// A column named like `store_id` holds codes, whose magnitude is meaningless. So does a dictionary of integers,
/// which is how data frames export a categorical column.
fn is_implicitly_categorical(name: &str, data_type: &DataType) -> bool {
    let value_type = unwrap_dictionary(data_type);
    let is_foreign_key = strip_id_suffix(name).is_some() && (value_type.is_integer() || value_type.is_string());
    is_foreign_key || (value_type != data_type && value_type.is_integer())
}
