//! The errors of a subcommand, and their exit statuses.

use datafusion::error::DataFusionError;

use super::output::log_message;
use super::process::EXIT_SIGNAL_BASE;
use crate::error::format_error;
use crate::pipeline::PipelineError;

const EXIT_FAILURE: i32 = 1;
const EXIT_INVALID_PIPELINE: i32 = 2;
const EXIT_CHECK_FAILED: i32 = 3;

pub enum CommandError {
    /// A query or an I/O operation failed.
    Failed(DataFusionError),
    /// Invalid arguments.
    Usage(clap::Error),
    /// This signal cancelled a query.
    Interrupted(i32),
    /// A pipeline subcommand failed, after receiving `signal` if any. `error` is already logged in the `--log-format`.
    Pipeline { error: PipelineError, signal: Option<i32> },
}

impl<E: Into<DataFusionError>> From<E> for CommandError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl CommandError {
    pub fn print_message(&self) {
        match self {
            Self::Failed(error) => log_message(format_args!("error: {}", format_error(error))),
            Self::Usage(error) => drop(error.print()),
            Self::Interrupted(_) => log_message("interrupted"),
            Self::Pipeline { .. } => {}
        }
    }

    pub fn get_exit_status(&self) -> i32 {
        match self {
            Self::Failed(_) => EXIT_FAILURE,
            Self::Usage(error) => error.exit_code(),
            Self::Interrupted(signal) | Self::Pipeline { signal: Some(signal), .. } => EXIT_SIGNAL_BASE + signal,
            Self::Pipeline { error, signal: None } => match error {
                PipelineError::Failed(_) => EXIT_FAILURE,
                PipelineError::Invalid(_) => EXIT_INVALID_PIPELINE,
                PipelineError::Check(_) => EXIT_CHECK_FAILED,
            },
        }
    }
}
