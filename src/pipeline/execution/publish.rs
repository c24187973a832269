//! Publishes a run's outputs: validates the rows of all sinks, then writes each sink, then the staged models.

use std::collections::HashMap;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::prelude::SessionContext;
use graphcluster_udfs::internal::{format_count, format_list};

use super::context::{RunContext, RunTrigger};
use crate::cancellation::execute_stream;
use crate::error::{add_context, reword_error, wrap_io_error};
use crate::pipeline::history::record::{RunRecord, SinkRecord, SinkStatus};
use crate::pipeline::plan::models::StagingModelStore;
use crate::pipeline::plan::planner::{PlannedSink, RunPlan};
use crate::pipeline::plan::sinks::ResolvedSink;
use crate::session::Session;
use crate::table::markers_v1::{
    compute_append_key, compute_replace_key, compute_step_key_prefix, compute_table_key_prefix,
};
use crate::table::{BufferedRows, CommitContext, PublishOutcome, WriteMode, WriteOperation, validate_schema};

pub struct Publisher<'a> {
    pub context: &'a RunContext<'a>,
    /// The attempt's session, in which the sources and steps are registered.
    pub session: &'a Session,
    pub local_context: SessionContext,
    /// The buffered results of the steps, by lowercase name.
    pub step_rows: HashMap<String, BufferedRows>,
    pub model_store: &'a StagingModelStore,
}

/// A write whose rows have been validated against its table.
struct PendingWrite<'a> {
    /// More than one if several sinks append to one table. They form one commit, which a later run replaces as a whole.
    sinks: Vec<&'a ResolvedSink<'a>>,
    rows: BufferedRows,
    operation: WriteOperation,
}

