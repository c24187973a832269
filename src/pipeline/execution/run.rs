//! The lifecycle of one run: locking, retries, the timeout, and the history record.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use chrono::Utc;
use datafusion::prelude::DataFrame;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, pending};
use uuid::Uuid;

use super::attempt::run_attempt;
use super::context::{RunContext, RunOptions, RunTrigger, open_storage};
use crate::cancellation::sleep;
use crate::error::ErrorKind;
use crate::pipeline::config::params::Params;
use crate::pipeline::config::pipeline::Pipeline;
use crate::pipeline::error::PipelineError;
use crate::pipeline::history::record::{ParamRecord, RunRecord, Status};
use crate::pipeline::history::runs_table::build_runs_batch;
use crate::session::Session;

/// A future that completes when runs must stop.
pub type StopSignal = Shared<BoxFuture<'static, ()>>;

impl Session {
    /// Runs a pipeline, unless a successful run had the same inputs. The run cannot query this session's tables.
    pub async fn run_pipeline(&self, pipeline: &Pipeline, options: &RunOptions) -> Result<RunRecord, PipelineError> {
        self.run_until(pipeline, options, pending().boxed().shared()).await
    }

    /// Like [`Session::run_pipeline`]. When `stop_signal` completes, the run ends and is recorded as interrupted.
    pub async fn run_until(
        &self,
        pipeline: &Pipeline,
        options: &RunOptions,
        stop_signal: StopSignal,
    ) -> Result<RunRecord, PipelineError> {
        execute_run(&RunContext::new(self, pipeline, options, RunTrigger::Manual)?, stop_signal).await
    }

    /// Returns one row per run of `pipeline`. `options` matters only if its `history` or `storage` uses parameters.
    pub async fn read_pipeline_history(
        &self,
        pipeline: &Pipeline,
        options: &RunOptions,
    ) -> Result<DataFrame, PipelineError> {
        // Parameter errors are discarded: `open_storage` reports the parameters that it requires.
        let run_date = options.resolve_run_date(pipeline);
        let params = Params::resolve(&pipeline.spec, &options.params, run_date, &mut pipeline.create_diagnostics());
        let (_, history) = open_storage(self, pipeline, &params)?;
        Ok(self.context().read_batch(build_runs_batch(&history.read_all_runs().await?)?)?)
    }
}

/// Executes a run until it completes, times out or receives `stop_signal`, and records the outcome.
pub async fn execute_run(context: &RunContext<'_>, stop_signal: StopSignal) -> Result<RunRecord, PipelineError> {
    let mut record = create_record(context);
    // Declared outside the future, so that the lock is held until the outcome is saved.
    let mut lock = None;
    let run = async {
        if !context.options.dry_run {
            let on_wait = || context.logger.info("Waiting for another run of this pipeline to finish.");
            lock = Some(context.history.acquire_lock(&record.params_hash[..16], on_wait).await?);
            // Run ids must sort in the order in which the lock was acquired.
            record = create_record(context);
        }
        run_with_retries(context, &mut record).await
    };
    let (status, error) = tokio::select! {
        biased;
        () = stop_signal => (Status::Interrupted, Some(PipelineError::interrupted())),
        error = wait_for_timeout(context.timeout) => (Status::Failed, Some(error)),
        outcome = AssertUnwindSafe(Box::pin(run)).catch_unwind() => match outcome {
            Ok(Ok(status)) => (status, None),
            Ok(Err(error @ PipelineError::Check(_))) => (Status::CheckFailed, Some(error)),
            Ok(Err(error)) => (Status::Failed, Some(error)),
            Err(_panic) => {
                let error = PipelineError::from_kind(ErrorKind::Internal, "internal error: the run panicked");
                (Status::Failed, Some(error))
            }
        },
    };
    record.status = status;
    record.finished_at = Some(Utc::now());
    record.error = error.as_ref().map(ToString::to_string);
    record.warnings = context.logger.list_warnings();
    record.redact_secrets();
    let save_result = if lock.is_some() { context.history.save_run(&record).await } else { Ok(()) };
    match error {
        // The run's error takes precedence over a failure to save its record.
        Some(error) => Err(error),
        None => Ok(save_result.map(|()| record)?),
    }
}

/// Returns the error of an exceeded `timeout` once it has elapsed. Never completes without one.
async fn wait_for_timeout(timeout: Option<Duration>) -> PipelineError {
    let Some(timeout) = timeout else { return pending().await };
    sleep(timeout).await;
    let message = format!("the run exceeded its timeout of {}", humantime::format_duration(timeout));
    PipelineError::from_kind(ErrorKind::Cancelled, message)
}

fn create_record(context: &RunContext) -> RunRecord {
    let now = Utc::now();
    let params = context.params.iter_redacted();
    RunRecord {
        run_id: format!("{}-{}", now.format("%Y%m%dT%H%M%S%3fZ"), &Uuid::new_v4().simple().to_string()[..8]),
        pipeline: context.pipeline.name().to_owned(),
        pipeline_hash: context.pipeline.hash.clone(),
        run_date: context.run_date,
        started_at: now,
        scheduled_for: if let RunTrigger::Cron(time) = context.trigger { Some(time) } else { None },
        host: sysinfo::System::host_name().unwrap_or_default(),
        params_hash: context.params.compute_hash(),
        params: params.map(|(name, value)| ParamRecord { name: name.clone(), value }).collect(),
        ..RunRecord::default()
    }
}

async fn run_with_retries(context: &RunContext<'_>, record: &mut RunRecord) -> Result<Status, PipelineError> {
    loop {
        let error = match run_attempt(context, record).await {
            Ok(status) => return Ok(status),
            Err(error) => error,
        };
        let Some(delay) = context.retry_policy.get_retry_delay(&error, record.attempts) else { return Err(error) };
        let delay_text = humantime::format_duration(delay);
        context.logger.warn(format!("attempt {} failed, retrying in {delay_text}: {error}", record.attempts));
        tokio::time::sleep(delay).await;
    }
}
