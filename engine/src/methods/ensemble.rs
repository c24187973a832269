//! `graph_cluster`: the consensus of cheap clusterings of the validation nodes, extended to all nodes by LDA.

use tch::Tensor;

use super::method::{Method, MethodInput, MethodOutput, PostprocessingPlan};
use crate::assignment::Assignment;
use crate::cluster::consensus::compute_consensus;
use crate::cluster::spectral::{SpectralClustering, get_neighbor_counts};
use crate::error::Result;
use crate::graph::propagation::TransitionMatrix;
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::{encode_one_hot, relabel_until_stable};
use crate::linalg::random::Rng;
use crate::linear_model::lda::extend_labels_with_lda;
use crate::linear_model::ridge::RidgeRegression;
use crate::model_selection::baseline::{EdgeOnlyBaseline, run_kmeans_on_sample};
use crate::model_selection::cluster_count::select_cluster_count;
use crate::model_selection::context::FitContext;
use crate::model_selection::smoothing::ValidationFeatures;
use crate::options::Options;
use crate::preprocessing::feature_kind::FeatureKind;
use crate::progress::Monitor;
use crate::training::memory::TrainingShape;

#[derive(Debug)]
pub struct Ensemble;

impl Method for Ensemble {
    fn name(&self) -> &'static str {
        "graph_cluster"
    }

    fn summary(&self) -> &'static str {
        "The recommended method: an ensemble of k-means and spectral clusterings. Selects k if it is omitted."
    }

    fn can_select_k(&self) -> bool {
        true
    }

    fn estimate_working_memory(&self, shape: TrainingShape, _options: &Options) -> usize {
        16_384 * shape.node_count.min(12_000)
    }

    fn assign_clusters(&self, input: MethodInput) -> Result<MethodOutput> {
        let MethodInput { context, mut k, selects_k, warm_start, mut rng, monitor, .. } = input;
        let (rng, nodes) = (&mut rng, &context.scorer.nodes);
        let SmoothedFeatures { embedding, validation_features, training_transitions } =
            monitor.run_phase("smooth", |monitor| smooth_features(context, monitor))?;
        let features = validation_features.as_ref().unwrap_or(&context.selection.validation_features);
        if selects_k {
            let previous_k = warm_start.map(|start| start.k);
            k = monitor.run_phase("choose k", |monitor| {
                select_cluster_count(context, &features.selected, k, previous_k, rng, monitor)
            })?;
        }
        let warm_start = warm_start.filter(|start| start.k == k);
        monitor.run_phase("consensus", |monitor| {
            let candidates = match warm_start {
                Some(start) => {
                    let labels = start.predict_labels(nodes, &embedding.select_rows(nodes));
                    CandidateLabels { consensus: labels.clone(), kmeans: labels }
                }
                None => cluster_validation_nodes(context, features, k, rng, monitor)?,
            };
            let (probabilities, postprocessing) = match training_transitions {
                Some(training_transitions) => (
                    extend_labels_with_lda(&embedding, nodes, &candidates.consensus, k),
                    PostprocessingPlan::ValidatedRefinement { training_transitions, kmeans_labels: candidates.kmeans },
                ),
                None => {
                    let labels = candidates.select_sbm_initialization(context, k);
                    let edge_only = match warm_start {
                        Some(_) => None,
                        None => find_better_edge_only_labels(context, labels, k, rng, monitor)?,
                    };
                    let probabilities = match &edge_only {
                        Some(baseline) => extend_labels_with_lda(&baseline.embedding, nodes, &baseline.labels, k),
                        None => extend_labels_with_lda(&embedding, nodes, labels, k),
                    };
                    (probabilities, PostprocessingPlan::BlockModel)
                }
            };
            Ok(MethodOutput { assignment: Assignment { probabilities, embedding }, postprocessing })
        })
    }
}

struct SmoothedFeatures {
    /// All nodes, under the first candidate filter.
    embedding: Tensor,
    /// Both are `None` for numeric features on a graph where a block model applies. Belief propagation then does all
    /// the refinement, and the features from model selection suffice to initialize it.
    validation_features: Option<ValidationFeatures>,
    training_transitions: Option<TransitionMatrix>,
}

