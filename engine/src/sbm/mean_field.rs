//! The mean-field update rule. It tolerates short cycles better than approximate message passing.

use std::sync::Arc;

use tch::{Device, Tensor};

use super::model::{MessagePassingGraph, SbmParameters, normalize_edge_counts};
use crate::config::postprocessing::SbmConfig;
use crate::linalg::csr::Csr;
use crate::linalg::dense::to_index_tensor;
use crate::linalg::sparse::SparseTensor;

pub struct MeanField {
    pub graph: MessagePassingGraph,
    /// Evenly spaced nodes, and their rows of the adjacency, from which the affinities are estimated.
    sampled_nodes: Tensor,
    sampled_rows: SparseTensor,
}

impl MeanField {
    /// Uses the edges for which `edge_mask` is true.
    pub fn new(
        adjacency: &Csr,
        edge_mask: impl Fn(usize, u32) -> bool + Sync,
        k: usize,
        device: Device,
        config: &SbmConfig,
    ) -> Self {
        let masked = Csr::from_sized_rows(adjacency.row_lengths(), |node| adjacency.masked_row(node, &edge_mask));
        let sample_size = (config.mean_field_edges_per_pair * k * k).max(config.min_mean_field_edges);
        let stride = (masked.entry_count() / sample_size).max(1);
        let sampled_nodes: Vec<u32> = (0..masked.row_count() as u32).step_by(stride).collect();
        Self {
            sampled_rows: SparseTensor::new(masked.select_rows(&sampled_nodes), device),
            sampled_nodes: to_index_tensor(&sampled_nodes, device),
            graph: MessagePassingGraph::new(&Arc::new(masked), device),
        }
    }

    pub fn estimate_affinities(&self, beliefs: &Tensor) -> Tensor {
        let sampled_beliefs = beliefs.index_select(0, &self.sampled_nodes);
        normalize_edge_counts(&sampled_beliefs.tr().matmul(&self.sampled_rows.matmul(beliefs)))
    }

    pub fn estimate_parameters(&self, beliefs: &Tensor) -> SbmParameters {
        self.graph.build_parameters(self.estimate_affinities(beliefs), beliefs)
    }

    /// One iteration: re-estimates the parameters, and returns each node's unnormalized log-posterior.
    pub fn compute_scores(&self, beliefs: &Tensor) -> Tensor {
        self.graph.compute_scores(&self.estimate_parameters(beliefs), beliefs)
    }
}
