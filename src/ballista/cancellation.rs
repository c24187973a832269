//! Task cancellation on an executor. Ballista only stops awaiting a cancelled task, which would continue training.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::prelude::SessionConfig;
use futures::channel::oneshot;
use futures::future::Shared;
use futures::{FutureExt, StreamExt, stream};

use super::executor_pool::ExecutorClientPool;
use crate::error::{Error, ErrorKind, encode_task_error};
use crate::formats::parquet::scan::pin_scans;

/// Ballista's default execution engine, with a [`CancellationExec`] below each task's shuffle writer.
pub struct CancellableEngine {
    inner: DefaultExecutionEngine,
    runtime: Arc<RuntimeEnv>,
}

impl CancellableEngine {
    pub fn new(runtime: Arc<RuntimeEnv>) -> Self {
        Self { inner: DefaultExecutionEngine::with_client_pool(Arc::new(ExecutorClientPool::default())), runtime }
    }
}

impl ExecutionEngine for CancellableEngine {
    fn create_query_stage_exec(
        &self,
        job_id: JobId,
        stage_id: usize,
        task_id: usize,
        partitions: Vec<usize>,
        writer: Arc<dyn ExecutionPlan>,
        work_directory: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let (cancel_guard, cancelled) = oneshot::channel();
        let cancelled = cancelled.shared();
        let writer = pin_scans(writer, &self.runtime)?.map_children(|input| {
            Ok(Transformed::yes(Arc::new(CancellationExec { input, cancelled: cancelled.clone() })))
        })?;
        let inner = self.inner.create_query_stage_exec(
            job_id,
            stage_id,
            task_id,
            partitions,
            writer.data,
            work_directory,
            config,
        )?;
        Ok(Arc::new(CancellableTask { inner, _cancel_guard: cancel_guard }))
    }
}

/// The executor drops this when the task has succeeded, failed or been cancelled.
#[derive(Debug)]
struct CancellableTask {
    inner: Arc<dyn QueryStageExecutor>,
    /// Dropping the sender completes [`CancellationExec::cancelled`].
    _cancel_guard: oneshot::Sender<()>,
}

#[async_trait]
impl QueryStageExecutor for CancellableTask {
    async fn execute_query_stage(
        &self,
        task_id: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        self.inner.execute_query_stage(task_id, context).await.map_err(encode_task_error)
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.inner.collect_plan_metrics()
    }
}

impl fmt::Display for CancellableTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

/// Forwards its input's batches, and fails once its [`CancellableTask`] is dropped.
#[derive(Debug)]
struct CancellationExec {
    input: Arc<dyn ExecutionPlan>,
    cancelled: Shared<oneshot::Receiver<()>>,
}

impl DisplayAs for CancellationExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CancellationExec {
    fn name(&self) -> &str {
        "CancellationExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: Arc::clone(&children[0]), cancelled: self.cancelled.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut batches = self.input.execute(partition, context)?;
        let mut cancelled = self.cancelled.clone().fuse();
        let batches = stream::poll_fn(move |poll_context| match cancelled.poll_unpin(poll_context) {
            Poll::Ready(_) => {
                Poll::Ready(Some(Err(Error::new(ErrorKind::Cancelled, "the task was cancelled.").into())))
            }
            Poll::Pending => batches.poll_next_unpin(poll_context),
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
