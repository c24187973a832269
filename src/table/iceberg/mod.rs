//! Apache Iceberg tables in a REST or SQL catalog.

mod append_log;
mod arrow_ffi;
mod avro_names;
mod catalog;
mod history;
mod manifest;
mod read;
mod storage;
mod write;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::empty::EmptyTable;
use iceberg::spec::{DEFAULT_SCHEMA_ID, PartitionSpec, Schema, Transform};
use iceberg::{TableCreation, TableIdent};

use self::append_log::{AppendLog, SnapshotPosition};
use self::arrow_ffi::{to_arrow_schema, to_iceberg_schema};
use self::catalog::connect_catalog;
use self::read::SnapshotProvider;
use super::buffered_rows::BufferedRows;
use super::interface::{
    AppendScope, CatalogConfig, CommitContext, PublishOutcome, RecordedCommit, Table, TableLookup, TableSnapshot,
    TableVersion, WriteOperation, WriteTarget,
};
use super::markers_v1::format_iceberg_append_property;
use super::schema::{derive_table_schema, validate_partition_columns, validate_schema};
use crate::error::wrap_external;
use crate::storage::Registry;

pub struct IcebergTable {
    catalog_config: CatalogConfig,
    identifier: TableIdent,
    registry: Registry,
}

impl IcebergTable {
    pub fn new(catalog_config: CatalogConfig, name: &str, registry: &Registry) -> Result<Self> {
        let identifier = TableIdent::from_strs(name.split('.'))
            .map_err(|_| plan_datafusion_err!("an Iceberg table's name has the form namespace.table, not '{name}'"))?;
        Ok(Self { catalog_config, identifier, registry: Arc::clone(registry) })
    }

    /// Returns `None` if the table does not exist.
    async fn load_table(&self) -> Result<Option<iceberg::table::Table>> {
        connect_catalog(&self.catalog_config, &self.registry).await?.find_table(&self.identifier).await
    }

    /// Defines a table with identity partitioning on the `partition_by` columns. Fails if Iceberg cannot represent it.
    fn build_table_creation(&self, schema: &SchemaRef, partition_by: &[String]) -> Result<TableCreation> {
        let schema = to_iceberg_schema(schema)?;
        let mut spec = PartitionSpec::builder(schema.clone());
        for column in partition_by {
            spec = spec.add_partition_field(column, column, Transform::Identity).map_err(wrap_external)?;
        }
        let spec = spec.build().map_err(wrap_external)?;
        write::validate_partition_types(&spec.partition_type(&schema).map_err(wrap_external)?)?;
        let creation = TableCreation::builder().name(self.identifier.name().to_owned());
        Ok(creation.schema(schema).partition_spec(spec.into_unbound()).build())
    }
}

#[async_trait]
impl Table for IcebergTable {
    async fn read(&self, version: TableVersion, pipeline: Option<&str>) -> Result<TableLookup> {
        match self.load_table().await? {
            Some(table) => open_snapshot(&table, version, pipeline),
            None => Ok(TableLookup::Missing(format!("the catalog '{}' has no such table", self.catalog_config.name))),
        }
    }

    async fn exclude_append(&self, snapshot: TableSnapshot, scope: &AppendScope) -> Result<TableSnapshot> {
        // A table without a snapshot has another type of provider.
        let Some(mut provider) = (&*snapshot.provider as &dyn Any).downcast_ref::<SnapshotProvider>().cloned() else {
            return Ok(snapshot);
        };
        let commits = AppendLog::load(&provider.table, scope).await?.all_commits;
        provider.excluded_snapshot_ids = commits.iter().filter_map(|commit| Some(commit.snapshot?.id)).collect();
        Ok(TableSnapshot { provider: Arc::new(provider), ..snapshot })
    }

    async fn validate_write(&self, result_schema: &SchemaRef, operation: &WriteOperation) -> Result<WriteTarget> {
        let catalog = connect_catalog(&self.catalog_config, &self.registry).await?;
        let table = catalog.find_table(&self.identifier).await?;
        catalog.validate_privileges(table.is_some()).await?;
        let Some(table) = table else {
            let creation = self.build_table_creation(&derive_table_schema(result_schema)?, &operation.partition_by)?;
            return Ok(WriteTarget { exists: false, schema: to_arrow_schema(&creation.schema)? });
        };
        let metadata = table.metadata();
        if !operation.partition_by.is_empty() {
            let table_columns = metadata.default_partition_spec().fields().iter().map(|field| field.name.clone());
            validate_partition_columns(&operation.partition_by, &table_columns.collect::<Vec<_>>())?;
        }
        write::validate_partition_types(metadata.default_partition_type())?;
        write::read_retention(&table).await?;
        let schema = to_arrow_schema(metadata.current_schema())?;
        validate_schema(result_schema, &schema)?;
        Ok(WriteTarget { exists: true, schema })
    }

