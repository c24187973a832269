//! The memory budget of out-of-core execution, and the batch and partition sizes that follow from it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryLimit};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use serde::{Deserialize, Serialize};

use crate::context::{CallContext, reconfigure_context};
use crate::memory::MemoryWaiter;

/// Below this limit, the buffers of sorts and files alone exhaust the pool.
pub const MIN_MEMORY_LIMIT: usize = 64 << 20;
/// The budget when the pool has no limit.
const DEFAULT_BUDGET_BYTES: usize = 4 << 30;
/// The minimum memory per partition when all partitions run in this process.
const MIN_PARTITION_BYTES: usize = 48 << 20;
/// Each join and sort buffers a few batches, and counts the buffer of a batch once per column.
const BATCHES_PER_TASK: usize = 96;
const MIN_BATCH_ROWS: usize = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MemoryBudget {
    /// The memory of a task that runs alone in its process.
    pub process_bytes: usize,
    /// The memory of a task when every thread runs one.
    pub task_bytes: usize,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(DEFAULT_BUDGET_BYTES, 1)
    }
}

impl MemoryBudget {
    pub fn new(process_bytes: usize, task_count: usize) -> Self {
        Self { process_bytes, task_bytes: process_bytes / task_count }
    }

    /// Reserves 7/8 of the session's memory limit for the stages that run in this process.
    pub async fn reserve_local(context: &CallContext, waiter: &mut MemoryWaiter) -> Result<Self> {
        let target_bytes = match context.task_context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => limit / 8 * 7,
            _ => DEFAULT_BUDGET_BYTES,
        };
        let process_bytes = waiter.reserve_budget("out-of-core execution", target_bytes, MIN_MEMORY_LIMIT / 2).await?;
        Ok(Self::new(process_bytes, count_local_partitions(process_bytes, &context.task_context)))
    }

    /// Derives a context whose pool is this budget, divided evenly so that no sort can starve another.
    pub fn create_task_context(self, parent: &TaskContext) -> Result<Arc<TaskContext>> {
        let runtime = RuntimeEnvBuilder::from_runtime_env(&parent.runtime_env());
        let runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(self.process_bytes))).build_arc()?;
        let mut config = parent.session_config().clone();
        let execution = &mut config.options_mut().execution;
        execution.target_partitions = count_local_partitions(self.process_bytes, parent);
        execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(self.task_bytes / 16);
        Ok(reconfigure_context(parent, config, runtime))
    }

    /// The field-wise minimum of two budgets.
    pub fn min(self, other: Self) -> Self {
        Self {
            process_bytes: self.process_bytes.min(other.process_bytes),
            task_bytes: self.task_bytes.min(other.task_bytes),
        }
    }

    /// The number of partitions at which one vector sum per node fits in the memory of a task.
    pub fn compute_min_partition_count(self, node_count: usize, dimension: usize) -> usize {
        // A task's join, shuffle and aggregate each get a third of its memory.
        (node_count * estimate_row_bytes(dimension)).div_ceil((self.task_bytes / 3).max(1)).max(1)
    }

    /// The maximum rows per batch for vectors of `dimension`.
    pub fn compute_batch_rows(self, dimension: usize) -> usize {
        (self.task_bytes / BATCHES_PER_TASK / estimate_row_bytes(dimension)).max(MIN_BATCH_ROWS)
    }
}

fn count_local_partitions(process_bytes: usize, task_context: &TaskContext) -> usize {
    task_context.session_config().target_partitions().min(process_bytes / MIN_PARTITION_BYTES).max(1)
}

/// The memory of one node's vector sum, or of its row in a join.
fn estimate_row_bytes(dimension: usize) -> usize {
    8 * dimension + 64
}
