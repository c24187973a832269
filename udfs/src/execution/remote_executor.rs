//! The interface through which a host runs physical plans on other machines.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use datafusion::prelude::SessionConfig;
use url::Url;

/// Executes physical plans in other processes, which must use `decode_node` and register `create_vector_sum_udaf`.
#[async_trait]
pub trait RemoteExecutor: fmt::Debug + Send + Sync {
    /// Its name in messages.
    fn name(&self) -> &str;
    /// A directory that this process and all remote ones can write. `None` selects this machine's temporary directory.
    fn staging_url(&self) -> Option<&Url>;
    /// Whether it supports `node`, regardless of the node's children.
    fn can_execute(&self, node: &Arc<dyn ExecutionPlan>) -> bool;
    /// Fails within seconds if it is unreachable.
    async fn check_connection(&self) -> Result<()>;
    /// Executes a plan that returns few rows. Dropping the future cancels the execution.
    async fn execute(&self, plan: Arc<dyn ExecutionPlan>, config: &SessionConfig) -> Result<Vec<RecordBatch>>;
}

struct RemoteExecutorExtension(Arc<dyn RemoteExecutor>);

/// Sends a session's fits and predictions to `executor`. For its other queries, also add `RemoteExecutionRule`.
pub fn with_remote_executor(config: SessionConfig, executor: Arc<dyn RemoteExecutor>) -> SessionConfig {
    config.with_extension(Arc::new(RemoteExecutorExtension(executor)))
}

pub fn get_remote_executor(task_context: &TaskContext) -> Option<Arc<dyn RemoteExecutor>> {
    task_context.session_config().get_extension::<RemoteExecutorExtension>().map(|extension| Arc::clone(&extension.0))
}

/// Whether `node` runs on `executor`. Children that do not are executed locally, and their rows are staged.
pub fn can_run_remotely(node: &Arc<dyn ExecutionPlan>, executor: &dyn RemoteExecutor) -> bool {
    let is_exchange =
        node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
    // A staged child no longer declares its hash partitioning, so each remote task would repartition only its own rows.
    let keeps_partitioning = |child: &Arc<dyn ExecutionPlan>| {
        !matches!(child.output_partitioning(), Partitioning::Hash(..)) || can_run_remotely(child, executor)
    };
    executor.can_execute(node) && (is_exchange || node.children().into_iter().all(keeps_partitioning))
}
