//! The [`Table`] trait, and the types of its parameters and results.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, NaiveDate, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::prelude::SessionContext;

use super::buffered_rows::BufferedRows;

/// A table that supports snapshot reads and idempotent writes.
#[async_trait]
pub trait Table: Send + Sync {
    /// Opens `version` of the table. Commits by `pipeline` are excluded from [`TableSnapshot::external_version`].
    async fn read(&self, version: TableVersion, pipeline: Option<&str>) -> Result<TableLookup>;

    /// Removes the rows of the append `scope` from a `snapshot` that [`Self::read`] returned. A run's result replaces
    /// that append, so it must not depend on it: an anti-join with the sink would otherwise lose its rows.
    async fn exclude_append(&self, snapshot: TableSnapshot, _scope: &AppendScope) -> Result<TableSnapshot> {
        Ok(snapshot)
    }

    /// Checks that `operation` can write rows of `result_schema`, without modifying the table.
    async fn validate_write(&self, result_schema: &SchemaRef, operation: &WriteOperation) -> Result<WriteTarget>;

    /// Checks that the table can store the values of `rows`, without modifying it.
    async fn validate_rows(
        &self,
        _rows: &BufferedRows,
        _operation: &WriteOperation,
        _session: &SessionContext,
    ) -> Result<()> {
        Ok(())
    }

    /// Checks that [`Self::publish`] can skip or replace the earlier append for the run date of `commit`, if any.
    async fn validate_append(&self, _commit: &CommitContext) -> Result<()> {
        Ok(())
    }

    /// Whether the table still has `commit`, which an earlier run made with `operation`.
    async fn has_commit(&self, operation: &WriteOperation, commit: &RecordedCommit) -> Result<bool>;

    /// Writes `rows`, which must have the schema that [`Self::validate_write`] returned. The write is idempotent.
    /// It is atomic for Delta and Iceberg tables, and atomic per file for plain files.
    ///
    /// An append replaces the earlier append for its run date and parameter set.
    async fn publish(
        &self,
        rows: &BufferedRows,
        operation: &WriteOperation,
        commit: &CommitContext,
    ) -> Result<PublishOutcome>;
}

/// The version of a table to read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableVersion {
    Latest,
    /// A Delta version number or an Iceberg snapshot id.
    Id(i64),
    /// The version that was current at this time.
    AsOf(DateTime<Utc>),
}

/// One version of a table, opened for reading.
#[derive(Clone)]
pub struct TableSnapshot {
    pub provider: Arc<dyn TableProvider>,
    /// A Delta version number, an Iceberg snapshot id, or a digest of the file listing.
    pub version: String,
    /// Like `version`, but ignores the writes of the reading pipeline. Empty if there is no other writer.
    pub external_version: String,
}

/// The result of looking up a table. A table that exists but is unreadable is an error instead.
#[derive(Clone)]
pub enum TableLookup {
    Found(TableSnapshot),
    /// Holds the reason, for use in messages.
    Missing(String),
}

impl TableLookup {
    /// Converts a missing table to an error.
    pub fn into_snapshot(self) -> Result<TableSnapshot> {
        match self {
            Self::Found(snapshot) => Ok(snapshot),
            Self::Missing(reason) => plan_err!("{reason}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct WriteOperation {
    pub mode: WriteMode,
    /// The sink's `partition_by` columns. Empty if the key is omitted.
    pub partition_by: Vec<String>,
    /// Whether an overwrite of a Delta table may change its columns, types and partitioning.
    pub overwrite_schema: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WriteMode {
    Overwrite,
    Append,
    /// Replaces the rows that match all of these `(column, value)` pairs.
    ReplacePartition(Vec<(String, ScalarValue)>),
    /// Upserts by these key columns.
    Merge(Vec<String>),
}

impl WriteOperation {
    /// Returns the partition columns of a new table: `partition_by`, or else the columns of the replaced partition.
    pub fn get_partition_columns(&self) -> Vec<String> {
        match &self.mode {
            WriteMode::ReplacePartition(values) if self.partition_by.is_empty() => {
                values.iter().map(|(column, _)| column.clone()).collect()
            }
            _ => self.partition_by.clone(),
        }
    }
}

/// The state of the table that a validated write applies to.
pub struct WriteTarget {
    /// Whether the table exists or, for plain files, the partition to replace.
    pub exists: bool,
    /// The schema to cast the rows to before [`Table::publish`].
    pub schema: SchemaRef,
}

/// Identifies a pipeline's appends for one run date and parameter set.
#[derive(Clone, Debug)]
pub struct AppendScope {
    pub pipeline: String,
    /// See [`CommitContext::key_prefixes`].
    pub key_prefixes: Vec<String>,
}

impl AppendScope {
    /// Whether the idempotency key `key` belongs to one of these appends.
    pub fn contains_key(&self, key: &str) -> bool {
        has_any_prefix(key, &self.key_prefixes)
    }
}

/// Identifies a write. [`markers_v1`](super::markers_v1) defines the keys and how tables store them.
pub struct CommitContext {
    pub pipeline: String,
    /// A write that replaces rows is skipped if the table's latest commit has this key.
    pub idempotency_key: String,
    /// The prefix of `idempotency_key` that all new appends for this run date and parameter set share.
    pub key_prefix: String,
    /// `key_prefix`, followed by the prefixes per step under which the table may have stored such an append.
    pub key_prefixes: Vec<String>,
    /// An append is skipped if the latest append under `key_prefixes` has one of these idempotency keys.
    pub skip_keys: Vec<String>,
    /// A local session for sorts and merges.
    pub session: SessionContext,
}

impl CommitContext {
    /// The context of a write that replaces rows.
    pub fn for_replacement(pipeline: &str, idempotency_key: String, session: &SessionContext) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            idempotency_key,
            key_prefix: String::new(),
            key_prefixes: Vec::new(),
            skip_keys: Vec::new(),
            session: session.clone(),
        }
    }

    /// Whether the idempotency key `key` belongs to an append for the same run date and parameter set.
    pub fn is_same_append(&self, key: &str) -> bool {
        has_any_prefix(key, &self.key_prefixes)
    }
}

fn has_any_prefix(key: &str, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

/// A commit as the run history recorded it.
pub struct RecordedCommit {
    pub pipeline: String,
    pub run_date: NaiveDate,
    pub version: Option<String>,
    /// [`PublishOutcome::commit_id`]. The field is optional in the history.
    pub commit_id: Option<String>,
}

#[derive(Default)]
pub struct PublishOutcome {
    /// False if the write was skipped because its idempotency key was already committed.
    pub is_new: bool,
    pub version: Option<String>,
    /// Identifies the commit that holds the rows, for [`Table::has_commit`]. Each format defines its own form.
    pub commit_id: Option<String>,
    /// A sentence without its subject; the caller prepends the table's name.
    pub warning: Option<String>,
}

/// The connection settings of an Iceberg catalog.
#[cfg_attr(not(feature = "iceberg"), expect(dead_code))]
pub struct CatalogConfig {
    pub name: String,
    /// Selects the REST catalog instead of the SQL catalog.
    pub is_rest: bool,
    /// Includes `uri` and `warehouse`.
    pub properties: HashMap<String, String>,
    /// The database file of a SQL catalog on SQLite.
    pub sqlite_path: Option<PathBuf>,
}
