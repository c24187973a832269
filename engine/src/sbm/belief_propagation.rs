//! The belief propagation loop. Beliefs are cluster probabilities with shape `[node_count, k]`.

use std::ops::ControlFlow;

use tch::Tensor;

use crate::config::postprocessing::StoppingRule;
use crate::error::Result;
use crate::progress::Monitor;

/// One completed iteration.
pub struct Iteration<'a> {
    /// Counted from 1.
    pub number: usize,
    pub previous_beliefs: &'a Tensor,
    pub beliefs: &'a Tensor,
}

/// Replaces the `beliefs` by the softmax of `compute_scores(beliefs)`, up to `max_iterations` times.
/// `inspect_iteration` ends the loop early by breaking with the beliefs to return.
pub fn propagate_beliefs_until(
    mut beliefs: Tensor,
    max_iterations: usize,
    monitor: Monitor,
    mut compute_scores: impl FnMut(&Tensor) -> Tensor,
    mut inspect_iteration: impl FnMut(Iteration) -> ControlFlow<Tensor>,
) -> Result<Tensor> {
    for number in 1..=max_iterations {
        monitor.check_cancelled()?;
        let next_beliefs = compute_scores(&beliefs).softmax(1, None);
        let iteration = Iteration { number, previous_beliefs: &beliefs, beliefs: &next_beliefs };
        if let ControlFlow::Break(result) = inspect_iteration(iteration) {
            return Ok(result);
        }
        beliefs = next_beliefs;
    }
    Ok(beliefs)
}

/// [`propagate_beliefs_until`] for exactly `iteration_count` iterations.
pub fn propagate_beliefs(
    beliefs: Tensor,
    iteration_count: usize,
    monitor: Monitor,
    compute_scores: impl FnMut(&Tensor) -> Tensor,
) -> Result<Tensor> {
    propagate_beliefs_until(beliefs, iteration_count, monitor, compute_scores, |_| ControlFlow::Continue(()))
}

/// Whether to stop after `iteration_count` iterations, the last of which moved `moved_fraction` of the probability mass.
pub fn should_stop(rule: &StoppingRule, iteration_count: usize, moved_fraction: f64) -> bool {
    iteration_count >= rule.max_iterations
        || (iteration_count >= rule.min_iterations && moved_fraction < rule.tolerance)
}
