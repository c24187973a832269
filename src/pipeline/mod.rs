//! YAML pipelines. Each module imports only from those listed before it:
//!
//! - `error`: the three ways in which a run fails.
//! - `config`: parses and validates the file, and binds its parameters.
//! - `history`: run records and their storage.
//! - `plan`: opens the tables and plans all SQL, without executing it.
//! - `execution`: locking, retries, steps, checks and publishing.
//! - `schedule`: cron scheduling and backfills.

mod config;
mod error;
mod execution;
mod history;
mod plan;
mod schedule;

pub use config::calendar::Calendar;
pub use config::literals;
pub use config::pipeline::Pipeline;
pub use error::PipelineError;
pub use execution::context::RunOptions;
pub use execution::run::StopSignal;
pub use history::record::{
    CheckRecord, InputRecord, ModelRecord, ParamRecord, RunRecord, SinkRecord, SinkStatus, Status, StepRecord,
};
