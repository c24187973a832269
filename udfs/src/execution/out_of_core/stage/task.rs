//! The execution of a step on one partition, and the result that it returns to the stage runner.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::statistics::StageStatistics;
use super::step::StageStep;
use crate::context::{CallContext, CallGuard, CallReport, lock_ignoring_poison};
use crate::error::{Error, ErrorKind, describe_error};
use crate::execution::out_of_core::memory::MemoryBudget;
use crate::execution::out_of_core::operators::get_column;
use crate::execution::out_of_core::staging::table::BatchWriter;

#[derive(Debug, Serialize, Deserialize)]
pub struct StageTask {
    pub step: StageStep,
    pub directory_url: String,
    /// The number of partitions, if the output is hash-partitioned by key.
    pub hash_partition_count: Option<usize>,
}

/// The outcome of one partition. Only files that a result names are read, so those of a failed attempt are harmless.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TaskResult {
    pub file_url: Option<String>,
    pub partition: usize,
    pub row_count: usize,
    pub byte_count: usize,
    pub statistics: StageStatistics,
    /// The budget of the process that ran the task, if it has a memory limit.
    pub memory_budget: Option<MemoryBudget>,
    pub error: Option<StepError>,
}

/// An error of the step that is returned as data, so that a scheduler neither retries it nor rewraps its message.
#[derive(Debug, Serialize, Deserialize)]
pub struct StepError {
    kind: ErrorKind,
    message: String,
}

impl From<StepError> for DataFusionError {
    fn from(error: StepError) -> Self {
        Error::new(error.kind, error.message).into()
    }
}

impl TaskResult {
    /// Stores an error of the step, unless a retry by the scheduler might succeed. That one is returned.
    fn capture_error(&mut self, error: DataFusionError) -> Result<()> {
        match ErrorKind::of(&error) {
            ErrorKind::Io | ErrorKind::Unavailable | ErrorKind::Other => return Err(error),
            kind => self.error = Some(StepError { kind, message: describe_error(&error) }),
        }
        Ok(())
    }
}

impl StageTask {
    /// Applies the step to `input`, and stages its output in one file.
    pub(super) async fn run_partition(
        &self,
        input: SendableRecordBatchStream,
        partition: usize,
        task_context: Arc<TaskContext>,
    ) -> Result<TaskResult> {
        let memory_budget = match task_context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => Some(MemoryBudget::new(limit, rayon::current_num_threads())),
            _ => None,
        };
        let mut result = TaskResult { partition, memory_budget, ..TaskResult::default() };
        let mut writer = BatchWriter::new(&self.directory_url, self.step.get_compression(), &task_context);
        let report = Arc::new(CallReport::default());
        let guard = CallGuard::start_task(task_context, Arc::clone(&report));
        let outcome = self.apply_step(input, &mut writer, &mut result, &guard.context).await;
        result.statistics.notices = std::mem::take(&mut lock_ignoring_poison(&report.notices));
        if outcome.is_err() || result.error.is_some() {
            writer.abort().await;
            return outcome.map(|()| result);
        }
        let BatchWriter { row_count, byte_count, .. } = writer;
        log::debug!("{}: {row_count} rows, {byte_count} bytes", self.step);
        Ok(TaskResult { row_count, byte_count, file_url: writer.finish().await?, ..result })
    }

    async fn apply_step(
        &self,
        mut input: SendableRecordBatchStream,
        writer: &mut BatchWriter,
        result: &mut TaskResult,
        context: &Arc<CallContext>,
    ) -> Result<()> {
        let mut transform = match self.step.create_transform(&self.directory_url, &mut result.statistics, context).await
        {
            Ok(transform) => transform,
            Err(error) => return result.capture_error(error),
        };
        // An error of the input propagates unchanged, because a scheduler may be able to recover from it.
        while let Some(batch) = input.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let batches = match transform(batch, &mut result.statistics) {
                Ok(batches) => batches,
                Err(error) => return result.capture_error(error),
            };
            for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
                if let Some(partition_count) = self.hash_partition_count
                    && writer.row_count == 0
                {
                    result.partition = compute_hash_partition(batch, partition_count)?;
                }
                writer.write(batch).await?;
            }
        }
        Ok(())
    }
}

/// The partition to which a shuffle sends the first row of `batch`. The partition index that a remote task receives is
/// local to that task, so it cannot be used.
fn compute_hash_partition(batch: &RecordBatch, partition_count: usize) -> Result<usize> {
    let key = vec![get_column(batch.schema_ref(), 0)];
    let mut partitioner = BatchPartitioner::new_hash_partitioner(key, partition_count, Time::new())?;
    let mut target_partition = 0;
    partitioner.partition(batch.slice(0, 1), |partition, _| {
        target_partition = partition;
        Ok(())
    })?;
    Ok(target_partition)
}
