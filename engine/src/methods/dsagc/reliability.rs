//! DSAGC's two tests that select reliable pseudo-labels: centrality and margin.

use tch::Tensor;

use crate::cluster::kmeans::get_sample_size;
use crate::linalg::dense::{MatrixExt, map_row_blocks};
use crate::linalg::distance::Metric;
use crate::linalg::labels::{compute_cluster_means, encode_one_hot};

const BLOCK_ROWS: usize = 256;
/// The similarity of an excluded pair. It is finite, so that multiplying by 0 gives 0.
const MASKED: f64 = -1e30;

/// The fraction of each cluster that passes each test.
#[derive(Clone, Copy, Debug)]
pub struct ReliableFractions {
    /// k₁.
    pub centrality: f64,
    /// k₂. It is a minimum, because all clusters share one margin threshold.
    pub margin: f64,
}

/// The rows that pass both tests, and always each cluster's most central row. `embedding` is normalized for `metric`.
pub fn select_reliable_rows(
    embedding: &Tensor,
    labels: &[u32],
    k: usize,
    fractions: ReliableFractions,
    metric: Metric,
) -> Vec<u32> {
    let centralities = compute_centralities(embedding, labels, k, metric);
    let margins = compute_margins(embedding, labels, k, get_sample_size(k));
    let clusters = group_rows(labels, k);
    let select_top = |rows: &[u32], scores: &[f32], fraction: f64| {
        let mut rows = rows.to_vec();
        rows.sort_by(|&a, &b| scores[b as usize].total_cmp(&scores[a as usize]));
        rows.truncate((rows.len() as f64 * fraction).ceil() as usize);
        rows
    };
    let min_margin = (clusters.iter())
        .filter_map(|rows| select_top(rows, &margins, fractions.margin).last().map(|&row| margins[row as usize]))
        .fold(f32::INFINITY, f32::min);
    (clusters.iter())
        .flat_map(|rows| select_top(rows, &centralities, fractions.centrality).into_iter().enumerate())
        .filter(|&(rank, row)| rank == 0 || margins[row as usize] >= min_margin)
        .map(|(_, row)| row)
        .collect()
}

/// The rows of each cluster.
fn group_rows(labels: &[u32], k: usize) -> Vec<Vec<u32>> {
    let mut clusters = vec![Vec::new(); k];
    labels.iter().zip(0..).for_each(|(&label, row)| clusters[label as usize].push(row));
    clusters
}

/// Each row's mean similarity to its cluster, which ranks rows as the similarity to the cluster mean does.
fn compute_centralities(embedding: &Tensor, labels: &[u32], k: usize, metric: Metric) -> Vec<f32> {
    let means = compute_cluster_means(embedding, &encode_one_hot(labels, k, embedding.device())).select_rows(labels);
    match metric {
        Metric::Cosine => (embedding * means).row_sums().to_vec(),
        Metric::Euclidean => (-(embedding - means).square().row_sums()).to_vec(),
    }
}

