//! The engine's error type. This is the only file that matches libtorch's message text.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe, catch_unwind};

/// The engine's result type.
pub type Result<T> = std::result::Result<T, Error>;

/// The category of an [`Error`]. Callers branch on the kind, never on the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An option, an input or a model file is invalid.
    InvalidInput,
    /// The requested device does not exist.
    DeviceUnavailable,
    /// An allocation failed on the host or on the device.
    OutOfMemory,
    /// Training diverged or collapsed.
    Training,
    /// The observer requested cancellation.
    Cancelled,
    /// A bug in the engine or in libtorch.
    Internal,
}

/// A failure with a kind, a message for the user, and an optional cause.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

/// The CUDA caching allocator, the driver and cuBLAS each report a failed allocation differently.
const CUDA_OUT_OF_MEMORY_PATTERNS: [&str; 3] =
    ["CUDA out of memory", "CUDA error: out of memory", "STATUS_ALLOC_FAILED"];
const HOST_OUT_OF_MEMORY_PATTERN: &str = "can't allocate memory";

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    pub(crate) fn invalid_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn internal(message: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {message}"))
    }

    pub(crate) fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Box::new(source)), ..self }
    }

    fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::from_libtorch_message(text.unwrap_or("a panic without a message"))
    }

    /// `text` is in `Debug` format, so the C++ stack trace follows an escaped newline.
    fn from_libtorch_message(text: &str) -> Self {
        let first_line = text.split("\\n").next().unwrap_or_default();
        if CUDA_OUT_OF_MEMORY_PATTERNS.iter().any(|pattern| first_line.contains(pattern)) {
            Self::new(
                ErrorKind::OutOfMemory,
                "the CUDA device ran out of memory. Free device memory, lower batch_size, or set device to 'cpu'.",
            )
        } else if first_line.contains(HOST_OUT_OF_MEMORY_PATTERN) {
            Self::new(ErrorKind::OutOfMemory, "the host ran out of memory.")
        } else {
            Self::internal(first_line)
        }
    }
}

impl From<tch::TchError> for Error {
    fn from(error: tch::TchError) -> Self {
        Self::from_libtorch_message(&format!("{error:?}")).with_source(error)
    }
}

/// Runs `operation` and converts a panic to an [`Error`]. tch panics on libtorch errors, including out-of-memory.
pub(crate) fn catch_panics<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|payload| Err(Error::from_panic(&*payload)))
}

/// Installs a process-wide panic hook that does not print the panics that become [`ErrorKind::OutOfMemory`].
pub fn hide_caught_panics() {
    let previous_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if Error::from_panic(info.payload()).kind != ErrorKind::OutOfMemory {
            previous_hook(info);
        }
    }));
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn libtorch_error_keeps_source_and_omits_stack_trace() {
        let convert = |text: &str| Error::from(tch::TchError::Torch(text.to_owned()));
        assert_eq!(convert("DefaultCPUAllocator: can't allocate memory").kind(), ErrorKind::OutOfMemory);
        let error = convert("shape mismatch\nframe #0: CUDA out of memory");
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(!error.to_string().contains("frame") && error.source().is_some());
    }
}
