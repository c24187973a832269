//! The plan node that runs an ordinary query on a remote executor.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, reset_plan_states};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, displayable,
};
use futures::TryFutureExt;

use crate::context::CallGuard;
use crate::execution::out_of_core::operators::Plan;
use crate::execution::out_of_core::runner::StageRunner;
use crate::execution::out_of_core::stage::table_step::TableStep;
use crate::execution::out_of_core::staging::table::TableLayout;
use crate::execution::remote_executor::RemoteExecutor;
use crate::function::JobOutput;

/// Runs `plan` on `executor`, and returns no row until all rows are staged.
#[derive(Debug)]
pub struct RemoteExec {
    /// Not exposed as a child, so that no optimizer rule changes it.
    plan: Plan,
    executor: Arc<dyn RemoteExecutor>,
    properties: Arc<PlanProperties>,
}

impl RemoteExec {
    pub fn new(plan: Plan, executor: Arc<dyn RemoteExecutor>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(plan.schema()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { plan, executor, properties: Arc::new(properties) }
    }

    /// Returns the inner plan of a `RemoteExec`, and any other `plan` unchanged.
    pub fn unwrap_plan(plan: Plan) -> Plan {
        plan.downcast_ref::<Self>().map_or_else(|| Arc::clone(&plan), |remote| Arc::clone(&remote.plan))
    }
}

impl DisplayAs for RemoteExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "RemoteExec:\n{}", displayable(&*self.plan).indent(false).to_string().trim_end())
    }
}

impl ExecutionPlan for RemoteExec {
    fn name(&self) -> &str {
        "RemoteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Arc::new(Self::new(reset_plan_states(Arc::clone(&self.plan))?, Arc::clone(&self.executor))))
    }

    fn execute(&self, _partition: usize, task_context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (plan, executor) = (Arc::clone(&self.plan), Arc::clone(&self.executor));
        let batches = async move {
            let guard = CallGuard::start_task(Arc::clone(&task_context), Arc::default());
            let runner = StageRunner::new_remote(executor, &guard.context)?;
            let step = TableStep::CopyInput { max_batch_rows: usize::MAX };
            let table = runner.run_stage(step, plan, TableLayout::Arbitrary).await?;
            Ok(runner.finish(table).await.stream_batches(task_context))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream())))
    }
}
