//! Catalog operations: connecting, finding or creating a table, and committing to it.
//!
//! The commits of the `iceberg` crate can only append, and they reset the retention settings of the main branch, so
//! both catalogs commit by themselves.

mod interface;
mod rest;
mod sql;

use std::sync::Arc;

use datafusion::common::Result;

pub use self::interface::Catalog;
use self::rest::RestCatalog;
use self::sql::SqlCatalog;
use super::storage::SessionStorage;
use crate::storage::Registry;
use crate::table::interface::CatalogConfig;

/// Connects without writing to the catalog.
///
/// The REST client never refreshes its OAuth token, so callers reconnect instead of holding a catalog during training.
pub async fn connect_catalog(config: &CatalogConfig, registry: &Registry) -> Result<Box<dyn Catalog>> {
    let storage = Arc::new(SessionStorage { registry: Some(Arc::clone(registry)) });
    Ok(match config.is_rest {
        true => Box::new(RestCatalog::connect(config, storage).await?),
        false => Box::new(SqlCatalog::new(config, storage)),
    })
}
