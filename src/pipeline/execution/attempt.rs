//! One attempt of a run: plan, execute the steps, run the checks, and publish.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use graphcluster_udfs::internal::format_count;

use super::append_scope::build_append_scope;
use super::checks::run_checks;
use super::context::{RunContext, RunTrigger};
use super::publish::Publisher;
use super::restatement::compute_fingerprint;
use super::skip::find_equivalent_run;
use crate::cancellation::execute_stream;
use crate::error::add_context;
use crate::pipeline::error::PipelineError;
use crate::pipeline::history::record::{RunRecord, Status, StepRecord};
use crate::pipeline::plan::models::StagingModelStore;
use crate::pipeline::plan::planner::{RunPlan, plan_run};
use crate::redaction::redact;
use crate::session::{RunScope, Session, Settings};
use crate::sql_limits::clone_statement;
use crate::table::{BufferedRows, PipelineScope};

/// Makes one attempt in a new session, and updates `record` as it progresses.
pub async fn run_attempt(context: &RunContext<'_>, record: &mut RunRecord) -> Result<Status, PipelineError> {
    let RunContext { pipeline, options, history, logger, .. } = context;
    record.attempts += 1;
    record.steps.clear();
    record.checks.clear();
    if !options.dry_run {
        history.save_run(record).await?;
    }
    let model_store = Arc::new(StagingModelStore::new(&pipeline.base_directory, context.registry.clone()));
    let session = create_session(context, Arc::clone(&model_store)).await?;
    // Source inspection and sink writes run in this process, even if the steps run on Ballista.
    let local_config = SessionConfig::new().with_target_partitions(context.session.settings().partitions);
    let local_context = SessionContext::new_with_config_rt(local_config, session.context().runtime_env());

    let mut plan = plan_run(pipeline, &context.params, &session, &local_context, &model_store).await?;
    if context.trigger == RunTrigger::Backfill {
        validate_backfill(context, &plan).await?;
    }
    let other_runs = read_other_runs(context, record).await?;
    plan.fingerprint = compute_fingerprint(context, &plan, &other_runs).await?;
    record_plan(context, &plan, record);
    if !options.force
        && let Some(RunRecord { run_id, .. }) = find_equivalent_run(context, &plan, &other_runs).await?
    {
        logger.info(format!("Skipped: nothing has changed since run {run_id}. Use --force to run anyway."));
        return Ok(Status::Skipped);
    }
    if options.dry_run {
        for planned in &plan.sinks {
            logger.info(format!("Would publish {} to {}.", planned.sink.spec.from, planned.sink.target.label));
        }
        return Ok(Status::Planned);
    }
    let step_rows = execute_steps(context, &session, &plan, record).await?;
    let check_result = run_checks(context, &session, &plan, record).await;
    model_store.validate_read_versions().await?;
    check_result?;
    // Publishing saves the record, which is all that remains of a run that is killed afterwards.
    record.warnings = logger.list_warnings();
    let publisher = Publisher { context, session: &session, local_context, step_rows, model_store: &model_store };
    publisher.publish_outputs(&plan, record).await?;
    for model in record.models.iter_mut().filter(|model| model.saved) {
        model.saved_version = model_store.read_version(&model.location).await?;
    }
    Ok(Status::Succeeded)
}

async fn create_session(context: &RunContext<'_>, model_store: Arc<StagingModelStore>) -> Result<Session> {
    let (pipeline, append_scope) = (context.pipeline, build_append_scope(context).await?);
    context.session.for_run(RunScope {
        settings: Settings {
            listener: Some(Arc::new(context.logger.clone())),
            ballista: context.ballista.clone(),
            ..context.session.settings().clone()
        },
        registry: Arc::clone(&context.registry),
        pipeline: PipelineScope {
            pipeline: pipeline.name().to_owned(),
            base_directory: pipeline.base_directory.clone(),
            append_scope,
        },
        model_store,
    })
}

