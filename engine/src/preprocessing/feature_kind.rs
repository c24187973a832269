//! The kind of a dataset's features, and the transformations that depend on it.

use tch::Tensor;

use crate::linalg::dense::{MatrixExt, to_column_tensor};
use crate::linalg::distance::Metric;

/// Up to this dimension, directions carry too little information for the cosine metric.
const MAX_EUCLIDEAN_ONLY_DIMENSION: usize = 2;

// Prediction uses these, so changing them changes the results of saved models.
const DEGREE_OFFSET: f64 = 1.5;
const TERM_COUNT_DEGREE_EXPONENT: f64 = 0.75;
const EMBEDDING_DEGREE_EXPONENT: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeatureKind {
    /// Sparse vectors, in which only proportions are meaningful.
    TermCounts,
    Numeric,
    /// Computed from the edges, because the user's features are missing or uninformative.
    SpectralEmbedding,
}

impl FeatureKind {
    /// The kind of the user's features after projection to `dimension` columns.
    pub fn new(has_only_term_counts: bool, dimension: usize) -> Self {
        if has_only_term_counts && dimension > MAX_EUCLIDEAN_ONLY_DIMENSION { Self::TermCounts } else { Self::Numeric }
    }

    /// The metrics that model selection tries, the default first.
    pub fn get_candidate_metrics(self, dimension: usize) -> &'static [Metric] {
        match self {
            _ if dimension <= MAX_EUCLIDEAN_ONLY_DIMENSION => &[Metric::Euclidean],
            Self::TermCounts => &[Metric::Cosine],
            _ => &[Metric::Euclidean, Metric::Cosine],
        }
    }

    /// The input of feature propagation. Features that are compared by direction are divided by a power of the
    /// weighted degree, so that hubs do not dominate; the exponent 1/2 corresponds to symmetric normalization.
    pub fn scale_by_degree(self, features: &Tensor, get_degrees: impl FnOnce() -> Vec<f64>) -> Tensor {
        let exponent = match self {
            Self::Numeric => return features.shallow_clone(),
            Self::TermCounts => TERM_COUNT_DEGREE_EXPONENT,
            Self::SpectralEmbedding => EMBEDDING_DEGREE_EXPONENT,
        };
        let scales = Vec::from_iter(get_degrees().iter().map(|degree| (degree + DEGREE_OFFSET).powf(-exponent) as f32));
        features * to_column_tensor(&scales, features.device())
    }

    /// The unsmoothed features as a classifier or a likelihood model receives them.
    pub fn normalize_features(self, features: &Tensor) -> Tensor {
        if self == Self::Numeric { features.shallow_clone() } else { features.l2_normalize_rows() }
    }
}
