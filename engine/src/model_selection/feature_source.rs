//! Projects the preprocessed features, and decides whether a spectral embedding replaces them.

use tch::Tensor;

use super::baseline::EdgeOnlyBaseline;
use super::scorer::{ValidationScorer, compute_edge_correlation};
use super::smoothing::GridSearch;
use super::split::EdgeSplit;
use crate::config::Config;
use crate::config::model_selection::FeatureSourceConfig;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::LANE_COUNT;
use crate::linalg::eigen::EigenDecomposition;
use crate::linalg::random::Rng;
use crate::linalg::sparse::SparseTensor;
use crate::progress::Monitor;

/// The output of preprocessing.
pub struct PreprocessedFeatures {
    /// Centered, with one row for each node.
    pub values: Tensor,
    pub has_only_term_counts: bool,
}

/// The number of columns that are smoothed. The cost of a hop is proportional to it, and the components of a large
/// graph are accurate enough to need few extra ones.
pub fn get_projected_dimension(node_count: usize, k: usize, config: &FeatureSourceConfig) -> usize {
    let min_dimension = if node_count > config.large_graph_nodes { config.min_dimension } else { config.max_dimension };
    (2 * k).next_multiple_of(LANE_COUNT).clamp(min_dimension, config.max_dimension)
}

/// The principal components of the neighborhood means. Averaging cancels noise and keeps what neighbors share, so
/// these components separate the clusters even if those of `features` do not. With random edges the two coincide.
///
/// `full_node_count` exceeds the rows of `adjacency` if that is a sample of a larger graph.
pub fn fit_projection(
    features: &Tensor,
    adjacency: &Csr,
    full_node_count: usize,
    max_k: usize,
    config: &FeatureSourceConfig,
    rng: &mut Rng,
) -> Tensor {
    let nodes = rng.sample_indices(features.row_count(), config.sample_size);
    let neighborhoods = Csr::from_rows(nodes.len(), |row, entries| {
        entries.extend(adjacency.row(nodes[row] as usize).chain([(nodes[row], 1.0)]));
    });
    let means = SparseTensor::new(neighborhoods.normalize_rows(), features.device()).matmul(features);
    let dimension = get_projected_dimension(full_node_count, max_k, config);
    EigenDecomposition::from_gram(&means).vectors.first_columns(dimension).contiguous()
}

/// Whether the features of neighbors are significantly correlated, however weakly. `features` do not depend on the
/// edges, so the test may use training edges too.
pub fn has_feature_homophily(features: &Tensor, adjacency: &Csr, config: &FeatureSourceConfig) -> bool {
    let sample_size = config.homophily_test_values / features.column_count().max(LANE_COUNT);
    let entries = Rng::new(0).sample_indices(adjacency.entry_count(), sample_size);
    let observation_count = entries.len().min(adjacency.entry_count() / 2) * features.column_count();
    let correlation = compute_edge_correlation(features, &adjacency.get_coordinates(&entries));
    correlation * (observation_count as f64).sqrt() > config.homophily_z_score
}

/// Whether the graph has communities that the features neither correlate with nor help to find.
pub fn are_features_uninformative(
    dataset: &Dataset,
    split: EdgeSplit,
    scorer: &ValidationScorer,
    search: &GridSearch,
    config: &Config,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<bool> {
    let (k, source_config) = (search.k, &config.feature_source);
    let observation_count = scorer.edge_count() * (k - 1).min(dataset.features.column_count());
    let threshold = (source_config.correlation_z_score / (observation_count as f64).sqrt())
        .clamp(source_config.min_correlation_threshold, source_config.max_correlation_threshold);
    if scorer.compute_feature_correlation(&dataset.features, k) > threshold || dataset.adjacency.entry_count() == 0 {
        return Ok(false);
    }
    let unsmoothed = search.trials.iter().find(|trial| trial.filter.is_identity()).expect("the grid includes 0");
    let labels = EdgeOnlyBaseline::fit(dataset, split, scorer, k, config, rng, monitor)?.labels;
    Ok(scorer.compute_assortativity(&labels, k).edges - unsmoothed.score.edges > source_config.min_embedding_gain
        && scorer.is_significantly_better(&labels, &unsmoothed.labels, k)
        && !scorer.is_significantly_better(&search.best().labels, &labels, k))
}