/// Rejects a backfill that would overwrite the sink or model of a later run date.
async fn validate_backfill(context: &RunContext<'_>, plan: &RunPlan<'_>) -> Result<(), PipelineError> {
    let unsafe_sink = plan.sinks.iter().find(|planned| planned.overwrites_other_dates);
    let mut overwritten_location = unsafe_sink.map(|planned| &planned.sink.target.label);
    // A model's path is a SQL expression, so only the history shows whether another run date used the same path.
    if overwritten_location.is_none() && plan.models.iter().any(|model| model.saved) {
        let mut later_runs = context.history.find_latest_runs(|run| run.status == Status::Succeeded).await?;
        later_runs.retain(|run| run.run_date > context.run_date);
        let mut saved_locations = plan.models.iter().filter(|model| model.saved).map(|model| &model.location);
        overwritten_location = saved_locations.find(|location| later_runs.iter().any(|run| run.has_replaced(location)));
    }
    let Some(location) = overwritten_location else { return Ok(()) };
    Err(PipelineError::Invalid(redact(&format!(
        "a backfill would overwrite data of a later run date in {location}. Use run_date in its path or partition, \
         merge on a key with a DATE column, or append"
    ))))
}

/// Copies the fingerprint, inputs and models of `plan` to `record`, and logs the inputs.
fn record_plan(context: &RunContext, plan: &RunPlan, record: &mut RunRecord) {
    let previous_fingerprint = record.fingerprint.replace(plan.fingerprint.clone());
    // `sinks` is not empty if an earlier attempt started publishing.
    if !record.sinks.is_empty() {
        record.earlier_fingerprints.extend(previous_fingerprint);
    }
    record.inputs = plan.inputs.clone();
    record.models = plan.models.clone();
    for input in &plan.inputs {
        context.logger.info(match &input.version {
            Some(version) => format!("Input {} is {}, at version {version}.", input.name, input.location),
            None => format!("Input {} is empty, because no table exists at {}.", input.name, input.location),
        });
    }
}

/// Reads the other runs for the run date, and marks those whose process has exited as killed.
async fn read_other_runs(context: &RunContext<'_>, record: &RunRecord) -> Result<Vec<RunRecord>> {
    let mut other_runs = context.history.read_runs_for_date(context.run_date).await?;
    other_runs.retain(|run| run.run_id != record.run_id);
    for run in &mut other_runs {
        // Unless this is a dry run, it holds the lock, so no run that needs the same lock can be in progress.
        let needs_same_lock = run.host == record.host && run.params_hash == record.params_hash;
        if needs_same_lock && run.status == Status::Running && !context.options.dry_run {
            run.status = Status::Killed;
            context.history.save_run(run).await?;
        }
    }
    Ok(other_runs)
}

/// Replaces each step's placeholder in `session` with its result. Returns the buffered results by lowercase name.
async fn execute_steps(
    context: &RunContext<'_>,
    session: &Session,
    plan: &RunPlan<'_>,
    record: &mut RunRecord,
) -> Result<HashMap<String, BufferedRows>> {
    let mut step_rows = HashMap::new();
    for (spec, step) in context.pipeline.spec.steps.iter().zip(&plan.steps) {
        let name = spec.name.as_str();
        let mut step_record = StepRecord { name: name.to_owned(), rows: None, seconds: None };
        let execute_step = async {
            let start_time = Instant::now();
            let frame = session.execute(clone_statement(&step.statement)?).await?;
            if step.is_inlined {
                return Ok(frame.into_view());
            }
            let rows = BufferedRows::collect(execute_stream(frame).await?).await?;
            let seconds = start_time.elapsed().as_secs_f64();
            context.logger.info(format!("Step {name}: {} in {seconds:.1} s.", format_count(rows.row_count, "row")));
            step_record.rows = Some(rows.row_count as u64);
            step_record.seconds = Some(seconds);
            step_rows.entry(name.to_ascii_lowercase()).or_insert(rows).to_table_provider()
        };
        let table = execute_step.await.map_err(|error| add_context(format!("step {name}"), error))?;
        session.context().deregister_table(name)?;
        session.context().register_table(name, table)?;
        record.steps.push(step_record);
    }
    Ok(step_rows)
}
