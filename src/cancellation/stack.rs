//! Stack sizes that suffice for any statement within the SQL limits. Untouched pages of a stack use no memory.

use std::thread;

use datafusion::common::Result;

/// The stack size of a Tokio worker, which executes the partitions of a query.
pub const WORKER_STACK_BYTES: usize = 32 << 20;
const PLANNER_STACK_BYTES: usize = 128 << 20;

/// Calls `work` on a new thread whose stack suffices to parse and plan a statement, and blocks until it returns.
pub fn run_with_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("query".to_owned()).stack_size(PLANNER_STACK_BYTES);
        builder.spawn_scoped(scope, work)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
