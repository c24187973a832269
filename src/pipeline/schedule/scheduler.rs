//! Runs a pipeline at its cron times, and catches up on missed run dates.

use std::time::Duration;

use chrono::{DateTime, Days, TimeDelta, Utc};
use datafusion::common::Result;
use futures::FutureExt;

use crate::pipeline::config::pipeline::Pipeline;
use crate::pipeline::error::PipelineError;
use crate::pipeline::execution::context::{RunContext, RunOptions, RunTrigger};
use crate::pipeline::execution::logger::RunLogger;
use crate::pipeline::execution::run::{StopSignal, execute_run};
use crate::pipeline::history::record::{RunRecord, Status};
use crate::session::Session;

const DEFAULT_CATCH_UP_DAYS: u16 = 7;
/// Timers use the monotonic clock, which misses system suspends and clock adjustments, so poll the wall clock.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(20);

pub struct Scheduler<'a> {
    session: &'a Session,
    pipeline: &'a Pipeline,
    options: &'a RunOptions,
    logger: RunLogger,
    catch_up_days: usize,
    /// Cron times up to and including this time need no run.
    watermark: DateTime<Utc>,
}

impl Session {
    /// Creates a scheduler that resumes after the last completed run in the history of `pipeline`.
    pub(crate) async fn create_scheduler<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        options: &'a RunOptions,
    ) -> Result<Scheduler<'a>, PipelineError> {
        let schedule = pipeline.spec.schedule.as_ref();
        let mut diagnostics = pipeline.create_diagnostics();
        if schedule.is_none() {
            let message = "the pipeline has no schedule. Add one, such as schedule: { cron: \"0 2 * * *\" }";
            diagnostics.add_error(&[&"schedule"], message);
        }
        diagnostics.into_result()?;
        let catch_up_days = schedule.and_then(|schedule| schedule.catch_up).unwrap_or(DEFAULT_CATCH_UP_DAYS).into();
        let now = Utc::now();
        let context = RunContext::new(self, pipeline, options, RunTrigger::Manual)?;
        let watermark = find_watermark(&context, now).await?.filter(|_| catch_up_days > 0).unwrap_or(now);
        let logger = RunLogger::new(pipeline.name().to_owned(), self.settings().listener.clone());
        Ok(Scheduler { session: self, pipeline, options, logger, catch_up_days, watermark })
    }
}

/// Returns the time up to which the history covers the schedule, considering only runs with the same parameters.
async fn find_watermark(context: &RunContext<'_>, now: DateTime<Utc>) -> Result<Option<DateTime<Utc>>> {
    let calendar = context.pipeline.calendar();
    let (params_hash, latest_run_date) = (context.params.compute_hash(), calendar.get_run_date(now));
    let is_relevant = |run: &RunRecord| run.params_hash == params_hash && run.run_date <= latest_run_date;
    let is_completed = |run: &RunRecord| match run.status {
        Status::Succeeded | Status::Skipped => true,
        Status::Failed | Status::CheckFailed => run.scheduled_for.is_some(),
        _ => false,
    };
    // A manual run covers those cron times of its run date that had passed when it started.
    let get_covered_time = |run: &RunRecord| {
        run.scheduled_for.unwrap_or(run.started_at.min(calendar.get_day_end(run.run_date + Days::new(1))))
    };
    let completed_runs = context.history.find_latest_runs(|run| is_relevant(run) && is_completed(run)).await?;
    if !completed_runs.is_empty() {
        return Ok(completed_runs.iter().map(get_covered_time).max());
    }
    // If the first scheduled run was interrupted, resume just before its cron time.
    let incomplete_runs = context.history.find_latest_runs(is_relevant).await?;
    Ok(incomplete_runs.iter().filter_map(|run| run.scheduled_for).min().map(|time| time - TimeDelta::seconds(1)))
}

impl Scheduler<'_> {
    /// Executes runs sequentially until `stop_signal`, and continues after a failed run. `on_run` receives each run's
    /// label ("pipeline run_date") and result.
    pub async fn run_until(mut self, stop_signal: StopSignal, on_run: impl Fn(&str, Result<RunRecord, PipelineError>)) {
        let calendar = self.pipeline.calendar();
        let is_stopped = || stop_signal.clone().now_or_never().is_some();
        while !is_stopped() {
            let mut due_times = calendar.list_due_times(self.watermark, Utc::now());
            let cron_times: Vec<_> = due_times.by_ref().take(self.catch_up_days.max(1)).collect();
            if let Some(run_date) = due_times.next().map(|time| calendar.get_run_date(time)) {
                self.logger.warn(format!(
                    "missed run dates up to {run_date} exceed catch_up = {}. Run them with `graphcluster backfill`.",
                    self.catch_up_days
                ));
            }
            for &cron_time in cron_times.iter().rev() {
                let run_date = calendar.get_run_date(cron_time);
                let options = RunOptions { date: Some(run_date), ..self.options.clone() };
                let result = match RunContext::new(self.session, self.pipeline, &options, RunTrigger::Cron(cron_time)) {
                    Ok(context) => execute_run(&context, stop_signal.clone()).await,
                    Err(error) => Err(error),
                };
                if result.is_err() && is_stopped() {
                    return self.logger.info("Stopped during a run. The scheduler repeats it at its next start.");
                }
                on_run(&format!("{} {run_date}", self.pipeline.name()), result);
                self.watermark = cron_time;
            }
            let Some(next_time) = calendar.find_next_time(self.watermark) else {
                return self.logger.info("The cron pattern matches no future time.");
            };
            if next_time > Utc::now() {
                let local_time = calendar.to_local_time(next_time);
                self.logger.info(format!("The next run is at {}.", local_time.to_rfc3339()));
            }
            while let Ok(remaining) = (next_time - Utc::now()).to_std() {
                if tokio::time::timeout(remaining.min(CLOCK_POLL_INTERVAL), stop_signal.clone()).await.is_ok() {
                    return;
                }
            }
        }
    }
}
