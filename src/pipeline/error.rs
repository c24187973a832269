//! The error of loading or running a pipeline.

use std::fmt;

use datafusion::common::DataFusionError;
use graphcluster_udfs::internal::escape_message;

use crate::error::{Error, ErrorKind, format_error};
use crate::redaction::redact;

/// Why a pipeline did not complete. Secrets are redacted from its `Display` and `Debug` output.
#[derive(thiserror::Error)]
pub enum PipelineError {
    /// The file or its parameters are invalid. The message lists each error with its line.
    #[error("{}", escape_message(.0))]
    Invalid(String),
    /// A check failed, and nothing was published.
    #[error("{}", escape_message(&redact(.0)))]
    Check(String),
    /// Any other failure, with its cause. The cause is not redacted, so it is not exposed as the `source`, which
    /// error reporters print.
    #[error("{}", format_error(.0))]
    Failed(DataFusionError),
}

impl PipelineError {
    pub(crate) fn from_kind(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Failed(Error::new(kind, message).into())
    }

    /// The error of a run that received a stop signal.
    pub(crate) fn interrupted() -> Self {
        Self::from_kind(ErrorKind::Cancelled, "interrupted")
    }
}

impl From<DataFusionError> for PipelineError {
    fn from(cause: DataFusionError) -> Self {
        Self::Failed(cause)
    }
}

impl fmt::Debug for PipelineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variant = match self {
            Self::Invalid(_) => "Invalid",
            Self::Check(_) => "Check",
            Self::Failed(_) => "Failed",
        };
        f.debug_tuple(variant).field(&self.to_string()).finish()
    }
}
