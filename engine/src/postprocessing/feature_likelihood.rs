//! The likelihood of each node's unsmoothed features under each cluster.

use tch::Tensor;

use crate::dataset::Dataset;
use crate::linear_model::lda::Lda;
use crate::preprocessing::feature_kind::FeatureKind;

/// Gaussian clusters, which are refitted to each membership.
pub struct FeatureLikelihood {
    /// `None` for a spectral embedding, which is not independent of the edges.
    pub lda: Option<Lda>,
}

impl FeatureLikelihood {
    pub fn new(Dataset { features, feature_kind, .. }: &Dataset) -> Self {
        let has_features = *feature_kind != FeatureKind::SpectralEmbedding;
        Self { lda: has_features.then(|| Lda::new(feature_kind.normalize_features(features))) }
    }

    pub fn with_shrinkage(self) -> Self {
        Self { lda: self.lda.map(Lda::with_shrinkage) }
    }

    /// Adds the log-likelihoods of a fit to `beliefs` to the `scores` from the edges.
    pub fn add_to_scores(&self, mut scores: Tensor, beliefs: &Tensor) -> Tensor {
        if let Some(lda) = &self.lda {
            lda.add_log_likelihoods(beliefs, &mut scores);
        }
        scores
    }
}
