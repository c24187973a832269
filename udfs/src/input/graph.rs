//! Combines an edge table and an optional feature table into a graph.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::physical_plan::ExecutionPlan;
use futures::try_join;
use graphcluster_engine::options::{DefaultValue, OptionKind, OptionSpec, Options};
use graphcluster_engine::{FeatureTable, Graph};
use serde::{Deserialize, Serialize};

use super::edges::reader::EdgeReader;
use super::edges::schema::EdgeTable;
use super::edges::validation::{EdgeCounts, IndexedEdges};
use super::features::layout::FeatureLayout;
use super::features::reader::{Features, read_features};
use super::features::schema::{CATEGORICAL, COLUMN_WEIGHTS, COLUMNS, EXCLUDE, ID, NODE_OPTIONS, NodeTable};
use super::ids::array::IdArray;
use super::ids::index::{NodeIds, NodeIndex};
use super::ids::schema::{IdColumn, resolve_id_type};
use super::partitions::read_partitions;
use crate::context::{CallContext, run_blocking};
use crate::error::input_err;
use crate::function::Table;
use crate::message::{format_count, format_list, format_number};

pub(super) const UNKNOWN_NODES: OptionSpec = OptionSpec {
    name: "unknown_nodes",
    kind: OptionKind::Choice(&["error", "drop", "keep"]),
    default: DefaultValue::Text("error"),
    help: "How to handle an edge whose endpoint is missing from the features: fail, drop the edge, or keep the id as a node.",
};
/// The options for the feature table of a fit.
pub const FEATURE_OPTIONS: &[&OptionSpec] = &[&ID, &COLUMNS, &EXCLUDE, &CATEGORICAL, &COLUMN_WEIGHTS, &UNKNOWN_NODES];

/// The peak memory of [`Graph::from_edges`]: both directions of each edge during the sort, and the CSR arrays.
const BUILD_BYTES_PER_EDGE: usize = 32;
const BUILD_BYTES_PER_NODE: usize = 24;

/// The value of the option `unknown_nodes`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum UnknownNodes {
    Error,
    Drop,
    Keep,
}

/// The validated edge and feature tables of a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GraphSource {
    pub edges: EdgeTable,
    /// `None` if `features` is NULL. The endpoints of the edges then define the nodes.
    pub nodes: Option<NodeTable>,
    pub unknown_nodes: UnknownNodes,
    #[serde(with = "crate::io::ipc::serde_data_type")]
    id_type: DataType,
}

/// A graph and its features, in memory.
pub struct LoadedGraph {
    pub ids: NodeIds,
    pub graph: Graph,
    pub features: FeatureTable,
    pub layout: FeatureLayout,
}

/// The rows of both tables, before the adjacency matrix is built.
struct GraphRows {
    index: Arc<NodeIndex>,
    features: Features,
    edges: IndexedEdges,
}

pub(super) fn require_edges(edges: Option<&Table>) -> Result<&Table> {
    edges.map_or_else(
        || plan_err!("edges must be a table, but is NULL. For a graph without edges, pass an empty table."),
        Ok,
    )
}

impl GraphSource {
    pub fn new(edges: Option<&Table>, features: Option<&Table>, options: &Options) -> Result<Self> {
        let nodes = features.map(|features| NodeTable::new(features, options)).transpose()?;
        Self::with_nodes(require_edges(edges)?, nodes, options)
    }

    /// Keeps all columns of `features`. [`Self::with_layout`] selects from them once the model is read.
    pub fn for_prediction(edges: &Table, features: Option<&Table>, options: &Options) -> Result<Self> {
        let nodes = features.map(|features| NodeTable::for_prediction(features, options)).transpose()?;
        Self::with_nodes(edges, nodes, options)
    }

    /// Returns a source with the same [`Self::tables`] that loads exactly the columns of `layout`.
    pub fn with_layout(&self, layout: &FeatureLayout) -> Result<Self> {
        if self.nodes.is_none() && !layout.columns.is_empty() {
            let names = format_list(layout.columns.iter().map(|column| &column.name));
            return input_err!("the model needs the columns {names}, but features is NULL.");
        }
        Ok(Self { nodes: self.nodes.as_ref().map(|nodes| nodes.with_layout(layout)).transpose()?, ..self.clone() })
    }

