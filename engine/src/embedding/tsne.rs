//! Two-dimensional t-SNE (van der Maaten and Hinton, 2008) of a few thousand points.
//!
//! Attraction is computed between nearest neighbors, and repulsion between all pairs, which at this size is as fast
//! as a Barnes-Hut tree.

use multiversion::multiversion;
use rayon::prelude::*;
use tch::Tensor;

use crate::error::{Error, Result};
use crate::linalg::csr::Csr;
use crate::linalg::dense::{DenseMatrix, MatrixExt};
use crate::linalg::distance::{LANE_COUNT, Metric};
use crate::linalg::pca::compute_principal_components;
use crate::linalg::random::Rng;
use crate::neighbors::brute_force::NearestNeighbors;

/// The maximum number of points. The cost is quadratic.
pub const MAX_TSNE_POINTS: usize = 10_000;
const PERPLEXITY: f32 = 30.0;
const MAX_STEP_LENGTH: f32 = 5.0;

struct OptimizationStage {
    step_count: usize,
    /// The factor on attraction.
    exaggeration: f32,
    momentum: f32,
}

const STAGES: [OptimizationStage; 2] = [
    OptimizationStage { step_count: 100, exaggeration: 12.0, momentum: 0.5 },
    OptimizationStage { step_count: 250, exaggeration: 1.5, momentum: 0.8 },
];

/// The x coordinates and the y coordinates.
type Coordinates = [Vec<f32>; 2];

/// A position for each row that preserves neighborhoods. The result is deterministic.
pub fn compute_tsne(matrix: &DenseMatrix) -> Result<Vec<[f32; 2]>> {
    let point_count = matrix.row_count();
    if point_count > MAX_TSNE_POINTS || matrix.values.iter().any(|value| !value.is_finite()) {
        return Err(Error::invalid_input(format!(
            "t-SNE requires at most {MAX_TSNE_POINTS} points, all finite, but the input has {point_count}."
        )));
    } else if point_count < 3 {
        return Ok((0..point_count).map(|point| [point as f32, 0.0]).collect());
    }
    let points = matrix.to_tensor();
    let (affinities, mut coordinates) = (compute_affinities(matrix, &points), initialize_coordinates(&points));
    let (mut velocities, mut gains) = (vec![[0.0; 2]; point_count], vec![[1.0f32; 2]; point_count]);
    for OptimizationStage { step_count, exaggeration, momentum } in STAGES {
        // Belkina et al., 2019: with this learning rate, the number of steps is independent of the point count.
        let learning_rate = point_count as f32 / exaggeration;
        for _ in 0..step_count {
            let gradients = compute_gradients(&coordinates, &affinities, exaggeration);
            for (point, axis) in (0..point_count).flat_map(|point| [(point, 0), (point, 1)]) {
                let (gradient, velocity) = (gradients[point][axis], &mut velocities[point][axis]);
                // The adaptive gains of the reference implementation.
                let gain = &mut gains[point][axis];
                *gain = if gradient * *velocity < 0.0 { *gain + 0.2 } else { (*gain * 0.8).max(0.01) };
                *velocity =
                    (momentum * *velocity - learning_rate * *gain * gradient).clamp(-MAX_STEP_LENGTH, MAX_STEP_LENGTH);
                coordinates[axis][point] += *velocity;
            }
        }
    }
    Ok((0..point_count).map(|point| [coordinates[0][point], coordinates[1][point]]).collect())
}

/// The first two principal components, scaled down, with jitter so that duplicate points can separate.
fn initialize_coordinates(points: &Tensor) -> Coordinates {
    let components = compute_principal_components(&points.pad([0, 1], "constant", 0.0), points.row_count(), 2);
    let max_magnitude = components.abs().max().double_value(&[]).max(1e-30);
    let jitter = Rng::new(0).draw_normal(points.row_count(), 2, points.device()) * 1e-4;
    let coordinates = components / (100.0 * max_magnitude) + jitter;
    [0, 1].map(|axis| coordinates.select(1, axis).to_vec())
}

/// The symmetric joint probabilities P of neighboring points, which sum to 1.
fn compute_affinities(matrix: &DenseMatrix, points: &Tensor) -> Csr {
    let point_count = points.row_count();
    let perplexity = PERPLEXITY.min(point_count as f32 / 4.0).max(1.5);
    let nearest = NearestNeighbors::search(points, points, (3.0 * perplexity) as usize + 1, Metric::Euclidean);
    let conditional = Csr::from_rows(point_count, |point, entries| {
        let neighbors = nearest.get_neighbors(point).iter().copied().filter(|&neighbor| neighbor as usize != point);
        let distances = Vec::from_iter(neighbors.clone().map(|neighbor| {
            matrix.row(point).iter().zip(matrix.row(neighbor as usize)).map(|(a, b)| (a - b).powi(2)).sum()
        }));
        entries.extend(neighbors.zip(compute_conditional_probabilities(&distances, perplexity)));
    });
    conditional.symmetrize().scale_values(1.0 / point_count as f32)
}

