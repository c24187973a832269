//! A call of a table function whose arguments are bound and validated.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use graphcluster_engine::options::OptionValue;

use crate::function::{Arguments, Job, Parameter, Signature, Table};

#[derive(Debug)]
pub struct Call {
    pub function: &'static str,
    pub signature: Signature,
    pub table_options: Vec<&'static str>,
    pub arguments: Arguments,
    pub job: Arc<dyn Job>,
}

impl Call {
    /// Whether the two calls are guaranteed to return the same rows within one query.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let (left, right) = (&self.arguments, &other.arguments);
        let is_same_table = |tables: (&Option<Table>, &Option<Table>)| match tables {
            (Some(left), Some(right)) => returns_same_rows(&left.plan, &right.plan),
            (left, right) => left.is_none() && right.is_none(),
        };
        std::ptr::eq(self, other)
            || (self.function == other.function
                && left.values == right.values
                && left.options == right.options
                && left.tables.iter().zip(&right.tables).all(is_same_table))
    }
}

/// Plan equality ignores the providers of scans, so by itself it would equate `range(4)` and `range(8)`.
fn returns_same_rows(left: &LogicalPlan, right: &LogicalPlan) -> bool {
    left == right
        && collect_providers(left)
            .zip(collect_providers(right))
            .is_some_and(|(left, right)| left.iter().zip(&right).all(|(left, right)| Arc::ptr_eq(left, right)))
}

/// The providers that `plan` scans, or `None` if it contains a volatile expression.
fn collect_providers(plan: &LogicalPlan) -> Option<Vec<Arc<dyn TableProvider>>> {
    let mut providers = Vec::new();
    let traversal = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            providers.push(source_as_provider(&scan.source)?);
        }
        node.apply_expressions(|expression| {
            Ok(if expression.is_volatile() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    });
    matches!(traversal, Ok(TreeNodeRecursion::Continue)).then_some(providers)
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Arguments { tables, values, options } = &self.arguments;
        let (tables, named_tables) = tables.split_at(tables.len() - self.table_options.len());
        let named_tables = self.table_options.iter().zip(named_tables);
        let named_tables =
            named_tables.filter_map(|(name, table)| Some(format!("{name} => {}", table.as_ref()?.label)));
        let mut tables = tables.iter().map(|table| table.as_ref().map_or("NULL", |table| &table.label).to_owned());
        let mut values = values.iter().map(OptionValue::to_string);
        let positional = self.signature.parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Table(_) => tables.next(),
            Parameter::Value(_) => values.next(),
        });
        let options = options.iter().map(|(name, value)| format!("{name} => {value}"));
        let arguments: Vec<_> = positional.chain(named_tables).chain(options).collect();
        write!(f, "{}({})", self.function, arguments.join(", "))
    }
}
