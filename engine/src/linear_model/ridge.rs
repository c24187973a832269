//! Ridge regression from points to cluster membership.

use tch::{Kind, Tensor};

use crate::linalg::dense::MatrixExt;

/// Its shrinkage moves uncertain points from small, diffuse clusters to large ones, which k-means and spectral
/// clustering tend to make too small.
pub struct RidgeRegression {
    centered: Tensor,
    regularized_scatter: Tensor,
}

impl RidgeRegression {
    /// `penalty` is relative to the total variance of the points.
    pub fn new(points: &Tensor, penalty: f64) -> Self {
        let centered = points - points.column_means();
        let scatter = centered.tr().matmul(&centered);
        let identity = Tensor::eye(points.column_count() as i64, (Kind::Float, points.device()));
        Self { regularized_scatter: identity * (scatter.trace() * penalty + 1e-9) + scatter, centered }
    }

    /// The fitted values of a regression on `membership`.
    pub fn fit_predict(&self, membership: &Tensor) -> Tensor {
        let weights = Tensor::linalg_solve(&self.regularized_scatter, &self.centered.tr().matmul(membership), true);
        membership.column_means().addmm(&self.centered, &weights)
    }
}
