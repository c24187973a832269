//! The package's exceptions, and conversion between Rust errors and Python exceptions.

use std::{fmt, io, iter};

use datafusion::common::DataFusionError;
use graphcluster::{PipelineError, format_error};
use graphcluster_udfs::internal::{self, ErrorKind};
use pyo3::exceptions::{PyException, PyOSError};
use pyo3::{PyErr, Python, create_exception};

pub const INTERPRETER_EXIT_MESSAGE: &str = "the Python interpreter is shutting down.";

create_exception!(graphcluster, Error, PyException, "A query or a pipeline failed.");
create_exception!(graphcluster, InvalidPipeline, Error, "A pipeline's file or parameters are invalid.");
create_exception!(graphcluster, CheckFailed, Error, "A pipeline's data check failed, so nothing was published.");

/// Converts `error` to `graphcluster.Error`. Its `__cause__` is the underlying Python exception or OS error, if any.
pub fn convert_query_error(error: DataFusionError) -> PyErr {
    let exception = Error::new_err(format_error(&error));
    Python::try_attach(|py| exception.set_cause(py, find_cause(py, &error)));
    exception
}

pub fn convert_pipeline_error(error: PipelineError) -> PyErr {
    match error {
        PipelineError::Invalid(_) => InvalidPipeline::new_err(error.to_string()),
        PipelineError::Check(_) => CheckFailed::new_err(error.to_string()),
        PipelineError::Failed(cause) => convert_query_error(cause),
    }
}

/// Converts `exception` to a query error with the same message, and keeps it as the cause.
pub fn convert_python_exception(exception: PyErr) -> DataFusionError {
    let message = Python::try_attach(|py| exception.value(py).to_string());
    let message = message.unwrap_or_else(|| INTERPRETER_EXIT_MESSAGE.to_owned());
    internal::Error::new(ErrorKind::Other, &message).with_cause(PythonCause { exception, message }).into()
}

/// Returns the first Python exception or OS error in the `source` chain of `error`. Other causes have no Python type,
/// and their text is already in the redacted message.
fn find_cause(py: Python<'_>, error: &(dyn std::error::Error + 'static)) -> Option<PyErr> {
    iter::successors(Some(error), |error| error.source()).find_map(|error| {
        if let Some(cause) = error.downcast_ref::<PythonCause>() {
            return Some(cause.exception.clone_ref(py));
        }
        let io_error = error.downcast_ref::<io::Error>()?;
        // `OSError(errno, message)` constructs the matching subclass, such as `PermissionError`.
        Some(PyOSError::new_err((io_error.raw_os_error()?, io_error.kind().to_string())))
    })
}

/// A Python exception as the cause of a Rust error. Unlike `PyErr`, it is formatted without acquiring the GIL.
struct PythonCause {
    exception: PyErr,
    message: String,
}

impl fmt::Display for PythonCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl fmt::Debug for PythonCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for PythonCause {}
