//! Linear discriminant analysis: Gaussian clusters with one shared covariance.

use tch::{Kind, Tensor};

use super::affine::AffineMap;
use crate::linalg::dense::{MatrixExt, to_index_tensor};
use crate::linalg::labels::{compute_cluster_means, encode_one_hot};

/// The ridge, relative to the mean within-cluster variance and to the mean total variance. The second term keeps the
/// covariance invertible if the clusters are single points.
const WITHIN_RIDGE: f64 = 1e-3;
const TOTAL_RIDGE: f64 = 1e-4;
/// Beyond this many rows the dominant error is label noise, so shrinkage stops decreasing.
const MAX_SHRINKAGE_ROWS: usize = 4096;

/// Points and their Gram matrix, which is reused by fits to different memberships.
pub struct Lda {
    points: Tensor,
    gram: Tensor,
    has_shrinkage: bool,
}

impl Lda {
    pub fn new(points: Tensor) -> Self {
        Self { gram: points.tr().matmul(&points), points, has_shrinkage: false }
    }

    /// Shrinks the covariance towards a multiple of the identity. An unconstrained covariance is small across the
    /// current decision boundaries, and therefore reinforces wrong ones.
    pub fn with_shrinkage(self) -> Self {
        Self { has_shrinkage: true, ..self }
    }

    /// Returns the map from points to log-likelihoods, up to a constant in each row.
    pub fn fit(&self, membership: &Tensor) -> AffineMap {
        let row_count = self.points.row_count();
        let means = compute_cluster_means(&self.points, membership).to_kind(Kind::Double);
        let between_scatter = (means.tr() * membership.sum_dim_intlist(0, true, Kind::Double)).matmul(&means);
        let covariance = (&self.gram - between_scatter) / row_count as f64;
        let covariance = if self.has_shrinkage { shrink_covariance(covariance, row_count) } else { covariance };
        let dimension = covariance.row_count();
        let ridge = (covariance.trace() * WITHIN_RIDGE + self.gram.trace() * (TOTAL_RIDGE / row_count as f64))
            / dimension as f64;
        let ridge = Tensor::eye(dimension as i64, (Kind::Double, covariance.device())) * (ridge + 1e-12);
        let weights = Tensor::linalg_solve(&(covariance + ridge), &means.tr(), true);
        let bias = (means * weights.tr()).row_sums().tr() * -0.5;
        AffineMap { weights: weights.to_kind(Kind::Float), bias: bias.to_kind(Kind::Float) }
    }

    /// Fits to `membership`, and returns the log-likelihoods of the training points.
    pub fn compute_log_likelihoods(&self, membership: &Tensor) -> Tensor {
        self.fit(membership).transform(&self.points)
    }

    /// Adds [`Self::compute_log_likelihoods`] to `scores` in place.
    pub fn add_log_likelihoods(&self, membership: &Tensor, scores: &mut Tensor) {
        let AffineMap { weights, bias } = self.fit(membership);
        let _ = scores.addmm_(&self.points, &weights);
        *scores += bias;
    }
}

/// Oracle approximating shrinkage (Chen et al., 2010).
fn shrink_covariance(covariance: Tensor, row_count: usize) -> Tensor {
    let (dimension, trace) = (covariance.row_count() as f64, covariance.trace());
    let squared_norm = covariance.square().sum(None);
    let anisotropy = (&squared_norm - trace.square() / dimension).clamp_min(1e-30);
    let shrinkage =
        ((squared_norm + trace.square()) / anisotropy / row_count.min(MAX_SHRINKAGE_ROWS) as f64).clamp_max(1.0);
    let target = Tensor::eye(dimension as i64, (covariance.kind(), covariance.device())) * trace / dimension;
    covariance.lerp_tensor(&target, &shrinkage)
}

/// The membership of all `points`. The `labeled_rows` keep their `labels`, and LDA predicts the others.
pub fn extend_labels_with_lda(points: &Tensor, labeled_rows: &[u32], labels: &[u32], k: usize) -> Tensor {
    let membership = encode_one_hot(labels, k, points.device());
    let model = Lda::new(points.select_rows(labeled_rows)).fit(&membership);
    let indices = to_index_tensor(labeled_rows, points.device()).to_kind(Kind::Int64);
    model.transform(points).softmax(1, None).index_copy_(0, &indices, &membership)
}
