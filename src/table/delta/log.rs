//! Reads a Delta table's transaction log: table versions, entries and application transactions.

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use deltalake::DeltaTable;
use deltalake::logstore::{LogStoreRef, StorageConfig, commit_uri_from_version, default_logstore};
use deltalake::table::state::DeltaTableState;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use percent_encoding::percent_decode_str;

use super::entry::LogEntry;
use super::unescaping_store::UnescapingStore;
use crate::error::wrap_external;
use crate::storage::{Location, Registry, compute_digest};
use crate::table::interface::TableVersion;

pub struct DeltaLog {
    pub log_store: LogStoreRef,
    /// The table's directory, if it is on the local file system.
    pub local_root: Option<PathBuf>,
}

impl DeltaLog {
    /// Uses the session's object store, because `deltalake`'s own clients resolve credentials differently.
    pub fn new(location: &Location, registry: &Registry) -> Result<Self> {
        let (mut store, prefix) = location.resolve_object(registry)?;
        // `deltalake` percent-decodes the path twice, and would commit files that it then cannot find.
        if percent_decode_str(prefix.as_ref()).decode_utf8_lossy() != prefix.as_ref() {
            return plan_err!("a Delta table's path cannot contain a percent escape such as %20. Rename the directory");
        }
        let prefixed_store = Arc::new(PrefixStore::new(Arc::clone(&store), prefix.clone()));
        let mut url = location.to_directory_url()?;
        let local_root = matches!(location, Location::Local(_)).then(|| url.to_file_path().ok()).flatten();
        let escaped_prefix = Path::from(url.path());
        let has_escapes = local_root.is_none() && escaped_prefix != prefix;
        if has_escapes {
            store = Arc::new(UnescapingStore { inner: store, prefix, escaped_prefix });
        }
        // A scan looks up its store by host only, so a store for this table alone needs a host of its own. For
        // `abfss://container@account`, the host would also serve the account's other containers.
        if has_escapes || !url.username().is_empty() {
            let host = format!("{}.{}", compute_digest(&url.as_str()), url.host_str().unwrap_or_default());
            url = format!("{}://{host}{}", url.scheme(), url.path()).parse().map_err(wrap_external)?;
            registry.register_store(&url, Arc::clone(&store));
        }
        Ok(Self { log_store: default_logstore(prefixed_store, store, &url, &StorageConfig::default()), local_root })
    }

    /// Returns a store whose paths are relative to the table's root.
    pub fn get_object_store(&self) -> Arc<dyn ObjectStore> {
        self.log_store.object_store(None)
    }

    /// If the table does not exist, the result's `version()` is `None`. For a time before the oldest readable version,
    /// the result is that version.
    pub async fn load_table(&self, version: TableVersion) -> Result<DeltaTable> {
        let mut table = DeltaTable::new(Arc::clone(&self.log_store));
        if table.verify_deltatable_existence().await.map_err(wrap_external)? {
            match version {
                TableVersion::Latest => table.load().await.map_err(wrap_external)?,
                TableVersion::AsOf(time) => self.load_as_of(&mut table, time).await?,
                TableVersion::Id(version) => self.load_version(&mut table, version).await?,
            }
        }
        Ok(table)
    }

    async fn load_as_of(&self, table: &mut DeltaTable, time: DateTime<Utc>) -> Result<()> {
        let Err(error) = table.load_with_datetime(time).await else { return Ok(()) };
        let oldest_version = self.find_oldest_version().await?;
        if oldest_version > 0 && self.read_commit_time(oldest_version).await? > time {
            return table.load_version(oldest_version).await.map_err(wrap_external);
        }
        Err(wrap_external(error))
    }

    async fn load_version(&self, table: &mut DeltaTable, version: i64) -> Result<()> {
        let version =
            version.try_into().map_err(|_| plan_datafusion_err!("version must be at least 0, but is {version}"))?;
        let Err(error) = table.load_version(version).await else { return Ok(()) };
        if self.read_entry(version).await?.is_none() {
            // `deltalake`'s lookup of the latest version fails if log cleanup has removed version 0.
            table.load().await.map_err(wrap_external)?;
            let latest_version = table.version().unwrap_or_default();
            return plan_err!("the Delta log has no version {version}; the latest is {latest_version}");
        }
        let oldest_version = self.find_oldest_version().await?;
        if version < oldest_version {
            return plan_err!("log cleanup has removed version {version}; the oldest version is {oldest_version}");
        }
        Err(wrap_external(error))
    }

    /// Returns `None` if log cleanup has made `version` unreadable.
    pub async fn load_past_state(&self, version: u64) -> Result<Option<DeltaTableState>> {
        match DeltaTableState::try_new(&*self.log_store, Some(version)).await {
            Ok(state) => Ok(Some(state)),
            Err(error) if version >= self.find_oldest_version().await? => Err(wrap_external(error)),
            Err(_) => Ok(None),
        }
    }

    /// Returns the oldest readable version: 0, or after log cleanup that of the oldest checkpoint.
    async fn find_oldest_version(&self) -> Result<u64> {
        let files: Vec<_> = self.get_object_store().list(Some(self.log_store.log_path())).try_collect().await?;
        let versions = files.iter().filter_map(|file| {
            let (version, suffix) = file.location.filename()?.split_once('.')?;
            version.parse().ok().filter(|&version: &u64| version == 0 || suffix.starts_with("checkpoint."))
        });
        Ok(versions.min().unwrap_or_default())
    }

    /// Returns `None` if the log has no entry for `version`.
    pub async fn read_entry(&self, version: u64) -> Result<Option<LogEntry>> {
        let bytes = self.log_store.read_commit_entry(version).await.map_err(wrap_external)?;
        bytes.map(|bytes| LogEntry::parse(version, &bytes)).transpose()
    }

    /// Returns an entry without actions if only a checkpoint remains of the version of `state`.
    pub async fn read_last_entry(&self, state: &DeltaTableState) -> Result<LogEntry> {
        self.read_entry(state.version()).await?.map_or_else(|| LogEntry::parse(state.version(), &[]), Ok)
    }

    /// Returns the in-commit timestamp of `version`, or else the modification time of its entry.
    pub async fn read_commit_time(&self, version: u64) -> Result<DateTime<Utc>> {
        match self.read_entry(version).await?.and_then(|entry| entry.get_timestamp()) {
            Some(timestamp) => Ok(timestamp),
            None => Ok(self.get_object_store().head(&commit_uri_from_version(Some(version))).await?.last_modified),
        }
    }

    /// Returns the version of the latest application transaction with `application_id`.
    pub async fn find_transaction(&self, state: &DeltaTableState, application_id: &str) -> Result<Option<u64>> {
        let version = state.transaction_version(&*self.log_store, application_id).await.map_err(wrap_external)?;
        Ok(version.and_then(|version| version.try_into().ok()))
    }
}
