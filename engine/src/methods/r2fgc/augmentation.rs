//! R²FGC's three augmentations: feature noise, edge pruning and graph diffusion.

use tch::Tensor;

use super::options::{ANCHOR_SKEW, GLOBAL_ANCHORS, LOCAL_ANCHORS, PRUNE_SHARE, TELEPORT};
use super::relations::{AnchorConfig, Anchors};
use crate::config::methods::R2fgcConfig;
use crate::graph::pagerank::compute_diffusion_matrix;
use crate::linalg::csr::Csr;
use crate::linalg::dense::{DenseMatrix, MatrixExt};
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseWithTranspose;
use crate::options::Options;

/// Multiplicative Gaussian noise with mean 1. It is drawn once and stays on the device; each use reads it from a
/// random offset.
pub struct FeatureNoise(Tensor);

impl FeatureNoise {
    const OFFSET_COUNT: usize = 1 << 14;

    pub fn new(features: &Tensor, std: f64, rng: &mut Rng) -> Self {
        Self(rng.draw_normal(features.numel() + Self::OFFSET_COUNT, 1, features.device()) * std + 1.0)
    }

    pub fn perturb_features(&self, features: &Tensor, rng: &mut Rng) -> Tensor {
        let offset = rng.draw_index(Self::OFFSET_COUNT);
        features * self.0.narrow(0, offset as i64, features.numel() as i64).view_as(features)
    }
}

/// The transition matrices of a batch's two views, and its anchors.
pub struct AugmentedGraphs {
    /// The pruned graph and the diffusion.
    pub views: [SparseWithTranspose; 2],
    pub anchors: Anchors,
}

impl AugmentedGraphs {
    pub fn new(adjacency: &Csr, embedding: &Tensor, options: &Options, config: &R2fgcConfig) -> Self {
        let anchor_config = AnchorConfig {
            global_count: options.get_or_default(&GLOBAL_ANCHORS),
            local_count: options.get_or_default(&LOCAL_ANCHORS),
            degree_skew: options.get_or_default(&ANCHOR_SKEW),
        };
        let (teleport, device) = (options.get_or_default(&TELEPORT), embedding.device());
        let max_entries = config.diffusion_entries.max(anchor_config.local_count);
        let diffusion = compute_diffusion_matrix(adjacency, teleport, max_entries, config.diffusion_tolerance);
        let pruned = prune_edges(adjacency, embedding, options.get_or_default(&PRUNE_SHARE), config.sampled_keys);
        Self {
            anchors: Anchors::new(adjacency, &diffusion, anchor_config, device),
            views: [pruned.with_diagonal(1.0), diffusion]
                .map(|matrix| SparseWithTranspose::from_square(matrix.normalize_rows(), device)),
        }
    }
}

/// Drops each node's edges whose cosine similarity is within the lowest `fraction` of its similarities to the first
/// `sample_size` nodes. The result is not symmetric.
fn prune_edges(adjacency: &Csr, embedding: &Tensor, fraction: f64, sample_size: usize) -> Csr {
    let normalized = embedding.l2_normalize_rows();
    let similarities = normalized.matmul(&normalized.first_rows(sample_size).tr());
    let thresholds = match (fraction * similarities.column_count() as f64) as i64 {
        0 => vec![f32::NEG_INFINITY; embedding.row_count()],
        rank => similarities.kthvalue(rank, 1, false).0.to_vec(),
    };
    let normalized = DenseMatrix::from_tensor(&normalized);
    Csr::from_rows(adjacency.row_count(), |node, entries| {
        entries.extend(adjacency.row(node).filter(|&(neighbor, _)| {
            let products = normalized.row(node).iter().zip(normalized.row(neighbor as usize)).map(|(a, b)| a * b);
            products.sum::<f32>() > thresholds[node] + 1e-6
        }));
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{PlantedGraph, compute_relative_error, get_device, to_dense};

    #[test]
    fn sampled_pruning_converges_to_exact_quantile() {
        let graph = PlantedGraph::new(300, 3).graph;
        let embedding = Rng::new(0).draw_normal(300, 4, get_device());
        let similarities = embedding.l2_normalize_rows().matmul(&embedding.l2_normalize_rows().tr());
        let expected =
            to_dense(graph.adjacency()) * similarities.gt_tensor(&(similarities.kthvalue(60, 1, true).0 + 1e-6));
        let errors = [20, 150, 300].map(|sample_size| {
            compute_relative_error(&to_dense(&prune_edges(graph.adjacency(), &embedding, 0.2, sample_size)), &expected)
        });
        assert!(errors[0] > errors[1] && errors[1] > errors[2] && errors[2] == 0.0, "{errors:?}");
    }
}
