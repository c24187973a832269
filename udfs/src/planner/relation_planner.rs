//! Recognizes calls of the table functions in a FROM clause.
//!
//! A relation planner has access to CTEs, subqueries and named arguments, which an ordinary table function does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::{Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{FunctionArg, TableFactor};

use super::binding::bind_arguments;
use super::call::Call;
use super::exec::CallProvider;
use super::result_cache::ResultCache;
use super::syntax::CallSyntax;
use crate::error::add_function_context;
use crate::function::TableFunction;

static NEXT_CALL_ID: AtomicU64 = AtomicU64::new(1);

#[derive(Debug, Default)]
pub struct CallPlanner {
    cache: Arc<ResultCache>,
}

impl CallPlanner {
    fn plan_call(
        &self,
        function: &dyn TableFunction,
        arguments: &[FunctionArg],
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        let name = function.name();
        let arguments = bind_arguments(function, arguments, context)?;
        let job = function.bind(&arguments)?;
        let (signature, table_options) = (function.signature(), function.table_options());
        let call = Arc::new(Call { function: name, signature, table_options, job, arguments });
        let source = provider_as_source(Arc::new(CallProvider { call, cache: Arc::clone(&self.cache), tables: None }));
        // DataFusion treats scans with the same name as equal, and would answer k = 8 with the rows of k = 4.
        let unique_name = TableReference::bare(format!("{name}#{}", NEXT_CALL_ID.fetch_add(1, Ordering::Relaxed)));
        LogicalPlanBuilder::scan(unique_name, source, None)?.alias(name)?.build()
    }
}

impl RelationPlanner for CallPlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let Some(CallSyntax { function, arguments, alias }) = CallSyntax::from_relation(&mut relation) else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let plan = self
            .plan_call(&*function, arguments, context)
            .map_err(|error| add_function_context(function.name(), error))?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.take()))))
    }
}
