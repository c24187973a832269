//! Implements Iceberg's file I/O on the session's object stores.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use iceberg::io::{FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig, StorageFactory};
use iceberg::{Error, ErrorKind, Result};
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::storage::{AtomicWriter, Location, Registry};

/// The `iceberg` traits require serde support, but this type is never serialized.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionStorage {
    /// `None` only after deserialization.
    #[serde(skip)]
    pub registry: Option<Registry>,
}

fn wrap_storage_error(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Unexpected, "storage operation failed").with_source(cause)
}

impl SessionStorage {
    fn get_registry(&self) -> Result<&Registry> {
        self.registry.as_ref().ok_or_else(|| Error::new(ErrorKind::Unexpected, "the storage has no registry"))
    }

    fn resolve_file(&self, path: &str) -> Result<ObjectReader> {
        let (store, path) = parse_location(path)?.resolve_object(self.get_registry()?).map_err(wrap_storage_error)?;
        Ok(ObjectReader { store, path })
    }
}

/// Iceberg's paths have the form of URLs, but `%` and `#` are literal characters.
fn parse_location(path: &str) -> Result<Location> {
    let local_path = path.strip_prefix("file://").or(path.strip_prefix("file:"));
    let Some((scheme, rest)) = path.split_once("://").filter(|_| local_path.is_none()) else {
        return Ok(Location::Local(local_path.unwrap_or(path).into()));
    };
    let (host, object_path) = rest.split_once('/').unwrap_or((rest, ""));
    Ok(Location::Remote(Url::parse(&format!("{scheme}://{host}/")).map_err(wrap_storage_error)?).join(object_path))
}

#[typetag::serde(name = "graphcluster")]
impl StorageFactory for SessionStorage {
    fn build(&self, _config: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde(name = "graphcluster")]
impl Storage for SessionStorage {
    async fn exists(&self, path: &str) -> Result<bool> {
        Ok(parse_location(path)?.head(self.get_registry()?).await.map_err(wrap_storage_error)?.is_some())
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        let ObjectReader { store, path } = self.resolve_file(path)?;
        Ok(FileMetadata { size: store.head(&path).await.map_err(wrap_storage_error)?.size })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        let ObjectReader { store, path } = self.resolve_file(path)?;
        store.get(&path).await.map_err(wrap_storage_error)?.bytes().await.map_err(wrap_storage_error)
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(self.resolve_file(path)?))
    }

    async fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        let mut writer = self.writer(path).await?;
        writer.write(bytes).await?;
        writer.close().await.map(drop)
    }

    async fn writer(&self, path: &str) -> Result<Box<dyn FileWrite>> {
        Ok(Box::new(LazyWriter {
            location: parse_location(path)?,
            registry: Arc::clone(self.get_registry()?),
            writer: None,
            is_closed: false,
        }))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let ObjectReader { store, path } = self.resolve_file(path)?;
        match store.delete(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => result.map_err(wrap_storage_error),
        }
    }

    async fn delete_prefix(&self, _path: &str) -> Result<()> {
        Err(Error::new(ErrorKind::FeatureUnsupported, "pipelines do not delete Iceberg tables"))
    }

    async fn delete_stream(&self, mut paths: BoxStream<'static, String>) -> Result<()> {
        while let Some(path) = paths.next().await {
            self.delete(&path).await?;
        }
        Ok(())
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, path: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.to_owned()))
    }
}

struct ObjectReader {
    store: Arc<dyn ObjectStore>,
    path: ObjectPath,
}

#[async_trait]
impl FileRead for ObjectReader {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.store.get_range(&self.path, range).await.map_err(wrap_storage_error)
    }
}

/// Opens its file on the first write. `iceberg` holds a writer for every partition and usually writes to it only on
/// close, so opening files eagerly could exhaust the file descriptors.
struct LazyWriter {
    location: Location,
    registry: Registry,
    writer: Option<AtomicWriter>,
    is_closed: bool,
}

impl LazyWriter {
    fn take_or_open_file(&mut self) -> Result<AtomicWriter> {
        if self.is_closed {
            return Err(Error::new(ErrorKind::Unexpected, "the file is closed"));
        }
        self.writer
            .take()
            .map_or_else(|| AtomicWriter::new(&self.location, &self.registry).map_err(wrap_storage_error), Ok)
    }
}

#[async_trait]
impl FileWrite for LazyWriter {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let writer = self.take_or_open_file()?;
        self.writer.insert(writer).file().write_all(&bytes).map_err(wrap_storage_error)
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        let writer = self.take_or_open_file()?;
        self.is_closed = true;
        let size = writer.file().metadata().map_err(wrap_storage_error)?.len();
        writer.commit().await.map_err(wrap_storage_error)?;
        Ok(FileMetadata { size })
    }
}
