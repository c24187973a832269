//! Execution of fits and predictions: in memory, out-of-core, or out-of-core on remote executors.

pub mod distributed;
mod in_memory;
pub mod out_of_core;
pub mod remote_executor;
mod request;
mod strategy;

pub use in_memory::fit_in_memory;
pub use out_of_core::fit::fit_out_of_core;
pub use out_of_core::predict::predict_out_of_core;
pub use out_of_core::runner::StageRunner;
pub use out_of_core::staging::table::StagedTable;
pub use request::{FitOutput, FitRequest};
pub use strategy::{OutOfCoreJob, execute_in_memory_or_out_of_core, unwrap_remote_plans};
