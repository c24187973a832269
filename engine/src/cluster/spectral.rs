//! Spectral clustering of a k-nearest-neighbor graph.

use tch::Tensor;

use super::kmeans::{get_sample_size, run_kmeans};
use crate::error::Result;
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::Metric;
use crate::linalg::eigen::SubspaceIteration;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseTensor;
use crate::neighbors::brute_force::NearestNeighbors;
use crate::progress::Monitor;

/// More rows for each cluster than this only cost time.
const MAX_ROWS_PER_CLUSTER: usize = 640;
/// The two neighbor counts are the mean cluster size divided by these.
const NEIGHBOR_DIVISORS: [usize; 2] = [12, 5];
/// The floor of both counts, unless the mean cluster size is lower.
const MIN_NEIGHBORS: usize = 10;
const KMEANS_RESTARTS: usize = 4;

/// The maximum number of rows in the kNN graph.
fn get_graph_size(k: usize) -> usize {
    get_sample_size(k).min(MAX_ROWS_PER_CLUSTER * k)
}

/// A small and a large neighbor count. Few neighbors follow a cluster's shape and many are robust to its
/// substructure, so callers combine the results of both.
pub fn get_neighbor_counts(row_count: usize, k: usize) -> [usize; 2] {
    let cluster_size = row_count.min(get_graph_size(k)) / k;
    NEIGHBOR_DIVISORS.map(|divisor| (cluster_size / divisor).max(cluster_size.clamp(2, MIN_NEIGHBORS)))
}

/// The neighbors of a set of points, from which clusterings with different neighbor counts are computed.
pub struct SpectralClustering {
    k: usize,
    sample: Tensor,
    sample_neighbors: NearestNeighbors,
    /// The nearest sampled row of each row outside the sample.
    nearest_sampled: Option<NearestNeighbors>,
}

impl SpectralClustering {
    /// `points` are normalized for `metric`, and their first [`get_sample_size`] rows are a uniform sample.
    pub fn new(points: &Tensor, k: usize, max_neighbors: usize, metric: Metric) -> Self {
        let sample = points.first_rows(get_graph_size(k));
        let remaining = points.slice(0, sample.row_count() as i64, None, 1);
        Self {
            k,
            sample_neighbors: NearestNeighbors::search(&sample, &sample, max_neighbors, metric),
            nearest_sampled: (remaining.row_count() > 0)
                .then(|| NearestNeighbors::search(&remaining, &sample, 1, metric)),
            sample,
        }
    }

    /// Labels all points, from the graph that connects each sampled one to its `neighbor_count` nearest.
    pub fn compute_labels(&self, neighbor_count: usize, rng: &mut Rng, monitor: Monitor) -> Result<Vec<u32>> {
        let embedding = self.compute_eigenvectors(neighbor_count, rng, monitor)?.l2_normalize_rows();
        let mut labels = run_kmeans(&embedding, embedding.row_count(), self.k, KMEANS_RESTARTS, rng);
        if let Some(nearest) = &self.nearest_sampled {
            (0..nearest.query_count()).for_each(|query| labels.push(labels[nearest.get_neighbors(query)[0] as usize]));
        }
        Ok(labels)
    }

    /// The k leading eigenvectors of the graph's normalized adjacency.
    fn compute_eigenvectors(&self, neighbor_count: usize, rng: &mut Rng, monitor: Monitor) -> Result<Tensor> {
        const OVERSAMPLING: usize = 4;
        const INITIAL_NOISE: f64 = 1e-2;
        let Self { k, ref sample, ref sample_neighbors, .. } = *self;
        let (row_count, device) = (sample.row_count(), sample.device());
        let graph = Csr::from_rows(row_count, |row, entries| {
            let neighbors = sample_neighbors.get_neighbors(row).iter().take(neighbor_count);
            entries.extend(neighbors.map(|&neighbor| (neighbor, 1.0)));
        });
        let graph = SparseTensor::new(graph.symmetrize().normalize_symmetrically(), device);
        // The coordinates of the points are smooth on their own kNN graph, so they are a good initial guess.
        let block_size = (k + OVERSAMPLING).next_multiple_of(8).min(row_count);
        let initial_block = rng.draw_normal(row_count, block_size, device) * INITIAL_NOISE;
        let mut leading_columns = initial_block.first_columns(sample.column_count());
        leading_columns += sample.first_columns(block_size) / sample.mean_squared_norm().sqrt().clamp_min(1e-9);
        let solver = SubspaceIteration {
            min_eigenvalue: -0.5,
            degree: 8,
            max_iterations: 6,
            converged_count: k,
            tolerance: 5e-3,
        };
        Ok(solver.solve(|block| graph.matmul(block), initial_block, monitor)?.vectors.first_columns(k))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::dense::to_column_tensor;
    use crate::testing::{compute_accuracy, get_device, noop_monitor};

    #[test]
    fn separates_concentric_rings_unlike_kmeans() {
        let (mut rng, device) = (Rng::new(0), get_device());
        let expected: Vec<u32> = (0..600).map(|point| point % 2).collect();
        let radii = to_column_tensor(&[1.0, 3.0], device).select_rows(&expected);
        let points =
            rng.draw_normal(600, 2, device).l2_normalize_rows() * radii + rng.draw_normal(600, 2, device) * 0.1;
        let spectral = SpectralClustering::new(&points, 2, 50, Metric::Euclidean);
        assert_eq!(compute_accuracy(&expected, &spectral.compute_labels(50, &mut rng, noop_monitor()).unwrap()), 1.0);
        assert!(compute_accuracy(&expected, &run_kmeans(&points, 600, 2, 4, &mut rng)) < 0.8);
    }
}
