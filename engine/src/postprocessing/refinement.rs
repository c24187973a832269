//! Chooses between label propagation and a mean-field block model, by their scores on the validation edges.

use tch::Tensor;

use super::block_model::{SBM_NOTICE, refine_with_amp};
use super::feature_likelihood::FeatureLikelihood;
use crate::error::Result;
use crate::graph::propagation::{GraphFilter, TransitionMatrix};
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::reject_if_any_cluster_empty;
use crate::linear_model::lda::extend_labels_with_lda;
use crate::model_selection::context::FitContext;
use crate::progress::Monitor;
use crate::sbm::belief_propagation::propagate_beliefs;
use crate::sbm::mean_field::MeanField;

pub struct RefinedMembership {
    pub probabilities: Tensor,
    pub is_from_sbm: bool,
}

/// Runs both refinements of `initial` on the training edges, and repeats the better one on all edges. If a block model
/// applies, it wins without a comparison. `kmeans_labels`, extended on `embedding`, are its second initialization.
pub fn select_refinement(
    context: &FitContext,
    initial: Tensor,
    embedding: &Tensor,
    kmeans_labels: &[u32],
    training_transitions: TransitionMatrix,
    monitor: Monitor,
) -> Result<RefinedMembership> {
    let FitContext { dataset, split, scorer, selection, config } = context;
    let (k, device, iterations) = (initial.column_count(), dataset.device(), &config.postprocessing);
    let likelihood_weight = selection.feature_weight * selection.compute_feature_sufficiency(k, &config.smoothing);
    let refiner = Refiner { context, likelihood: FeatureLikelihood::new(dataset), likelihood_weight, monitor };

    let propagated = refiner.propagate_labels(&training_transitions, &initial)?;
    drop(training_transitions);
    let sbm_beliefs = {
        let rule = MeanField::new(&dataset.adjacency, split.training_mask(), k, device, &config.sbm);
        let from_kmeans = refiner.run_mean_field(
            &rule,
            &extend_labels_with_lda(embedding, &scorer.nodes, kmeans_labels, k),
            iterations.kmeans_mean_field_iterations,
        )?;
        let from_propagated =
            refiner.run_mean_field(&rule, &propagated, iterations.propagated_mean_field_iterations)?;
        if refiner.is_better(&from_kmeans, &from_propagated) { from_kmeans } else { from_propagated }
    };
    let is_from_sbm = context.is_sbm_applicable() || refiner.is_better(&sbm_beliefs, &propagated);
    drop(propagated);

    let probabilities = if context.is_sbm_applicable() {
        refine_with_amp(context, sbm_beliefs, monitor)?
    } else if is_from_sbm {
        monitor.info(SBM_NOTICE);
        let rule = MeanField::new(&dataset.adjacency, |_, _| true, k, device, &config.sbm);
        refiner.run_mean_field(&rule, &sbm_beliefs, iterations.final_mean_field_iterations)?
    } else {
        refiner.propagate_labels(&dataset.build_full_transition_matrix(), &initial)?
    };
    Ok(RefinedMembership { probabilities, is_from_sbm })
}

struct Refiner<'a> {
    context: &'a FitContext,
    likelihood: FeatureLikelihood,
    /// From 0 to 1.
    likelihood_weight: f64,
    monitor: Monitor<'a>,
}

impl Refiner<'_> {
    fn run_mean_field(&self, rule: &MeanField, initial: &Tensor, iteration_count: usize) -> Result<Tensor> {
        let beliefs = propagate_beliefs(initial.shallow_clone(), iteration_count, self.monitor, |beliefs| {
            self.likelihood.add_to_scores(rule.compute_scores(beliefs), beliefs)
        })?;
        Ok(reject_if_any_cluster_empty(beliefs, initial))
    }

    /// Predicts each node's cluster from its unsmoothed features, and smooths the predictions over the graph. This
    /// suits graphs with many triangles, where a block model counts the same evidence repeatedly.
    fn propagate_labels(&self, transitions: &TransitionMatrix, initial: &Tensor) -> Result<Tensor> {
        let config = &self.context.config.postprocessing;
        let damping_factor = self.context.selection.filter.effective_damping_factor();
        let filter = GraphFilter::PageRank(damping_factor.min(config.max_propagation_damping_factor));
        let Some(lda) = self.likelihood.lda.as_ref().filter(|_| self.likelihood_weight > 0.0) else {
            return Ok(reject_if_any_cluster_empty(
                transitions.smooth_features(initial, filter, self.monitor)?,
                initial,
            ));
        };
        // Each cluster's predicted probability near a node, minus its mean over all nodes.
        let compute_scores = |membership: &Tensor| {
            let mut predictions = (lda.compute_log_likelihoods(membership) / config.likelihood_temperature)
                .softmax(1, None)
                .lerp_(initial, 1.0 - self.likelihood_weight);
            predictions -= predictions.column_means();
            transitions.smooth_features(&predictions, filter, self.monitor)
        };
        let sharpness = config.propagation_sharpness * (initial.column_count() as f64).sqrt();
        let scores = compute_scores(&(compute_scores(initial)?.l2_normalize_rows() * sharpness).softmax(1, None))?;
        // The final scores share one scale, so that their norms still rank the nodes by confidence.
        let scale = sharpness / 2.0 / scores.mean_squared_norm().sqrt().clamp_min(1e-9);
        Ok(reject_if_any_cluster_empty((scores * scale).softmax(1, None), initial))
    }

    /// Whether `candidate` is significantly better on the validation edges, net of any loss on the features.
    fn is_better(&self, candidate: &Tensor, baseline: &Tensor) -> bool {
        let (scorer, config, k) = (&self.context.scorer, &self.context.config.postprocessing, baseline.column_count());
        let [candidate, baseline] = [candidate, baseline].map(|membership| scorer.predict_labels(membership));
        // Weak edges give small differences in edge assortativity, so the penalty is scaled down with them.
        let penalty = (config.feature_penalty_offset + scorer.compute_assortativity(&candidate, k).edges)
            .clamp(0.0, config.max_feature_penalty);
        scorer.is_significantly_better_with_penalty(&candidate, &baseline, k, penalty * self.likelihood_weight)
    }
}
