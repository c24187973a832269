//! k-means. It runs on the host, because its many small passes would be dominated by tensor dispatch overhead.

use multiversion::multiversion;
use rayon::prelude::*;
use tch::Tensor;

use crate::linalg::dense::{DenseMatrix, MatrixExt};
use crate::linalg::distance::{LANE_COUNT, Lanes, compute_squared_distances, pack_panels};
use crate::linalg::labels::count_labels;
use crate::linalg::random::Rng;

const MIN_SAMPLE_SIZE: usize = 4096;
const SAMPLE_SIZE_PER_CLUSTER: usize = 12;
const MAX_ITERATIONS: usize = 40;
/// Lloyd's algorithm has converged once at most one in this many points changes its cluster.
const CONVERGENCE_DIVISOR: usize = 1000;
const MAX_RELOCATIONS: usize = 16;
/// A relocation is accepted only if it reduces the inertia below this fraction.
const MAX_INERTIA_RATIO: f64 = 0.999;

/// The maximum number of rows that a clustering is fitted to. The other rows get their labels from these.
pub fn get_sample_size(k: usize) -> usize {
    MIN_SAMPLE_SIZE.max(SAMPLE_SIZE_PER_CLUSTER * k)
}

/// Labels all `points` by the best of `restart_count` fits to the first `sample_size` of them.
pub fn run_kmeans(points: &Tensor, sample_size: usize, k: usize, restart_count: usize, rng: &mut Rng) -> Vec<u32> {
    let sample = PointSet::new(&points.first_rows(sample_size));
    let generators: Vec<Rng> = (0..restart_count).map(|_| rng.fork()).collect();
    let solutions: Vec<Solution> = generators.into_par_iter().map(|mut rng| sample.fit(k, &mut rng)).collect();
    let best = solutions.into_iter().min_by(|a, b| a.inertia.total_cmp(&b.inertia)).expect("at least one restart");
    if sample.len() == points.row_count() {
        best.labels
    } else {
        PointSet::new(points).assign_points(&best.centroids).0
    }
}

struct PointSet {
    matrix: DenseMatrix,
    /// The same points in the layout of the distance kernel.
    panels: Vec<Lanes>,
}

struct Solution {
    /// Row-major, with k rows.
    centroids: Vec<f32>,
    labels: Vec<u32>,
    /// Each point's squared distance to its centroid.
    distances: Vec<f32>,
    /// The sum of `distances`.
    inertia: f64,
}

impl PointSet {
    fn new(points: &Tensor) -> Self {
        let matrix = DenseMatrix::from_tensor(points);
        Self { panels: pack_panels(matrix.values.chunks_exact(matrix.column_count), matrix.column_count), matrix }
    }

    fn len(&self) -> usize {
        self.matrix.row_count()
    }

    /// Each point's nearest centroid, and the squared distance to it.
    fn assign_points(&self, centroids: &[f32]) -> (Vec<u32>, Vec<f32>) {
        let (mut labels, mut distances) = find_nearest_centroids(&self.panels, self.matrix.column_count, centroids);
        labels.truncate(self.len());
        distances.truncate(self.len());
        (labels, distances)
    }

    /// Lloyd's algorithm can converge with two centroids in one cluster and one between two. Centroids are therefore
    /// relocated for as long as that reduces the inertia.
    fn fit(&self, k: usize, rng: &mut Rng) -> Solution {
        let mut solution = self.run_lloyd(self.initialize_centroids(k, rng));
        for _ in 0..k.min(MAX_RELOCATIONS) {
            let candidate = self.run_lloyd(self.relocate_centroid(&solution, rng));
            if candidate.inertia >= MAX_INERTIA_RATIO * solution.inertia {
                break;
            }
            solution = candidate;
        }
        solution
    }

