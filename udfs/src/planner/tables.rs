//! Plans the table arguments of a call.

use std::ops::ControlFlow;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{Ident, Query, TableFactor, visit_relations};

use super::catalog::CatalogLookup;
use super::syntax::build_select_all;
use crate::function::Table;

/// Plans the CTE called `name`, or else the table or view of the catalog.
pub fn plan_named_table(name: &str, context: &mut dyn RelationPlannerContext) -> Result<Table> {
    let label = format!("'{name}'");
    let reference = TableReference::parse_str(name);
    let identifiers: Vec<_> = reference.to_vec().into_iter().map(|part| Ident::with_quote('"', part)).collect();
    // The planner resolves every CTE in scope, but only the tables that appear in a FROM clause of the statement.
    if let Ok(plan) = plan_query(build_select_all(identifiers.into()), context) {
        return check_uncorrelated(Table { label, plan });
    }
    let source = context.context_provider().get_table_function_source(CatalogLookup::NAME, vec![lit(name)])?;
    Ok(Table { label, plan: LogicalPlanBuilder::scan(reference, source, None)?.build()? })
}

/// Plans a subquery that was passed for `parameter`.
pub fn plan_subquery(query: Box<Query>, parameter: &str, context: &mut dyn RelationPlannerContext) -> Result<Table> {
    let label = match visit_relations(&query, |name| ControlFlow::Break(name.clone())) {
        ControlFlow::Break(name) if build_select_all(name.clone()) == query => {
            format!("'{}'", name.to_string().trim_matches('\''))
        }
        _ => format!("the {parameter} subquery"),
    };
    check_uncorrelated(Table { label, plan: plan_query(query, context)? })
}

fn plan_query(subquery: Box<Query>, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    context.plan(TableFactor::Derived { lateral: false, subquery, alias: None, sample: None })
}

/// Table arguments are opaque to the planner of the enclosing query, so they cannot depend on that query.
fn check_uncorrelated(table: Table) -> Result<Table> {
    let Table { label, plan } = &table;
    if !plan.all_out_ref_exprs().is_empty() {
        return plan_err!("{label} cannot use columns of the enclosing query.");
    }
    let mut inner_recursive_ctes = Vec::new();
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::RecursiveQuery(query) => inner_recursive_ctes.push(query.name.clone()),
            LogicalPlan::TableScan(scan) => {
                if let Ok(provider) = source_as_provider(&scan.source)
                    && let Some(work_table) = provider.downcast_ref::<CteWorkTable>()
                    && !inner_recursive_ctes.iter().any(|name| name == work_table.name())
                {
                    return plan_err!("{label} cannot read the recursive CTE that contains the call.");
                }
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(table)
}
