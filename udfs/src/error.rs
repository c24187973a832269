//! The typed error of this crate and its hosts. It travels inside [`DataFusionError::External`].

use std::error::Error as StdError;
use std::fmt;

use datafusion::common::DataFusionError;
use serde::{Deserialize, Serialize};

/// The class of an error. Retries, exit statuses and exceptions depend on it, never on the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// An argument, an option or a value in a table is invalid.
    InvalidInput,
    /// A query references a table that does not exist.
    TableNotFound,
    /// A read or write failed, and the failure is not known to be transient.
    Io,
    /// A store, catalog, scheduler or disk is temporarily unavailable.
    Unavailable,
    /// A concurrent writer committed first.
    Conflict,
    /// The query fits the memory limit, but other queries hold the memory.
    MemoryContention,
    /// The query exceeds the memory limit.
    MemoryLimit,
    /// The compute device is unavailable, or its allocator is out of memory.
    Device,
    /// Training diverged or collapsed.
    Training,
    /// The query was cancelled.
    Cancelled,
    /// A bug in graphcluster or in a library.
    Internal,
    /// A third-party error whose type does not determine a kind.
    Other,
}

impl ErrorKind {
    /// Classifies `error` by type alone. A host may refine [`Self::Io`] and [`Self::Other`] from the causes.
    pub fn of(error: &DataFusionError) -> Self {
        if let Some(error) = Error::find(error) {
            return error.kind;
        }
        match error.find_root() {
            DataFusionError::Plan(_)
            | DataFusionError::SQL(..)
            | DataFusionError::SchemaError(..)
            | DataFusionError::Configuration(_)
            | DataFusionError::NotImplemented(_) => Self::InvalidInput,
            DataFusionError::ResourcesExhausted(_) => Self::MemoryLimit,
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => Self::Io,
            DataFusionError::Internal(_) => Self::Internal,
            _ => Self::Other,
        }
    }

    /// Whether a retry of the same work may succeed.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unavailable | Self::Conflict | Self::MemoryContention)
    }

    /// Whether the memory pool rejected a reservation.
    pub fn is_memory_exhausted(self) -> bool {
        matches!(self, Self::MemoryLimit | Self::MemoryContention)
    }
}

/// An error with a kind and an optional cause. Its message is complete: it includes the text of the cause.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    missing_table: Option<String>,
    cause: Option<Box<dyn StdError + Send + Sync>>,
}

impl Error {
    /// An error without a cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), missing_table: None, cause: None }
    }

    /// An error of kind [`ErrorKind::TableNotFound`] for the table `name`.
    pub fn table_not_found(name: impl Into<String>, message: impl Into<String>) -> Self {
        Self { missing_table: Some(name.into()), ..Self::new(ErrorKind::TableNotFound, message) }
    }

    /// An error with the message `{context}: {cause}`.
    pub fn caused_by(
        kind: ErrorKind,
        context: impl fmt::Display,
        cause: impl StdError + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, format!("{context}: {}", describe_with_causes(&cause))).with_cause(cause)
    }

    /// Prefixes `{context}: ` to the message of `cause`, unless it has that prefix already, and keeps its kind.
    pub fn context(context: impl fmt::Display, cause: DataFusionError) -> Self {
        let (prefix, description) = (format!("{context}: "), describe_error(&cause));
        let message = if description.starts_with(&prefix) { description } else { prefix + &description };
        Self::new(ErrorKind::of(&cause), message).with_cause(cause)
    }

    /// Like [`Self::context`], for a failed read or write: the kind is [`ErrorKind::Io`] unless `cause` is transient.
    pub fn io(context: impl fmt::Display, cause: impl Into<DataFusionError>) -> Self {
        let error = Self::context(context, cause.into());
        if error.kind.is_transient() { error } else { error.with_kind(ErrorKind::Io) }
    }

    /// An error with the message of `cause`, and another `kind`.
    pub(crate) fn reclassify(cause: DataFusionError, kind: ErrorKind) -> Self {
        Self::new(kind, describe_error(&cause)).with_cause(cause)
    }

    /// Overrides the kind.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Sets the cause, and leaves the message unchanged.
    pub fn with_cause(self, cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    /// The outermost error of this type in the source chain of `error`. [`DataFusionError::find_root`] would skip it
    /// if its cause is another `DataFusionError`.
    pub fn find(error: &DataFusionError) -> Option<&Self> {
        walk_sources(error).find_map(|error| error.downcast_ref())
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The message for the user.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The name of the missing table, as the query wrote it, if this error or one of its causes reports one.
    pub fn missing_table(&self) -> Option<&str> {
        walk_sources(self).find_map(|error| error.downcast_ref::<Self>()?.missing_table.as_deref())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.cause.as_deref()?)
    }
}

