//! Edge weights: merging of the two directions, and log scaling.

use std::sync::Arc;

use rayon::prelude::*;

use crate::linalg::csr::Csr;

/// An adjacency matrix with log-scaled weights.
pub struct ScaledAdjacency {
    pub adjacency: Arc<Csr>,
    /// The original weight that became 1, or `None` for an unweighted graph.
    pub geometric_mean_weight: Option<f64>,
}

/// The weight of an undirected edge, given the total weight in each direction.
pub fn merge_direction_weights(totals: [f64; 2]) -> f32 {
    (totals[0].max(totals[1]) as f32).min(f32::MAX)
}

/// log₂(1 + weight / geometric_mean), which has no unit and no heavy tail.
pub fn log_scale_weight(weight: f32, geometric_mean: f64) -> f32 {
    ((f64::from(weight) / geometric_mean).ln_1p() / std::f64::consts::LN_2).max(1e-6) as f32
}

/// Applies [`log_scale_weight`] to all edges, unless all weights are 1. `geometric_mean_weight` defaults to that of
/// `adjacency`.
pub fn log_scale_weights(mut adjacency: Csr, geometric_mean_weight: Option<f64>) -> ScaledAdjacency {
    let weights = &mut adjacency.values;
    if weights.par_iter().all(|weight| *weight == 1.0) {
        return ScaledAdjacency { adjacency: adjacency.into(), geometric_mean_weight: None };
    }
    let geometric_mean = geometric_mean_weight.unwrap_or_else(|| {
        (weights.iter().map(|weight| f64::from(weight.ln())).sum::<f64>() / weights.len() as f64).exp()
    });
    weights.par_iter_mut().for_each(|weight| *weight = log_scale_weight(*weight, geometric_mean));
    ScaledAdjacency { adjacency: adjacency.into(), geometric_mean_weight: Some(geometric_mean) }
}
