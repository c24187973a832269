//! The table provider and the plan node of every table function. Each creates the other: the provider to scan a call,
//! and the node to plan its inputs again.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, reset_plan_states};
use datafusion::physical_plan::metrics::{MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::call::Call;
use super::result_cache::{CachedResult, ResultCache};
use crate::context::{CallGuard, CallReport, lock_ignoring_poison};
use crate::error::add_function_context;
use crate::function::{InputPlans, JobOutput, Table};

/// A call as a table. It stores no result, so a view over it is never stale.
#[derive(Debug)]
pub(super) struct CallProvider {
    pub call: Arc<Call>,
    pub cache: Arc<ResultCache>,
    /// The tables to plan instead of the job's own.
    pub tables: Option<Vec<Table>>,
}

#[async_trait]
impl TableProvider for CallProvider {
    fn schema(&self) -> SchemaRef {
        self.call.job.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut inputs = Vec::new();
        for table in self.tables.as_ref().map_or_else(|| self.call.job.inputs(), Vec::from_iter) {
            let input = session.create_physical_plan(&table.plan).await?;
            if input.boundedness().is_unbounded() {
                return plan_err!("{}: {} is an unbounded stream.", self.call.function, table.label);
            }
            inputs.push(input);
        }
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(self.schema().project(&projection)?)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Arc::new(GraphExec {
            result: self.cache.get_or_insert(&self.call, session),
            inputs,
            projection,
            properties: Arc::new(properties),
            report: Arc::default(),
            session_state: session.as_any().downcast_ref().cloned().map(Arc::new),
            is_reset: false,
        }))
    }
}

/// Executes a call over its children, which are the call's tables, and returns its rows in one partition.
#[derive(Clone)]
pub struct GraphExec {
    result: Arc<CachedResult>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    projection: Vec<usize>,
    properties: Arc<PlanProperties>,
    report: Arc<CallReport>,
    /// The session at planning time, or `None` for a custom [`Session`], which cannot be cloned.
    session_state: Option<Arc<SessionState>>,
    /// Whether an earlier execution may have consumed `inputs`.
    is_reset: bool,
}

/// Whether `plan` executes one of the table functions. Such a node ignores the row order of its children.
pub fn is_table_function(plan: &dyn ExecutionPlan) -> bool {
    plan.is::<GraphExec>()
}

impl GraphExec {
    /// The same call over different plans of the same tables.
    pub fn with_inputs(&self, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Self {
        Self { inputs, ..self.clone() }
    }

    /// Whether `tables` are those that the children read.
    fn has_tables(&self, tables: &[&Table]) -> bool {
        tables.iter().map(|table| &table.plan).eq(self.result.call.job.inputs().into_iter().map(|table| &table.plan))
    }

    /// Plans `tables`. Resetting the children is only a fallback: a scan keeps the dynamic filter that a top-k sort or
    /// a `max` has tightened, and would skip the rows that these selected.
    async fn replan_inputs(&self, tables: &[&Table]) -> Result<Vec<Arc<dyn ExecutionPlan>>> {
        let mut inputs = None;
        if let Some(session_state) = &self.session_state {
            let call = Arc::clone(&self.result.call);
            let tables = Some(tables.iter().copied().cloned().collect());
            let (name, provider) = (call.function, Arc::new(CallProvider { call, cache: Arc::default(), tables }));
            let scan = LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?.build()?;
            session_state.create_physical_plan(&scan).await?.apply(|node| {
                inputs = node.downcast_ref::<Self>().map(|replanned| replanned.inputs.clone());
                Ok(if inputs.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
            })?;
        }
        match inputs {
            Some(inputs) => Ok(inputs),
            None if self.has_tables(tables) => self.inputs.iter().cloned().map(reset_plan_states).collect(),
            None => {
                plan_err!("this session cannot plan the model's columns. Set src, dst, weight and id as in the fit.")
            }
        }
    }

    async fn execute_job(self, task_context: Arc<TaskContext>) -> Result<Box<dyn JobOutput>> {
        let call = &self.result.call;
        let guard = CallGuard::start_call(call.function, task_context, Arc::clone(&self.report));
        let inputs = GraphExecInputs { node: &self, is_consumed: AtomicBool::new(self.is_reset) };
        call.job.execute(&inputs, &guard.context).await.map_err(|error| add_function_context(call.function, error))
    }
}

/// Returns the children of `node` once, and new plans after that.
struct GraphExecInputs<'a> {
    node: &'a GraphExec,
    is_consumed: AtomicBool,
}

#[async_trait]
impl InputPlans for GraphExecInputs<'_> {
    async fn create_plans(&self) -> Result<Vec<Arc<dyn ExecutionPlan>>> {
        self.create_plans_for(&self.node.result.call.job.inputs()).await
    }

    async fn create_plans_for(&self, tables: &[&Table]) -> Result<Vec<Arc<dyn ExecutionPlan>>> {
        if !self.node.has_tables(tables) || self.is_consumed.swap(true, Ordering::Relaxed) {
            self.node.replan_inputs(tables).await
        } else {
            Ok(self.node.inputs.clone())
        }
    }
}

/// Omits the session, whose settings may contain secrets.
impl fmt::Debug for GraphExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphExec").field("result", &self.result).field("inputs", &self.inputs).finish_non_exhaustive()
    }
}

impl DisplayAs for GraphExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if matches!(format, DisplayFormatType::TreeRender) {
            return write!(f, "call={}", self.result.call);
        }
        write!(f, "GraphExec: {}", self.result.call)?;
        let notices: Vec<_> = lock_ignoring_poison(&self.report.notices).iter().map(ToString::to_string).collect();
        if notices.is_empty() { Ok(()) } else { write!(f, ", notices=[{}]", notices.join(" ")) }
    }
}

impl ExecutionPlan for GraphExec {
    fn name(&self) -> &str {
        "GraphExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    /// A shuffle would copy every feature.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Ignores the new children. Each input was already optimized as a query of its own, and DataFusion's rules are
    /// not idempotent: a second application drops the sort under an OFFSET.
    fn with_new_children(self: Arc<Self>, _children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// Discards the result, because the tables may have different rows at the next execution.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            result: self.result.clone_uncomputed(),
            report: Arc::default(),
            is_reset: true,
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn execute(&self, partition: usize, task_context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let output_rows = MetricBuilder::new(&self.report.metrics).output_rows(partition);
        let projection = self.projection.clone();
        let execution = self.clone().execute_job(Arc::clone(&task_context)).boxed();
        let result = Arc::clone(&self.result);
        let batches = async move {
            let output = result.get_or_execute(execution).await?;
            Ok(output.stream_batches(task_context).map(move |batch| {
                // The output owns the memory reservation or the files of the rows.
                let _keep_alive = &output;
                let batch = batch?;
                output_rows.add(batch.num_rows());
                Ok(batch.project(&projection)?)
            }))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.report.metrics.clone_inner())
    }
}