impl Publisher<'_> {
    pub async fn publish_outputs(&self, plan: &RunPlan<'_>, record: &mut RunRecord) -> Result<()> {
        let (mut writes, mut sink_records) = (Vec::new(), Vec::new());
        for PlannedSink { sink, .. } in &plan.sinks {
            let row_count = self.add_write(sink, &mut writes).await.map_err(|error| wrap_rejection(sink, error))?;
            sink_records.push(SinkRecord {
                step: sink.spec.from.clone(),
                location: sink.target.label.clone(),
                replaces: sink.compute_replaced_digest(),
                status: SinkStatus::Pending,
                rows: row_count as u64,
                version: None,
                commit_id: None,
            });
        }
        let commits = Vec::from_iter(writes.iter().map(|write| self.build_commit_context(write, record)));
        for (write, commit) in writes.iter().zip(&commits) {
            let sink = write.sinks[0];
            if write.operation.mode == WriteMode::Append {
                sink.target.table.validate_append(commit).await.map_err(|error| wrap_rejection(sink, error))?;
            }
        }
        // Saved before the first write, so that the next run detects a partial publish even after a kill.
        record.sinks = sink_records;
        self.context.history.save_run(record).await?;

        for (write, commit) in writes.iter().zip(&commits) {
            let outcome = self.commit_write(write, commit).await?;
            for sink in &write.sinks {
                let sink_record = &mut record.sinks[sink.index];
                sink_record.status = if outcome.is_new { SinkStatus::Published } else { SinkStatus::Unchanged };
                sink_record.version.clone_from(&outcome.version);
                sink_record.commit_id.clone_from(&outcome.commit_id);
            }
        }
        for model in &plan.models {
            if self.model_store.publish_model(&model.location).await? {
                self.context.logger.info(format!("Published the model {}.", model.location));
            }
        }
        Ok(())
    }

    /// Validates the rows of `sink` and adds them to `writes`. Returns their count.
    async fn add_write<'a>(&self, sink: &'a ResolvedSink<'a>, writes: &mut Vec<PendingWrite<'a>>) -> Result<usize> {
        let from = sink.spec.from.as_str();
        let rows = match self.step_rows.get(&from.to_ascii_lowercase()) {
            Some(rows) => rows.clone(),
            None => BufferedRows::collect(execute_stream(self.session.context().table(from).await?).await?).await?,
        };
        let is_backfill = self.context.trigger == RunTrigger::Backfill;
        let (rows, operation) = sink.prepare_rows(rows, is_backfill, &self.local_context).await?;
        let row_count = rows.row_count;
        let is_same_append = |write: &&mut PendingWrite| {
            operation.mode == WriteMode::Append
                && write.operation.mode == WriteMode::Append
                && write.sinks[0].target.identity == sink.target.identity
        };
        match writes.iter_mut().find(is_same_append) {
            Some(write) => write.add_append(sink, &rows).await?,
            None => writes.push(PendingWrite { sinks: vec![sink], rows, operation }),
        }
        Ok(row_count)
    }

    fn build_commit_context(&self, write: &PendingWrite, record: &RunRecord) -> CommitContext {
        let RunRecord { pipeline, run_date, params_hash, .. } = record;
        let fingerprint = record.fingerprint.as_deref().unwrap_or_default();
        let append_scope = self.session.table_opener().get_append_scope();
        let Some(scope) = append_scope.filter(|_| write.operation.mode == WriteMode::Append) else {
            let forced_run_id = self.context.options.force.then_some(record.run_id.as_str());
            let key = compute_replace_key(fingerprint, write.sinks[0].index, forced_run_id);
            return CommitContext::for_replacement(pipeline, key, &self.local_context);
        };
        let key_prefix = compute_table_key_prefix(*run_date, params_hash);
        let idempotency_key = compute_append_key(&key_prefix, fingerprint);
        let mut skip_keys = vec![idempotency_key.clone()];
        // The key of one step covers the whole write only if there is no other step.
        if let [sink] = write.sinks[..] {
            let step_prefix = compute_step_key_prefix(*run_date, params_hash, &sink.spec.from);
            skip_keys.push(compute_append_key(&step_prefix, fingerprint));
        }
        CommitContext {
            pipeline: pipeline.clone(),
            idempotency_key,
            key_prefix,
            key_prefixes: scope.key_prefixes.clone(),
            skip_keys,
            session: self.local_context.clone(),
        }
    }

    /// Commits `write` and logs the outcome.
    async fn commit_write(&self, write: &PendingWrite<'_>, commit: &CommitContext) -> Result<PublishOutcome> {
        let RunContext { logger, run_date, .. } = self.context;
        let (target, steps) = (&write.sinks[0].target, format_list(write.sinks.iter().map(|sink| &sink.spec.from)));
        let label = &target.label;
        let result = target.table.publish(&write.rows, &write.operation, commit).await;
        let outcome = result.map_err(|error| wrap_io_error("write", label, error))?;
        logger.info(match outcome.is_new {
            true => format!("Published {} of {steps} to {label}.", format_count(write.rows.row_count, "row")),
            false => format!("{label} already has {steps} for {run_date} from an earlier run."),
        });
        if let Some(warning) = &outcome.warning {
            logger.warn(format!("{label} {warning}."));
        }
        Ok(outcome)
    }
}

impl<'a> PendingWrite<'a> {
    /// Adds the `rows` of another `sink` that appends to the same table.
    async fn add_append(&mut self, sink: &'a ResolvedSink<'a>, rows: &BufferedRows) -> Result<()> {
        let (first, other) = (self.sinks[0].spec, sink.spec);
        let context = format!("'{}' and '{}' are appended to the same table", first.from, other.from);
        if first.format != other.format || first.partition_by.as_slice() != other.partition_by.as_slice() {
            return plan_err!("{context}. Give their sinks the same format and partition_by");
        }
        validate_schema(&rows.schema, &self.rows.schema).map_err(|error| add_context(context, error))?;
        self.rows = self.rows.concatenate(rows).await?;
        self.sinks.push(sink);
        Ok(())
    }
}

/// Adds the context of an error that occurs before the first sink is written.
fn wrap_rejection(sink: &ResolvedSink, error: DataFusionError) -> DataFusionError {
    let error = wrap_io_error("write", &sink.target.label, error);
    reword_error(error, |message| format!("{message}. Nothing was published"))
}