impl From<graphcluster_engine::Error> for Error {
    fn from(error: graphcluster_engine::Error) -> Self {
        use graphcluster_engine::ErrorKind as EngineKind;
        let kind = match error.kind() {
            EngineKind::InvalidInput => ErrorKind::InvalidInput,
            EngineKind::DeviceUnavailable | EngineKind::OutOfMemory => ErrorKind::Device,
            EngineKind::Training => ErrorKind::Training,
            EngineKind::Cancelled => ErrorKind::Cancelled,
            EngineKind::Internal => ErrorKind::Internal,
        };
        Self::new(kind, error.to_string()).with_cause(error)
    }
}

impl From<Error> for DataFusionError {
    fn from(mut error: Error) -> Self {
        // DataFusion's users recognize a rejected reservation by `find_root()`.
        if error.kind.is_memory_exhausted() && error.cause.is_none() {
            error.cause = Some(Box::new(Self::ResourcesExhausted(error.message.clone())));
        }
        Self::External(Box::new(error))
    }
}

/// Builds a `DataFusionError` of kind [`ErrorKind::InvalidInput`] from format arguments.
macro_rules! input_datafusion_err {
    ($($arguments:tt)*) => {
        datafusion::common::DataFusionError::from($crate::error::Error::new(
            $crate::error::ErrorKind::InvalidInput,
            format!($($arguments)*),
        ))
    };
}

/// Wraps [`input_datafusion_err`] in `Err`.
macro_rules! input_err {
    ($($arguments:tt)*) => { Err($crate::error::input_datafusion_err!($($arguments)*)) };
}

pub(crate) use {input_datafusion_err, input_err};

/// Converts an engine error, and keeps its kind and cause.
pub(crate) fn convert_engine_error(error: graphcluster_engine::Error) -> DataFusionError {
    Error::from(error).into()
}

/// Prefixes the name of a SQL function to the message of `error`. I/O and other library errors pass through unchanged.
pub(crate) fn add_function_context(function: &str, error: DataFusionError) -> DataFusionError {
    if Error::find(&error).is_some() {
        return Error::context(function, error).into();
    }
    let add_prefix = |message| format!("{function}: {message}");
    match error.find_root() {
        DataFusionError::Plan(message) => DataFusionError::Plan(add_prefix(message)),
        DataFusionError::Execution(message) => DataFusionError::Execution(add_prefix(message)),
        DataFusionError::ResourcesExhausted(message) => DataFusionError::ResourcesExhausted(add_prefix(message)),
        _ => error,
    }
}

/// The message of `error` without DataFusion's wrappers, which only name the layer that forwarded it. Secrets are not
/// redacted.
pub fn describe_error(error: &DataFusionError) -> String {
    if let Some(error) = Error::find(error) {
        return error.message.clone();
    }
    match error.find_root() {
        DataFusionError::Plan(message)
        | DataFusionError::Execution(message)
        | DataFusionError::ResourcesExhausted(message) => message.clone(),
        DataFusionError::SQL(error, _) => error.to_string(),
        DataFusionError::IoError(error) => error.to_string(),
        DataFusionError::ObjectStore(error) => describe_with_causes(error.as_ref()),
        DataFusionError::External(error) => describe_with_causes(error.as_ref()),
        other => other.to_string(),
    }
}

/// Appends the causes that the message omits: "error sending request" alone does not say "connection refused".
fn describe_with_causes(error: &(dyn StdError + 'static)) -> String {
    let causes = walk_sources(error).skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

/// Yields `error`, then each of its causes.
fn walk_sources<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
