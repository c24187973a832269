//! A catalog in SQLite or PostgreSQL, with the tables of Iceberg's JDBC catalog. Only `create_table` runs DDL, so other
//! operations need no CREATE privilege.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use iceberg::io::{FileIO, FileIOBuilder};
use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use iceberg::table::Table;
use iceberg::{MetadataLocation, Runtime, TableCreation, TableIdent, TableUpdate};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyPoolOptions, install_default_drivers};
use sqlx::{AnyPool, Row};
use tokio::sync::OnceCell;

use super::interface::Catalog;
use crate::error::wrap_external;
use crate::storage::sync_parent_directories;
use crate::table::iceberg::storage::SessionStorage;
use crate::table::interface::CatalogConfig;

const TABLES: &str = "iceberg_tables";
const NAMESPACES: &str = "iceberg_namespace_properties";
/// Distinguishes tables from views. Version 0 of the catalog's schema has no such column.
const TYPE_COLUMN: &str = "iceberg_type";
const TABLES_DEFINITION: &str = "catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, \
    table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), \
    iceberg_type VARCHAR(5), PRIMARY KEY (catalog_name, table_namespace, table_name)";
const NAMESPACES_DEFINITION: &str = "catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, \
    property_key VARCHAR(255), property_value VARCHAR(1000), PRIMARY KEY (catalog_name, namespace, property_key)";
const TABLE_CONDITION: &str = "catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

pub struct SqlCatalog {
    name: String,
    uri: String,
    sqlite_path: Option<PathBuf>,
    warehouse: Option<String>,
    file_io: FileIO,
    /// Connected on first use, because connecting creates a missing SQLite database.
    pool: OnceCell<AnyPool>,
}

impl SqlCatalog {
    pub fn new(config: &CatalogConfig, storage: Arc<SessionStorage>) -> Self {
        let uri = match &config.sqlite_path {
            Some(path) => {
                let encode_segment = |segment: &str| utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string();
                let segments: Vec<_> = path.to_string_lossy().split('/').map(encode_segment).collect();
                format!("sqlite://{}?mode=rwc", segments.join("/"))
            }
            None => config.properties["uri"].clone(),
        };
        Self {
            name: config.name.clone(),
            uri,
            sqlite_path: config.sqlite_path.clone(),
            warehouse: config.properties.get("warehouse").cloned(),
            file_io: FileIOBuilder::new(storage).build(),
            pool: OnceCell::new(),
        }
    }

    async fn get_pool(&self) -> Result<&AnyPool> {
        install_default_drivers();
        let connect = || AnyPoolOptions::new().max_connections(1).connect(&self.uri);
        self.pool.get_or_try_init(connect).await.map_err(wrap_external)
    }

    /// Returns the values of the query's first column that are not NULL.
    async fn query_strings(&self, sql: &str, arguments: &[&str]) -> Result<Vec<String>> {
        let query = arguments.iter().fold(sqlx::query(sql), |query, argument| query.bind(*argument));
        let rows = query.fetch_all(self.get_pool().await?).await.map_err(wrap_external)?;
        rows.iter().filter_map(|row| row.try_get::<Option<String>, _>(0).map_err(wrap_external).transpose()).collect()
    }

    /// Returns the number of changed rows.
    async fn execute_statement(&self, sql: &str, arguments: &[&str]) -> Result<u64> {
        let query = arguments.iter().fold(sqlx::query(sql), |query, argument| query.bind(*argument));
        Ok(query.execute(self.get_pool().await?).await.map_err(wrap_external)?.rows_affected())
    }

    /// The result is empty if the database has no such table.
    async fn list_columns(&self, table: &str) -> Result<Vec<String>> {
        let sql = match &self.sqlite_path {
            Some(path) if !path.try_exists()? => return Ok(Vec::new()),
            Some(_) => "SELECT lower(name) FROM pragma_table_info($1)",
            None => "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass($1)",
        };
        self.query_strings(sql, &[table]).await
    }

    async fn create_catalog_tables(&self) -> Result<()> {
        if let Some(directory) = self.sqlite_path.as_ref().and_then(|path| path.parent()) {
            std::fs::create_dir_all(directory)?;
        }
        for (table, definition) in [(NAMESPACES, NAMESPACES_DEFINITION), (TABLES, TABLES_DEFINITION)] {
            // The statement fails if a concurrent writer creates the table first.
            if self.list_columns(table).await?.is_empty()
                && let Err(error) = self.execute_statement(&format!("CREATE TABLE {table} ({definition})"), &[]).await
                && self.list_columns(table).await?.is_empty()
            {
                return Err(error);
            }
        }
        Ok(sync_parent_directories(&self.sqlite_path)?)
    }

    /// Creates the namespace if it is missing, and returns the location of its new tables.
    async fn create_namespace(&self, namespace: &str) -> Result<String> {
        let arguments = [self.name.as_str(), namespace];
        let rows = format!("FROM {NAMESPACES} WHERE catalog_name = $1 AND namespace = $2");
        if self.query_strings(&format!("SELECT namespace {rows}"), &arguments).await?.is_empty() {
            let insert = format!(
                "INSERT INTO {NAMESPACES} (catalog_name, namespace, property_key, property_value) \
                 VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING"
            );
            self.execute_statement(&insert, &arguments).await?;
        }
        let select_location = format!("SELECT property_value {rows} AND property_key = 'location'");
        let location = self.query_strings(&select_location, &arguments).await?.pop();
        let location =
            location.or_else(|| Some(format!("{}/{}", self.warehouse.as_ref()?, namespace.replace('.', "/"))));
        location.ok_or_else(|| plan_datafusion_err!("the catalog '{}' needs a warehouse to create a table", self.name))
    }
}

