//! Opens a path or URL as a table of plain files or as a Delta table.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{TableProvider, UrlTableFactory};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::execution::SessionState;
use graphcluster_udfs::Listener;
use tokio::sync::Mutex;

use super::factory::open_delta_table;
use super::interface::{AppendScope, Table, TableLookup, TableSnapshot, TableVersion};
use super::markers_v1::{is_written_by_pipeline, parse_append_key};
use super::snapshot_cache::{SnapshotCache, SnapshotRequest};
use crate::error::wrap_io_error;
use crate::formats::delta_detection::reject_delta_partition;
use crate::formats::file_set::{FileSet, Selection};
use crate::formats::format::{FileFormat, is_path};
use crate::formats::listing::{Entry, Listing, is_web_location};
use crate::formats::provider::FileProviderFactory;
use crate::formats::refresh::RefreshingTable;
use crate::storage::{Location, Registry};

/// The pipeline that tables are opened for.
pub struct PipelineScope {
    pub pipeline: String,
    /// Relative paths are resolved against this directory.
    pub base_directory: PathBuf,
    /// The earlier appends that the run replaces. Tables are read without them.
    pub append_scope: Option<AppendScope>,
}

/// Opens the paths given in `--table`, in queries and in pipelines.
pub struct TableOpener {
    provider_factory: Arc<FileProviderFactory>,
    scope: Option<PipelineScope>,
    /// The tables that a pipeline's SQL references, by path.
    referenced_tables: Mutex<BTreeMap<String, TableSnapshot>>,
    snapshots: SnapshotCache,
}

impl TableOpener {
    /// `state` must not be the state whose catalog holds this opener, which would be a reference cycle.
    pub fn new(state: SessionState, listener: Option<Arc<dyn Listener>>, scope: Option<PipelineScope>) -> Self {
        let provider_factory = Arc::new(FileProviderFactory::new(state, listener));
        Self { provider_factory, scope, referenced_tables: Mutex::default(), snapshots: SnapshotCache::default() }
    }

    pub fn registry(&self) -> &Registry {
        self.provider_factory.registry()
    }

    pub fn get_append_scope(&self) -> Option<&AppendScope> {
        self.scope.as_ref()?.append_scope.as_ref()
    }

    /// Opens `version` of `table` as the pipeline sees it: without the append that the run replaces.
    pub async fn read_table(&self, table: &dyn Table, version: TableVersion) -> Result<TableLookup> {
        let lookup = table.read(version, self.scope.as_ref().map(|scope| scope.pipeline.as_str())).await?;
        match (lookup, self.get_append_scope()) {
            (TableLookup::Found(snapshot), Some(scope)) => {
                table.exclude_append(snapshot, scope).await.map(TableLookup::Found)
            }
            (lookup, _) => Ok(lookup),
        }
    }

    /// Returns the result of `read_table`. In a pipeline, equivalent requests share the result of the first one.
    pub async fn read_once(
        &self,
        request: SnapshotRequest,
        read_table: impl Future<Output = Result<TableLookup>>,
    ) -> Result<TableLookup> {
        match self.scope {
            Some(_) => self.snapshots.get_or_read(request, read_table).await,
            None => read_table.await,
        }
    }

    /// Opens the table at a path or URL. A missing table is an error.
    pub async fn open(&self, path: &Path) -> Result<TableSnapshot> {
        let base_directory = self.scope.as_ref().map_or(Path::new(""), |scope| &scope.base_directory);
        let location = Location::parse(path, base_directory)?;
        let identity = location.to_url().map_or_else(|_| location.to_string(), String::from);
        let request = SnapshotRequest { identity, version: TableVersion::Latest, format: None };
        let lookup = self.read_once(request, Box::pin(self.find_table(&location, None))).await;
        let snapshot = lookup.and_then(TableLookup::into_snapshot);
        snapshot.map_err(|error| wrap_io_error("read", &location, error))
    }

    /// If `format` is `None`, it is inferred from the file extensions, and a directory may be a Delta table.
    ///
    /// In a pipeline, the provider reads the returned version, or fails with a conflict error.
    pub async fn find_table(&self, location: &Location, format: Option<FileFormat>) -> Result<TableLookup> {
        let pipeline = self.scope.as_ref().map(|scope| scope.pipeline.as_str());
        let mut entries = match self.provider_factory.list_files(location).await? {
            Listing::Missing if location.to_string().contains('*') => {
                let reason = "a path cannot have wildcards. Specify the directory to read all of its files";
                return Ok(TableLookup::Missing(reason.to_owned()));
            }
            Listing::Missing => return Ok(TableLookup::Missing("No such file or directory".to_owned())),
            Listing::DeltaTable if format.is_some() => return Err(create_unexpected_delta_error()),
            Listing::DeltaTable => {
                return self.read_table(&*open_delta_table(location, self.registry())?, TableVersion::Latest).await;
            }
            Listing::Entries(entries) => entries,
        };
        if !entries.iter().any(Entry::is_root) {
            reject_delta_partition(location, self.registry()).await?;
        }
        if let Some(scope) = self.get_append_scope() {
            entries.retain(|entry| {
                let name = entry.relative_path.file_name().unwrap_or_default().to_string_lossy();
                !parse_append_key(&name, &scope.pipeline).is_some_and(|key| scope.contains_key(key))
            });
        }
        let file_set = match FileSet::select(location, entries, format)? {
            Selection::Files(file_set) => file_set,
            Selection::Empty { reason } => return Ok(TableLookup::Missing(reason)),
        };
        let version = file_set.compute_version(|_| true);
        let external_version =
            file_set.compute_version(|name| pipeline.is_none_or(|pipeline| !is_written_by_pipeline(name, pipeline)));
        let provider = if self.scope.is_some() || format.is_some() || is_web_location(location) {
            self.provider_factory.create_provider(location, file_set).await?
        } else {
            Arc::new(RefreshingTable::open(Arc::clone(&self.provider_factory), location.clone(), file_set).await?)
        };
        Ok(TableLookup::Found(TableSnapshot { provider, version, external_version }))
    }

    /// Returns the tables that SQL has referenced by path so far. Empty without a [`PipelineScope`].
    pub async fn get_referenced_tables(&self) -> BTreeMap<String, TableSnapshot> {
        self.referenced_tables.lock().await.clone()
    }
}

impl fmt::Debug for TableOpener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableOpener").finish_non_exhaustive()
    }
}

#[async_trait]
impl UrlTableFactory for TableOpener {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if !is_path(name) {
            return Ok(None);
        }
        if let Some(snapshot) = self.referenced_tables.lock().await.get(name) {
            return Ok(Some(Arc::clone(&snapshot.provider)));
        }
        let snapshot = self.open(Path::new(name)).await?;
        if self.scope.is_some() {
            self.referenced_tables.lock().await.insert(name.to_owned(), snapshot.clone());
        }
        Ok(Some(snapshot.provider))
    }
}

/// A Delta table must not be accessed as plain files: its data files include removed and uncommitted rows.
pub fn create_unexpected_delta_error() -> DataFusionError {
    plan_datafusion_err!("the directory is a Delta table. Set format: delta")
}