/// Each row's highest similarity to another row of its cluster, minus its highest to any other cluster, among the
/// first `sample_size` rows. Similarity is minus half the squared distance, which for unit rows is the cosine minus 1.
fn compute_margins(embedding: &Tensor, labels: &[u32], k: usize, sample_size: usize) -> Vec<f32> {
    let device = embedding.device();
    // The references are sorted by cluster, so each cluster's maximum is over a range of columns.
    let clusters = group_rows(&labels[..sample_size.min(labels.len())], k);
    let reference_rows = clusters.concat();
    let references = embedding.select_rows(&reference_rows).tr();
    let bias = references.square().sum_dim_intlist(0, true, None) * -0.5;
    // Each row masks its own column. An extra last column serves the rows outside the sample.
    let (references, bias) = (references.pad([0, 1], "constant", 0.0), bias.pad([0, 1], "constant", 0.0));
    let range_sizes: Vec<i64> = clusters.iter().map(|rows| rows.len() as i64).chain([1]).collect();
    let mut self_columns = vec![reference_rows.len() as i64; labels.len()];
    reference_rows.iter().zip(0..).for_each(|(&row, column)| self_columns[row as usize] = column);
    let self_columns = Tensor::from_slice(&self_columns).to(device).unsqueeze(1);

    let row_indices = Tensor::arange(embedding.row_count() as i64, (tch::Kind::Int64, device)).unsqueeze(1);
    let max_similarities = map_row_blocks(&row_indices, BLOCK_ROWS, |indices| {
        let (start, length) = (indices.int64_value(&[0, 0]), indices.row_count() as i64);
        let mut similarities = bias.addmm(&embedding.narrow(0, start, length), &references);
        let _ = similarities.scatter_value_(1, &self_columns.narrow(0, start, length), MASKED);
        let compute_max = |range: &Tensor| match range.column_count() {
            0 => range.new_full([length, 1], MASKED, (range.kind(), device)),
            _ => range.amax(1, true),
        };
        Tensor::cat(&Vec::from_iter(similarities.split_with_sizes(&range_sizes, 1)[..k].iter().map(compute_max)), 1)
    });
    let membership = encode_one_hot(labels, k, device);
    let within = (&max_similarities * &membership).row_sums();
    let between = (max_similarities + membership * MASKED).amax(1, true);
    // A singleton gets an infinite margin, so that it does not lower the shared threshold.
    (&within - between).masked_fill(&within.le(MASKED / 2.0), f64::INFINITY).to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::random::Rng;
    use crate::testing::{assert_close, compute_relative_error, get_device};

    fn create_blobs() -> (Tensor, Vec<u32>) {
        let mut rng = Rng::new(0);
        let labels: Vec<u32> = (0..300).map(|row| row % 3).collect();
        let points =
            rng.draw_normal(3, 5, get_device()).select_rows(&labels) + rng.draw_normal(300, 5, get_device()) * 0.7;
        (points.l2_normalize_rows(), labels)
    }

    #[test]
    fn scores_match_dense_similarity_matrix() {
        let (embedding, labels) = create_blobs();
        let (similarities, membership) = (embedding.matmul(&embedding.tr()), encode_one_hot(&labels, 3, get_device()));
        let is_same_cluster = membership.matmul(&membership.tr());
        let expected = (&similarities * &is_same_cluster).row_sums().squeeze() / 100.0;
        assert_close(
            &Tensor::from_slice(&compute_centralities(&embedding, &labels, 3, Metric::Cosine)),
            &expected,
            1e-5,
        );

        let is_peer = &is_same_cluster - Tensor::eye(300, (tch::Kind::Float, get_device()));
        let compute_max = |mask: Tensor| similarities.masked_fill(&mask.eq(0.0), -9.0).amax(1, false);
        let expected = compute_max(is_peer) - compute_max(1.0 - is_same_cluster);
        let errors = [30, 150, 300].map(|sample_size| {
            compute_relative_error(
                &Tensor::from_slice(&compute_margins(&embedding, &labels, 3, sample_size)),
                &expected,
            )
        });
        assert!(errors[0] > errors[1] && errors[1] > errors[2] && errors[2] < 1e-4, "{errors:?}");
    }

    #[test]
    fn each_test_rejects_wrong_labels_first() {
        let (embedding, mut labels) = create_blobs();
        (0..30).for_each(|row| labels[row] = (labels[row] + 1) % 3);
        for (centrality, margin) in [(0.5, 1.0), (1.0, 0.5)] {
            let fractions = ReliableFractions { centrality, margin };
            let rows = select_reliable_rows(&embedding, &labels, 3, fractions, Metric::Cosine);
            assert!((150..200).contains(&rows.len()), "{fractions:?} kept {}", rows.len());
            assert!(rows.iter().filter(|&&row| row < 30).count() < 8, "{fractions:?}");
        }
    }
}