/// A Gaussian kernel over squared `distances`. Bisection on the log of its precision matches the `perplexity`.
fn compute_conditional_probabilities(distances: &[f32], perplexity: f32) -> Vec<f32> {
    let min_distance = distances.iter().copied().fold(f32::INFINITY, f32::min);
    let range = distances.iter().map(|distance| distance - min_distance).fold(f32::MIN_POSITIVE, f32::max);
    let (mut low, mut high, mut probabilities) = (-10.0f32, 30.0, Vec::new());
    for _ in 0..24 {
        let middle = (low + high) / 2.0;
        probabilities =
            distances.iter().map(|distance| ((min_distance - distance) / range * middle.exp2()).exp()).collect();
        let total: f32 = probabilities.iter().sum();
        probabilities.iter_mut().for_each(|p| *p /= total);
        let entropy: f32 = probabilities.iter().filter(|&&p| p > 0.0).map(|p| -p * p.ln()).sum();
        (low, high) = if entropy > perplexity.ln() { (middle, high) } else { (low, middle) };
    }
    probabilities
}

/// A quarter of the gradient of KL(P ‖ Q).
fn compute_gradients([xs, ys]: &Coordinates, affinities: &Csr, exaggeration: f32) -> Vec<[f32; 2]> {
    let repulsions: Vec<Repulsion> = xs.par_iter().zip(ys).map(|(&x, &y)| compute_repulsion(x, y, xs, ys)).collect();
    // Each point's kernel value with itself is 1.
    let normalizer = repulsions.iter().map(|repulsion| repulsion.kernel_sum - 1.0).sum::<f32>().max(1e-12);
    let add_attraction = |(point, repulsion): (usize, &Repulsion)| {
        let initial = [-repulsion.x / normalizer, -repulsion.y / normalizer];
        affinities.row(point).fold(initial, |gradient, (neighbor, affinity)| {
            let (dx, dy) = (xs[point] - xs[neighbor as usize], ys[point] - ys[neighbor as usize]);
            let attraction = exaggeration * affinity / (1.0 + dx * dx + dy * dy);
            [gradient[0] + attraction * dx, gradient[1] + attraction * dy]
        })
    };
    repulsions.par_iter().enumerate().map(add_attraction).collect()
}

/// The unnormalized repulsive force of all points on one, and the sum of its Student's t kernel values.
struct Repulsion {
    x: f32,
    y: f32,
    kernel_sum: f32,
}

#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn compute_repulsion(x: f32, y: f32, xs: &[f32], ys: &[f32]) -> Repulsion {
    let mut sums = [[0.0; LANE_COUNT]; 3];
    let mut add_point = |lane: usize, dx: f32, dy: f32| {
        let kernel = 1.0 / (1.0 + dx * dx + dy * dy);
        sums[0][lane] += kernel * kernel * dx;
        sums[1][lane] += kernel * kernel * dy;
        sums[2][lane] += kernel;
    };
    let ((x_chunks, x_remainder), (y_chunks, y_remainder)) =
        (xs.as_chunks::<LANE_COUNT>(), ys.as_chunks::<LANE_COUNT>());
    for (xs, ys) in x_chunks.iter().zip(y_chunks) {
        (0..LANE_COUNT).for_each(|lane| add_point(lane, x - xs[lane], y - ys[lane]));
    }
    x_remainder.iter().zip(y_remainder).for_each(|(other_x, other_y)| add_point(0, x - other_x, y - other_y));
    let [x, y, kernel_sum] = sums.map(|lanes| lanes.iter().sum());
    Repulsion { x, y, kernel_sum }
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    #[test]
    fn preserves_groups_that_no_linear_projection_separates() {
        // Twelve groups, each offset along its own axis.
        let mut values = Rng::new(0).draw_normal(360, 12, Device::Cpu).to_vec();
        (0..360).for_each(|point| values[12 * point + point % 12] += 8.0);
        let positions = compute_tsne(&DenseMatrix { column_count: 12, values }).unwrap();
        for (point, [x, y]) in positions.iter().enumerate() {
            let compute_distance = |other: &usize| (x - positions[*other][0]).hypot(y - positions[*other][1]);
            let others = (0..360).filter(|&other| other != point);
            let nearest = others.min_by(|a, b| compute_distance(a).total_cmp(&compute_distance(b))).unwrap();
            assert_eq!(nearest % 12, point % 12);
        }
    }

    #[test]
    fn handles_degenerate_input() {
        for (row_count, column_count) in [(0, 3), (1, 1), (3, 1), (4, 2), (200, 3)] {
            let positions = compute_tsne(&DenseMatrix { column_count, values: vec![2.0; row_count * column_count] });
            let positions = positions.unwrap();
            assert!(positions.len() == row_count && positions.as_flattened().iter().all(|value| value.is_finite()));
        }
        assert!(compute_tsne(&DenseMatrix { column_count: 1, values: vec![f32::NAN; 5] }).is_err());
    }
}
