//! Selects k, the number of clusters.

use std::collections::BTreeMap;

use tch::Tensor;

use super::baseline::run_kmeans_on_sample;
use super::context::FitContext;
use crate::error::Result;
use crate::linalg::labels::count_labels;
use crate::linalg::random::Rng;
use crate::progress::Monitor;

/// The k up to `max_k` whose k-means clustering scores best, or `previous_k` if that scores almost as well.
/// `features` are the smoothed features of the validation nodes.
pub fn select_cluster_count(
    context: &FitContext,
    features: &Tensor,
    max_k: usize,
    previous_k: Option<usize>,
    rng: &mut Rng,
    monitor: Monitor,
) -> Result<usize> {
    let config = &context.config.cluster_count;
    let grid = Vec::from_iter(config.candidates.iter().copied().chain([config.max_k]));
    let mut pending: Vec<usize> = grid.iter().copied().chain(previous_k).map(|k| k.min(max_k)).collect();
    let mut scores = BTreeMap::new();
    let (best_k, max_score) = loop {
        for k in pending {
            monitor.start_step(scores.len().min(grid.len()), grid.len())?;
            scores.entry(k).or_insert_with(|| score_cluster_count(context, features, k, rng));
        }
        // With many clusters, merging two small ones hardly changes the score, so a near tie goes to the larger k.
        let max_score = scores.values().copied().fold(f64::MIN, f64::max);
        let get_tolerance = |k: usize| {
            config.tie_tolerance * (k as f64 / config.full_tolerance_k as f64).powi(2).min(1.0) * max_score.abs()
        };
        let best = scores.iter().rfind(|(k, score)| **score >= max_score - get_tolerance(**k));
        let best_k = *best.expect("the maximum is within the tolerance").0;
        // Bisects the gaps to the nearest evaluated values.
        let adjacent = scores.range(..best_k).next_back().into_iter().chain(scores.range(best_k + 1..).next());
        pending = adjacent.map(|(k, _)| (k + best_k) / 2).filter(|k| !scores.contains_key(k)).collect();
        if pending.is_empty() {
            break (best_k, max_score);
        }
    };
    let (k, reason) = match previous_k.filter(|k| scores[k] >= config.min_previous_score_ratio * max_score) {
        Some(k) => (k, "as in previous"),
        None => (best_k, "which has the best validation score"),
    };
    let scores: Vec<String> = scores.iter().map(|(k, score)| format!("{k}: {score:.2}")).collect();
    monitor.info(format!("selected k = {k}, {reason} (scores: {})", scores.join(", ")));
    Ok(k)
}

/// The product of assortativity and modularity. Modularity alone plateaus as k grows, and assortativity alone favors
/// k = 2. Their product peaks where further clusters would split real ones.
fn score_cluster_count(context: &FitContext, features: &Tensor, k: usize, rng: &mut Rng) -> f64 {
    let FitContext { scorer, selection, config, .. } = context;
    let labels = run_kmeans_on_sample(features, selection.metric, k, config.validation.baseline_restarts, scorer, rng);
    let score = scorer.compute_assortativity(&labels, k);
    let assortativity = score.edges + selection.feature_weight * score.features;
    let sizes = count_labels(&labels, k);
    let expected_fraction: f64 = sizes.iter().map(|&size| (size as f64 / labels.len() as f64).powi(2)).sum();
    assortativity * assortativity.abs() * (1.0 - expected_fraction)
}
