//! The input of the functions that take `(edges, clusters)`. The assignment table defines the nodes.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use graphcluster_engine::metrics::{ClusterGraph, Membership};
use graphcluster_engine::options::OptionSpec;

use super::assignments::{ASSIGNMENT_ID, AssignmentTable, Assignments};
use super::edges::schema::EDGE_OPTIONS;
use super::graph::{GraphSource, LoadedGraph, UNKNOWN_NODES};
use crate::context::{CallContext, run_blocking};
use crate::function::{Arguments, Table};

/// The validated edge and assignment tables of a call.
#[derive(Debug)]
pub struct ClusteredGraphSource {
    graph: GraphSource,
    pub clusters: AssignmentTable,
}

/// The clusters, and the edge totals within and between them.
pub struct ClusteredGraph {
    pub assignments: Assignments,
    pub membership: Membership,
    pub links: ClusterGraph,
}

impl ClusteredGraphSource {
    pub fn list_options() -> Vec<&'static OptionSpec> {
        [EDGE_OPTIONS, &[&ASSIGNMENT_ID, &UNKNOWN_NODES]].concat()
    }

    pub fn new(Arguments { tables, options, .. }: &Arguments) -> Result<Self> {
        AssignmentTable::check_id_option(&tables[1..], options)?;
        let clusters = AssignmentTable::new(tables[1].as_ref(), "clusters", options)?;
        let node_ids = clusters.table.project([0])?;
        Ok(Self { graph: GraphSource::new(tables[0].as_ref(), Some(&node_ids), options)?, clusters })
    }

    pub fn tables(&self) -> Vec<&Table> {
        vec![&self.graph.edges.table, &self.clusters.table]
    }

    /// `plans` are the physical plans of [`Self::tables`].
    pub async fn load_graph(
        &self,
        plans: &[Arc<dyn ExecutionPlan>],
        context: &Arc<CallContext>,
    ) -> Result<ClusteredGraph> {
        let assignments =
            context.run_phase("reading clusters", self.clusters.read_assignments(&plans[1], context)).await?;
        let assignment_bytes = context.reserved_bytes();
        let LoadedGraph { ids, graph, .. } =
            self.graph.load_graph_with_nodes(Some(&assignments.node_index), plans, context).await?;
        let cluster_count = assignments.cluster_count();
        let input_bytes = assignment_bytes + ids.size_in_bytes() + graph.adjacency().byte_size();
        let working_bytes = Membership::estimate_memory(graph.node_count(), cluster_count)
            + ClusterGraph::estimate_memory(&graph, cluster_count);
        context.reserve_total("counting edges", input_bytes + working_bytes)?;
        let count_edges = run_blocking(move || {
            let membership = Membership::new(assignments.find_clusters(ids.sorted_ids()), cluster_count);
            Ok(ClusteredGraph { links: ClusterGraph::new(&graph, &membership), assignments, membership })
        });
        context.run_phase("counting edges", count_edges).await
    }
}
