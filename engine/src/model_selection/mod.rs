//! The second stage of a fit: selects the graph filter, the metric and the feature source without labels. It clusters
//! a sample under each candidate, and scores the result on held-out edges. `cluster_count` selects k.

pub mod baseline;
pub mod cluster_count;
pub mod context;
pub mod feature_source;
mod knn_edges;
pub mod scorer;
pub mod smoothing;
pub mod split;

use std::sync::Arc;

use tch::{Device, Tensor};

use context::FitContext;
use feature_source::{PreprocessedFeatures, are_features_uninformative, fit_projection, has_feature_homophily};
use knn_edges::FeatureNeighbors;
use scorer::ValidationScorer;
use smoothing::{GridSearch, SelectionRequest, SmoothingSelection};
use split::EdgeSplit;

use crate::config::Config;
use crate::dataset::Dataset;
use crate::embedding::spectral::compute_spectral_embedding;
use crate::error::Result;
use crate::graph::propagation::HopFeatures;
use crate::graph::statistics::GraphStatistics;
use crate::linalg::csr::Csr;
use crate::linalg::dense::MatrixExt;
use crate::linalg::pca::fit_denoising_projection;
use crate::linalg::random::Rng;
use crate::preprocessing::feature_kind::FeatureKind;
use crate::progress::Monitor;
use crate::sbm::applicability::is_sbm_applicable;

/// Runs model selection on one graph.
pub struct ModelSelector<'a> {
    adjacency: Arc<Csr>,
    statistics: GraphStatistics,
    split: EdgeSplit,
    scorer: ValidationScorer,
    request: SelectionRequest,
    config: &'a Config,
}

impl<'a> ModelSelector<'a> {
    /// Splits the edges with the first draw from `rng`, and samples the validation nodes.
    pub fn new(adjacency: Arc<Csr>, request: SelectionRequest, config: &'a Config, rng: &mut Rng) -> Self {
        let split = EdgeSplit::new(&adjacency, &config.validation, rng);
        let scorer = ValidationScorer::new(&adjacency, split, request.k, &config.validation, rng);
        Self { statistics: GraphStatistics::new(&adjacency), adjacency, split, scorer, request, config }
    }

    /// `features` is `None` if all columns are constant; the graph must then have at least one edge.
    pub fn select_model(
        self,
        features: Option<PreprocessedFeatures>,
        device: Device,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<FitContext> {
        match features {
            None => monitor.info("no feature varies, so a spectral embedding of the edges is used"),
            Some(features) => {
                if let Some(context) = self.select_with_features(features, rng, monitor)? {
                    return Ok(context);
                }
                monitor.warn("the features are uncorrelated with the graph's communities, so only the edges are used");
            }
        }
        let Self { adjacency, statistics, split, scorer, request, config } = self;
        let features =
            compute_spectral_embedding(&adjacency, |_, _| true, request.max_k, device, config, rng, monitor)?;
        let selection = SmoothingSelection::for_embedding(features.select_rows(&scorer.nodes), request, config);
        let (feature_kind, knn_edges) = (FeatureKind::SpectralEmbedding, Csr::empty(adjacency.row_count()));
        let dataset = Dataset { adjacency, statistics, features, feature_kind, knn_edges };
        Ok(FitContext { dataset, split, scorer, selection, config: config.clone() })
    }

    /// Only the grid search, for a sample of a larger graph. `hops` were computed on that graph's training edges.
    pub fn search_recorded_hops(
        self,
        features: &Tensor,
        feature_kind: FeatureKind,
        hops: &HopFeatures,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<GridSearch> {
        let Self { scorer, request, config, .. } = self;
        let neighbors = FeatureNeighbors::search(features, feature_kind, &scorer, request.k, &config.feature_source);
        let scorer = scorer.with_feature_neighbors(&neighbors.sample_neighbors);
        let metrics = feature_kind.get_candidate_metrics(features.column_count());
        let search =
            GridSearch::run(&hops.select_rows(&scorer.nodes), metrics, &scorer, request, config, rng, monitor)?;
        monitor.info(format!("selected {} on the full graph ({})", search.best().filter, search.format_score(&scorer)));
        Ok(search)
    }

    /// `None` if the features are uninformative.
    fn select_with_features(
        &self,
        preprocessed: PreprocessedFeatures,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Option<FitContext>> {
        let Self { ref adjacency, statistics, split, request, config, .. } = *self;
        let source_config = &config.feature_source;
        let PreprocessedFeatures { values, has_only_term_counts } = preprocessed;
        let is_homophilous = !has_only_term_counts && has_feature_homophily(&values, adjacency, source_config);
        let mut components =
            fit_projection(&values, adjacency, adjacency.row_count(), request.max_k, source_config, rng);
        let features = values.matmul(&components);
        drop(values);

        let feature_kind = FeatureKind::new(has_only_term_counts, features.column_count());
        let neighbors = FeatureNeighbors::search(&features, feature_kind, &self.scorer, request.k, source_config);
        let scorer = self.scorer.clone().with_feature_neighbors(&neighbors.sample_neighbors);
        let knn_edges = neighbors.into_edges(&features, adjacency, request.k, source_config);
        let mut dataset = Dataset { adjacency: Arc::clone(adjacency), statistics, features, feature_kind, knn_edges };

        let hops = dataset.build_transition_matrix(split.training_mask()).record_hops(
            &dataset.compute_propagation_input(),
            &scorer.nodes,
            monitor,
        )?;
        let metrics = feature_kind.get_candidate_metrics(dataset.features.column_count());
        let search = GridSearch::run(&hops, metrics, &scorer, request, config, rng, monitor)?;

        let has_weak_edges = search.best().score.edges < source_config.weak_assortativity;
        let uses_sbm = is_sbm_applicable(&statistics, feature_kind, &config.sbm);
        // A block model gains from even the weakest features, and needs only a rough initialization.
        let must_keep_features = request.fixed_filter.is_some() || (is_homophilous && uses_sbm && !has_weak_edges);
        if !must_keep_features && are_features_uninformative(&dataset, split, &scorer, &search, config, rng, monitor)? {
            return Ok(None);
        }
        if adjacency.entry_count() > 0 {
            monitor.info(format!("selected {} ({})", search.best().filter, search.format_score(&scorer)));
        }

        let mut selection = SmoothingSelection::from_search(&search, &hops, &dataset, &scorer, config);
        if feature_kind == FeatureKind::Numeric && has_weak_edges && !uses_sbm {
            // Smoothing cannot remove the noise here. The projection is fitted to far more rows than a clustering is.
            let sample =
                dataset.features.select_rows(&rng.sample_indices(dataset.node_count(), source_config.sample_size));
            let denoising = fit_denoising_projection(&sample, request.max_k, source_config.min_denoising_scale);
            let validation = &mut selection.validation_features;
            for matrix in [&mut dataset.features, &mut components, &mut validation.selected]
                .into_iter()
                .chain(&mut validation.candidates)
            {
                *matrix = matrix.matmul(&denoising);
            }
        }
        // Edges between similar features are misleading if the features are weak.
        let knn_weight = selection.feature_weight.powi(source_config.knn_weight_exponent);
        dataset.knn_edges = dataset.knn_edges.scale_values(knn_weight as f32);
        let selection = SmoothingSelection { components: Some(components), ..selection };
        Ok(Some(FitContext { dataset, split, scorer, selection, config: config.clone() }))
    }
}
