//! Builds a graph as staged tables that are partitioned and sorted by node, with the validation of the in-memory path.

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::union::UnionExec;

use super::keys::KeyType;
use super::operators::{
    AggregateCall, Plan, aggregate_groups, build_schema, cast_to_float64, get_column, join_by_key, project_expressions,
    select_columns, shuffle_and_sort, shuffle_by_key, sort_partitions,
};
use super::runner::StageRunner;
use super::stage::statistics::StageStatistics;
use super::stage::table_step::TableStep;
use super::staging::table::StagedTable;
use super::staging::table::TableLayout::{Arbitrary, Sorted};
use crate::function::Table;
use crate::input::edges::reader::warn_null_placeholder;
use crate::input::edges::validation::EdgeCounts;
use crate::input::graph::{GraphSource, UnknownNodes};

pub struct StagedGraph {
    /// The key of each node.
    pub nodes: StagedTable,
    /// Source key, target key and weight: one entry for each direction of each distinct edge. Weight 0 is no edge.
    pub adjacency: StagedTable,
    pub edge_count: usize,
    /// `None` if every weight is 1.
    pub geometric_mean_weight: Option<f64>,
    /// Whether `unknown_nodes => 'keep'` added nodes that have no feature row.
    pub has_added_nodes: bool,
}

impl StagedGraph {
    /// `feature_keys` are the keys of the feature table, if the source has one. `vector_dimension` estimates the
    /// dimension of the vectors that propagation will send, which determines the number of partitions.
    pub async fn build(
        source: &GraphSource,
        edge_plan: Plan,
        feature_keys: Option<&StagedTable>,
        vector_dimension: usize,
        runner: &StageRunner,
    ) -> Result<Self> {
        let (context, table_label) = (&*runner.call_context, &source.edges.table.label);
        let key_type = KeyType::from_id_type(source.id_type());
        let validate_edges = async |plan: Plan| {
            let step = TableStep::ValidateEdges { key_type, table_label: table_label.clone() };
            let (edges, statistics) = runner.run_stage_with_statistics(step, plan, Arbitrary).await?;
            Result::<_>::Ok((edges, statistics.edge_counts))
        };
        let (mut edges, mut counts) = validate_edges(edge_plan).await?;
        let feature_row_count = feature_keys.map_or(0, |keys| keys.row_count);
        let partition_count = runner.select_partition_count(feature_row_count, 2 * edges.row_count, vector_dimension);
        let mut nodes = match source.nodes.as_ref().zip(feature_keys) {
            Some((node_table, keys)) => sort_unique_keys(&node_table.table, keys, partition_count, runner).await?,
            None => StagedTable::new_empty(build_schema([key_type.data_type()]), Sorted, partition_count),
        };
        let build_adjacency = async |edges: &StagedTable| {
            let totals = sum_direction_weights(edges, source.edges.is_weighted(), partition_count)?;
            runner.run_stage_with_statistics(TableStep::MergeDirections, totals, Sorted).await
        };
        let (mut adjacency, mut weight_statistics) = build_adjacency(&edges).await?;

        let keeps_unknown = source.unknown_nodes == UnknownNodes::Keep;
        let unknown = join_by_key(select_columns(adjacency.scan()?, [0])?, nodes.scan()?, JoinType::LeftAnti)?;
        let step = TableStep::CollectExamples { null_placeholders_only: keeps_unknown };
        let (unknown_nodes, StageStatistics { id_examples, .. }) =
            runner.run_stage_with_statistics(step, aggregate_groups(unknown, 1, Vec::new())?, Sorted).await?;
        let has_added_nodes = keeps_unknown && unknown_nodes.row_count > 0;
        if keeps_unknown {
            if let Some(id) = id_examples.first() {
                warn_null_placeholder(id, table_label, context);
            }
            source.report_added_nodes(unknown_nodes.row_count, context);
            if has_added_nodes {
                let all_nodes = sort_partitions(nodes.concat(unknown_nodes).scan()?, 1)?;
                nodes = runner.run_stage(TableStep::Copy, all_nodes, Sorted).await?;
            }
        } else if unknown_nodes.row_count > 0 {
            let (known_edges, known_counts) = validate_edges(filter_known_edges(&edges, &nodes)?).await?;
            counts = EdgeCounts {
                null_endpoints: counts.null_endpoints,
                unknown_endpoints: edges.row_count - known_edges.row_count,
                unknown_examples: id_examples,
                ..known_counts
            };
            edges = known_edges;
        }
        source.check_edge_counts(&counts, context)?;
        if counts.unknown_endpoints > 0 {
            runner.delete_table(adjacency).await;
            (adjacency, weight_statistics) = build_adjacency(&edges).await?;
        }

        let StageStatistics { entry_count, has_non_unit_weight, log_weight_sum, .. } = weight_statistics;
        let edge_count = entry_count / 2;
        source.edges.report_edge_count(edge_count, edges.row_count, context);
        runner.delete_table(edges).await;
        let geometric_mean_weight = has_non_unit_weight.then(|| (log_weight_sum / entry_count as f64).exp());
        Ok(Self { nodes, adjacency, edge_count, geometric_mean_weight, has_added_nodes })
    }

