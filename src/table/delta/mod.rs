//! Delta Lake tables.

mod append;
mod column_resolution;
mod commit_status;
mod commit_store;
mod constraints;
mod entry;
mod log;
mod read;
mod scan;
mod unescaping_store;
mod validation;
mod write;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::prelude::SessionContext;

use self::log::DeltaLog;
use super::buffered_rows::BufferedRows;
use super::interface::{
    AppendScope, CommitContext, PublishOutcome, RecordedCommit, Table, TableLookup, TableSnapshot, TableVersion,
    WriteOperation, WriteTarget,
};
use crate::storage::{Location, Registry};

pub struct DeltaLakeTable {
    log: DeltaLog,
}

impl DeltaLakeTable {
    pub fn new(location: &Location, registry: &Registry) -> Result<Self> {
        Ok(Self { log: DeltaLog::new(location, registry)? })
    }
}

#[async_trait]
impl Table for DeltaLakeTable {
    async fn read(&self, version: TableVersion, pipeline: Option<&str>) -> Result<TableLookup> {
        read::read_snapshot(&self.log, version, pipeline).await
    }

    async fn exclude_append(&self, snapshot: TableSnapshot, scope: &AppendScope) -> Result<TableSnapshot> {
        read::exclude_append(&self.log, snapshot, scope).await
    }

    async fn validate_write(&self, result_schema: &SchemaRef, operation: &WriteOperation) -> Result<WriteTarget> {
        let table = self.log.load_table(TableVersion::Latest).await?;
        let schema = validation::resolve_write_schema(table.snapshot().ok(), result_schema, operation)?;
        Ok(WriteTarget { exists: table.version().is_some(), schema })
    }

    async fn validate_rows(
        &self,
        rows: &BufferedRows,
        operation: &WriteOperation,
        session: &SessionContext,
    ) -> Result<()> {
        let table = self.log.load_table(TableVersion::Latest).await?;
        let state = table.snapshot().ok();
        if let Some(state) = state {
            constraints::validate_constraints(state, rows, session).await?;
        }
        let partition_columns = validation::resolve_partition_columns(state, &rows.schema, operation);
        constraints::validate_partition_values(rows, &partition_columns, session).await
    }

    async fn validate_append(&self, commit: &CommitContext) -> Result<()> {
        match self.log.load_table(TableVersion::Latest).await?.snapshot() {
            Ok(state) => append::plan_append(&self.log, state, commit).await.map(drop),
            Err(_) => Ok(()),
        }
    }

    async fn has_commit(&self, operation: &WriteOperation, commit: &RecordedCommit) -> Result<bool> {
        commit_status::has_commit(&self.log, operation, commit).await
    }

    async fn publish(
        &self,
        rows: &BufferedRows,
        operation: &WriteOperation,
        commit: &CommitContext,
    ) -> Result<PublishOutcome> {
        write::publish_rows(&self.log, rows, operation, commit).await
    }
}
