//! The consensus of several clusterings.

use tch::Device;

use super::kmeans::{get_sample_size, run_kmeans};
use crate::error::Result;
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::eigen::SubspaceIteration;
use crate::linalg::labels::encode_one_hot;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseWithTranspose;
use crate::progress::Monitor;

const OVERSAMPLING: usize = 8;
const KMEANS_RESTARTS: usize = 4;

/// The k clusters that agree best with several `labelings` of the same rows: k-means on the leading eigenvectors of
/// their co-association matrix.
pub fn compute_consensus(labelings: &[Vec<u32>], k: usize, rng: &mut Rng, monitor: Monitor) -> Result<Vec<u32>> {
    let (device, column_count) = (Device::Cpu, labelings.len() * k);
    // The concatenated one-hot matrices H. The co-association matrix HHᵀ is never formed.
    let indicators = Csr::from_rows(labelings[0].len(), |row, entries| {
        entries.extend(labelings.iter().enumerate().map(|(index, labels)| ((index * k) as u32 + labels[row], 1.0)));
    });
    let indicators = SparseWithTranspose::new(indicators, column_count, device);
    let block_size = (k + OVERSAMPLING).min(column_count);
    let initial_block = indicators.transpose.matmul(&encode_one_hot(&labelings[0], block_size, device))
        + rng.draw_normal(column_count, block_size, device);
    let solver =
        SubspaceIteration { min_eigenvalue: 0.0, degree: 1, max_iterations: 8, converged_count: k, tolerance: 0.0 };
    let components = solver.solve(|block| indicators.multiply_gram(block), initial_block, monitor)?.vectors;
    let embedding = indicators.matrix.matmul(&components.first_columns(k)).l2_normalize_rows();
    Ok(run_kmeans(&embedding, get_sample_size(k), k, KMEANS_RESTARTS, rng))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{compute_accuracy, noop_monitor};

    #[test]
    fn corrects_independent_errors_under_label_permutation() {
        let mut rng = Rng::new(0);
        let expected: Vec<u32> = (0..400).map(|row| row % 4).collect();
        let labelings = Vec::from_iter((0..7).map(|shift| {
            let corrupt =
                |label| if rng.draw_uniform() < 0.25 { rng.draw_index(4) as u32 } else { (label + shift) % 4 };
            Vec::from_iter(expected.iter().copied().map(corrupt))
        }));
        assert!(compute_accuracy(&expected, &labelings[0]) < 0.9);
        assert!(
            compute_accuracy(&expected, &compute_consensus(&labelings, 4, &mut rng, noop_monitor()).unwrap()) > 0.98
        );
    }
}
