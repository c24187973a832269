//! `graphcluster backfill`.

use std::path::PathBuf;

use chrono::NaiveDate;

use super::arguments::{RunFlags, parse_date};
use super::error::CommandError;
use super::pipeline_runner::PipelineRunner;
use crate::pipeline::{Pipeline, PipelineError};

#[derive(clap::Args)]
pub struct Arguments {
    pipeline: PathBuf,
    /// The first run_date
    #[arg(long, value_name = "DAY", value_parser = parse_date)]
    from: NaiveDate,
    /// The last run_date, inclusive
    #[arg(long, value_name = "DAY", value_parser = parse_date)]
    to: NaiveDate,
    #[command(flatten)]
    flags: RunFlags,
    #[command(flatten)]
    runner: PipelineRunner,
}

impl Arguments {
    pub fn execute(self) -> Result<(), CommandError> {
        let Self { pipeline, from, to, flags, runner } = self;
        runner.run_action(async |session, stop_signal| {
            if from > to {
                return Err(PipelineError::Invalid(format!("--from {from} is after --to {to}")));
            }
            let pipeline = Pipeline::load(&pipeline)?;
            let options = runner.build_run_options(&flags);
            session
                .run_backfill(&pipeline, &options, from..=to, stop_signal, |record| runner.print_record(record))
                .await
        })
    }
}
