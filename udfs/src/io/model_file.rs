//! Reads and writes saved models, in a local file or in one of the session's object stores.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::execution::TaskContext;
use datafusion::object_store::path::Path as ObjectPath;
use datafusion::object_store::{self, ObjectStore, ObjectStoreExt};
use graphcluster_engine::Model;
use url::Url;

use super::atomic_file::check_regular_file;
use super::atomic_writer::AtomicWriter;
use super::location::{Location, may_contain_secret};
use crate::context::{CallContext, run_blocking};
use crate::error::{Error, describe_error, input_datafusion_err, input_err};

/// Intercepts the model reads and writes of a session, so that a pipeline can stage models until its checks pass.
/// Install it as an `Arc<dyn ModelStore>` extension of the session config.
pub trait ModelStore: Send + Sync {
    /// Resolves a path or URL from a query to the `location` that the other methods take.
    fn resolve(&self, path: &str) -> Result<String>;
    /// Returns the model staged for `location`. On `None`, the caller reads the file.
    fn get(&self, location: &str) -> Option<Bytes>;
    /// Receives a model that would otherwise be written to `location`.
    fn stage(&self, location: &str, model: Bytes);
}

fn get_model_store(task_context: &TaskContext) -> Option<Arc<dyn ModelStore>> {
    task_context.session_config().get_extension::<Arc<dyn ModelStore>>().map(Arc::unwrap_or_clone)
}

#[derive(Clone, Debug)]
pub struct ModelFile {
    /// The path or URL as the query wrote it.
    path: String,
    location: Location,
}

/// The size and the leading bytes of an existing file.
struct FileHeader {
    file_size: u64,
    prefix: Bytes,
}

impl fmt::Display for ModelFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.path)
    }
}

impl ModelFile {
    /// `path` is a path or a URL, and `parameter` the argument or option that supplied it.
    pub fn new(path: &str, parameter: &str) -> Result<Self> {
        // Plans and notices display the URL.
        if path.contains("://") && Url::parse(path).is_ok_and(|url| may_contain_secret(&url)) {
            return plan_err!("the URL of {parameter} cannot have a password or other login, a '?' or a '#'.");
        }
        let parse_location = || -> Result<Location> {
            let location = Location::parse(path.as_ref(), Path::new(""))?;
            if let Location::Remote(url) = &location {
                ObjectPath::from_url_path(url.path())?;
            }
            Ok(location)
        };
        let location = parse_location().map_err(|error| {
            plan_datafusion_err!("{parameter} is not a valid path or URL: {}.", describe_error(&error))
        })?;
        if path.is_empty() || path.ends_with('/') {
            return plan_err!("{parameter} must name a file, but is '{path}'.");
        }
        Ok(Self { path: path.to_owned(), location })
    }

    /// Reads the model from the session's [`ModelStore`] if it is staged there, and otherwise from the file.
    pub async fn read(&self, context: &CallContext) -> Result<Bytes> {
        let store = get_model_store(&context.task_context);
        let file = self.resolve(store.as_deref())?;
        match store.and_then(|store| store.get(&file.path)) {
            Some(model) => Ok(model),
            None => file.read_file(context).await,
        }
    }

    /// Validates the destination before training starts. A model may replace only another model, so that a mistyped
    /// path cannot overwrite a table.
    pub async fn open_writer(&self, task_context: &TaskContext) -> Result<ModelWriter> {
        let store = get_model_store(task_context);
        let file = self.resolve(store.as_deref())?;
        let header = file.read_header(task_context).await?;
        if header.is_some_and(|header| header.file_size > 0 && !Model::has_file_signature(&header.prefix)) {
            return input_err!("{self} exists and is not a model. Remove it, or give save_model another path.");
        }
        let registry = &task_context.runtime_env().object_store_registry;
        Ok(match store {
            Some(store) => ModelWriter::Store { store, location: file.path },
            None => ModelWriter::File(Box::new(AtomicWriter::new(&file.location, registry)?)),
        })
    }

    fn resolve(&self, store: Option<&dyn ModelStore>) -> Result<Self> {
        store.map_or_else(|| Ok(self.clone()), |store| Self::new(&store.resolve(&self.path)?, "the model"))
    }

    async fn read_file(&self, context: &CallContext) -> Result<Bytes> {
        let Some(header) = self.read_header(&context.task_context).await? else {
            return input_err!("there is no model at {self}. Write one with the option save_model.");
        };
        if !Model::has_file_signature(&header.prefix) {
            return input_err!("{self} is damaged or is not a model.");
        }
        // The file's bytes and the decoded model coexist.
        context.reserve_input(2 * header.file_size as usize)?;
        if let Location::Local(path) = self.location.clone() {
            let bytes = run_blocking(move || Ok(fs::read(path))).await?;
            return bytes.map(Bytes::from).map_err(|error| self.wrap_io_error("read", error));
        }
        let (store, path) = self.resolve_object(&context.task_context)?;
        async { store.get(&path).await?.bytes().await }.await.map_err(|error| self.wrap_io_error("read", error))
    }

    /// Returns `None` if the file does not exist.
    async fn read_header(&self, task_context: &TaskContext) -> Result<Option<FileHeader>> {
        if let Location::Local(path) = &self.location {
            return match read_local_header(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                result => result.map(Some).map_err(|error| self.wrap_io_error("open", error)),
            };
        }
        let (store, path) = self.resolve_object(task_context)?;
        match read_remote_header(&*store, &path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            result => result.map(Some).map_err(|error| self.wrap_io_error("open", error)),
        }
    }

    fn resolve_object(&self, task_context: &TaskContext) -> Result<(Arc<dyn ObjectStore>, ObjectPath)> {
        self.location.resolve_object(&task_context.runtime_env().object_store_registry).map_err(|error| match error {
            // DataFusion's registry reports an unregistered URL as an internal error.
            DataFusionError::Internal(_) => input_datafusion_err!("this session has no object store for {self}."),
            other => other,
        })
    }

    fn wrap_io_error(&self, operation: &str, cause: impl Into<DataFusionError>) -> DataFusionError {
        Error::io(format_args!("cannot {operation} {self}"), cause).into()
    }
}

fn read_local_header(path: &Path) -> io::Result<FileHeader> {
    let (metadata, mut prefix) = (fs::metadata(path)?, Vec::new());
    check_regular_file(&metadata)?;
    File::open(path)?.take(Model::SIGNATURE_BYTES).read_to_end(&mut prefix)?;
    Ok(FileHeader { file_size: metadata.len(), prefix: prefix.into() })
}

async fn read_remote_header(store: &dyn ObjectStore, path: &ObjectPath) -> object_store::Result<FileHeader> {
    let file_size = store.head(path).await?.size;
    let prefix = match file_size {
        0 => Bytes::new(),
        _ => store.get_range(path, 0..file_size.min(Model::SIGNATURE_BYTES)).await?,
    };
    Ok(FileHeader { file_size, prefix })
}

/// A validated destination for a model.
pub enum ModelWriter {
    File(Box<AtomicWriter>),
    Store { store: Arc<dyn ModelStore>, location: String },
}

impl ModelWriter {
    /// Writes the serialized `model` atomically.
    pub async fn write(self, model: Vec<u8>) -> Result<()> {
        match self {
            Self::File(writer) => writer.write_and_commit(&model).await,
            Self::Store { store, location } => {
                store.stage(&location, model.into());
                Ok(())
            }
        }
    }
}
