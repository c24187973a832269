//! The grid search over graph filters and metrics, and the selection that results from it.

use tch::Tensor;

use super::baseline::run_kmeans_on_sample;
use super::scorer::{Assortativity, ValidationScorer};
use crate::config::Config;
use crate::config::model_selection::SmoothingConfig;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::graph::propagation::{GraphFilter, HopFeatures};
use crate::linalg::dense::MatrixExt;
use crate::linalg::distance::Metric;
use crate::linalg::random::Rng;
use crate::preprocessing::feature_kind::FeatureKind;
use crate::progress::Monitor;

/// The user's constraints on model selection.
#[derive(Clone, Copy)]
pub struct SelectionRequest {
    /// The number of clusters in a trial.
    pub k: usize,
    /// The largest number of clusters that the features must be able to separate.
    pub max_k: usize,
    /// The filter of the `smoothing` option.
    pub fixed_filter: Option<GraphFilter>,
}

/// One grid point, and the k-means clustering of the validation nodes under it.
pub struct Trial {
    pub metric: Metric,
    pub filter: GraphFilter,
    pub labels: Vec<u32>,
    pub score: Assortativity,
}

pub struct GridSearch {
    pub k: usize,
    /// In descending order of edge assortativity.
    pub trials: Vec<Trial>,
    /// For each trial, whether the first one is not significantly better.
    is_tied: Vec<bool>,
    best_index: usize,
}

impl GridSearch {
    /// `hops` are those of the validation nodes. Among the trials that tie on the edges, the best one has the highest
    /// score including the features.
    pub fn run(
        hops: &HopFeatures,
        metrics: &[Metric],
        scorer: &ValidationScorer,
        request: SelectionRequest,
        config: &Config,
        rng: &mut Rng,
        monitor: Monitor,
    ) -> Result<Self> {
        let (k, config) = (request.k, &config.smoothing);
        let pagerank_filters = config.damping_factors.iter().copied().map(GraphFilter::PageRank);
        let grid = pagerank_filters.chain(config.hop_counts.iter().copied().map(GraphFilter::KHop));
        let mut trials = Vec::new();
        for filter in request.fixed_filter.map_or_else(|| grid.collect(), |filter| vec![filter]) {
            monitor.check_cancelled()?;
            let smoothed = hops.apply_filter(filter);
            for &metric in metrics {
                let labels = run_kmeans_on_sample(&smoothed, metric, k, config.trial_restarts, scorer, rng);
                trials.push(Trial { metric, filter, score: scorer.compute_assortativity(&labels, k), labels });
            }
        }
        trials.sort_by(|a, b| b.score.edges.total_cmp(&a.score.edges));
        let is_tied = Vec::from_iter(
            trials.iter().map(|trial| !scorer.is_significantly_better(&trials[0].labels, &trial.labels, k)),
        );
        let get_score = |index: usize| scorer.combine_scores(trials[index].score, 1.0);
        let tied_indices = (0..trials.len()).filter(|&index| is_tied[index]);
        let best_index = tied_indices.max_by(|&a, &b| get_score(a).total_cmp(&get_score(b))).unwrap_or(0);
        Ok(Self { k, trials, is_tied, best_index })
    }

    pub fn best(&self) -> &Trial {
        &self.trials[self.best_index]
    }

    /// The best trial's score, for a notice.
    pub fn format_score(&self, scorer: &ValidationScorer) -> String {
        format!("assortativity {:.2} on {} validation edges", self.best().score.edges, scorer.edge_count())
    }

    /// The filters under the best metric, best first.
    fn rank_filters(&self, scorer: &ValidationScorer, config: &SmoothingConfig) -> Vec<RankedFilter> {
        let (best, offset) = (self.best(), config.relative_score_offset);
        let trials = self.trials.iter().zip(&self.is_tied).filter(|(trial, _)| trial.metric == best.metric);
        let (mut tied, worse): (Vec<_>, Vec<_>) = trials.partition(|(_, is_tied)| **is_tied);
        tied.sort_by(|(a, _), (b, _)| {
            scorer.combine_scores(b.score, 1.0).total_cmp(&scorer.combine_scores(a.score, 1.0))
        });
        let rank_trial = |(trial, &is_tied): (&Trial, &bool)| RankedFilter {
            filter: trial.filter,
            score_ratio: if is_tied { 1.0 } else { (trial.score.edges + offset) / best.score.edges.max(offset) },
        };
        tied.into_iter().chain(worse).map(rank_trial).collect()
    }
}

pub struct RankedFilter {
    filter: GraphFilter,
    /// The edge assortativity relative to the best trial's, or 1 if the difference is not significant.
    score_ratio: f64,
}

/// The smoothed features of the validation nodes.
pub struct ValidationFeatures {
    /// Under the selected filter.
    pub selected: Tensor,
    /// Under each candidate filter. Model selection leaves it empty for a spectral embedding.
    pub candidates: Vec<Tensor>,
}

