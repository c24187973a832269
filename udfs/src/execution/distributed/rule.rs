//! The physical optimizer rule that sends ordinary queries to a remote executor.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::analyze::AnalyzeExec;

use super::remote_exec::RemoteExec;
use crate::execution::remote_executor::{RemoteExecutor, can_run_remotely};

/// Sends a query to the executor if the executor can scan one of its tables and the query is more than a scan. Sinks
/// stay in this process. Add this rule after all others.
#[derive(Debug)]
pub struct RemoteExecutionRule(pub Arc<dyn RemoteExecutor>);

impl RemoteExecutionRule {
    fn wrap_if_remote(&self, plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        // A plain or limited scan is faster locally than through staging.
        let is_scan_only = plan.is::<DataSourceExec>()
            || (plan.fetch().is_some() && plan.children().iter().all(|child| child.is::<DataSourceExec>()));
        if !is_scan_only && self.has_remote_scan(&plan) {
            Arc::new(RemoteExec::new(plan, Arc::clone(&self.0)))
        } else {
            plan
        }
    }

    /// Whether some path from `plan` down to a scan runs entirely on the executor.
    fn has_remote_scan(&self, plan: &Arc<dyn ExecutionPlan>) -> bool {
        can_run_remotely(plan, &*self.0)
            && (plan.is::<DataSourceExec>() || plan.children().into_iter().any(|child| self.has_remote_scan(child)))
    }
}

impl PhysicalOptimizerRule for RemoteExecutionRule {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        if plan.is::<DataSinkExec>() || plan.is::<AnalyzeExec>() {
            return plan.map_children(|child| Ok(Transformed::yes(self.wrap_if_remote(child)))).data();
        }
        Ok(self.wrap_if_remote(plan))
    }

    fn name(&self) -> &str {
        "remote_execution"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
