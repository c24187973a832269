//! The stages that draw the training sample from a staged graph.

use datafusion::common::Result;
use graphcluster_engine::out_of_core::SampleSize;

use super::graph::StagedGraph;
use super::keys::{KeyType, index_distinct_ids};
use super::operators::{Plan, build_batch};
use super::runner::StageRunner;
use super::sample::StagedSample;
use super::stage::table_step::{HashSampler, TableStep};
use super::staging::table::StagedTable;
use super::staging::table::TableLayout::Arbitrary;

/// Samples about `sample_size` nodes, and the edges between them. Half of the nodes are drawn uniformly, so that
/// low-degree nodes are represented. The others are the endpoints of uniformly drawn edges, so that the sample has
/// edges at any graph size.
pub async fn draw_sample(
    graph: &StagedGraph,
    key_type: KeyType,
    sample_size: usize,
    seed: u64,
    runner: &StageRunner,
) -> Result<StagedSample> {
    let node_count = graph.nodes.row_count;
    let endpoint_count = if sample_size < node_count { (sample_size / 2).min(2 * graph.edge_count) } else { 0 };
    let node_step = TableStep::SampleNodes(HashSampler::new(sample_size - endpoint_count, node_count, seed));
    let edge_step = TableStep::SampleEdges(HashSampler::new(endpoint_count / 2, graph.edge_count, seed));
    let mut batches = Vec::new();
    for (step, table) in [(node_step, &graph.nodes), (edge_step, &graph.adjacency)] {
        let drawn = runner.run_stage(step, table.scan()?, Arbitrary).await?;
        batches.extend(drawn.collect_batches(&runner.task_context).await?);
    }
    let index = index_distinct_ids(&batches, 2)?;
    let keys = index.to_node_ids(key_type.data_type()).take_ids(0..index.len() as u32)?;
    let nodes = runner.stage_batch(&build_batch(vec![keys])?).await?;

    let step = TableStep::FilterByIds { ids: nodes.clone(), column_count: 2 };
    let induced_adjacency = runner.run_stage(step, graph.adjacency.scan()?, Arbitrary).await?;
    let sampler = HashSampler::new(SampleSize::MAX_EDGES_PER_NODE * sample_size, induced_adjacency.row_count / 2, seed);
    let edges = runner.run_stage(TableStep::SampleEdges(sampler), induced_adjacency.scan()?, Arbitrary).await?;
    Ok(StagedSample { nodes, edges, key_type })
}

/// Stages the rows of `plan` whose first column is the id of a sampled node.
pub async fn stage_sampled_rows(sample: &StagedSample, plan: Plan, runner: &StageRunner) -> Result<StagedTable> {
    runner.run_stage(TableStep::FilterByIds { ids: sample.nodes.clone(), column_count: 1 }, plan, Arbitrary).await
}
