//! The physical optimizer rule that lets a cancelled join stop, and release its thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder};

use super::detached::{IS_CANCELLED, create_cancelled_error};

/// The name of the identity function around a join's filter, which `EXPLAIN` shows.
const CHECK_FUNCTION_NAME: &str = "cancellable";

/// DataFusion yields only when it reads input, but a join can compare billions of pairs for one input batch. This rule
/// makes a join yield between its output batches. A join whose filter rejects all pairs has no output, so the filter
/// also fails once the detached task that planned the query is cancelled.
#[derive(Debug)]
pub struct CancellableJoins;

impl PhysicalOptimizerRule for CancellableJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        match IS_CANCELLED.try_with(Arc::clone) {
            Ok(is_cancelled) => plan.transform_up(|node| rewrite_join(node, &is_cancelled)).data(),
            Err(_) => Ok(plan),
        }
    }

    fn name(&self) -> &str {
        "cancellable_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn rewrite_join(
    node: Arc<dyn ExecutionPlan>,
    is_cancelled: &Arc<AtomicBool>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let add_check =
        |filter: Option<&JoinFilter>| filter.map(|filter| add_cancellation_check(filter, is_cancelled)).transpose();
    let join: Arc<dyn ExecutionPlan> = if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(add_check(join.filter())?).build()?)
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        join.builder().with_filter(add_check(join.filter())?).build_exec()?
    } else if node.is::<CrossJoinExec>() {
        node
    } else {
        return Ok(Transformed::no(node));
    };
    Ok(Transformed::yes(Arc::new(CooperativeExec::new(join))))
}

fn add_cancellation_check(filter: &JoinFilter, is_cancelled: &Arc<AtomicBool>) -> Result<JoinFilter> {
    let is_cancelled = Arc::clone(is_cancelled);
    let check_cancelled = move |arguments: &[ColumnarValue]| {
        if is_cancelled.load(Ordering::Relaxed) { Err(create_cancelled_error()) } else { Ok(arguments[0].clone()) }
    };
    let (name, boolean) = (CHECK_FUNCTION_NAME, DataType::Boolean);
    let function = create_udf(name, vec![boolean.clone()], boolean, Volatility::Volatile, Arc::new(check_cancelled));
    let predicate = Arc::clone(filter.expression());
    let return_field = predicate.return_field(filter.schema())?;
    let expression = ScalarFunctionExpr::new(name, Arc::new(function), vec![predicate], return_field, Arc::default());
    Ok(JoinFilter::new(Arc::new(expression), filter.column_indices().to_vec(), Arc::clone(filter.schema())))
}
