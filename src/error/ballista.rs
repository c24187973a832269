//! Transports the kind and message of a task's error from a Ballista executor to the client.
//!
//! Ballista transmits only the `Debug` output of an error, embedded in the scheduler's failure report. The executor
//! therefore replaces the error with the string `{TASK_ERROR_MARKER}{kind}:{percent-encoded message}`.

use std::io;
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::FailedTask;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use datafusion::common::DataFusionError;
use graphcluster_udfs::internal::{Error, ErrorKind};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::classification::classify_error;
use super::context::format_error;
use super::third_party_text::classify_flattened_error;
use crate::redaction::redact;

const TASK_ERROR_MARKER: &str = "graphcluster-task-error:";
/// The escape character, and every ASCII character that `Debug` would escape.
const ENCODED_CHARACTERS: &AsciiSet = &CONTROLS.add(b'%').add(b'"').add(b'\\');

/// Encodes `error` on an executor, and redacts the executor's secrets, which the client does not know. The scheduler
/// still recognizes the errors from which it can recover: I/O errors and failed shuffle fetches.
pub fn encode_task_error(error: DataFusionError) -> DataFusionError {
    let error = Arc::new(error);
    let message = format_error(&error);
    let encoded = format!(
        "{TASK_ERROR_MARKER}{:?}:{}",
        classify_error(&error),
        utf8_percent_encode(&message, ENCODED_CHARACTERS)
    );
    let failed_task = FailedTask::from(BallistaError::from(DataFusionError::Shared(Arc::clone(&error))));
    match failed_task.failed_reason {
        Some(FailedReason::FetchPartitionError(_)) if redact(&failed_task.error) == failed_task.error => {
            DataFusionError::Shared(error)
        }
        Some(FailedReason::IoError(_)) => io::Error::other(encoded).into(),
        _ => DataFusionError::Execution(encoded),
    }
}

/// Extracts the task's error from the scheduler's `report` of a failed job. If Ballista itself failed, the error is the
/// whole report.
pub fn decode_task_error(report: &str) -> DataFusionError {
    let classify_report = || Error::new(classify_flattened_error(report).unwrap_or(ErrorKind::Other), report.trim());
    parse_task_error(report).unwrap_or_else(classify_report).into()
}

fn parse_task_error(report: &str) -> Option<Error> {
    let encoded = report.split_once(TASK_ERROR_MARKER)?.1.split(['"', '\\']).next()?;
    let (kind, message) = encoded.split_once(':')?;
    let kind = serde_json::from_value(kind.into()).ok()?;
    Some(Error::new(kind, percent_decode_str(message).decode_utf8_lossy().trim()))
}
