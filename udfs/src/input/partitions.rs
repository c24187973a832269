//! Executes all partitions of a plan concurrently.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::try_join_all;

use crate::context::{join_task, reconfigure_context};

/// Spawns one `read_stream` task per partition of `plan`. An error, or dropping the future, aborts all tasks.
pub async fn read_partitions<T, F>(
    plan: &Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    read_stream: impl Fn(SendableRecordBatchStream) -> F,
) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let spawn_task =
        |partition| Ok(join_task(SpawnedTask::spawn(read_stream(plan.execute(partition, Arc::clone(&context))?))));
    let tasks: Vec<_> = (0..plan.output_partitioning().partition_count()).map(spawn_task).collect::<Result<_>>()?;
    try_join_all(tasks).await
}

/// Returns a copy of `context` whose batch size is at most `max_rows`.
pub fn with_batch_size(context: &TaskContext, max_rows: usize) -> Arc<TaskContext> {
    let config = context.session_config();
    let config = config.clone().with_batch_size(max_rows.clamp(1, config.batch_size()));
    reconfigure_context(context, config, context.runtime_env())
}
