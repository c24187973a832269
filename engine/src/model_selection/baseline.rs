//! Cheap clusterings of the validation nodes, with which candidates are evaluated and compared.

use tch::Tensor;

use super::scorer::ValidationScorer;
use super::split::EdgeSplit;
use crate::cluster::kmeans::run_kmeans;
use crate::config::Config;
use crate::dataset::Dataset;
use crate::embedding::spectral::compute_spectral_embedding;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::Metric;
use crate::linalg::random::Rng;
use crate::progress::Monitor;

/// k-means on the leading principal components of `features`, which has one row for each validation node.
pub fn run_kmeans_on_sample(
    features: &Tensor,
    metric: Metric,
    k: usize,
    restart_count: usize,
    scorer: &ValidationScorer,
    rng: &mut Rng,
) -> Vec<u32> {
    let points = metric.project_pca(features, scorer.sample_size, (k + 1).min(scorer.config.max_baseline_components));
    run_kmeans(&points, scorer.sample_size, k, restart_count, rng)
}

/// A clustering that uses only the training edges.
pub struct EdgeOnlyBaseline {
    /// The labels of the validation nodes.
    pub labels: Vec<u32>,
    /// The spectral embedding of all nodes.
    pub embedding: Tensor,
}

impl EdgeOnlyBaseline {
    pub fn fit(
        dataset: &Dataset,
        split: EdgeSplit,
        scorer: &ValidationScorer,
        k: usize,
        config: &Config,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Self> {
        let (adjacency, device) = (&dataset.adjacency, dataset.device());
        let embedding = compute_spectral_embedding(adjacency, split.training_mask(), k, device, config, rng, monitor)?;
        let features = embedding.select_rows(&scorer.nodes);
        let labels =
            run_kmeans_on_sample(&features, Metric::Cosine, k, config.validation.baseline_restarts, scorer, rng);
        Ok(Self { labels, embedding })
    }
}
