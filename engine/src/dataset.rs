//! The graph and the features that the methods cluster.

use std::sync::Arc;

use tch::{Device, Tensor};

use crate::graph::propagation::TransitionMatrix;
use crate::graph::statistics::GraphStatistics;
use crate::linalg::csr::Csr;
use crate::preprocessing::feature_kind::FeatureKind;

pub struct Dataset {
    /// With log-scaled weights.
    pub adjacency: Arc<Csr>,
    pub statistics: GraphStatistics,
    /// The unsmoothed features, with shape `[node_count, feature_count]`.
    pub features: Tensor,
    pub feature_kind: FeatureKind,
    /// Low-weight edges between nodes with similar features. Only smoothing uses them.
    pub knn_edges: Csr,
}

impl Dataset {
    pub fn node_count(&self) -> usize {
        self.adjacency.row_count()
    }

    pub fn device(&self) -> Device {
        self.features.device()
    }

    /// The transition matrix of the kNN edges and the graph edges for which `edge_mask` is true.
    pub fn build_transition_matrix(&self, edge_mask: impl Fn(usize, u32) -> bool + Sync) -> TransitionMatrix {
        TransitionMatrix::new(&self.adjacency, edge_mask, &self.knn_edges, self.device())
    }

    pub fn build_full_transition_matrix(&self) -> TransitionMatrix {
        self.build_transition_matrix(|_, _| true)
    }

    /// The features before the first hop.
    pub fn compute_propagation_input(&self) -> Tensor {
        self.feature_kind.scale_by_degree(&self.features, || self.adjacency.row_sums())
    }
}
