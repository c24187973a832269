//! A sink with its parameters expanded. Its schema is validated while planning, and its rows before publishing.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions_aggregate::count::count_all;
use datafusion::prelude::{DataFrame, Expr, SessionContext, ident, lit};
use graphcluster_udfs::internal::{format_count, format_list, format_number};

use super::resolver::{ResolvedTable, TableResolver, TableRole};
use crate::error::wrap_io_error;
use crate::formats::inference::InferredType;
use crate::pipeline::config::diagnostics::format_suggestion;
use crate::pipeline::config::params::RUN_DATE;
use crate::pipeline::config::spec::{SinkMode, SinkSpec, TableFormat};
use crate::pipeline::history::record::{RunRecord, SinkRecord};
use crate::storage::compute_digest;
use crate::table::{BufferedRows, RecordedCommit, WriteMode, WriteOperation, WriteTarget};

/// Guards against a `partition_by` column with a distinct value per row.
const MAX_PARTITIONS: usize = 10_000;
const GROUP_SIZE_COLUMN: &str = "graphcluster_rows";

pub struct ResolvedSink<'a> {
    /// The index in the file's `sinks`.
    pub index: usize,
    pub spec: &'a SinkSpec,
    pub target: ResolvedTable,
    /// The column names and values of the partition to replace.
    partition: Vec<(String, String)>,
}

impl<'a> ResolvedSink<'a> {
    pub fn new(index: usize, spec: &'a SinkSpec, resolver: TableResolver) -> Result<Self> {
        let target = resolver.resolve_table(spec.get_address(), TableRole::Sink)?;
        let is_plain_overwrite = spec.get_mode() == SinkMode::Overwrite && spec.partition_by.as_slice().is_empty();
        if target.is_single_file && !is_plain_overwrite {
            return plan_err!(
                "a single file supports only mode: overwrite, without partition_by. Use a directory path, ending in /"
            );
        }
        if spec.overwrite_schema && (spec.format != Some(TableFormat::Delta) || spec.get_mode() != SinkMode::Overwrite)
        {
            return plan_err!("overwrite_schema requires format: delta and mode: overwrite");
        }
        let expand_value =
            |(column, value): (&String, _)| Ok((column.clone(), resolver.params.expand_template(value)?));
        Ok(Self { index, spec, target, partition: spec.partition.iter().map(expand_value).collect::<Result<_>>()? })
    }

    /// Returns the history's `replaces`: equal for sinks that replace each other's rows, and `None` for an append.
    pub fn compute_replaced_digest(&self) -> Option<String> {
        (self.spec.get_mode() != SinkMode::Append).then(|| compute_digest(&(&self.target.identity, &self.partition)))
    }

