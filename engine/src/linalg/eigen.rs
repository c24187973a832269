//! Leading eigenpairs of symmetric matrices.

use tch::{Device, Kind, Tensor};

use super::dense::{MatrixExt, map_row_blocks};
use crate::error::Result;
use crate::progress::Monitor;

/// Eigenvalues in descending order, and their eigenvectors as columns.
pub struct EigenDecomposition {
    pub values: Vec<f32>,
    pub vectors: Tensor,
}

impl EigenDecomposition {
    /// The full decomposition of a small symmetric matrix.
    pub fn new(matrix: &Tensor) -> Self {
        let (values, vectors) = matrix.to(Device::Cpu).to_kind(Kind::Double).linalg_eigh("L");
        Self { values: values.flip(0).to_vec(), vectors: vectors.flip(1).to_kind(Kind::Float).to(matrix.device()) }
    }

    /// The decomposition of XᵀX, whose eigenvectors are the uncentered principal components of the `points` X.
    pub fn from_gram(points: &Tensor) -> Self {
        Self::new(&points.tr().matmul(points))
    }
}

/// Chebyshev-filtered subspace iteration, for a matrix that is available only through products.
pub struct SubspaceIteration {
    /// A lower bound of the eigenvalues.
    pub min_eigenvalue: f64,
    /// The degree of the Chebyshev polynomial, which is the number of products in an iteration.
    pub degree: usize,
    pub max_iterations: usize,
    /// It stops early once this many leading eigenvectors have residuals below `tolerance`.
    pub converged_count: usize,
    pub tolerance: f64,
}

impl SubspaceIteration {
    /// Returns one eigenpair for each column of `initial_block`. The last few are inaccurate.
    pub fn solve(
        &self,
        multiply: impl Fn(&Tensor) -> Tensor,
        initial_block: Tensor,
        monitor: Monitor,
    ) -> Result<EigenDecomposition> {
        let mut block = initial_block;
        for iteration in 0.. {
            let basis = orthonormalize_columns(block);
            let product = multiply(&basis);
            let ritz = EigenDecomposition::new(&basis.tr().matmul(&product));
            let (vectors, product) = (basis.matmul(&ritz.vectors), product.matmul(&ritz.vectors));
            let values = Tensor::from_slice(&ritz.values).to(vectors.device());
            let squared_residuals = (&product - &vectors * values)
                .first_columns(self.converged_count)
                .square()
                .sum_dim_intlist(0, false, None);
            if iteration == self.max_iterations || squared_residuals.max().double_value(&[]).sqrt() <= self.tolerance {
                return Ok(EigenDecomposition { values: ritz.values, vectors });
            }
            // The polynomial is bounded by 1 from `min_eigenvalue` to `cutoff`, and grows steeply above it.
            let (max_ritz, min_ritz) = (f64::from(ritz.values[0]), f64::from(ritz.values[ritz.values.len() - 1]));
            let cutoff = min_ritz.max(self.min_eigenvalue + 1e-3 * (max_ritz - self.min_eigenvalue) + 1e-12);
            let (center, radius) = ((cutoff + self.min_eigenvalue) / 2.0, (cutoff - self.min_eigenvalue) / 2.0);
            let mut current = (product - &vectors * center) / radius;
            let mut previous = vectors;
            let to_scalar = |value: f64| current.new_full([1], value, (Kind::Float, current.device()));
            let [shift, positive_scale, negative_scale] = [-center, 2.0 / radius, -2.0 / radius].map(to_scalar);
            // Negating every second pair of terms turns the three-term recurrence into an in-place addition.
            for scale in [&negative_scale, &positive_scale].into_iter().cycle().take(self.degree - 1) {
                monitor.check_cancelled()?;
                let _ = previous.addcmul_(&multiply(&current).addcmul_(&current, &shift), scale);
                (previous, current) = (current, previous);
            }
            block = current;
        }
        unreachable!("the last iteration returns")
    }
}

/// An orthonormal basis of the column space of `block`.
fn orthonormalize_columns(block: Tensor) -> Tensor {
    const MAX_QR_ROWS: usize = 1 << 16;
    const CHUNK_ROWS: usize = 1 << 13;
    if block.row_count() <= MAX_QR_ROWS {
        return Tensor::linalg_qr(&block, "reduced").0.contiguous();
    }
    // QR reads a tall block once for each column. The Gram matrix needs one pass, and is accurate in float64.
    let chunk_grams = block.split(CHUNK_ROWS as i64, 0).into_iter().map(|chunk| {
        let chunk = chunk.to_kind(Kind::Double);
        chunk.tr().matmul(&chunk)
    });
    let (values, vectors) = chunk_grams.sum::<Tensor>().to(Device::Cpu).linalg_eigh("L");
    let whitening = (vectors / values.clamp_min_tensor(&(values.max() * 1e-14 + 1e-300)).sqrt()).to(block.device());
    map_row_blocks(&block, CHUNK_ROWS, |chunk| chunk.to_kind(Kind::Double).matmul(&whitening).to_kind(Kind::Float))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::random::Rng;
    use crate::linalg::sparse::SparseTensor;
    use crate::testing::{PlantedGraph, assert_close, get_device, noop_monitor, to_dense};

    #[test]
    fn orthonormalizes_tall_ill_conditioned_block() {
        let mut rng = Rng::new(0);
        let block = rng.draw_normal(70_000, 1, get_device()) + rng.draw_normal(70_000, 6, get_device()) * 1e-4;
        let basis = orthonormalize_columns(block.copy());
        assert_close(&basis.tr().matmul(&basis), &Tensor::eye(6, (Kind::Float, get_device())), 1e-4);
        let differences = &block - block.first_columns(1);
        assert_close(&basis.matmul(&basis.tr().matmul(&differences)), &differences, 1e-3);
    }

    #[test]
    fn subspace_iteration_matches_full_decomposition() {
        let matrix = PlantedGraph::new(90, 3).graph.compute_normalized_adjacency();
        let expected = EigenDecomposition::new(&to_dense(&matrix));
        let sparse = SparseTensor::new(matrix, get_device());
        let solver = SubspaceIteration {
            min_eigenvalue: -1.0,
            degree: 6,
            max_iterations: 20,
            converged_count: 3,
            tolerance: 1e-5,
        };
        let initial_block = Rng::new(0).draw_normal(90, 7, get_device());
        let actual = solver.solve(|block| sparse.matmul(block), initial_block, noop_monitor()).unwrap();
        assert_close(&Tensor::from_slice(&actual.values[..3]), &Tensor::from_slice(&expected.values[..3]), 1e-4);
        let to_projector = |vectors: &Tensor| vectors.first_columns(3).matmul(&vectors.first_columns(3).tr());
        assert_close(&to_projector(&actual.vectors), &to_projector(&expected.vectors), 1e-3);
    }
}
