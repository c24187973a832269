//! The operations that the REST and SQL catalogs share.

use async_trait::async_trait;
use datafusion::common::Result;
use iceberg::table::Table;
use iceberg::{TableCreation, TableIdent, TableUpdate};

#[async_trait]
pub trait Catalog: Send + Sync {
    async fn find_table(&self, identifier: &TableIdent) -> Result<Option<Table>>;

    /// Fails if the catalog is known to refuse a commit, or the creation of a table unless `table_exists`.
    async fn validate_privileges(&self, _table_exists: bool) -> Result<()> {
        Ok(())
    }

    /// Creates the table and its namespace, unless a concurrent writer has.
    async fn create_table(&self, identifier: &TableIdent, creation: TableCreation) -> Result<()>;

    /// Applies `updates` atomically. Returns false, and changes nothing, if another commit has followed `table`.
    async fn commit_updates(&self, table: &Table, updates: Vec<TableUpdate>) -> Result<bool>;
}
