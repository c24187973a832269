//! The fourth stage of a fit: corrects a method's output on the full graph. `labels` then assigns the cluster ids.

mod baseline_fallback;
mod block_model;
mod feature_likelihood;
pub mod labels;
mod refinement;
mod ridge_smoothing;

use baseline_fallback::fall_back_to_baseline;
use block_model::refine_with_amp;
use refinement::select_refinement;
use ridge_smoothing::smooth_with_ridge;

use crate::assignment::Assignment;
use crate::error::Result;
use crate::methods::method::{MethodOutput, PostprocessingPlan};
use crate::model_selection::context::FitContext;
use crate::preprocessing::feature_kind::FeatureKind;
use crate::progress::Monitor;

/// Carries out the plan in `output`. Warm-started clusters are never replaced by the baseline.
pub fn postprocess_assignment(
    context: &FitContext,
    output: MethodOutput,
    is_warm_started: bool,
    monitor: Monitor,
) -> Result<Assignment> {
    let MethodOutput { assignment, postprocessing } = output;
    if !context.config.postprocessing.is_enabled {
        return Ok(assignment);
    }
    let Assignment { probabilities, embedding } = assignment;
    let refine_if_applicable = |probabilities| match context.is_sbm_applicable() {
        true => monitor.run_phase("refine", |monitor| refine_with_amp(context, probabilities, monitor)),
        false => Ok(probabilities),
    };
    let probabilities = match postprocessing {
        PostprocessingPlan::Skip => probabilities,
        PostprocessingPlan::BlockModel => refine_if_applicable(probabilities)?,
        PostprocessingPlan::BaselineCheck { features } => {
            refine_if_applicable(fall_back_to_baseline(context, probabilities, features, is_warm_started, monitor)?)?
        }
        PostprocessingPlan::ValidatedRefinement { training_transitions, kmeans_labels } => {
            monitor.run_phase("refine", |monitor| {
                let refined = select_refinement(
                    context,
                    probabilities,
                    &embedding,
                    &kmeans_labels,
                    training_transitions,
                    monitor,
                )?;
                match context.dataset.feature_kind {
                    FeatureKind::TermCounts => smooth_with_ridge(context, &embedding, &refined, monitor),
                    _ => Ok(refined.probabilities),
                }
            })?
        }
    };
    Ok(Assignment { probabilities, embedding })
}
