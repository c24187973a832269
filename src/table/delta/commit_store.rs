//! Extends the commits of `deltalake`: removes files in the commit of an append, and makes local commits durable.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::{Result, internal_err};
use deltalake::kernel::transaction::TransactionError;
use deltalake::kernel::{Action, Remove};
use deltalake::logstore::{CommitOrBytes, LogStore, LogStoreConfig, LogStoreRef};
use deltalake::{DeltaResult, DeltaTable};
use graphcluster_udfs::internal::{run_blocking, sync_files};
use object_store::ObjectStore;
use uuid::Uuid;

use super::entry::LogEntry;
use super::log::DeltaLog;
use crate::error::wrap_external;

/// Returns `table` with a log store whose commits also apply `removals`. `deltalake`'s conflict detection does not see
/// them, so a commit with removals must not be retried at a later version.
pub fn prepare_commit(log: &DeltaLog, table: DeltaTable, removals: Vec<Remove>) -> DeltaTable {
    let store = CommitStore { inner: Arc::clone(&log.log_store), local_root: log.local_root.clone(), removals };
    let mut prepared_table = DeltaTable::new(Arc::new(store));
    prepared_table.state = table.state;
    prepared_table
}

/// Syncs the log entry of `version` and its checkpoint, if the table is local.
pub async fn sync_log(log: &DeltaLog, version: u64) -> Result<()> {
    let Some(root) = &log.local_root else { return Ok(()) };
    let directory = root.join(log.log_store.log_path().as_ref());
    let names = [format!("{version:020}.json"), format!("{version:020}.checkpoint.parquet"), "_last_checkpoint".into()];
    sync_paths(names.iter().map(|name| directory.join(name)).filter(|path| path.exists()).collect()).await
}

async fn sync_paths(paths: Vec<PathBuf>) -> Result<()> {
    run_blocking(move || Ok(sync_files(paths)?)).await
}

struct CommitStore {
    inner: LogStoreRef,
    local_root: Option<PathBuf>,
    removals: Vec<Remove>,
}

impl CommitStore {
    /// Returns `entry` with the removals. Its files are synced first, so that no durable entry lists a lost file.
    async fn prepare_entry(&self, version: u64, entry: &[u8]) -> Result<Bytes> {
        if let Some(root) = &self.local_root {
            let LogEntry { added_paths, change_data_paths, .. } = LogEntry::parse(version, entry)?;
            sync_paths(added_paths.iter().chain(&change_data_paths).map(|path| root.join(path)).collect()).await?;
        }
        let mut entry = entry.to_vec();
        for removal in &self.removals {
            entry.push(b'\n');
            serde_json::to_writer(&mut entry, &Action::Remove(removal.clone())).map_err(wrap_external)?;
        }
        Ok(entry.into())
    }
}

#[async_trait]
impl LogStore for CommitStore {
    /// For this name, `deltalake` passes an entry as bytes rather than as a temporary file.
    fn name(&self) -> String {
        self.inner.name()
    }

    async fn write_commit_entry(&self, version: u64, entry: CommitOrBytes, id: Uuid) -> Result<(), TransactionError> {
        let result = match &entry {
            CommitOrBytes::LogBytes(bytes) => self.prepare_entry(version, bytes).await,
            CommitOrBytes::TmpCommit(path) => internal_err!("unexpected temporary commit {path}"),
        };
        let bytes =
            result.map_err(|error| TransactionError::LogStoreError { msg: error.to_string(), source: error.into() })?;
        self.inner.write_commit_entry(version, CommitOrBytes::LogBytes(bytes), id).await
    }

    async fn abort_commit_entry(&self, version: u64, entry: CommitOrBytes, id: Uuid) -> Result<(), TransactionError> {
        self.inner.abort_commit_entry(version, entry, id).await
    }

    async fn read_commit_entry(&self, version: u64) -> DeltaResult<Option<Bytes>> {
        self.inner.read_commit_entry(version).await
    }

    async fn get_latest_version(&self, start_version: u64) -> DeltaResult<u64> {
        self.inner.get_latest_version(start_version).await
    }

    fn object_store(&self, id: Option<Uuid>) -> Arc<dyn ObjectStore> {
        self.inner.object_store(id)
    }

    fn root_object_store(&self, id: Option<Uuid>) -> Arc<dyn ObjectStore> {
        self.inner.root_object_store(id)
    }

    fn config(&self) -> &LogStoreConfig {
        self.inner.config()
    }
}
