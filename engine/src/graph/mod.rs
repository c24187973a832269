//! Undirected weighted graphs and the algorithms on them.

pub mod builder;
pub mod pagerank;
pub mod propagation;
pub mod sampling;
pub mod statistics;
pub mod weights;

use builder::{EdgeBlock, build_adjacency};
use weights::{ScaledAdjacency, log_scale_weights};

use crate::linalg::csr::Csr;

/// The maximum number of nodes.
pub const MAX_NODES: usize = 100_000_000;
/// The maximum number of input edges. Both directions of each, and a self-loop for each node, must fit libtorch's
/// 32-bit sparse indices.
pub const MAX_EDGES: usize = 1_000_000_000;

/// A symmetric adjacency matrix with positive weights and no self-loops.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    adjacency: Csr,
}

impl Graph {
    /// Builds the graph on nodes `0..node_count`. The result does not depend on the order of the edges.
    ///
    /// Unweighted duplicates count once. Weighted duplicates are summed within a direction, and the larger direction
    /// is kept. Self-loops and zero weights are dropped. The caller checks that endpoints are below `node_count`,
    /// that weights are finite and non-negative, and that the size limits hold.
    pub fn from_edges(node_count: usize, edges: &[EdgeBlock]) -> Self {
        Self { adjacency: build_adjacency(node_count, edges) }
    }

    pub fn node_count(&self) -> usize {
        self.adjacency.row_count()
    }

    /// The number of undirected edges.
    pub fn edge_count(&self) -> usize {
        self.adjacency.entry_count() / 2
    }

    pub fn adjacency(&self) -> &Csr {
        &self.adjacency
    }

    /// D^-1/2 (A + I) D^-1/2, where D holds the row sums of A + I.
    pub fn compute_normalized_adjacency(&self) -> Csr {
        self.adjacency.with_diagonal(1.0).normalize_symmetrically()
    }

    /// See [`log_scale_weights`].
    pub(crate) fn into_log_scaled(self, geometric_mean_weight: Option<f64>) -> ScaledAdjacency {
        log_scale_weights(self.adjacency, geometric_mean_weight)
    }
}