impl ValidationFeatures {
    pub fn new(hops: &HopFeatures, selected: GraphFilter, candidates: &[GraphFilter]) -> Self {
        let candidates = candidates.iter().map(|&filter| hops.apply_filter(filter)).collect();
        Self { selected: hops.apply_filter(selected), candidates }
    }
}

/// The hyperparameters that model selection chose.
pub struct SmoothingSelection {
    pub metric: Metric,
    pub filter: GraphFilter,
    /// The filters that the ensemble clusters under, best first.
    pub candidate_filters: Vec<GraphFilter>,
    /// From 0 to 1: the weight of a node's unsmoothed features in scoring and refinement.
    pub feature_weight: f64,
    /// Whether the features are term counts that explain much of the edge structure.
    pub has_informative_terms: bool,
    /// The projection from the preprocessed features to the dataset's. `None` for a spectral embedding.
    pub components: Option<Tensor>,
    pub validation_features: ValidationFeatures,
    /// The best trial's labels. `None` for a spectral embedding.
    pub baseline_labels: Option<Vec<u32>>,
    pub(super) ranked_filters: Vec<RankedFilter>,
}

impl SmoothingSelection {
    pub(super) fn from_search(
        search: &GridSearch,
        hops: &HopFeatures,
        dataset: &Dataset,
        scorer: &ValidationScorer,
        config: &Config,
    ) -> Self {
        let (best, config) = (search.best(), &config.smoothing);
        // The fraction of the best clustering's assortativity that the unsmoothed features show too.
        let correlation = scorer.compute_feature_correlation(&dataset.features, search.k);
        let relevance =
            (correlation.max(0.0) + config.relevance_offset) / (best.score.edges.max(0.0) + config.relevance_offset);
        let has_informative_terms =
            dataset.feature_kind == FeatureKind::TermCounts && relevance >= config.min_term_relevance;
        let ranked_filters = search.rank_filters(scorer, config);
        let candidate_filters: Vec<GraphFilter> = if has_informative_terms && ranked_filters.len() > 1 {
            // Validation edges favor strong smoothing, which blurs informative terms, so weaker filters follow.
            let max_damping = best.filter.effective_damping_factor().min(config.max_term_damping_factor);
            let damping_factors =
                config.damping_factors.iter().copied().rev().filter(|&damping| damping <= max_damping);
            damping_factors.take(config.max_candidate_filters).map(GraphFilter::PageRank).collect()
        } else {
            ranked_filters.iter().take(config.max_candidate_filters).map(|ranked| ranked.filter).collect()
        };
        Self {
            metric: best.metric,
            filter: best.filter,
            validation_features: ValidationFeatures::new(hops, best.filter, &candidate_filters),
            candidate_filters,
            feature_weight: ((relevance - config.min_relevance) / config.relevance_range).clamp(0.0, 1.0),
            has_informative_terms,
            components: None,
            baseline_labels: Some(best.labels.clone()),
            ranked_filters,
        }
    }

    /// Fixed settings for a spectral embedding. It was computed from all edges, so none can validate a search.
    pub(super) fn for_embedding(validation_embedding: Tensor, request: SelectionRequest, config: &Config) -> Self {
        let default_filters = config.smoothing.embedding_damping_factors.iter().copied().map(GraphFilter::PageRank);
        let filters = request.fixed_filter.map_or_else(|| default_filters.collect(), |filter| vec![filter]);
        Self {
            metric: Metric::Cosine,
            filter: filters[0],
            ranked_filters: filters.iter().map(|&filter| RankedFilter { filter, score_ratio: 1.0 }).collect(),
            candidate_filters: filters,
            feature_weight: 0.0,
            has_informative_terms: false,
            components: None,
            validation_features: ValidationFeatures { selected: validation_embedding, candidates: Vec::new() },
            baseline_labels: None,
        }
    }

    /// The weakest PageRank filter that reaches `min_score_ratio` of the best edge assortativity.
    pub fn find_weakest_filter(&self, min_score_ratio: f64) -> GraphFilter {
        (self.ranked_filters.iter())
            .filter(|ranked| ranked.score_ratio >= min_score_ratio && matches!(ranked.filter, GraphFilter::PageRank(_)))
            .map(|ranked| ranked.filter)
            .min_by(|a, b| a.effective_damping_factor().total_cmp(&b.effective_damping_factor()))
            .unwrap_or(self.filter)
    }

    /// The number of features relative to what k clusters need, up to 1. With too few, any partition of the feature
    /// space fits its own labels.
    pub fn compute_feature_sufficiency(&self, k: usize, config: &SmoothingConfig) -> f64 {
        (self.validation_features.selected.column_count() as f64 / (config.min_features_per_cluster * k) as f64)
            .min(1.0)
    }
}