#[async_trait]
impl Catalog for SqlCatalog {
    async fn find_table(&self, identifier: &TableIdent) -> Result<Option<Table>> {
        let columns = self.list_columns(TABLES).await?;
        if columns.is_empty() {
            return Ok(None);
        }
        let mut select = format!("SELECT metadata_location FROM {TABLES} WHERE {TABLE_CONDITION}");
        if columns.iter().any(|column| column == TYPE_COLUMN) {
            select += &format!(" AND coalesce({TYPE_COLUMN}, 'TABLE') = 'TABLE'");
        }
        let namespace = identifier.namespace().join(".");
        let Some(location) = self.query_strings(&select, &[&self.name, &namespace, identifier.name()]).await?.pop()
        else {
            return Ok(None);
        };
        let table = Table::builder()
            .metadata(TableMetadata::read_from(&self.file_io, &location).await.map_err(wrap_external)?)
            .metadata_location(location)
            .identifier(identifier.clone())
            .file_io(self.file_io.clone())
            .runtime(Runtime::current());
        table.build().map(Some).map_err(wrap_external)
    }

    async fn validate_privileges(&self, table_exists: bool) -> Result<()> {
        if self.sqlite_path.is_some() {
            return Ok(());
        }
        let has_catalog_tables = !self.list_columns(TABLES).await?.is_empty();
        let (object, privileges): (_, &[_]) = match (has_catalog_tables, table_exists) {
            (true, true) => (TABLES, &["UPDATE"]),
            (true, false) => (TABLES, &["INSERT", "UPDATE"]),
            (false, _) => ("the current schema", &["CREATE"]),
        };
        let check = match has_catalog_tables {
            true => format!("has_any_column_privilege('{TABLES}', $1)"),
            false => "has_schema_privilege(current_schema(), $1)".to_owned(),
        };
        for privilege in privileges {
            let select_role = format!("SELECT current_user::text WHERE {check} IS NOT TRUE");
            if let Some(role) = self.query_strings(&select_role, &[privilege]).await?.pop() {
                return plan_err!("the role {role} lacks the {privilege} privilege on {object}. Grant it to write");
            }
        }
        Ok(())
    }

    async fn create_table(&self, identifier: &TableIdent, creation: TableCreation) -> Result<()> {
        self.create_catalog_tables().await?;
        let namespace = identifier.namespace().join(".");
        let location = format!("{}/{}", self.create_namespace(&namespace).await?, identifier.name());
        let builder = TableMetadataBuilder::from_table_creation(TableCreation { location: Some(location), ..creation });
        let metadata = builder.and_then(TableMetadataBuilder::build).map_err(wrap_external)?.metadata;
        let location = MetadataLocation::try_new_with_metadata(&metadata).map_err(wrap_external)?;
        metadata.write_to(&self.file_io, &location).await.map_err(wrap_external)?;
        let (type_column, type_value) = match self.list_columns(TABLES).await?.contains(&TYPE_COLUMN.to_owned()) {
            true => (format!(", {TYPE_COLUMN}"), ", 'TABLE'"),
            false => (String::new(), ""),
        };
        let insert = format!(
            "INSERT INTO {TABLES} (catalog_name, table_namespace, table_name, metadata_location{type_column}) \
             VALUES ($1, $2, $3, $4{type_value}) ON CONFLICT DO NOTHING"
        );
        self.execute_statement(&insert, &[&self.name, &namespace, identifier.name(), &location.to_string()]).await?;
        Ok(())
    }

    async fn commit_updates(&self, table: &Table, updates: Vec<TableUpdate>) -> Result<bool> {
        let old_location = table.metadata_location_result().map_err(wrap_external)?;
        let write_metadata = async {
            let builder = table.metadata().clone().into_builder(Some(old_location.to_owned()));
            let metadata =
                updates.into_iter().try_fold(builder, |builder, update| update.apply(builder))?.build()?.metadata;
            let location =
                old_location.parse::<MetadataLocation>()?.with_next_version().try_with_new_metadata(&metadata)?;
            metadata.write_to(&self.file_io, &location).await.map(|()| location.to_string())
        };
        let new_location = write_metadata.await.map_err(wrap_external)?;
        let update = format!(
            "UPDATE {TABLES} SET metadata_location = $4, previous_metadata_location = $5 \
             WHERE {TABLE_CONDITION} AND metadata_location = $5"
        );
        let (namespace, name) = (table.identifier().namespace().join("."), table.identifier().name());
        let is_committed =
            self.execute_statement(&update, &[&self.name, &namespace, name, &new_location, old_location]).await? > 0;
        // SQLite commits by deleting its journal, and does not sync that deletion.
        sync_parent_directories(&self.sqlite_path)?;
        Ok(is_committed)
    }
}