    /// Whether this sink would remove the rows that `other` writes, or write them a second time.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let Some(suffix) = other.target.identity.strip_prefix(&self.target.identity) else { return false };
        let is_same_table = suffix.is_empty();
        let first_subdirectory = suffix.strip_prefix('/').and_then(|path| path.split('/').next());
        let is_partition_directory = first_subdirectory.is_some_and(|name| name.contains('='));
        let are_partitions_disjoint = self.partition.iter().any(|(column, value)| {
            other.partition.iter().any(|(other_column, other_value)| other_column == column && other_value != value)
        });
        match self.spec.get_mode() {
            SinkMode::Overwrite | SinkMode::ReplacePartition => {
                (is_same_table || is_partition_directory) && !are_partitions_disjoint
            }
            SinkMode::Append | SinkMode::Merge => is_same_table && self.spec.from == other.spec.from,
        }
    }

    /// Whether the table still has the commit that `run` recorded for this sink in `record`.
    pub async fn has_commit(&self, operation: &WriteOperation, run: &RunRecord, record: &SinkRecord) -> Result<bool> {
        let commit = RecordedCommit {
            pipeline: run.pipeline.clone(),
            run_date: run.run_date,
            version: record.version.clone(),
            commit_id: record.commit_id.clone(),
        };
        let result = self.target.table.has_commit(operation, &commit).await;
        result.map_err(|error| wrap_io_error("read", &self.target.label, error))
    }

    fn has_run_date_in_target(&self) -> bool {
        let reference = format!("${{{RUN_DATE}}}");
        self.spec.path.iter().chain(self.spec.partition.values()).any(|template| template.0.contains(&reference))
    }

    fn find_date_key_columns(&self, schema: &Schema) -> Vec<String> {
        let is_date =
            |column: &&String| schema.field_with_name(column).is_ok_and(|field| *field.data_type() == DataType::Date32);
        self.spec.key.as_slice().iter().filter(is_date).cloned().collect()
    }

    /// Whether runs for different run dates replace each other's rows. `schema` is that of the published step.
    pub fn overwrites_other_dates(&self, schema: &Schema) -> bool {
        self.spec.get_mode() != SinkMode::Append
            && !self.has_run_date_in_target()
            && self.find_date_key_columns(schema).is_empty()
    }

    /// Adds each column of `partition` that is missing from `frame`, as a constant.
    fn add_partition_columns(&self, mut frame: DataFrame) -> Result<DataFrame> {
        for (column, text) in &self.partition {
            if !frame.schema().has_column_with_unqualified_name(column) {
                let data_type = match InferredType::from_text(text) {
                    inferred @ (InferredType::Integer | InferredType::Date) => inferred.data_type(),
                    _ => DataType::Utf8,
                };
                frame = frame.with_column(column, lit(ScalarValue::try_from_string(text.clone(), &data_type)?))?;
            }
        }
        Ok(frame)
    }

    /// Validates the columns of `frame` against the sink's keys and its table.
    pub async fn validate_schema(&self, frame: DataFrame) -> Result<(WriteOperation, WriteTarget)> {
        let from = &self.spec.from;
        let schema = Arc::clone(self.add_partition_columns(frame)?.schema().inner());
        let column_names = || schema.fields().iter().map(|field| field.name().as_str());
        let get_key_field = |name: &String| match schema.field_with_name(name) {
            Ok(field) if field.data_type().is_nested() => {
                plan_err!("column {name} cannot be a key, because it has the nested type {}", field.data_type())
            }
            Ok(field) => Ok(field),
            Err(_) => plan_err!(
                "'{from}' has no column {name}. Its columns are {}.{}",
                format_list(column_names()),
                format_suggestion(name, column_names())
            ),
        };
        let (partition_by, key) = (self.spec.partition_by.as_slice().to_vec(), self.spec.key.as_slice().to_vec());
        partition_by.iter().chain(&key).try_for_each(|name| get_key_field(name).map(drop))?;
        let parse_partition_value = |(name, text): &(String, String)| {
            let data_type = get_key_field(name)?.data_type();
            let value = ScalarValue::try_from_string(text.clone(), data_type).map_err(|_| {
                plan_datafusion_err!("the partition value '{text}' of column {name} is not a valid {data_type}")
            })?;
            Ok((name.clone(), value))
        };
        let mode = match self.spec.get_mode() {
            SinkMode::Overwrite => WriteMode::Overwrite,
            SinkMode::Append => WriteMode::Append,
            SinkMode::ReplacePartition => {
                WriteMode::ReplacePartition(self.partition.iter().map(parse_partition_value).collect::<Result<_>>()?)
            }
            SinkMode::Merge => WriteMode::Merge(key),
        };
        let operation = WriteOperation { mode, partition_by, overwrite_schema: self.spec.overwrite_schema };
        let partition_columns = operation.get_partition_columns();
        if column_names().all(|name| partition_columns.iter().any(|column| column == name)) {
            return plan_err!("every column of '{from}' is a partition column. At least one data column is required");
        }
        let write_target = self.target.table.validate_write(&schema, &operation).await;
        Ok((operation, write_target.map_err(|error| wrap_io_error("write", &self.target.label, error))?))
    }

    /// Validates `rows`, and casts them to the table's schema.
    pub async fn prepare_rows(
        &self,
        mut rows: BufferedRows,
        is_backfill: bool,
        context: &SessionContext,
    ) -> Result<(BufferedRows, WriteOperation)> {
        if rows.row_count == 0 && !self.spec.allow_empty {
            return plan_err!("'{}' is empty. Set allow_empty: true on the sink to allow this", self.spec.from);
        }
        let frame = context.read_table(rows.to_table_provider()?)?;
        let (operation, write_target) = self.validate_schema(frame.clone()).await?;
        let frame = self.add_partition_columns(frame)?;
        match &operation.mode {
            WriteMode::ReplacePartition(values) => self.validate_partition_values(&frame, values).await?,
            WriteMode::Merge(key) => self.validate_merge_key(&frame, key, is_backfill).await?,
            WriteMode::Overwrite | WriteMode::Append => {}
        }
        self.validate_partition_count(&frame, &operation.partition_by).await?;
        if frame.schema().fields().len() != rows.schema.fields().len() {
            rows = BufferedRows::collect(frame.execute_stream().await?).await?;
        }
        let rows = rows.cast_to(write_target.schema).await?;
        self.target.table.validate_rows(&rows, &operation, context).await?;
        Ok((rows, operation))
    }

    async fn validate_partition_values(&self, frame: &DataFrame, values: &[(String, ScalarValue)]) -> Result<()> {
        let mismatches = values.iter().map(|(name, value)| ident(name).eq(lit(value.clone())).is_not_true());
        let outside_count = frame.clone().filter(mismatches.fold(lit(false), Expr::or))?.count().await?;
        if outside_count > 0 {
            let partition = format_list(self.partition.iter().map(|(name, text)| format!("{name} = {text}")));
            let rows = format_count(outside_count, "row");
            return plan_err!("'{}' has {rows} outside the partition {partition}", self.spec.from);
        }
        Ok(())
    }

    async fn validate_merge_key(&self, frame: &DataFrame, key: &[String], is_backfill: bool) -> Result<()> {
        let violations = key.iter().map(|name| ident(name).is_null()).chain([ident(GROUP_SIZE_COLUMN).gt(lit(1))]);
        let invalid_count = group_rows(frame, key)?.filter(violations.fold(lit(false), Expr::or))?.count().await?;
        if invalid_count > 0 {
            let (key, values) = (format_list(key), format_count(invalid_count, "value"));
            return plan_err!("in '{}', the key {key} is duplicated or NULL for {values}", self.spec.from);
        }
        if !is_backfill || self.has_run_date_in_target() {
            return Ok(());
        }
        // A DATE column with one value is assumed to be the run date.
        for column in self.find_date_key_columns(frame.schema().as_arrow()) {
            if group_rows(frame, &[column])?.count().await? <= 1 {
                return Ok(());
            }
        }
        plan_err!(
            "a backfill would overwrite data of a later run date, because no DATE column in the key {} has a single \
             value. Add the run date to the key",
            format_list(key)
        )
    }

    async fn validate_partition_count(&self, frame: &DataFrame, partition_by: &[String]) -> Result<()> {
        let partition_count =
            if partition_by.is_empty() { 1 } else { group_rows(frame, partition_by)?.count().await? };
        if partition_count > MAX_PARTITIONS {
            let (actual, limit) = (format_number(partition_count), format_number(MAX_PARTITIONS));
            return plan_err!("'{}' has {actual} partitions, but the limit of partition_by is {limit}", self.spec.from);
        }
        Ok(())
    }
}

/// Returns one row per distinct value of `columns`, with its row count in [`GROUP_SIZE_COLUMN`].
fn group_rows(frame: &DataFrame, columns: &[String]) -> Result<DataFrame> {
    frame.clone().aggregate(columns.iter().map(ident).collect(), vec![count_all().alias(GROUP_SIZE_COLUMN)])
}
