//! DSAGC's generalized Laplacian filter.

use tch::Tensor;

use crate::error::Result;
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::eigen::SubspaceIteration;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseTensor;
use crate::progress::Monitor;

const SOLVER: SubspaceIteration =
    SubspaceIteration { min_eigenvalue: 0.0, degree: 5, max_iterations: 2, converged_count: 1, tolerance: 1e-2 };

/// (I - βL)^order X, where L is the normalized Laplacian and β the inverse of its largest eigenvalue. `adjacency`
/// includes self-loops.
pub fn apply_low_pass_filter(
    adjacency: Csr,
    features: &Tensor,
    order: usize,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Tensor> {
    let smoothing = SparseTensor::new(adjacency.normalize_symmetrically(), features.device());
    let initial_block = rng.draw_normal(features.row_count(), features.row_count().min(2), features.device());
    let max_eigenvalue = SOLVER.solve(|block| block - smoothing.matmul(block), initial_block, monitor)?.values[0];
    // Heavy self-loops make L small on purpose, so β is capped at 1.
    let beta = f64::from(max_eigenvalue).max(1.0).recip();
    let mut features = features.shallow_clone();
    for _ in 0..order {
        monitor.check_cancelled()?;
        features = smoothing.matmul(&features).lerp_(&features, 1.0 - beta);
    }
    Ok(features)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::eigen::EigenDecomposition;
    use crate::testing::{PlantedGraph, assert_close, get_device, noop_monitor, to_dense};

    #[test]
    fn filter_matches_dense_equation() {
        let (graph, mut rng) = (PlantedGraph::new(60, 3).graph, Rng::new(0));
        let identity = Tensor::eye(60, (tch::Kind::Float, get_device()));
        let laplacian = &identity - to_dense(&graph.compute_normalized_adjacency());
        let filter = identity - &laplacian / f64::from(EigenDecomposition::new(&laplacian).values[0]);
        let features = rng.draw_normal(60, 4, get_device());
        let actual =
            apply_low_pass_filter(graph.adjacency().with_diagonal(1.0), &features, 3, &mut rng, noop_monitor());
        assert_close(&actual.unwrap(), &filter.matrix_power(3).matmul(&features), 0.05);
    }
}