    /// Casts the node ids of the result to `id_type`, which must be comparable with them.
    pub(super) fn with_id_type(self, id_type: DataType) -> Self {
        Self { id_type, ..self }
    }

    fn with_nodes(edges: &Table, nodes: Option<NodeTable>, options: &Options) -> Result<Self> {
        let edges = EdgeTable::new(edges, options)?;
        let column_option = NODE_OPTIONS.iter().copied().chain([&COLUMN_WEIGHTS]).find(|spec| options.has_value(spec));
        if let (None, Some(spec)) = (&nodes, column_option) {
            return plan_err!("option '{}' names columns of the features, but features is NULL.", spec.name);
        }
        let unknown_nodes = match options.get_or_default::<String>(&UNKNOWN_NODES).as_str() {
            choice if choice == "keep" || nodes.is_none() => UnknownNodes::Keep,
            "drop" => UnknownNodes::Drop,
            _ => UnknownNodes::Error,
        };
        let endpoint_columns = [0, 1].map(|column| IdColumn::new(&edges.table, column));
        let id_columns: Vec<_> =
            nodes.iter().map(|nodes| IdColumn::new(&nodes.table, 0)).chain(endpoint_columns).collect();
        let id_type = match unknown_nodes {
            UnknownNodes::Keep => resolve_id_type(&id_columns, &[])?,
            UnknownNodes::Error | UnknownNodes::Drop => resolve_id_type(&id_columns[..1], &endpoint_columns)?,
        };
        Ok(Self { edges, nodes, unknown_nodes, id_type })
    }

    /// The type of the node ids in a result.
    pub fn id_type(&self) -> &DataType {
        &self.id_type
    }

    /// The edge table, followed by the feature table if there is one.
    pub fn tables(&self) -> Vec<&Table> {
        [&self.edges.table].into_iter().chain(self.nodes.as_ref().map(|nodes| &nodes.table)).collect()
    }

    /// Reads the tables and builds the graph. `plans` are the physical plans of [`Self::tables`].
    pub async fn load_graph(
        &self,
        plans: &[Arc<dyn ExecutionPlan>],
        context: &Arc<CallContext>,
    ) -> Result<LoadedGraph> {
        self.load_graph_with_nodes(None, plans, context).await
    }

    /// Like [`Self::load_graph`]. With `assigned_nodes`, the node table is not read again and there are no features.
    pub(super) async fn load_graph_with_nodes(
        &self,
        assigned_nodes: Option<&Arc<NodeIndex>>,
        plans: &[Arc<dyn ExecutionPlan>],
        context: &Arc<CallContext>,
    ) -> Result<LoadedGraph> {
        let GraphRows { index, features, edges } =
            context.run_phase("reading", self.read_rows(assigned_nodes, plans, context)).await?;
        self.check_edge_counts(&edges.counts, context)?;
        let (node_count, row_count) = (index.len(), edges.counts.valid_rows);
        let build_bytes = BUILD_BYTES_PER_EDGE * row_count + BUILD_BYTES_PER_NODE * node_count;
        context.reserve_total("building the graph", context.reserved_bytes() + build_bytes)?;
        let ids = index.to_node_ids(self.id_type.clone());
        let (features, layout) = features.into_table(&index);
        // Frees the id lookup before the adjacency matrix is allocated.
        drop(index);
        let blocks = edges.blocks;
        let build_graph = run_blocking(move || Ok(Graph::from_edges(node_count, &blocks)));
        let graph = context.run_phase("building the graph", build_graph).await?;
        self.edges.report_edge_count(graph.edge_count(), row_count, context);
        Ok(LoadedGraph { ids, graph, features, layout })
    }

