//! The models of a run. A model that is read must not change during the run.
//! Saved models are staged in memory until the checks have passed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use graphcluster_udfs::internal::{ModelReference, ModelStore};
use object_store::ObjectStoreExt;
use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind, wrap_io_error};
use crate::pipeline::history::record::ModelRecord;
use crate::storage::{AtomicWriter, Location, Registry, compute_digest, format_object_version};

pub struct StagingModelStore {
    base_directory: PathBuf,
    registry: Registry,
    /// Serialized models by resolved location.
    staged_models: Mutex<HashMap<String, Bytes>>,
    /// The planned version of each model that is read from its file, by resolved location.
    read_versions: tokio::sync::Mutex<HashMap<String, Option<String>>>,
}

impl StagingModelStore {
    pub fn new(base_directory: &Path, registry: Registry) -> Self {
        Self {
            base_directory: base_directory.to_owned(),
            registry,
            staged_models: Mutex::default(),
            read_versions: Default::default(),
        }
    }

    fn lock_staged_models(&self) -> MutexGuard<'_, HashMap<String, Bytes>> {
        self.staged_models.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn parse_location(&self, path: &str) -> Result<Location> {
        Location::parse(path.as_ref(), &self.base_directory)
    }

    /// Adds `reference` to `records`. A model that is read must exist, or already be in `records`.
    pub async fn record_reference(&self, reference: ModelReference, records: &mut Vec<ModelRecord>) -> Result<()> {
        let (ModelReference::Read(path) | ModelReference::Saved(path)) = &reference;
        let (location, saved) = (self.resolve(path)?, matches!(reference, ModelReference::Saved(_)));
        if let Some(record) = records.iter_mut().find(|record| record.location == location) {
            record.saved |= saved;
            return Ok(());
        }
        let version = self.read_version(&location).await?;
        if version.is_none() && !saved {
            let message = format!("cannot predict: there is no model at '{location}', and no earlier step saves one");
            return Err(Error::new(ErrorKind::Io, message).into());
        }
        if !saved {
            self.read_versions.lock().await.insert(location.clone(), version.clone());
        }
        records.push(ModelRecord { location, saved, version, saved_version: None });
        Ok(())
    }

    /// Returns a string that changes whenever the file at `location` does, or `None` if there is no file.
    pub async fn read_version(&self, location: &str) -> Result<Option<String>> {
        let file = self.parse_location(location)?;
        let read_version = async {
            let Some(metadata) = file.head(&self.registry).await? else { return Ok::<_, DataFusionError>(None) };
            if metadata.e_tag.is_some() || metadata.last_modified.timestamp() != 0 {
                return Ok(Some(format_object_version(&metadata)));
            }
            // HTTP makes both ETag and Last-Modified optional.
            let (store, path) = file.resolve_object(&self.registry)?;
            let content = store.get(&path).await?.bytes().await?;
            Ok(Some(compute_digest(&Sha256::digest(content).as_slice())))
        };
        read_version.await.map_err(|error| wrap_io_error("open", &location, error))
    }

    /// Fails if a model that the run reads has changed since planning, so that any step may have read another version.
    pub async fn validate_read_versions(&self) -> Result<()> {
        for (location, planned_version) in self.read_versions.lock().await.iter() {
            if self.read_version(location).await? != *planned_version {
                let message =
                    format!("the model {location} changed during the run, so nothing was published. Run again");
                return Err(Error::new(ErrorKind::Conflict, message).into());
            }
        }
        Ok(())
    }

    /// Writes the model that is staged for `location`. Returns false if there is none.
    pub async fn publish_model(&self, location: &str) -> Result<bool> {
        let Some(model) = self.get(location) else { return Ok(false) };
        AtomicWriter::new(&self.parse_location(location)?, &self.registry)?.write_and_commit(&model).await?;
        Ok(true)
    }
}

impl ModelStore for StagingModelStore {
    fn resolve(&self, path: &str) -> Result<String> {
        let canonical_url = self.parse_location(path)?.to_url()?;
        Ok(self.parse_location(canonical_url.as_str())?.to_string())
    }

    fn get(&self, location: &str) -> Option<Bytes> {
        self.lock_staged_models().get(location).cloned()
    }

    fn stage(&self, location: &str, model: Bytes) {
        self.lock_staged_models().insert(location.to_owned(), model);
    }
}
