//! Resolves a table name in the catalogs of the session that is planning.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, TableReference, plan_err};
use futures::FutureExt;
use graphcluster_engine::options::find_closest_match;

use crate::error::Error;

/// Implemented as a table function, because DataFusion passes the session to those but not to a relation planner. A
/// catalog list captured at registration might have been replaced since.
#[derive(Debug)]
pub struct CatalogLookup;

impl CatalogLookup {
    pub const NAME: &str = "graphcluster_catalog_lookup";
}

impl TableFunctionImpl for CatalogLookup {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let Some(name) = arguments.exprs().first().and_then(|name| name.as_literal()?.try_as_str()?) else {
            return plan_err!("{} requires a table name as its argument.", Self::NAME);
        };
        let session = arguments.session();
        let defaults = &session.config_options().catalog;
        let reference = TableReference::parse_str(name).resolve(&defaults.default_catalog, &defaults.default_schema);
        let catalog = session.catalog_list().catalog(&reference.catalog);
        let schema = catalog.and_then(|catalog| catalog.schema(&reference.schema));
        // Planning is synchronous, and blocking here could deadlock the runtime thread that would do the lookup.
        let provider = match schema.as_ref().map(|schema| schema.table(&reference.table).now_or_never()) {
            Some(Some(result)) => result?,
            Some(None) => {
                return plan_err!(
                    "'{name}' requires an asynchronous lookup. Pass it as a subquery: (SELECT * FROM ...)."
                );
            }
            None => None,
        };
        provider.ok_or_else(|| {
            let table_names = schema.map(|schema| schema.table_names()).unwrap_or_default();
            let closest = find_closest_match(&reference.table, table_names.iter().map(String::as_str));
            let suggestion = closest.map(|closest| format!(" Did you mean '{closest}'?")).unwrap_or_default();
            Error::table_not_found(name, format!("there is no table, view or CTE named '{name}'.{suggestion}")).into()
        })
    }
}
