//! Runs a pipeline for a range of run dates.

use std::ops::RangeInclusive;

use chrono::NaiveDate;

use crate::pipeline::config::pipeline::Pipeline;
use crate::pipeline::error::PipelineError;
use crate::pipeline::execution::context::{RunContext, RunOptions, RunTrigger};
use crate::pipeline::execution::run::{StopSignal, execute_run};
use crate::pipeline::history::record::RunRecord;
use crate::session::Session;

impl Session {
    /// Runs `pipeline` for each of `run_dates`, oldest first, and stops at the first failure.
    pub(crate) async fn run_backfill(
        &self,
        pipeline: &Pipeline,
        options: &RunOptions,
        run_dates: RangeInclusive<NaiveDate>,
        stop_signal: StopSignal,
        on_run: impl Fn(&RunRecord),
    ) -> Result<(), PipelineError> {
        for run_date in run_dates.start().iter_days().take_while(|date| run_dates.contains(date)) {
            let options = RunOptions { date: Some(run_date), ..options.clone() };
            let context = RunContext::new(self, pipeline, &options, RunTrigger::Backfill)?;
            let result = execute_run(&context, stop_signal.clone()).await;
            on_run(&result.inspect_err(|_| context.logger.info("The backfill stopped at this run date."))?);
        }
        Ok(())
    }
}