    async fn read_rows(
        &self,
        assigned_nodes: Option<&Arc<NodeIndex>>,
        plans: &[Arc<dyn ExecutionPlan>],
        context: &Arc<CallContext>,
    ) -> Result<GraphRows> {
        let reader = Arc::new(EdgeReader::new(&self.edges.table.label, &self.id_type, context));
        let read_nodes = async {
            let (index, features) = match (assigned_nodes, &self.nodes) {
                (Some(index), _) => (Arc::clone(index), Features::default()),
                (None, Some(nodes)) => {
                    let (index, features) = read_features(nodes, &plans[1], context).await?;
                    (Arc::new(index), features)
                }
                (None, None) => (Arc::new(NodeIndex::new(&IdArray::from_ids(&[])?, "")?), Features::default()),
            };
            reader.set_node_index(Arc::clone(&index))?;
            Ok((index, features))
        };
        let task_context = Arc::clone(&context.task_context);
        if self.unknown_nodes != UnknownNodes::Keep {
            let read_edges =
                read_partitions(&plans[0], task_context, |stream| Arc::clone(&reader).read_indexed(stream));
            let ((index, features), partitions) = try_join!(read_nodes, read_edges)?;
            let edges = partitions.into_iter().fold(IndexedEdges::default(), IndexedEdges::concat);
            return Ok(GraphRows { index, features, edges });
        }
        // Any edge may add a node and shift the node indices, so all edges are read before any is indexed.
        let read_edges = read_partitions(&plans[0], task_context, |stream| Arc::clone(&reader).read_unindexed(stream));
        let ((index, features), partitions) = try_join!(read_nodes, read_edges)?;
        let (initial_count, batches) = (index.len(), partitions.into_iter().flatten().collect());
        let (index, edges) = run_blocking(move || reader.index_with_added_nodes(&index, batches)).await?;
        match assigned_nodes {
            Some(_) => self.report_kept_nodes(index.len() - initial_count, "in no cluster", context),
            None => self.report_added_nodes(index.len() - initial_count, context),
        }
        Ok(GraphRows { index: Arc::new(index), features, edges })
    }

    /// Reports the `node_count` nodes that occur only in the edge table.
    pub fn report_added_nodes(&self, node_count: usize, context: &CallContext) {
        match self.nodes {
            Some(_) => self.report_kept_nodes(node_count, "with features imputed from their neighbours", context),
            None => context.info(format!("{} from the endpoints of the edges.", format_count(node_count, "node"))),
        }
    }

    fn report_kept_nodes(&self, node_count: usize, treatment: &str, context: &CallContext) {
        if node_count > 0 {
            let nodes = format_count(node_count, "node");
            context.info(format!("Kept {nodes} missing from {}, {treatment}.", self.get_node_table_label()));
        }
    }

    /// Fails on unknown endpoints if `unknown_nodes` is `'error'`. Otherwise reports the rows that yield no edge.
    pub fn check_edge_counts(&self, counts: &EdgeCounts, context: &CallContext) -> Result<()> {
        let (edge_label, node_label) = (&self.edges.table.label, self.get_node_table_label());
        let examples = format_list(counts.unknown_examples.iter());
        if counts.unknown_endpoints > 0 && self.unknown_nodes == UnknownNodes::Error {
            return input_err!(
                "{} of {} in {edge_label} reference node ids missing from {node_label}, such as {examples}. \
                 Set unknown_nodes => 'drop' to remove those edges, or 'keep' to add the nodes.",
                format_number(counts.unknown_endpoints),
                format_count(counts.valid_rows + counts.unknown_endpoints + counts.null_endpoints, "edge")
            );
        }
        let skipped: Vec<_> = [
            (counts.null_endpoints, "with a NULL endpoint"),
            (counts.unknown_endpoints, &format!("with an id missing from {node_label} (such as {examples})")),
            (counts.self_loops, "with a self-loop"),
            (counts.zero_weights, "of weight 0"),
        ]
        .into_iter()
        .filter(|&(row_count, _)| row_count > 0)
        .map(|(row_count, reason)| format!("{} {reason}", format_count(row_count, "row")))
        .collect();
        if !skipped.is_empty() {
            context.info(format!("Skipped in {edge_label}: {}.", format_list(skipped)));
        }
        Ok(())
    }

    fn get_node_table_label(&self) -> &str {
        self.nodes.as_ref().map_or("", |nodes| &nodes.table.label)
    }
}
