//! The parameters of a block model, and the messages that they define.

use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::sparse::SparseTensor;

pub struct SbmParameters {
    /// The edge probability between each two clusters relative to chance, with shape `[k, k]`.
    pub affinity_matrix: Tensor,
    /// The log-likelihood that absent edges subtract from each cluster for each unit of degree, with shape `[1, k]`.
    pub non_edge_penalty: Tensor,
    /// Shape `[1, k]`.
    pub log_priors: Tensor,
}

impl SbmParameters {
    /// `volumes` are the clusters' sums of degrees, and `priors` their fractions of the nodes.
    pub fn new(affinity_matrix: Tensor, volumes: &Tensor, priors: &Tensor) -> Self {
        let non_edge_penalty = volumes.matmul(&affinity_matrix) / volumes.sum(None).clamp_min(1.0);
        Self { affinity_matrix, non_edge_penalty, log_priors: (priors + 1e-9).log() }
    }

    /// The message that each node sends to all its neighbors.
    pub fn compute_messages(&self, beliefs: &Tensor) -> Tensor {
        beliefs.matmul(&self.affinity_matrix).log_()
    }

    /// Each node's unnormalized log-posterior, from the weighted sum of its incoming messages.
    pub fn compute_scores(&self, mut aggregated_messages: Tensor, degrees: &Tensor) -> Tensor {
        let _ = aggregated_messages.addmm_(degrees, &-&self.non_edge_penalty);
        aggregated_messages += &self.log_priors;
        aggregated_messages
    }
}

/// Divides the edge `counts` between each two clusters by their expectation under the configuration model, with
/// add-one smoothing.
pub fn normalize_edge_counts(counts: &Tensor) -> Tensor {
    let counts = (counts.tr() + counts) / 2.0;
    let volumes = counts.row_sums();
    let total_volume = volumes.sum(None).clamp_min(1.0);
    (counts + 1.0) / (volumes.matmul(&volumes.tr()) / &total_volume + 1.0)
}

/// The edges along which messages are passed.
pub struct MessagePassingGraph {
    pub adjacency: SparseTensor,
    /// The weighted degrees, with shape `[node_count, 1]`.
    pub degrees: Tensor,
}

impl MessagePassingGraph {
    pub fn new(adjacency: &Arc<Csr>, device: Device) -> Self {
        let degrees = Tensor::from_slice(&adjacency.row_sums()).to_kind(Kind::Float).to(device).unsqueeze(1);
        Self { adjacency: SparseTensor::new(Arc::clone(adjacency), device), degrees }
    }

    /// Completes `affinity_matrix` with the volumes and priors of all nodes. A hub would multiply the sampling error
    /// of a sample's volumes by its degree.
    pub fn build_parameters(&self, affinity_matrix: Tensor, beliefs: &Tensor) -> SbmParameters {
        SbmParameters::new(affinity_matrix, &self.degrees.tr().matmul(beliefs), &beliefs.column_means())
    }

    /// Each node's unnormalized log-posterior, given its neighbors' `beliefs`.
    pub fn compute_scores(&self, parameters: &SbmParameters, beliefs: &Tensor) -> Tensor {
        parameters.compute_scores(self.adjacency.matmul(&parameters.compute_messages(beliefs)), &self.degrees)
    }
}
