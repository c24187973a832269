//! Hard labels in `0..k`, and membership matrices of shape `[row_count, k]` whose rows sum to 1.

use tch::{Device, Kind, Tensor};

use super::dense::MatrixExt;

/// The membership matrix of hard labels.
pub fn encode_one_hot(labels: &[u32], k: usize, device: Device) -> Tensor {
    Tensor::eye(k as i64, (Kind::Float, device)).select_rows(labels)
}

/// The size of each cluster.
pub fn count_labels(labels: &[u32], k: usize) -> Vec<usize> {
    let mut counts = vec![0; k];
    labels.iter().for_each(|&label| counts[label as usize] += 1);
    counts
}

/// Whether some cluster is no row's most probable one.
pub fn has_empty_cluster(membership: &Tensor) -> bool {
    count_labels(&membership.argmax_rows(), membership.column_count()).contains(&0)
}

/// Returns `candidate`, or `fallback` if `candidate` has an empty cluster.
pub fn reject_if_any_cluster_empty(candidate: Tensor, fallback: &Tensor) -> Tensor {
    if has_empty_cluster(&candidate) { fallback.shallow_clone() } else { candidate }
}

/// Repeatedly moves each row to its highest-scoring cluster. Stops at a fixed point, or before a cluster is emptied.
pub fn relabel_until_stable(
    mut labels: Vec<u32>,
    k: usize,
    max_iterations: usize,
    compute_scores: impl Fn(&[u32]) -> Tensor,
) -> Vec<u32> {
    for _ in 0..max_iterations {
        let next_labels = compute_scores(&labels).argmax_rows();
        if next_labels == labels || count_labels(&next_labels, k).contains(&0) {
            break;
        }
        labels = next_labels;
    }
    labels
}

/// The weighted mean of the points of each cluster, with shape `[k, column_count]`.
pub fn compute_cluster_means(points: &Tensor, membership: &Tensor) -> Tensor {
    membership.tr().matmul(points) / membership.sum_dim_intlist(0, true, None).tr().clamp_min(1e-6)
}
