//! Identifies the earlier appends that a run replaces.

use std::collections::BTreeSet;

use datafusion::common::Result;

use super::context::RunContext;
use crate::pipeline::config::spec::SinkMode;
use crate::table::AppendScope;
use crate::table::markers_v1::{compute_step_key_prefix, compute_table_key_prefix};

/// Returns `None` if the pipeline has no append sink.
///
/// A table may have stored an append under the name of its step. If the step has been renamed since, only the history
/// has that name.
pub async fn build_append_scope(context: &RunContext<'_>) -> Result<Option<AppendScope>> {
    let append_sinks = context.pipeline.spec.sinks.iter().filter(|sink| sink.get_mode() == SinkMode::Append);
    let mut step_names = BTreeSet::from_iter(append_sinks.map(|sink| sink.from.clone()));
    if step_names.is_empty() {
        return Ok(None);
    }
    let (run_date, params_hash) = (context.run_date, context.params.compute_hash());
    let recorded_sinks = context.history.read_runs_for_date(run_date).await?.into_iter().flat_map(|run| run.sinks);
    step_names.extend(recorded_sinks.filter(|sink| sink.replaces.is_none()).map(|sink| sink.step));
    let mut key_prefixes = vec![compute_table_key_prefix(run_date, &params_hash)];
    key_prefixes.extend(step_names.iter().map(|step| compute_step_key_prefix(run_date, &params_hash, step)));
    Ok(Some(AppendScope { pipeline: context.pipeline.name().to_owned(), key_prefixes }))
}
