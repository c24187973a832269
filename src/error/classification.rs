//! Determines the [`ErrorKind`] of an error from the types in its source chain.

use std::error::Error as StdError;
use std::{io, iter};

use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use graphcluster_udfs::internal::{Error, ErrorKind};
use object_store::client::HttpError;

use super::third_party_text::{classify_flattened_error, is_private_store_error, parse_missing_table};

type Cause = dyn StdError + 'static;

/// Returns the kind of `error`. An I/O or library error has a transient kind if one of its causes is transient, such as
/// a lost connection, a 5xx or 429 response, a full disk or a commit conflict.
pub fn classify_error(error: &DataFusionError) -> ErrorKind {
    match ErrorKind::of(error) {
        kind @ (ErrorKind::Io | ErrorKind::Other) => {
            let mut causes = iter::successors(Some(error as &Cause), |&cause| get_next_cause(cause));
            causes.find_map(classify_cause).filter(|kind| kind.is_transient()).unwrap_or(kind)
        }
        ErrorKind::InvalidInput if find_missing_table(error).is_some() => ErrorKind::TableNotFound,
        kind => kind,
    }
}

/// The lowercase name of the table that DataFusion, or one of the table functions, failed to resolve.
pub fn find_missing_table(error: &DataFusionError) -> Option<String> {
    let name = Error::find(error).and_then(Error::missing_table).or_else(|| match error.find_root() {
        DataFusionError::Plan(message) => parse_missing_table(message),
        _ => None,
    });
    name.map(str::to_ascii_lowercase)
}

/// Like `source()`, which however skips the error that an [`io::Error`] wraps.
fn get_next_cause(error: &Cause) -> Option<&Cause> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => Some(error.get_ref()?),
        None => error.source(),
    }
}

/// Classifies one element of a source chain. `None` defers to the next element.
fn classify_cause(cause: &Cause) -> Option<ErrorKind> {
    if let Some(error) = cause.downcast_ref::<Error>() {
        return Some(error.kind()).filter(|kind| !matches!(kind, ErrorKind::Io | ErrorKind::Other));
    }
    if let Some(error) = cause.downcast_ref::<io::Error>() {
        return is_transient_io_error(error).then_some(ErrorKind::Unavailable);
    }
    if cause.is::<HttpError>() {
        return Some(ErrorKind::Unavailable);
    }
    // These variants keep only the text of an I/O error. Other variants may quote a value.
    if let Some(ArrowError::CsvError(message) | ArrowError::ParquetError(message)) = cause.downcast_ref() {
        return classify_flattened_error(message);
    }
    if let Some(ParquetError::General(message)) = cause.downcast_ref() {
        return classify_flattened_error(message);
    }
    #[cfg(feature = "delta")]
    if let Some(error) = cause.downcast_ref() {
        return classify_delta_error(error);
    }
    #[cfg(feature = "iceberg")]
    if let Some(kind) = classify_iceberg_cause(cause) {
        return Some(kind);
    }
    let message = cause.to_string();
    #[cfg(feature = "ballista")]
    if cause.is::<ballista_core::error::BallistaError>() || cause.is::<tonic::Status>() {
        return classify_flattened_error(&message);
    }
    is_private_store_error(&message).then(|| classify_flattened_error(&message))?
}

fn is_transient_io_error(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, StorageFull, TimedOut};
    matches!(error.kind(), BrokenPipe | ConnectionRefused | ConnectionReset | StorageFull | TimedOut)
        || error.raw_os_error() == Some(libc::EIO)
}

#[cfg(feature = "delta")]
fn classify_delta_error(error: &deltalake::DeltaTableError) -> Option<ErrorKind> {
    use deltalake::DeltaTableError::{Generic, Kernel, KernelError, Transaction};
    use deltalake::kernel::transaction::TransactionError::{CommitConflict, MaxCommitAttempts};
    match error {
        Transaction { source: CommitConflict(_) | MaxCommitAttempts(_) } => Some(ErrorKind::Conflict),
        // These variants do not expose their cause as a source.
        Generic(_) | Kernel { .. } | KernelError(_) => classify_flattened_error(&error.to_string()),
        _ => None,
    }
}

/// Classifies the errors of the `iceberg` crate, and of the clients of its REST and SQL catalogs.
#[cfg(feature = "iceberg")]
fn classify_iceberg_cause(cause: &Cause) -> Option<ErrorKind> {
    if let Some(error) = cause.downcast_ref::<iceberg::Error>() {
        return match error.kind() {
            iceberg::ErrorKind::CatalogCommitConflicts => Some(ErrorKind::Conflict),
            _ => super::third_party_text::is_catalog_unavailable(error).then_some(ErrorKind::Unavailable),
        };
    }
    if let Some(error) = cause.downcast_ref::<reqwest::Error>() {
        let is_transport_error = error.is_request() || error.is_timeout() || error.is_body() || error.is_decode();
        return is_transport_error.then_some(ErrorKind::Unavailable);
    }
    match cause.downcast_ref()? {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => Some(ErrorKind::Unavailable),
        sqlx::Error::Database(error) => classify_flattened_error(error.message()),
        _ => None,
    }
}
