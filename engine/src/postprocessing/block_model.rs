//! Refinement by approximate message passing on all edges, for graphs where a block model applies.

use std::ops::ControlFlow;

use tch::Tensor;

use super::feature_likelihood::FeatureLikelihood;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::{encode_one_hot, has_empty_cluster, reject_if_any_cluster_empty};
use crate::model_selection::context::FitContext;
use crate::progress::Monitor;
use crate::sbm::amp::ApproximateMessagePassing;
use crate::sbm::belief_propagation::{Iteration, propagate_beliefs_until, should_stop};

pub const SBM_NOTICE: &str = "refined with a stochastic block model";

/// Belief propagation from the most probable labels in `initial`, until it converges or would empty a cluster.
/// Returns `initial` if the result is degenerate.
pub fn refine_with_amp(context: &FitContext, initial: Tensor, monitor: Monitor) -> Result<Tensor> {
    let (dataset, nodes, config) = (&context.dataset, &context.scorer.nodes, &context.config.sbm);
    let (k, max_iterations) = (initial.column_count(), config.stopping_rule.max_iterations);
    let likelihood = FeatureLikelihood::new(dataset).with_shrinkage();
    let mut amp = ApproximateMessagePassing::new(&dataset.adjacency, k, dataset.device(), config);
    let refined = propagate_beliefs_until(
        encode_one_hot(&initial.argmax_rows(), k, dataset.device()),
        max_iterations,
        monitor,
        |beliefs| likelihood.add_to_scores(amp.compute_scores(beliefs), beliefs),
        |Iteration { number, previous_beliefs, beliefs }| {
            monitor.report_progress(number, max_iterations);
            let sampled = beliefs.select_rows(nodes);
            // The sample is tested first because it is cheap and almost always has every cluster.
            if has_empty_cluster(&sampled) && has_empty_cluster(beliefs) {
                return ControlFlow::Break(if number == 1 { &initial } else { previous_beliefs }.shallow_clone());
            }
            let moved_mass = (sampled - previous_beliefs.select_rows(nodes)).relu().row_sums();
            if should_stop(&config.stopping_rule, number, moved_mass.mean(None).double_value(&[])) {
                let damped = compute_geometric_mean(previous_beliefs, beliefs);
                return ControlFlow::Break(reject_if_any_cluster_empty(damped, beliefs));
            }
            ControlFlow::Continue(())
        },
    )?;
    if is_degenerate(context, &initial, &refined) {
        return Ok(initial);
    }
    monitor.info(SBM_NOTICE);
    Ok(refined)
}

/// Whether the beliefs collapsed to uniform, or diverged. They diverge if one cluster absorbs the others, or if the
/// clusters become the two sides of a nearly bipartite graph.
fn is_degenerate(context: &FitContext, initial: &Tensor, refined: &Tensor) -> bool {
    let (scorer, config, k) = (&context.scorer, &context.config.sbm, initial.column_count());
    let sampled = refined.select_rows(&scorer.nodes);
    let deviation = (&sampled - sampled.column_means()).mean_squared_norm().sqrt().double_value(&[]);
    let [initial_score, refined_score] =
        [initial, refined].map(|beliefs| scorer.compute_assortativity(&scorer.predict_labels(beliefs), k).edges);
    deviation < config.min_belief_deviation
        || (initial_score > config.chance_assortativity
            && refined_score < config.min_assortativity_ratio * initial_score)
}

/// The normalized geometric mean of two consecutive beliefs. The endpoints of a heavy edge may swap clusters in every
/// iteration; the mean cancels that oscillation.
fn compute_geometric_mean(previous: &Tensor, current: &Tensor) -> Tensor {
    let compute_root = |beliefs: &Tensor| beliefs.clamp_min(1e-30).sqrt_();
    let mut mean = compute_root(previous);
    mean *= compute_root(current);
    mean /= mean.row_sums();
    mean
}
