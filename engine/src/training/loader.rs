//! The input of the networks: smoothed features, and subgraphs of bounded size. Both use all edges, including the
//! validation edges.

use tch::Tensor;

use super::options::BATCH_SIZE;
use crate::config::methods::TrainingConfig;
use crate::error::Result;
use crate::graph::propagation::GraphFilter;
use crate::graph::sampling::{build_induced_subgraph, sample_random_walk_nodes};
use crate::linalg::csr::Csr;
use crate::linalg::dense::{MatrixExt, map_row_blocks, to_index_tensor};
use crate::linalg::distance::Metric;
use crate::linalg::pca::fit_denoising_projection;
use crate::linalg::random::Rng;
use crate::model_selection::context::FitContext;
use crate::options::Options;
use crate::progress::Monitor;

const BLOCK_ROWS: usize = 1 << 14;

pub struct TrainingData<'a> {
    /// The smoothed features of all nodes: centered, rotated to their principal components, with mean squared norm 1.
    pub features: Tensor,
    pub filter: GraphFilter,
    pub metric: Metric,
    pub batches: Vec<Batch>,
    pub config: &'a TrainingConfig,
    adjacency: &'a Csr,
}

/// An induced subgraph. Its nodes are shuffled, so any range of rows is a uniform sample.
pub struct Batch {
    pub nodes: Vec<u32>,
    pub features: Tensor,
    /// Scaled by [`compute_edge_weight_scale`].
    pub adjacency: Csr,
}

/// A range of a batch's rows.
#[derive(Clone, Copy)]
pub struct RowWindow {
    pub start: usize,
    pub length: usize,
}

impl<'a> TrainingData<'a> {
    pub fn new(
        context: &'a FitContext,
        filter: GraphFilter,
        k: usize,
        options: &Options,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Self> {
        let (adjacency, config) = (&*context.dataset.adjacency, &context.config.training);
        let features = compute_input_features(context, filter, k, rng, monitor)?;
        let node_count = adjacency.row_count();
        let batch_size = options.get_or_default::<usize>(&BATCH_SIZE).max(config.min_batch_nodes_per_cluster * k);
        let draw_batch = |_| {
            let nodes = match node_count <= batch_size {
                true => (0..node_count as u32).collect(),
                false => sample_random_walk_nodes(adjacency, batch_size, config.walk_length, rng),
            };
            let nodes = rng.shuffle(nodes);
            let subgraph = build_induced_subgraph(adjacency, &nodes);
            let scale = compute_edge_weight_scale(&subgraph, filter, config);
            Batch { features: features.select_rows(&nodes), adjacency: subgraph.scale_values(scale), nodes }
        };
        let batches = (0..node_count.div_ceil(batch_size).min(config.max_batches)).map(draw_batch).collect();
        Ok(Self { features, filter, metric: context.selection.metric, batches, config, adjacency })
    }

    /// The full graph with self-loops, which have the same relative weight as in a batch.
    pub fn build_adjacency_with_self_loops(&self) -> Csr {
        self.adjacency.with_diagonal(compute_edge_weight_scale(self.adjacency, self.filter, self.config).recip())
    }

    pub fn is_full_batch(&self) -> bool {
        self.batches.len() == 1
    }
}

impl Batch {
    /// Reorders `rows` from batch order to node order. The batch must be the full graph.
    pub fn restore_node_order(&self, rows: &Tensor) -> Tensor {
        rows.index_select(0, &to_index_tensor(&self.nodes, rows.device()).argsort(0, false))
    }

    /// A random range of at most `max_length` rows.
    pub fn draw_window(&self, max_length: usize, rng: &mut Rng) -> RowWindow {
        let length = max_length.min(self.nodes.len());
        RowWindow { start: rng.draw_index(self.nodes.len() - length + 1), length }
    }
}

impl RowWindow {
    pub fn select_rows(self, tensor: &Tensor) -> Tensor {
        tensor.narrow(0, self.start as i64, self.length as i64)
    }
}

fn compute_input_features(
    context: &FitContext,
    filter: GraphFilter,
    k: usize,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Tensor> {
    let (dataset, metric, config) = (&context.dataset, context.selection.metric, &context.config.training);
    let smoothed = dataset.build_full_transition_matrix().smooth_features(
        &dataset.compute_propagation_input(),
        filter,
        monitor,
    )?;
    let sample =
        metric.normalize_rows(&smoothed.select_rows(&rng.sample_indices(smoothed.row_count(), config.sample_size)));
    let mean = sample.column_means();
    let centered = sample - &mean;
    // Unsmoothed features have cluster signal in their minor components too, so those are not shrunk.
    let min_scale = if filter.is_identity() { 1.0 } else { config.min_denoising_scale };
    let components = fit_denoising_projection(&centered, k, min_scale);
    let components = &components / centered.matmul(&components).mean_squared_norm().sqrt().clamp_min(1e-9);
    Ok(map_row_blocks(&smoothed, BLOCK_ROWS, |block| (metric.normalize_rows(block) - &mean).matmul(&components)))
}

/// The factor on edge weights, at most 1, that limits the edges' fraction of an average node's weight beside a
/// self-loop of weight 1. That fraction is proportional to the damping factor of `filter`.
fn compute_edge_weight_scale(adjacency: &Csr, filter: GraphFilter, config: &TrainingConfig) -> f32 {
    let edge_fraction = (filter.effective_damping_factor() * config.max_edge_fraction).max(config.min_edge_fraction);
    let mean_degree = adjacency.row_sums().iter().sum::<f64>() / adjacency.row_count() as f64;
    (edge_fraction / (1.0 - edge_fraction) / mean_degree.max(f64::MIN_POSITIVE)).min(1.0) as f32
}