    pub fn partition_count(&self) -> usize {
        self.nodes.partitions.len()
    }
}

/// Stages the keys of the ids in the first column of `plan`, which reads `table`.
pub async fn stage_keys(table: &Table, plan: Plan, key_type: KeyType, runner: &StageRunner) -> Result<StagedTable> {
    let (column_name, table_label) = (table.column_name(0).to_owned(), table.label.clone());
    let step = TableStep::EncodeKeys { key_type, column_name, table_label };
    runner.run_stage(step, select_columns(plan, [0])?, Arbitrary).await
}

/// Partitions and sorts the `keys` of `table`, and rejects duplicates.
pub async fn sort_unique_keys(
    table: &Table,
    keys: &StagedTable,
    partition_count: usize,
    runner: &StageRunner,
) -> Result<StagedTable> {
    let step = TableStep::CheckUnique { table_label: format!("{} (column '{}')", table.label, table.column_name(0)) };
    runner.run_stage(step, shuffle_and_sort(select_columns(keys.scan()?, [0])?, partition_count)?, Sorted).await
}

/// Keeps the `edges` whose endpoints are both among `nodes`.
fn filter_known_edges(edges: &StagedTable, nodes: &StagedTable) -> Result<Plan> {
    let filter_source_and_swap = |edges: Plan| {
        let sorted = shuffle_and_sort(edges, nodes.partitions.len())?;
        select_columns(join_by_key(sorted, nodes.scan()?, JoinType::LeftSemi)?, [1, 0, 2])
    };
    filter_source_and_swap(filter_source_and_swap(edges.scan()?)?)
}

/// Outputs each pair of endpoints in both orders, with its total outgoing and incoming weight. Duplicate edges of an
/// unweighted graph count once.
fn sum_direction_weights(edges: &StagedTable, is_weighted: bool, partition_count: usize) -> Result<Plan> {
    let [source, target, weight] = [0, 1, 2].map(|index| get_column(edges.schema(), index));
    let outgoing = [Arc::clone(&source), Arc::clone(&target), Arc::clone(&weight), lit(0f32)];
    let incoming = [target, source, lit(0f32), weight];
    let directions = vec![project_expressions(edges.scan()?, outgoing)?, project_expressions(edges.scan()?, incoming)?];
    let entries = sort_partitions(shuffle_by_key(UnionExec::try_new(directions)?, partition_count)?, 2)?;
    let totals = [2, 3].map(|index| AggregateCall {
        function: if is_weighted { sum_udaf() } else { max_udaf() },
        arguments: vec![cast_to_float64(&entries.schema(), index)],
    });
    aggregate_groups(entries, 2, totals.into())
}
