//! The execution-time interface of a SQL table function.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::arguments::Table;
use crate::context::CallContext;
use crate::memory::MemoryWaiter;

/// A bound call, ready to execute any number of times.
#[async_trait]
pub trait Job: fmt::Debug + Send + Sync {
    fn schema(&self) -> SchemaRef;
    /// The tables to read, projected to the columns that the job uses.
    fn inputs(&self) -> Vec<&Table>;
    /// Computes the result in memory.
    async fn run(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Vec<RecordBatch>>;
    /// The entry point of the plan node. A job that supports out-of-core execution overrides it.
    async fn execute(&self, inputs: &dyn InputPlans, context: &Arc<CallContext>) -> Result<Box<dyn JobOutput>> {
        self.execute_in_memory(inputs, &mut MemoryWaiter::new(context)).await
    }
    /// Calls [`Job::run`], and again whenever it had to wait for memory.
    async fn execute_in_memory(
        &self,
        inputs: &dyn InputPlans,
        waiter: &mut MemoryWaiter,
    ) -> Result<Box<dyn JobOutput>> {
        let attempt =
            |context: Arc<CallContext>| async move { InMemoryOutput::new(self.run(inputs, &context).await?, &context) };
        Ok(Box::new(waiter.run_attempts(attempt).await?))
    }
}

/// The source of the physical plans of [`Job::inputs`].
#[async_trait]
pub trait InputPlans: Sync {
    /// Returns plans that have not been executed, so that each call can read all rows again.
    async fn create_plans(&self) -> Result<Vec<Arc<dyn ExecutionPlan>>>;
    /// Like [`Self::create_plans`], for `tables` that may project other columns than [`Job::inputs`].
    async fn create_plans_for(&self, tables: &[&Table]) -> Result<Vec<Arc<dyn ExecutionPlan>>>;
}

/// The result of a job. It owns the memory or the files of its rows, so it must outlive its streams.
pub trait JobOutput: Send + Sync {
    fn stream_batches(&self, task_context: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>>;
}

/// Batches that stay accounted for in the memory pool until they are dropped.
struct InMemoryOutput {
    batches: Vec<RecordBatch>,
    _reservation: MemoryReservation,
}

impl InMemoryOutput {
    /// Takes over the reservation of `context`, resized to `batches`.
    fn new(batches: Vec<RecordBatch>, context: &CallContext) -> Result<Self> {
        let columns = batches.iter().flat_map(RecordBatch::columns);
        let byte_count = columns.map(|column| column.to_data().get_slice_memory_size()).sum::<Result<_, _>>()?;
        Ok(Self { batches, _reservation: context.take_result_reservation(byte_count) })
    }
}

impl JobOutput for InMemoryOutput {
    fn stream_batches(&self, _task_context: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>> {
        stream::iter(self.batches.clone()).map(Ok).boxed()
    }
}
