//! Byte-level access to staged files. Each process opens them with its own object stores and credentials.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::object_store::buffered::BufReader;
use datafusion::object_store::path::Path as ObjectPath;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use uuid::Uuid;

use crate::error::{Error, ErrorKind, describe_error};
use crate::io::location::Location;
use crate::io::multipart::MultipartWriter;

const PART_BYTES: usize = 8 << 20;
const MAX_CONCURRENT_PARTS: usize = 2;
const READ_REQUEST_BYTES: usize = 4 << 20;

/// Writes a new file. Its random name is unique across tasks and across attempts of one task.
pub struct StagedFileWriter {
    url: String,
    sink: FileSink,
}

enum FileSink {
    /// Bypasses the local object store, which would recreate the directory for a task that outlives its query.
    Local(File),
    Remote(Box<MultipartWriter>),
}

impl StagedFileWriter {
    pub fn create(directory_url: &str, task_context: &TaskContext) -> Result<Self> {
        let url = format!("{directory_url}{}", Uuid::new_v4().simple());
        let sink = if let Location::Local(path) = parse_location(&url)? {
            FileSink::Local(File::create_new(path).map_err(|error| wrap_staging_error(&url, error))?)
        } else {
            let (store, path) = resolve_file(&url, task_context)?;
            FileSink::Remote(Box::new(MultipartWriter::new(store, path, PART_BYTES, MAX_CONCURRENT_PARTS)))
        };
        Ok(Self { url, sink })
    }

    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        let result = match &mut self.sink {
            FileSink::Local(file) => file.write_all(&bytes).map_err(DataFusionError::from),
            FileSink::Remote(writer) => writer.write(bytes.into()).await.map_err(DataFusionError::from),
        };
        result.map_err(|error| wrap_staging_error(&self.url, error))
    }

    /// Returns the URL of the file.
    pub async fn finish(self) -> Result<String> {
        if let FileSink::Remote(writer) = self.sink {
            writer.finish().await.map_err(|error| wrap_staging_error(&self.url, error))?;
        }
        Ok(self.url)
    }

    /// Deletes the parts that an object store has received.
    pub async fn abort(self) {
        if let FileSink::Remote(mut writer) = self.sink {
            writer.abort().await;
        }
    }
}

/// Writes `contents` to a new file, and returns its URL.
pub async fn write_file(directory_url: &str, contents: Vec<u8>, task_context: &TaskContext) -> Result<String> {
    let mut writer = StagedFileWriter::create(directory_url, task_context)?;
    writer.write(contents).await?;
    writer.finish().await
}

pub async fn read_file(url: &str, task_context: &TaskContext) -> Result<Bytes> {
    let (store, path) = resolve_file(url, task_context)?;
    Ok(store.get(&path).await?.bytes().await?)
}

pub async fn open_file(url: &str, task_context: &TaskContext) -> Result<BufReader> {
    let (store, path) = resolve_file(url, task_context)?;
    let metadata = store.head(&path).await.map_err(|error| wrap_staging_error(url, error))?;
    Ok(BufReader::with_capacity(store, &metadata, READ_REQUEST_BYTES))
}

pub async fn delete_file(url: &str, task_context: &TaskContext) -> Result<()> {
    let (store, path) = resolve_file(url, task_context)?;
    Ok(store.delete(&path).await?)
}

fn parse_location(url: &str) -> Result<Location> {
    Location::parse(url.as_ref(), Path::new(""))
}

fn resolve_file(url: &str, task_context: &TaskContext) -> Result<(Arc<dyn ObjectStore>, ObjectPath)> {
    parse_location(url)?.resolve_object(&task_context.runtime_env().object_store_registry)
}

/// The root of the result is a [`DataFusionError::IoError`], for which a scheduler retries the task.
fn wrap_staging_error(url: &str, cause: impl Into<DataFusionError>) -> DataFusionError {
    let cause = cause.into();
    let message = format!(
        "cannot use the staged file {url}: {}. Every process needs access to the staging location, and free space in it.",
        describe_error(&cause)
    );
    let cause = match cause {
        DataFusionError::ObjectStore(error) => DataFusionError::IoError(io::Error::other(*error)),
        other => other,
    };
    Error::new(ErrorKind::Io, message).with_cause(cause).into()
}