    async fn validate_append(&self, commit: &CommitContext) -> Result<()> {
        match self.load_table().await? {
            Some(table) => write::validate_append(&table, commit).await,
            None => Ok(()),
        }
    }

    /// The commit id is the idempotency key.
    async fn has_commit(&self, _operation: &WriteOperation, commit: &RecordedCommit) -> Result<bool> {
        let Some(table) = self.load_table().await? else { return Ok(false) };
        if let Some(key) = &commit.commit_id {
            let key_prefix = key.rsplit_once('-').map_or(key.as_str(), |(prefix, _)| prefix);
            let scope = AppendScope { pipeline: commit.pipeline.clone(), key_prefixes: vec![key_prefix.to_owned()] };
            return Ok(AppendLog::load(&table, &scope).await?.live_commits.iter().any(|live| live.key == *key));
        }
        let metadata = table.metadata_ref();
        let marker_prefix = format_iceberg_append_property(&commit.pipeline, &commit.run_date.to_string());
        let snapshot = commit.version.as_ref().and_then(|version| metadata.snapshot_by_id(version.parse().ok()?));
        Ok(metadata.properties().keys().any(|name| name.starts_with(&marker_prefix))
            && snapshot.is_none_or(|snapshot| !SnapshotPosition::from_snapshot(snapshot).is_rolled_back(&metadata)))
    }

    async fn publish(
        &self,
        rows: &BufferedRows,
        operation: &WriteOperation,
        commit: &CommitContext,
    ) -> Result<PublishOutcome> {
        let catalog = connect_catalog(&self.catalog_config, &self.registry).await?;
        let mut table = catalog.find_table(&self.identifier).await?;
        if table.is_none() {
            let creation = self.build_table_creation(&rows.schema, &operation.partition_by)?;
            catalog.create_table(&self.identifier, creation).await?;
            table = catalog.find_table(&self.identifier).await?;
        }
        let table = table.ok_or_else(|| plan_datafusion_err!("the catalog has a view with the table's name"))?;
        write::append_rows(&*catalog, table, rows, commit).await
    }
}

/// The latest version is read in the table's current schema, and an earlier one in its snapshot's schema.
fn open_snapshot(table: &iceberg::table::Table, version: TableVersion, pipeline: Option<&str>) -> Result<TableLookup> {
    let metadata = table.metadata();
    let snapshot_id = match version {
        TableVersion::Latest => metadata.current_snapshot_id(),
        TableVersion::Id(id) => Some(id),
        TableVersion::AsOf(time) => match history::find_snapshot_as_of(&table.metadata_ref(), time)? {
            None => return Ok(TableLookup::Missing(format!("the table has no snapshot as of {time}"))),
            id => id,
        },
    };
    // A change of the schema makes no snapshot, so a version names the schema unless it is that of its snapshot.
    let format_version = |snapshot_id: Option<i64>, read_schema: &Schema| {
        let snapshot_schema_id = snapshot_id.and_then(|id| metadata.snapshot_by_id(id)?.schema_id());
        let version = snapshot_id.map(|id| id.to_string()).unwrap_or_default();
        match read_schema.schema_id() {
            id if id == snapshot_schema_id.unwrap_or(DEFAULT_SCHEMA_ID) => version,
            id => format!("{version}+schema-{id}"),
        }
    };
    let Some(id) = snapshot_id else {
        let external_version = format_version(None, metadata.current_schema());
        return Ok(TableLookup::Found(TableSnapshot {
            provider: Arc::new(EmptyTable::new(to_arrow_schema(metadata.current_schema())?)),
            version: format!("empty{external_version}"),
            external_version,
        }));
    };
    let snapshot = metadata.snapshot_by_id(id).ok_or_else(|| plan_datafusion_err!("the table has no snapshot {id}"))?;
    let snapshot_schema = snapshot.schema(metadata).map_err(wrap_external)?;
    let read_schema = if version == TableVersion::Latest { metadata.current_schema() } else { &snapshot_schema };
    Ok(TableLookup::Found(TableSnapshot {
        provider: Arc::new(SnapshotProvider::new(table.clone(), Arc::clone(snapshot), read_schema)?),
        version: format_version(Some(id), read_schema),
        external_version: format_version(history::find_external_snapshot(metadata, id, pipeline), read_schema),
    }))
}