fn smooth_features(context: &FitContext, monitor: Monitor) -> Result<SmoothedFeatures> {
    let FitContext { dataset, split, scorer, selection, .. } = context;
    let (training_transitions, filter) =
        (dataset.build_transition_matrix(split.training_mask()), selection.candidate_filters[0]);
    if dataset.feature_kind == FeatureKind::Numeric && context.is_sbm_applicable() {
        let smoothed = training_transitions.smooth_features(&dataset.compute_propagation_input(), filter, monitor)?;
        let embedding = selection.metric.normalize_rows(&smoothed);
        return Ok(SmoothedFeatures { embedding, validation_features: None, training_transitions: None });
    }
    // Informative terms gain from every edge. Otherwise it matters more that the validation edges stay unseen.
    let full_transitions = selection.has_informative_terms.then(|| dataset.build_full_transition_matrix());
    let transitions = full_transitions.as_ref().unwrap_or(&training_transitions);
    let (smoothed, hops) =
        transitions.smooth_and_record_hops(&dataset.compute_propagation_input(), filter, &scorer.nodes, monitor)?;
    Ok(SmoothedFeatures {
        validation_features: Some(ValidationFeatures::new(&hops, selection.filter, &selection.candidate_filters)),
        embedding: selection.metric.normalize_rows(&smoothed),
        training_transitions: Some(training_transitions),
    })
}

/// Two labelings of the validation nodes.
struct CandidateLabels {
    consensus: Vec<u32>,
    kmeans: Vec<u32>,
}

impl CandidateLabels {
    fn select_sbm_initialization(&self, context: &FitContext, k: usize) -> &[u32] {
        let FitContext { scorer, config, .. } = context;
        let prefers_consensus = scorer.compute_assortativity(&self.consensus, k).edges
            >= config.ensemble.min_consensus_assortativity
            || scorer.is_significantly_better(&self.consensus, &self.kmeans, k);
        if prefers_consensus { &self.consensus } else { &self.kmeans }
    }
}

fn cluster_validation_nodes(
    context: &FitContext,
    features: &ValidationFeatures,
    k: usize,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<CandidateLabels> {
    let FitContext { scorer, selection, config, .. } = context;
    let restart_count = config.ensemble.kmeans_restarts;
    let kmeans = run_kmeans_on_sample(&features.selected, selection.metric, k, restart_count, scorer, rng);
    let members = build_ensemble(context, &features.candidates, k, rng, monitor)?;
    let mut consensus = compute_consensus(&members, k, rng, monitor)?;
    if selection.has_informative_terms && selection.compute_feature_sufficiency(k, &config.smoothing) >= 1.0 {
        // The second candidate filter smooths less than the first.
        let points = selection.metric.normalize_rows(features.candidates.get(1).unwrap_or(&features.candidates[0]));
        let ridge = RidgeRegression::new(&points, config.ensemble.ridge_penalty);
        consensus = relabel_until_stable(consensus, k, config.ensemble.ridge_iterations, |labels| {
            ridge.fit_predict(&encode_one_hot(labels, k, points.device()))
        });
    }
    Ok(CandidateLabels { consensus, kmeans })
}

/// Clusters each matrix of `candidate_features` three times, and returns the labelings with the best validation scores.
fn build_ensemble(
    context: &FitContext,
    candidate_features: &[Tensor],
    k: usize,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Vec<Vec<u32>>> {
    let FitContext { scorer, selection, config, .. } = context;
    let (metric, neighbor_counts) = (selection.metric, get_neighbor_counts(scorer.sample_size, k));
    let mut labelings = Vec::new();
    for (index, features) in candidate_features.iter().enumerate() {
        monitor.start_step(index, candidate_features.len())?;
        let points = metric.project_pca(features, scorer.sample_size, config.ensemble.spectral_components);
        let spectral = SpectralClustering::new(&points, k, neighbor_counts[1], metric);
        for neighbor_count in neighbor_counts {
            labelings.push(spectral.compute_labels(neighbor_count, rng, monitor)?);
        }
        labelings.push(run_kmeans_on_sample(features, metric, k, config.validation.baseline_restarts, scorer, rng));
    }
    let attach_score =
        |labels: Vec<u32>| (scorer.compute_validation_score(&labels, k, selection.feature_weight), labels);
    let mut scored = Vec::from_iter(labelings.into_iter().map(attach_score));
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let best_score = scored[0].0;
    let min_score = best_score.min(config.ensemble.min_score_ratio * best_score);
    let members = scored.into_iter().take(config.ensemble.max_ensemble_size).filter(|(score, _)| *score >= min_score);
    Ok(members.map(|(_, labels)| labels).collect())
}

/// With fewer features than clusters, two clusters may coincide in feature space, and belief propagation would not
/// separate them. Returns the clustering of the edges alone if that is significantly better than `labels`.
fn find_better_edge_only_labels(
    context: &FitContext,
    labels: &[u32],
    k: usize,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<Option<EdgeOnlyBaseline>> {
    let FitContext { dataset, split, scorer, config, .. } = context;
    if dataset.features.column_count() >= k {
        return Ok(None);
    }
    let baseline = EdgeOnlyBaseline::fit(dataset, *split, scorer, k, config, rng, monitor)?;
    Ok(scorer.is_significantly_better(&baseline.labels, labels, k).then_some(baseline))
}
