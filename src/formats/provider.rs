//! Builds a DataFusion table provider for a set of files.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::object_store::ObjectStoreUrl;
use graphcluster_udfs::internal::run_blocking;
use graphcluster_udfs::{Listener, Notice, NoticeLevel};
use object_store::memory::InMemory;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::sync::Mutex;
use url::Position;

use super::download::DownloadCache;
use super::file_set::FileSet;
use super::listing::{Listing, is_web_location, list_location};
use super::read_plan::ReadPlan;
use super::snapshot::FileSnapshot;
use crate::storage::{Location, Registry, compute_digest};

/// Creates table providers for one session, and owns the downloads and in-memory copies that they scan.
pub struct FileProviderFactory {
    /// Supplies settings and caches to schema inference. It must not be the state whose catalog owns this factory,
    /// which would be a reference cycle.
    state: SessionState,
    listener: Option<Arc<dyn Listener>>,
    /// The reservation for the latest normalized copies of each table, by the URL of their store.
    copy_reservations: Mutex<HashMap<ObjectStoreUrl, MemoryReservation>>,
    download_cache: DownloadCache,
}

/// The objects that a table scans, one per data file.
struct ScannedObjects {
    store_url: ObjectStoreUrl,
    objects: Vec<ObjectMeta>,
}

impl FileProviderFactory {
    pub fn new(state: SessionState, listener: Option<Arc<dyn Listener>>) -> Self {
        Self { state, listener, copy_reservations: Mutex::default(), download_cache: DownloadCache::default() }
    }

    pub fn registry(&self) -> &Registry {
        &self.state.runtime_env().object_store_registry
    }

    /// Lists `location` for [`Self::create_provider`].
    pub async fn list_files(&self, location: &Location) -> Result<Listing> {
        match is_web_location(location) {
            true => self.download_cache.fetch_web_file(location, self.registry()).await,
            false => list_location(location, self.registry()).await,
        }
    }

    /// Creates a provider that reads exactly the file versions in `file_set`, or fails with a conflict error.
    pub async fn create_provider(&self, location: &Location, mut file_set: FileSet) -> Result<Arc<dyn TableProvider>> {
        let identity = file_set.compute_identity();
        // Not every web server supports range requests.
        let is_remote_scan =
            matches!(location, Location::Remote(_)) && !is_web_location(location) && file_set.is_uncompressed_parquet();
        if matches!(location, Location::Remote(_)) && !is_remote_scan {
            self.download_cache.fetch_files(&mut file_set, location, self.registry()).await?;
        }
        let reservation = MemoryConsumer::new("normalized file copy").register(&self.state.runtime_env().memory_pool);
        let partition_memory = self.get_partition_memory();
        let (plan, file_set, reservation) = run_blocking(move || {
            let plan = ReadPlan::from_files(&file_set, &reservation, partition_memory);
            if !is_remote_scan {
                file_set.pin_local_files()?;
            }
            Ok((plan?, file_set, reservation))
        })
        .await?;
        let ReadPlan { format, schema, copies, max_batch_size, notices } = plan;
        notices.iter().for_each(|notice| self.report_notice(location, notice));

        let ScannedObjects { store_url, objects } = if copies.is_empty() {
            let store_url = match location {
                Location::Remote(url) if is_remote_scan => ObjectStoreUrl::parse(&url[..Position::BeforePath])?,
                _ => ObjectStoreUrl::local_filesystem(),
            };
            ScannedObjects {
                store_url,
                objects: file_set.files.iter().map(|file| file.metadata.object.clone()).collect(),
            }
        } else {
            let store_name = compute_digest(&(location.to_url()?, format.get_ext()));
            self.register_copies(&store_name, &identity, copies, reservation).await?
        };
        let file_schema = match schema {
            Some(schema) => Arc::new(schema),
            None => {
                let store = self.state.runtime_env().object_store(&store_url)?;
                format.infer_schema(&self.state, &store, &objects).await?
            }
        };
        let partition_columns = file_set.infer_partition_columns()?;
        let files = objects.into_iter().zip(&file_set.files).map(|(object, file)| {
            let values = file.parse_partition_values(&partition_columns)?;
            Ok(PartitionedFile::new_from_meta(object).with_partition_values(values))
        });
        let files = files.collect::<Result<_>>()?;
        // Some writers store a partition column in the files as well as in the directory names.
        let is_partition_column = |name: &String| partition_columns.iter().any(|(key, _)| key == name);
        let fields: Vec<_> =
            file_schema.fields().iter().filter(|field| !is_partition_column(field.name())).cloned().collect();
        let partition_fields = partition_columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true));
        let schema = TableSchema::builder(Arc::new(Schema::new_with_metadata(fields, file_schema.metadata().clone())))
            .with_table_partition_cols(partition_fields.collect::<Vec<_>>())
            .build();
        Ok(Arc::new(FileSnapshot { store_url, files, format, schema, max_batch_size }))
    }

    /// The memory limit divided by the number of partitions, in bytes.
    fn get_partition_memory(&self) -> usize {
        match self.state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit / self.state.config().target_partitions(),
            _ => usize::MAX,
        }
    }

    fn report_notice(&self, location: &Location, notice: &Notice) {
        match &self.listener {
            Some(listener) => listener.handle_notice(&location.to_string(), notice),
            None if notice.level == NoticeLevel::Warning => log::warn!("{location}: {}", notice.text),
            None => log::info!("{location}: {}", notice.text),
        }
    }

    /// Registers `copies` as an in-memory object store, which replaces the earlier one of that name. The paths include
    /// `identity`, so that a provider of another version cannot read them.
    async fn register_copies(
        &self,
        store_name: &str,
        identity: &str,
        copies: Vec<Vec<u8>>,
        reservation: MemoryReservation,
    ) -> Result<ScannedObjects> {
        let (store, mut objects) = (InMemory::new(), Vec::new());
        for (index, bytes) in copies.into_iter().enumerate() {
            let path = ObjectPath::from(format!("{identity}/{index:010}"));
            store.put(&path, bytes.into()).await?;
            objects.push(store.head(&path).await?);
        }
        let store_url = ObjectStoreUrl::parse(format!("copy://file-{store_name}"))?;
        self.state.runtime_env().register_object_store(store_url.as_ref(), Arc::new(store));
        self.copy_reservations.lock().await.insert(store_url.clone(), reservation);
        Ok(ScannedObjects { store_url, objects })
    }
}
