//! R²FGC's cluster centroids.

use tch::Tensor;

use super::losses::compute_soft_assignment;
use crate::cluster::consensus::compute_consensus;
use crate::cluster::kmeans::run_kmeans;
use crate::cluster::spectral::{SpectralClustering, get_neighbor_counts};
use crate::config::methods::R2fgcConfig;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::Metric;
use crate::linalg::labels::{compute_cluster_means, encode_one_hot};
use crate::linalg::random::Rng;
use crate::nn::parameters::Parameters;
use crate::progress::Monitor;

/// Each centroid is a trained offset from the mean embedding of its initial members. Free centroids lag behind the
/// changing embedding, and their clusters then merge or become empty.
pub struct Centroids {
    /// One membership matrix for each batch.
    initial_assignments: Vec<Tensor>,
    offsets: Tensor,
}

/// Clusters the pre-trained `embedding`. The paper runs k-means once, which often merges two clusters and splits a
/// third, so this takes the consensus of k-means and two spectral clusterings.
pub fn initialize_clusters(
    embedding: &Tensor,
    metric: Metric,
    k: usize,
    config: &R2fgcConfig,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Vec<u32>> {
    let row_count = embedding.row_count();
    let neighbor_counts = get_neighbor_counts(row_count, k);
    let spectral = SpectralClustering::new(&metric.normalize_rows(embedding), k, neighbor_counts[1], metric);
    let points = metric.project_pca(embedding, row_count, k + 1);
    let mut labelings = vec![run_kmeans(&points, row_count, k, config.kmeans_restarts, rng)];
    for neighbor_count in neighbor_counts {
        labelings.push(spectral.compute_labels(neighbor_count, rng, monitor)?);
    }
    compute_consensus(&labelings, k, rng, monitor)
}

impl Centroids {
    /// `embeddings` has the pre-trained embedding of each batch, and `labels` are those of the first batch.
    pub fn new(embeddings: &[Tensor], labels: &[u32], k: usize, parameters: &mut Parameters) -> Self {
        let first_assignment = encode_one_hot(labels, k, parameters.device);
        let means = compute_cluster_means(&embeddings[0], &first_assignment);
        let other_assignments = embeddings[1..].iter().map(|embedding| {
            encode_one_hot(&compute_soft_assignment(embedding, &means).argmax_rows(), k, means.device())
        });
        Self {
            initial_assignments: [first_assignment].into_iter().chain(other_assignments).collect(),
            offsets: parameters.add_zeros(&[k, means.column_count()]),
        }
    }

    /// The centroids for the fused `embedding` of one batch.
    pub fn compute_positions(&self, batch_index: usize, embedding: &Tensor) -> Tensor {
        compute_cluster_means(&embedding.detach(), &self.initial_assignments[batch_index]) + &self.offsets
    }

    /// The cluster probabilities for the fused `embedding` of the first batch.
    pub fn predict_probabilities(&self, embedding: &Tensor) -> Tensor {
        compute_soft_assignment(embedding, &self.compute_positions(0, embedding).detach())
    }
}
