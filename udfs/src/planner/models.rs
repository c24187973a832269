//! Finds the model files that a query reads or writes.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use graphcluster_engine::options::OptionValue;

use super::exec::CallProvider;
use crate::function::Parameter;

/// The path or URL of a model, as the query wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelReference {
    /// The `model` argument of a prediction.
    Read(String),
    /// The `save_model` option of a fit.
    Saved(String),
}

/// Lists the models of the calls in `plan`. Those in a call's table arguments precede the call's own.
pub fn find_model_references(plan: &LogicalPlan) -> Result<Vec<ModelReference>> {
    let mut references = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(CallProvider { call, .. }) = provider.downcast_ref()
        {
            for table in call.arguments.tables.iter().flatten() {
                references.extend(find_model_references(&table.plan)?);
            }
            if let ([Parameter::Value("model"), ..], [OptionValue::Text(path), ..]) =
                (call.signature.parameters, &call.arguments.values[..])
            {
                references.push(ModelReference::Read(path.clone()));
            }
            if let Some((_, OptionValue::Text(path))) =
                call.arguments.options.iter().find(|&(name, _)| name == "save_model")
            {
                references.push(ModelReference::Saved(path.clone()));
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(references)
}
