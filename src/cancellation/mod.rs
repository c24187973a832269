//! Keeps queries cancellable.
//!
//! Dropping a future cancels it only at a point where it yields, and DataFusion's planner, joins and window functions
//! can compute for minutes without yielding. So a query runs on a thread of its own (`detached`), the caller's timer
//! needs no Tokio worker (`timer`), and joins check a flag (`joins`). `cleanup` removes the files of a query that has
//! not stopped when the process exits.

mod cleanup;
mod detached;
mod joins;
mod stack;
mod timer;

pub use cleanup::{register_spill_directories, remove_temporary_files, wait_for_cancelled_queries};
pub use detached::{collect_batches, execute_stream, run_detached};
pub use joins::CancellableJoins;
pub use stack::{WORKER_STACK_BYTES, run_with_large_stack};
pub use timer::sleep;