    /// Greedy k-means++.
    fn initialize_centroids(&self, k: usize, rng: &mut Rng) -> Vec<f32> {
        let mut centroids = self.matrix.row(rng.draw_index(self.len())).to_vec();
        let (_, mut distances) = self.assign_points(&centroids);
        for _ in 1..k {
            let candidates = (0..2 + k.ilog2() / 2).map(|_| {
                let point = self.matrix.row(draw_weighted_index(&distances, rng));
                let (_, mut new_distances) = self.assign_points(point);
                new_distances.iter_mut().zip(&distances).for_each(|(new, old)| *new = new.min(*old));
                (sum_values(&new_distances), point, new_distances)
            });
            let (_, point, new_distances) = candidates.min_by(|a, b| a.0.total_cmp(&b.0)).expect("two or more exist");
            centroids.extend(point);
            distances = new_distances;
        }
        centroids
    }

    /// The cluster sums are updated incrementally, with only the points that moved.
    fn run_lloyd(&self, mut centroids: Vec<f32>) -> Solution {
        let dimension = self.matrix.column_count;
        let (mut sums, mut sizes) = (vec![0.0; centroids.len()], vec![0usize; centroids.len() / dimension]);
        let mut previous_labels: Vec<u32> = Vec::new();
        for iteration in 0.. {
            let (labels, distances) = self.assign_points(&centroids);
            let mut moved_count = 0;
            let has_moved = |(point, label): &(usize, &u32)| previous_labels.get(*point) != Some(label);
            for (point, &label) in labels.iter().enumerate().filter(has_moved) {
                let removal = previous_labels.get(point).map(|&previous_label| (previous_label, -1));
                for (cluster, sign) in removal.into_iter().chain([(label, 1)]) {
                    for (sum, value) in sums[cluster as usize * dimension..].iter_mut().zip(self.matrix.row(point)) {
                        *sum += f64::from(*value) * sign as f64;
                    }
                    sizes[cluster as usize] = sizes[cluster as usize].wrapping_add_signed(sign);
                }
                moved_count += 1;
            }
            if moved_count <= self.len() / CONVERGENCE_DIVISOR || iteration == MAX_ITERATIONS {
                return Solution { centroids, labels, inertia: sum_values(&distances), distances };
            }
            for (index, value) in centroids.iter_mut().enumerate().filter(|(index, _)| sizes[index / dimension] > 0) {
                *value = (sums[index] / sizes[index / dimension] as f64) as f32;
            }
            previous_labels = labels;
        }
        unreachable!("the last iteration returns")
    }

    /// Takes the two clusters with the lowest Ward merge cost, and moves the centroid of the smaller one into the
    /// cluster with the highest inertia.
    fn relocate_centroid(&self, solution: &Solution, rng: &mut Rng) -> Vec<f32> {
        let dimension = self.matrix.column_count;
        let centroids: Vec<&[f32]> = solution.centroids.chunks_exact(dimension).collect();
        let (k, sizes) = (centroids.len(), count_labels(&solution.labels, centroids.len()));
        let compute_merge_cost = |(a, b): (usize, usize)| {
            let squared_distance: f32 = centroids[a].iter().zip(centroids[b]).map(|(x, y)| (x - y) * (x - y)).sum();
            squared_distance * (sizes[a] * sizes[b]) as f32 / (sizes[a] + sizes[b]).max(1) as f32
        };
        let merges = (0..k).flat_map(|a| (0..a).map(move |b| (a, b))).map(|pair| (compute_merge_cost(pair), pair));
        let (_, (a, b)) = merges.min_by(|x, y| x.0.total_cmp(&y.0)).expect("k > 1");
        let assignments = || solution.labels.iter().map(|&label| label as usize).zip(&solution.distances);
        let mut inertias = vec![0.0f32; k];
        assignments().for_each(|(label, distance)| inertias[label] += distance);
        (inertias[a], inertias[b]) = (0.0, 0.0);
        let target = (0..k).max_by(|&x, &y| inertias[x].total_cmp(&inertias[y])).expect("k > 1");
        let weights =
            Vec::from_iter(assignments().map(|(label, &distance)| if label == target { distance } else { 0.0 }));
        let relocated = if sizes[a] < sizes[b] { a } else { b };
        let mut new_centroids = solution.centroids.clone();
        let point = self.matrix.row(draw_weighted_index(&weights, rng));
        new_centroids[relocated * dimension..][..dimension].copy_from_slice(point);
        new_centroids
    }
}

