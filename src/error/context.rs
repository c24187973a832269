//! Adds context to errors without losing their kind or cause, and formats them for users.

use std::error::Error as StdError;
use std::fmt::Display;

use datafusion::common::DataFusionError;
use graphcluster_udfs::internal::{Error, ErrorKind, describe_error, escape_message};

use super::classification::classify_error;
use crate::redaction::redact;

/// Formats `error` as the command prints it, with secrets redacted and control characters escaped.
pub fn format_error(error: &DataFusionError) -> String {
    let message = redact(&describe_error(error));
    match error.find_root() {
        // DataFusion puts each sentence of these on its own line.
        DataFusionError::SchemaError(..) | DataFusionError::Internal(_) => escape_message(&message.replace('\n', " ")),
        _ => escape_message(&message),
    }
}

/// Prefixes `{context}: ` to the message of `error`.
pub fn add_context(context: impl Display, error: impl Into<DataFusionError>) -> DataFusionError {
    Error::context(context, error.into()).into()
}

/// Replaces the message of `error` with the result of `reword_message`.
pub fn reword_error(error: DataFusionError, reword_message: impl FnOnce(String) -> String) -> DataFusionError {
    Error::new(classify_error(&error), reword_message(format_error(&error))).with_cause(error).into()
}

/// Prefixes `cannot {operation} {target}: ` to the message of `error`.
///
/// A missing or malformed table is not an error in the query or pipeline that references it, so the kind becomes
/// [`ErrorKind::Io`], unless it is transient or reports a memory limit or a cancellation.
pub fn wrap_io_error(operation: &str, target: &dyn Display, error: impl Into<DataFusionError>) -> DataFusionError {
    let error = error.into();
    let kind = match classify_error(&error) {
        kind @ (ErrorKind::MemoryLimit | ErrorKind::Cancelled) => kind,
        kind if kind.is_transient() => kind,
        _ => ErrorKind::Io,
    };
    Error::context(format_args!("cannot {operation} {target}"), error).with_kind(kind).into()
}

/// Wraps a library error that has no conversion to [`DataFusionError`].
pub fn wrap_external(error: impl StdError + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Converts the error of a request to an Iceberg catalog. The library quotes a response that it cannot parse in full,
/// including tokens and storage keys, so such an error is reduced to its cause and is not kept as a source.
#[cfg(feature = "iceberg")]
pub fn convert_catalog_error(error: iceberg::Error) -> DataFusionError {
    match error.source() {
        Some(cause) if super::third_party_text::is_unparsed_catalog_response(&error) => {
            Error::new(ErrorKind::Io, format!("cannot parse the catalog's response: {cause}")).into()
        }
        _ => wrap_external(error),
    }
}
