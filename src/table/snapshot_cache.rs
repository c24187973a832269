//! Opens each table of a run once, so that all sources and SQL paths that refer to it read the same version.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use tokio::sync::Mutex;

use super::interface::{TableLookup, TableVersion};

/// The table and version to read.
pub struct SnapshotRequest {
    /// The table's canonical URL or `catalog:table`.
    pub identity: String,
    pub version: TableVersion,
    /// The name of the declared format. A request without one accepts the snapshot of any format.
    pub format: Option<String>,
}

type TableLookups = Vec<(SnapshotRequest, TableLookup)>;

#[derive(Default)]
pub struct SnapshotCache {
    /// Each table has its own lock, so that different tables are opened concurrently.
    lookups_by_identity: Mutex<HashMap<String, Arc<Mutex<TableLookups>>>>,
}

impl SnapshotCache {
    /// Returns the result of an equivalent earlier request, or else that of `read_table`.
    pub async fn get_or_read(
        &self,
        request: SnapshotRequest,
        read_table: impl Future<Output = Result<TableLookup>>,
    ) -> Result<TableLookup> {
        let lookups = Arc::clone(self.lookups_by_identity.lock().await.entry(request.identity.clone()).or_default());
        let mut lookups = lookups.lock().await;
        let cached = lookups.iter().find(|(earlier, _)| {
            earlier.version == request.version && (request.format.is_none() || earlier.format == request.format)
        });
        if let Some((_, lookup)) = cached {
            return Ok(lookup.clone());
        }
        let lookup = read_table.await?;
        lookups.push((request, lookup.clone()));
        Ok(lookup)
    }
}