fn sum_values(values: &[f32]) -> f64 {
    let (chunks, remainder) = values.as_chunks::<LANE_COUNT>();
    let sums =
        chunks.iter().fold([0.0; LANE_COUNT], |sums, chunk| std::array::from_fn(|lane| sums[lane] + chunk[lane]));
    sums.iter().chain(remainder).map(|&value| f64::from(value)).sum()
}

/// Draws an index with probability proportional to its weight.
fn draw_weighted_index(weights: &[f32], rng: &mut Rng) -> usize {
    let mut remaining = rng.draw_uniform() * sum_values(weights);
    let position = weights.iter().position(|&weight| {
        remaining -= f64::from(weight);
        remaining < 0.0
    });
    position.unwrap_or(0)
}

/// The nearest centroid and its squared distance for each lane of each panel.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn find_nearest_centroids(panels: &[Lanes], dimension: usize, centroids: &[f32]) -> (Vec<u32>, Vec<f32>) {
    /// Several independent accumulators hide the latency of addition.
    const TILE_SIZE: usize = 4;
    let (mut all_labels, mut all_distances) = (Vec::new(), Vec::new());
    let k = centroids.len() / dimension;
    let tiled_count = k / TILE_SIZE * TILE_SIZE;
    for panel in panels.chunks_exact(dimension) {
        let (mut labels, mut min_distances) = ([0; LANE_COUNT], [f32::INFINITY; LANE_COUNT]);
        let mut update_nearest = |first_cluster: usize, tile: &[Lanes]| {
            for (distances, cluster) in tile.iter().zip(first_cluster as u32..) {
                for lane in 0..LANE_COUNT {
                    let is_nearer = distances[lane] < min_distances[lane];
                    labels[lane] = if is_nearer { cluster } else { labels[lane] };
                    min_distances[lane] = if is_nearer { distances[lane] } else { min_distances[lane] };
                }
            }
        };
        let get_centroid = |cluster: usize| &centroids[cluster * panel.len()..][..panel.len()];
        for first in (0..tiled_count).step_by(TILE_SIZE) {
            let tile = std::array::from_fn(|offset| get_centroid(first + offset));
            update_nearest(first, &compute_squared_distances::<TILE_SIZE, false>(panel, tile));
        }
        for cluster in tiled_count..k {
            update_nearest(cluster, &compute_squared_distances::<1, false>(panel, [get_centroid(cluster)]));
        }
        all_labels.push(labels);
        all_distances.push(min_distances);
    }
    (all_labels.into_flattened(), all_distances.into_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{compute_accuracy, get_device};

    #[test]
    fn recovers_thirty_blobs_from_sample_in_one_restart() {
        let mut rng = Rng::new(1);
        let expected: Vec<u32> = (0..3000).map(|point| point % 30).collect();
        let centroids = rng.draw_normal(30, 12, get_device()) * 3.5;
        let points = centroids.select_rows(&expected) + rng.draw_normal(3000, 12, get_device());
        assert!(compute_accuracy(&expected, &run_kmeans(&points, 1500, 30, 1, &mut rng)) > 0.99);
    }

    #[test]
    fn assigns_identical_points_to_one_cluster() {
        let points = Tensor::ones([20, 3], (tch::Kind::Float, get_device()));
        assert_eq!(run_kmeans(&points, 20, 4, 2, &mut Rng::new(0)), vec![0; 20]);
    }
}
