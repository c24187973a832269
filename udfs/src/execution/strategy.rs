//! The choice between in-memory and out-of-core execution.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::ExecutionPlan;

use super::distributed::remote_exec::RemoteExec;
use super::out_of_core::memory::MIN_MEMORY_LIMIT;
use super::out_of_core::runner::StageRunner;
use super::out_of_core::staging::table::StagedTable;
use super::remote_executor::get_remote_executor;
use crate::context::CallContext;
use crate::error::ErrorKind;
use crate::function::{InputPlans, Job, JobOutput};
use crate::memory::MemoryWaiter;
use crate::message::format_bytes;

/// A job that can also run without holding the whole graph in memory.
#[async_trait]
pub trait OutOfCoreJob: Job {
    async fn run_out_of_core(&self, inputs: &dyn InputPlans, runner: &StageRunner) -> Result<StagedTable>;
}

/// A runner submits its inputs as part of its own stages, which avoids staging them twice.
pub fn unwrap_remote_plans(plans: Vec<Arc<dyn ExecutionPlan>>) -> Vec<Arc<dyn ExecutionPlan>> {
    plans.into_iter().map(RemoteExec::unwrap_plan).collect()
}

/// Runs `job` out-of-core on the session's remote executor, if there is one. Otherwise runs it in memory, and falls
/// back to out-of-core execution on the local disk if it exceeds the memory limit. Memory that other work holds makes
/// it wait, and never changes the choice.
pub async fn execute_in_memory_or_out_of_core(
    job: &dyn OutOfCoreJob,
    inputs: &dyn InputPlans,
    context: &Arc<CallContext>,
) -> Result<Box<dyn JobOutput>> {
    let mut waiter = MemoryWaiter::new(context);
    let runner = match get_remote_executor(&context.task_context) {
        Some(executor) => {
            let runner = StageRunner::new_remote(Arc::clone(&executor), context)?;
            context.info(format!("Running out-of-core on {}.", executor.name()));
            runner
        }
        None => match job.execute_in_memory(inputs, &mut waiter).await {
            Err(error) if can_retry_out_of_core(&error, &context.task_context) => {
                let runner = StageRunner::new_local(error, context, &mut waiter).await?;
                context.info(format!(
                    "The graph does not fit in memory. Running out-of-core in {}, within {}.",
                    std::env::temp_dir().display(),
                    format_bytes(runner.memory_budget().process_bytes)
                ));
                runner
            }
            result => return result,
        },
    };
    let table = job.run_out_of_core(inputs, &runner).await?;
    Ok(Box::new(runner.finish(table).await))
}

fn can_retry_out_of_core(error: &DataFusionError, task_context: &TaskContext) -> bool {
    ErrorKind::of(error) == ErrorKind::MemoryLimit
        && !matches!(task_context.memory_pool().memory_limit(), MemoryLimit::Finite(limit) if limit < MIN_MEMORY_LIMIT)
        && task_context.runtime_env().disk_manager.tmp_files_enabled()
}
