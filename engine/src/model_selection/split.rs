//! The split of the edges into training and validation edges.

use crate::config::model_selection::ValidationConfig;
use crate::linalg::csr::Csr;
use crate::linalg::random::Rng;

/// A random split that is defined by a hash of each edge's endpoints, and therefore needs no memory.
#[derive(Clone, Copy)]
pub struct EdgeSplit {
    salt: u64,
    /// An edge whose hash is below this value is a validation edge.
    hash_threshold: u64,
}

impl EdgeSplit {
    pub fn new(adjacency: &Csr, config: &ValidationConfig, rng: &mut Rng) -> Self {
        let edge_count = adjacency.entry_count() / 2;
        let fraction = match edge_count < config.min_split_edges {
            true => 0.0,
            false => config.validation_fraction.min(config.max_validation_edges as f64 / edge_count as f64),
        };
        Self { salt: rng.draw_index(usize::MAX) as u64, hash_threshold: (fraction * u64::MAX as f64) as u64 }
    }

    /// False for a graph that is too small to split.
    pub fn has_validation_edges(self) -> bool {
        self.hash_threshold > 0
    }

    /// Symmetric in `node` and `neighbor`.
    pub fn is_validation_edge(self, node: usize, neighbor: u32) -> bool {
        let key = u64::from(neighbor.min(node as u32)) << 32 | u64::from(neighbor.max(node as u32));
        let hash = (key ^ self.salt).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) < self.hash_threshold
    }

    /// An edge mask that is true for the training edges.
    pub fn training_mask(self) -> impl Fn(usize, u32) -> bool + Sync {
        move |node, neighbor| !self.is_validation_edge(node, neighbor)
    }
}
