//! Decides whether a run can be skipped.

use datafusion::common::Result;

use super::context::RunContext;
use crate::pipeline::history::record::{RunRecord, Status};
use crate::pipeline::plan::planner::RunPlan;

/// Returns the latest successful run with the fingerprint of `plan`, if its commits and models still exist.
///
/// `other_runs` are the other runs for the same run date, in order of start time.
pub async fn find_equivalent_run<'a>(
    context: &RunContext<'_>,
    plan: &RunPlan<'_>,
    other_runs: &'a [RunRecord],
) -> Result<Option<&'a RunRecord>> {
    let is_equivalent =
        |run: &RunRecord| run.status == Status::Succeeded && run.fingerprint.as_ref() == Some(&plan.fingerprint);
    let Some(index) = other_runs.iter().rposition(is_equivalent) else { return Ok(None) };
    let candidate = &other_runs[index];
    let may_share_targets_between_dates =
        plan.sinks.iter().any(|sink| sink.overwrites_other_dates) || plan.models.iter().any(|model| model.saved);
    let later_runs = match may_share_targets_between_dates {
        true => &context.history.read_runs_after(&candidate.run_id).await?,
        false => &other_runs[index + 1..],
    };
    // If k = 4 and then k = 8 wrote to one table, k = 4 must run again.
    let overwrote_candidate = |run: &RunRecord| {
        run.run_date <= candidate.run_date
            && run.fingerprint != candidate.fingerprint
            && candidate.list_replaced_targets().any(|target| run.has_replaced(target))
    };
    if later_runs.iter().any(overwrote_candidate) {
        return Ok(None);
    }
    Ok(has_outputs(plan, candidate, later_runs).await?.then_some(candidate))
}

/// Whether each output of `run` still exists, or was superseded by one of `later_runs`.
async fn has_outputs(plan: &RunPlan<'_>, run: &RunRecord, later_runs: &[RunRecord]) -> Result<bool> {
    // The output of a later run date is kept.
    let is_superseded =
        |target: &str| later_runs.iter().any(|later| later.run_date > run.run_date && later.has_replaced(target));
    for (model, record) in plan.models.iter().zip(&run.models) {
        let is_replaced = record.saved_version.is_some() && record.saved_version != model.version;
        if model.version.is_none() || (is_replaced && !is_superseded(&model.location)) {
            return Ok(false);
        }
    }
    for (planned, record) in plan.sinks.iter().zip(&run.sinks) {
        let exists = match record.replaces.as_deref().is_some_and(is_superseded) {
            true => planned.target_exists || record.rows == 0,
            false => planned.sink.has_commit(&planned.operation, run, record).await?,
        };
        if !exists {
            return Ok(false);
        }
    }
    Ok(true)
}
