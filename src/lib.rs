//! Deep graph clustering from SQL: a DataFusion [`Session`] with the clustering functions, files and lakehouse tables
//! as inputs, a memory limit, atomic writes and pipelines.
//!
//! The modules form layers, each importing only earlier ones: `redaction`, `resources`, `error`, `cancellation`,
//! `sql_limits`, `storage`, `formats`, `table`, `copy`, `ballista`, `session`, `polars_frames`, `pipeline`, `report`,
//! `cli`.

#![warn(missing_docs)]
// The printing macros panic if a stream is full or closed. `cli::output` has the alternatives.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod ballista;
mod cancellation;
mod cli;
mod copy;
mod error;
mod formats;
mod pipeline;
// The name `polars` is taken by the re-export of the crate.
#[cfg(feature = "polars")]
#[path = "polars.rs"]
mod polars_frames;
mod redaction;
mod report;
mod resources;
mod session;
mod sql_limits;
mod storage;
mod table;

pub use datafusion;
pub use graphcluster_udfs::internal::with_schema;
pub use graphcluster_udfs::{Listener, Notice, NoticeLevel};
#[cfg(feature = "polars")]
pub use polars;

pub use crate::ballista::Ballista;
#[doc(hidden)]
pub use crate::cancellation::{WORKER_STACK_BYTES, collect_batches, sleep};
pub use crate::error::{ErrorKind, classify_error, format_error};
pub use crate::formats::format::FileFormat;
pub use crate::formats::writer::{OutputFormat, TextFormat, print, save};
#[doc(hidden)]
pub use crate::pipeline::literals;
pub use crate::pipeline::{
    Calendar, CheckRecord, InputRecord, ModelRecord, ParamRecord, Pipeline, PipelineError, RunOptions, RunRecord,
    SinkRecord, SinkStatus, Status, StepRecord,
};
#[doc(hidden)]
pub use crate::redaction::redact;
pub use crate::report::Report;
pub use crate::resources::{available_memory, available_threads};
pub use crate::session::{Session, Settings};

/// The command line.
pub mod command {
    #[doc(hidden)]
    pub use crate::cli::hide_caught_panics;
    pub use crate::cli::main;
}
