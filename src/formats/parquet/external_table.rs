//! Gives `CREATE EXTERNAL TABLE ... STORED AS PARQUET` the same guarantees as a path.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{GetExt, Result, plan_err};
use datafusion::config::{ConfigFileType, TableParquetOptions};
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::datasource::file_format::{self, FileFormatFactory};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use super::format::ExactParquetFormat;
use crate::error::wrap_io_error;
use crate::formats::delta_detection::reject_delta_partition;
use crate::formats::file_set::FileSet;
use crate::formats::format::FileFormat;
use crate::formats::listing::{Listing, list_location};
use crate::storage::Location;

/// Replaces DataFusion's Parquet format and table factory.
pub fn register_parquet_format(state: &mut SessionState) -> Result<()> {
    state.table_factories_mut().insert("PARQUET".to_owned(), Arc::new(ParquetTableFactory));
    state.register_file_format(Arc::new(ExactParquetFormatFactory), true)
}

#[derive(Debug)]
struct ExactParquetFormatFactory;

impl GetExt for ExactParquetFormatFactory {
    fn get_ext(&self) -> String {
        ParquetFormatFactory::new().get_ext()
    }
}

impl FileFormatFactory for ExactParquetFormatFactory {
    fn create(
        &self,
        state: &dyn Session,
        options: &HashMap<String, String>,
    ) -> Result<Arc<dyn file_format::FileFormat>> {
        let mut table_options = state.default_table_options();
        table_options.set_config_format(ConfigFileType::PARQUET);
        table_options.alter_with_string_hash_map(options)?;
        Ok(Arc::new(ExactParquetFormat::new(table_options.parquet)))
    }

    fn default(&self) -> Arc<dyn file_format::FileFormat> {
        Arc::new(ExactParquetFormat::new(TableParquetOptions::default()))
    }
}

#[derive(Debug)]
struct ParquetTableFactory;

#[async_trait]
impl TableProviderFactory for ParquetTableFactory {
    async fn create(&self, state: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        // A glob selects its files explicitly.
        for path in command.locations.iter().filter(|path| !path.contains(['*', '?', '['])) {
            let location = Location::parse(Path::new(path), Path::new(""))?;
            let result = validate_location(&location, state).await;
            result.map_err(|error| wrap_io_error("read", &location, error))?;
        }
        DefaultTableFactory::new().create(state, command).await
    }
}

/// Rejects a location of which DataFusion would read too many or too few rows.
async fn validate_location(location: &Location, state: &dyn Session) -> Result<()> {
    let registry = &state.runtime_env().object_store_registry;
    match list_location(location, registry).await? {
        Listing::Missing => Ok(()),
        Listing::DeltaTable => plan_err!("the directory is a Delta table. Query it by its path instead"),
        Listing::Entries(mut entries) => {
            if !entries.iter().any(|entry| entry.is_root()) {
                reject_delta_partition(location, registry).await?;
            }
            if !state.config_options().execution.listing_table_ignore_subdirectory {
                entries.retain(|entry| !entry.contains_data_file);
            }
            FileSet::select(location, entries, Some(FileFormat::Parquet)).map(drop)
        }
    }
}
