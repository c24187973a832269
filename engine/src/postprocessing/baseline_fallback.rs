//! Replaces a network's clusters by the k-means baseline if they ignore the edges. That happens when a categorical
//! feature splits the kNN graph of the embedding into components that are unrelated to the communities.

use tch::Tensor;

use crate::assignment::ensure_finite;
use crate::error::Result;
use crate::linalg::dense::MatrixExt;
use crate::linear_model::lda::extend_labels_with_lda;
use crate::model_selection::context::FitContext;
use crate::progress::Monitor;

/// Returns `probabilities`, or the baseline's labels extended on `features`. Divergence is an error in both cases.
pub fn fall_back_to_baseline(
    context: &FitContext,
    probabilities: Tensor,
    features: Tensor,
    is_warm_started: bool,
    monitor: Monitor,
) -> Result<Tensor> {
    ensure_finite(&probabilities)?;
    let (scorer, config, k) = (&context.scorer, &context.config.postprocessing, probabilities.column_count());
    let Some(baseline) = context.selection.baseline_labels.as_ref().filter(|_| !is_warm_started) else {
        return Ok(probabilities);
    };
    let labels = scorer.predict_labels(&probabilities);
    let [score, baseline_score] = [&labels, baseline].map(|labels| scorer.compute_assortativity(labels, k).edges);
    let min_baseline_score = config.min_fallback_assortativity.max(config.min_fallback_ratio * score);
    if baseline_score < min_baseline_score || !scorer.is_significantly_better(baseline, &labels, k) {
        return Ok(probabilities);
    }
    monitor.warn(format!(
        "discarded the network's clusters: validation assortativity is {score:.2}, against {baseline_score:.2} for \
         k-means on smoothed features. Returning the k-means clusters."
    ));
    Ok(extend_labels_with_lda(&features, &scorer.nodes, baseline, k))
}
