//! Detects the pipeline's own writes that invalidate an earlier result of this run date.
//!
//! A plan's fingerprint ignores the pipeline's writes to its inputs, since each run would otherwise invalidate itself
//! and all earlier dates. But a result that builds on earlier dates is stale once one of them is restated.

use datafusion::common::Result;

use super::context::RunContext;
use crate::pipeline::history::record::{RunRecord, SinkRecord, SinkStatus};
use crate::pipeline::plan::planner::RunPlan;
use crate::redaction::redact;
use crate::storage::{Location, compute_digest};

/// Returns the fingerprint of `plan`, combined with the id of the latest run that restated one of its inputs after this
/// run date was first published. `other_runs` are the other runs for this run date, in order of start time.
pub async fn compute_fingerprint(
    context: &RunContext<'_>,
    plan: &RunPlan<'_>,
    other_runs: &[RunRecord],
) -> Result<String> {
    let first_run = other_runs.iter().find(|run| run.list_replaced_targets().next().is_some() || !run.sinks.is_empty());
    let Some(first_run) = first_run.filter(|_| !plan.self_written_inputs.is_empty()) else {
        return Ok(plan.fingerprint.clone());
    };
    let is_restatement = |run: &RunRecord, sink: &SinkRecord| {
        let location = Location::parse(sink.location.as_ref(), &context.pipeline.base_directory);
        let url = location.and_then(|location| location.to_url()).map(String::from).unwrap_or_default();
        plan.self_written_inputs.iter().any(|input| {
            // A stored location is redacted, and that of an Iceberg table is its identity.
            let identity = redact(input);
            let is_written = sink.location == identity || are_nested(&url, &identity);
            let is_own_sink = plan.sinks.iter().any(|planned| are_nested(&planned.sink.target.identity, input));
            is_written && (run.run_date < context.run_date || !is_own_sink)
        })
    };
    let later_runs = context.history.read_runs_after(&first_run.run_id).await?;
    let restating_run = later_runs
        .iter()
        .rfind(|run| run.sinks.iter().any(|sink| sink.status != SinkStatus::Unchanged && is_restatement(run, sink)));
    Ok(restating_run.map_or_else(|| plan.fingerprint.clone(), |run| compute_digest(&(&plan.fingerprint, &run.run_id))))
}

/// Whether two table identities are equal, or one is a directory that contains the other.
fn are_nested(left: &str, right: &str) -> bool {
    let contains =
        |outer, inner: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    !left.is_empty() && (contains(left, right) || contains(right, left))
}
