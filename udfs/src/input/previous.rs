//! The option `previous`: earlier assignments, for stable cluster ids and a warm start.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::physical_plan::ExecutionPlan;
use graphcluster_engine::PreviousClusters;
use graphcluster_engine::options::{DefaultValue, OptionKind, OptionSpec, Options};
use serde::{Deserialize, Serialize};

use super::assignments::AssignmentTable;
use super::graph::GraphSource;
use super::ids::array::Id;
use super::ids::index::NodeIds;
use crate::context::{CallContext, run_blocking};
use crate::error::input_err;
use crate::function::Table;

pub const PREVIOUS: OptionSpec = OptionSpec {
    name: "previous",
    kind: OptionKind::Table,
    default: DefaultValue::Derived("none"),
    help: "Earlier assignments. Each cluster keeps the id of the earlier cluster that it overlaps most, and the fit \
           warm-starts from them if they still fit the graph.",
};

/// The validated table of the option `previous`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PreviousTable {
    assignments: AssignmentTable,
    /// The label of the table that defines the current nodes, for messages.
    node_table_label: String,
}

impl PreviousTable {
    pub fn new(table: &Table, source: &GraphSource, options: &Options) -> Result<Self> {
        let assignments = AssignmentTable::new(Some(table), PREVIOUS.name, options)?;
        source.tables().into_iter().try_for_each(|other| assignments.check_id_compatibility(other))?;
        if !assignments.cluster_type().is_integer() {
            return plan_err!(
                "column cluster_id of {} must hold integers, since the result reuses these ids. In a subquery, use \
                 CAST(cluster_id AS INT).",
                table.label
            );
        }
        let node_table = source.nodes.as_ref().map_or(&source.edges.table, |nodes| &nodes.table);
        Ok(Self { assignments, node_table_label: node_table.label.clone() })
    }

    pub fn table(&self) -> &Table {
        &self.assignments.table
    }

    pub fn report_empty(&self, context: &CallContext) {
        context.info(format!("{} is empty, so clusters get new ids.", self.table().label));
    }

    /// Converts a value of `cluster_id` to the INT that a fit returns.
    pub fn convert_cluster_id(&self, cluster_id: Id) -> Result<i32> {
        match cluster_id {
            Id::Integer(value) if let Ok(value) = i32::try_from(value) => Ok(value),
            _ => {
                input_err!("{} has the cluster_id {cluster_id}, but a cluster_id must fit an INT.", self.table().label)
            }
        }
    }

    /// Reads the previous cluster id of each of `nodes`. Returns `None` if the table assigns no node to a cluster.
    pub async fn read_labels(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        nodes: &NodeIds,
        context: &Arc<CallContext>,
    ) -> Result<Option<PreviousClusters>> {
        let assignments =
            context.run_phase("reading previous", self.assignments.read_assignments(plan, context)).await?;
        let convert_id = |cluster| self.convert_cluster_id(assignments.cluster_ids.sorted_ids().get(cluster));
        let cluster_ids = (0..assignments.cluster_count()).map(convert_id).collect::<Result<Vec<_>>>()?;
        let Some(&max_cluster_id) = cluster_ids.last() else {
            self.report_empty(context);
            return Ok(None);
        };
        let (nodes, node_table_label, context) = (nodes.clone(), self.node_table_label.clone(), Arc::clone(context));
        run_blocking(move || {
            let cluster_indices = assignments.match_nodes(nodes.sorted_ids(), &node_table_label, &context)?;
            let labels =
                cluster_indices.into_iter().map(|cluster| cluster_ids.get(cluster as usize).copied()).collect();
            Ok(Some(PreviousClusters { cluster_ids: labels, max_cluster_id }))
        })
        .await
    }
}
