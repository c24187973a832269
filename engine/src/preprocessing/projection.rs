//! The PCA projection of one encoded column group.

use tch::{Device, Kind, Tensor};

use super::encoder::EncodedRows;
use crate::config::preprocessing::PreprocessingConfig;
use crate::error::Result;
use crate::linalg::dense::{MatrixExt, to_column_tensor};
use crate::linalg::eigen::{EigenDecomposition, SubspaceIteration};
use crate::linalg::random::Rng;
use crate::linalg::sparse::{SparseTensor, SparseWithTranspose};
use crate::progress::Monitor;

/// Randomized PCA: a fixed number of power iterations on `OVERSAMPLING` extra columns.
const SOLVER: SubspaceIteration =
    SubspaceIteration { min_eigenvalue: 0.0, degree: 1, max_iterations: 2, converged_count: 1, tolerance: 0.0 };
const OVERSAMPLING: usize = 16;

pub struct Projection {
    /// Shape `[input_dimension, output_dimension]`.
    pub components: Tensor,
    /// The projected mean, with shape `[1, output_dimension]`.
    pub mean: Tensor,
}

impl Projection {
    /// Returns the projection, scaled so that its first component has variance 1, and that component's original
    /// variance. `None` if the `sample` is constant.
    pub fn fit(
        sample: EncodedRows,
        dimension: usize,
        device: Device,
        config: &PreprocessingConfig,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Option<(Self, f64)>> {
        let mut solve_randomized = |multiply_scatter: &dyn Fn(&Tensor) -> Tensor| {
            let probe = rng.draw_normal(dimension, dimension.min(config.max_components + OVERSAMPLING), device);
            SOLVER.solve(multiply_scatter, multiply_scatter(&probe), monitor)
        };
        let (eigen, mean, row_count) = match sample {
            EncodedRows::Dense(rows) => {
                let mean = rows.column_means();
                let centered = rows - &mean;
                let eigen = if dimension <= 2 * config.max_components {
                    EigenDecomposition::from_gram(&centered)
                } else {
                    solve_randomized(&|block| centered.tr().matmul(&centered.matmul(block)))?
                };
                (eigen, mean, centered.row_count())
            }
            EncodedRows::Sparse(rows) => {
                let row_count = rows.row_count();
                let nonempty_count = rows.row_lengths().filter(|&length| length > 0).count().max(1) as f64;
                let rows = SparseWithTranspose::new(rows, dimension, device);
                let ones = Tensor::ones([row_count as i64, 1], (Kind::Float, device));
                let mean = rows.transpose.matmul(&ones).tr() / nonempty_count;
                // Centering is implicit, to keep the rows sparse.
                let eigen = solve_randomized(&|block| {
                    rows.multiply_gram(block) - mean.tr().matmul(&(mean.matmul(block) * nonempty_count))
                })?;
                (eigen, mean, row_count)
            }
        };
        let first_variance = f64::from(eigen.values[0]) / row_count as f64;
        let min_eigenvalue = config.min_relative_eigenvalue * eigen.values[0];
        let rank = eigen.values.iter().take(config.max_components).take_while(|&&value| value > min_eigenvalue).count();
        Ok((first_variance > config.min_group_variance).then(|| {
            let components = eigen.vectors.first_columns(rank) / first_variance.sqrt();
            (Self { mean: mean.matmul(&components), components }, first_variance)
        }))
    }

    pub fn output_dimension(&self) -> usize {
        self.components.column_count()
    }

    /// This projection followed by a multiplication with `matrix`.
    pub fn compose(&self, matrix: &Tensor) -> Self {
        Self { components: self.components.matmul(matrix), mean: self.mean.matmul(matrix) }
    }

    pub fn transform(&self, rows: EncodedRows) -> Tensor {
        match rows {
            EncodedRows::Dense(rows) => (-&self.mean).addmm(&rows, &self.components),
            EncodedRows::Sparse(rows) => {
                // An empty row is a missing value and maps to zero. At minus the mean, such rows would form a cluster.
                let device = self.components.device();
                let is_nonempty: Vec<f32> = rows.row_lengths().map(|length| f32::from(length > 0)).collect();
                SparseTensor::new(rows, device).matmul(&self.components)
                    - to_column_tensor(&is_nonempty, device) * &self.mean
            }
        }
    }
}
