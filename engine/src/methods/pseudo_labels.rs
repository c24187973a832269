//! The correction of a network's initial labels.

use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::Metric;
use crate::linalg::labels::{compute_cluster_means, encode_one_hot, relabel_until_stable};
use crate::training::loader::TrainingData;

/// Refines the first batch's `labels` if its features are unsmoothed and compared by cosine. The nearest neighbors of
/// such features are mostly noise, so centroids are more reliable than spectral clustering.
pub fn refine_with_spherical_kmeans(data: &TrainingData, labels: Vec<u32>, k: usize) -> Vec<u32> {
    if !data.filter.is_identity() || data.metric != Metric::Cosine {
        return labels;
    }
    let points = data.batches[0].features.l2_normalize_rows();
    relabel_until_stable(labels, k, data.config.spherical_kmeans_iterations, |labels| {
        let centroids = compute_cluster_means(&points, &encode_one_hot(labels, k, points.device()));
        points.matmul(&centroids.l2_normalize_rows().tr())
    })
}
