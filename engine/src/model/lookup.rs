//! The predictor of a fit that used only edges. Known nodes keep their cluster, and label propagation assigns new ones.

use tch::{Device, Kind, Tensor};

use crate::error::Result;
use crate::graph::propagation::{GraphFilter, TransitionMatrix};
use crate::linalg::csr::Csr;
use crate::linalg::dense::{MatrixExt, to_index_tensor};
use crate::progress::Monitor;

/// The filter of label propagation. Saved models depend on this value.
pub const LOOKUP_FILTER: GraphFilter = GraphFilter::PageRank(0.5);

/// The key under which a model stores a node. It is stable across releases.
pub fn hash_node_id(id: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(id)
}

pub struct LookupPredictor {
    /// The node keys as signed integers, in ascending order.
    pub keys: Tensor,
    pub labels: Tensor,
}

impl LookupPredictor {
    pub fn new(keys: &[u64], labels: &[u32]) -> Self {
        let (keys, order) = to_key_tensor(keys).sort(0, false);
        Self { keys, labels: to_index_tensor(labels, Device::Cpu).index_select(0, &order) }
    }

    pub fn predict_probabilities(&self, adjacency: &Csr, keys: &[u64], k: usize, monitor: Monitor) -> Result<Tensor> {
        let membership = self.look_up_members(keys, k);
        let transitions = TransitionMatrix::from_adjacency(adjacency, membership.device());
        Ok(self.compute_beliefs(&membership, &transitions.smooth_features(&membership, LOOKUP_FILTER, monitor)?))
    }

    /// A one-hot row for each known node, and a zero row for each new one.
    pub fn look_up_members(&self, keys: &[u64], k: usize) -> Tensor {
        let device = self.keys.device();
        let keys = to_key_tensor(keys).to(device);
        let indices = keys.bucketize(&self.keys, false, false).clamp_max(self.keys.row_count() as i64 - 1);
        let is_known = self.keys.index_select(0, &indices).eq_tensor(&keys).unsqueeze(1);
        Tensor::eye(k as i64, (Kind::Float, device)).index_select(0, &self.labels.index_select(0, &indices)) * is_known
    }

    /// Averages each node's stored `membership`, if it has one, with the normalized `smoothed` membership.
    pub fn compute_beliefs(&self, membership: &Tensor, smoothed: &Tensor) -> Tensor {
        let counts = self.labels.bincount(None::<Tensor>, membership.column_count() as i64);
        // A node with no known node in its neighborhood gets the priors.
        let scores = smoothed + counts.to_kind(Kind::Float) / self.labels.row_count() as f64 * 1e-9;
        let sum = &scores / scores.row_sums() + membership;
        &sum / sum.row_sums()
    }
}

fn to_key_tensor(keys: &[u64]) -> Tensor {
    Tensor::from_slice::<i64>(bytemuck::cast_slice(keys))
}
