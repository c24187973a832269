//! Constructors for the table formats that depend on a Cargo feature.

use datafusion::common::Result;

use super::interface::{CatalogConfig, Table};
use crate::storage::{Location, Registry};

#[cfg_attr(not(feature = "delta"), expect(unused_variables))]
pub fn open_delta_table(location: &Location, registry: &Registry) -> Result<Box<dyn Table>> {
    cfg_select! {
        feature = "delta" => Ok(Box::new(super::delta::DeltaLakeTable::new(location, registry)?)),
        _ => datafusion::common::plan_err!("Delta tables require the Cargo feature 'delta', which is disabled"),
    }
}

/// `name` has the form `namespace.table`.
#[cfg_attr(not(feature = "iceberg"), expect(unused_variables))]
pub fn open_iceberg_table(catalog: CatalogConfig, name: &str, registry: &Registry) -> Result<Box<dyn Table>> {
    cfg_select! {
        feature = "iceberg" => Ok(Box::new(super::iceberg::IcebergTable::new(catalog, name, registry)?)),
        _ => datafusion::common::plan_err!("Iceberg tables require the Cargo feature 'iceberg', which is disabled"),
    }
}
