//! Replaces the cluster probabilities by their ridge regression on smoothed term counts.

use tch::Tensor;

use super::refinement::RefinedMembership;
use crate::error::Result;
use crate::graph::propagation::GraphFilter;
use crate::linalg::dense::MatrixExt;
use crate::linalg::labels::{encode_one_hot, reject_if_any_cluster_empty};
use crate::linear_model::ridge::RidgeRegression;
use crate::model_selection::context::FitContext;
use crate::progress::Monitor;

/// The lower the feature weight, the more the fitted values are smoothed over the graph, and the less of the input
/// probabilities is retained.
pub fn smooth_with_ridge(
    context: &FitContext,
    features: &Tensor,
    input: &RefinedMembership,
    monitor: Monitor,
) -> Result<Tensor> {
    let (selection, config, probabilities) = (&context.selection, &context.config.postprocessing, &input.probabilities);
    // A block model has already used each node's terms, but its neighbors' terms only at a distance of one hop.
    let (feature_weight, damping_factor) = match input.is_from_sbm && !selection.filter.is_identity() {
        true => (0.0, config.ridge_sbm_damping_factor),
        false => (selection.feature_weight, config.ridge_damping_factor * (1.0 - selection.feature_weight)),
    };
    let k = probabilities.column_count();
    let membership = encode_one_hot(&probabilities.argmax_rows(), k, probabilities.device());
    let mut scores = RidgeRegression::new(features, config.ridge_penalty).fit_predict(&membership);
    if damping_factor > 0.0 {
        let filter = GraphFilter::PageRank(damping_factor);
        scores = context.dataset.build_full_transition_matrix().smooth_features(&scores, filter, monitor)?;
    }
    // Shrinkage and smoothing move each boundary towards the smaller cluster. The root of the least-squares scale
    // reverses half of that.
    let priors = membership.column_means();
    scores -= &priors;
    scores *= ((&scores * &membership).sum(None) / scores.square().sum(None).clamp_min(1e-12)).clamp_min(0.0).sqrt();
    scores += priors;
    scores += probabilities * (config.ridge_input_weight * feature_weight);
    let deviation = (&scores - 1.0 / k as f64).mean_squared_norm().sqrt().clamp_min(1e-9);
    let scale = config.ridge_sharpness * (k as f64).sqrt() / deviation;
    Ok(reject_if_any_cluster_empty((scores * scale).softmax(1, None), probabilities))
}
