//! The root node of every stage's plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::stream;

use super::step::StageStep;
use super::task::{StageTask, TaskResult};
use crate::error::{Error, ErrorKind};
use crate::execution::out_of_core::operators::Plan;
use crate::input::partitions::with_batch_size;

/// Runs `task` on each partition of `input`, and outputs one row per partition: its [`TaskResult`] as JSON.
#[derive(Debug)]
pub struct StageExec {
    pub task: Arc<StageTask>,
    input: Plan,
    properties: Arc<PlanProperties>,
}

/// Whether `node` trains a model, and should therefore run on an executor with a GPU.
pub fn is_training_node(node: &dyn ExecutionPlan) -> bool {
    node.downcast_ref::<StageExec>().is_some_and(|node| matches!(node.task.step, StageStep::Training(_)))
}

/// Parses the output rows of a [`StageExec`].
pub fn parse_task_results(batches: &[RecordBatch]) -> Result<Vec<TaskResult>> {
    let rows = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten();
    let results = rows.map(serde_json::from_str).collect::<Result<_, _>>();
    Ok(results.map_err(|error| Error::caused_by(ErrorKind::Internal, "cannot decode a task result", error))?)
}

impl StageExec {
    pub fn new(task: Arc<StageTask>, input: Plan) -> Self {
        let schema = Schema::new(vec![Field::new("task_result", DataType::Utf8, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema)),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { task, input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StageExec: {}", self.task.step)
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "StageExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(Arc::clone(&self.task), Arc::clone(&children[0]))))
    }

    fn execute(&self, partition: usize, task_context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input =
            self.input.execute(partition, with_batch_size(&task_context, self.task.step.get_max_batch_rows()))?;
        let (task, schema) = (Arc::clone(&self.task), self.schema());
        let batch = async move {
            let json = serde_json::to_string(&task.run_partition(input, partition, task_context).await?)
                .map_err(|error| Error::caused_by(ErrorKind::Internal, "cannot encode a task result", error))?;
            Ok(RecordBatch::try_new(schema, vec![Arc::new(StringArray::from(vec![json]))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batch))))
    }
}
