//! `graphcluster validate`.

use std::path::PathBuf;

use chrono::NaiveDate;

use super::arguments::{RunFlags, parse_date};
use super::error::CommandError;
use super::pipeline_runner::{LogFormat, PipelineRunner};
use crate::pipeline::{Pipeline, RunOptions};

#[derive(clap::Args)]
pub struct Arguments {
    pipeline: PathBuf,
    /// The run_date [default: the last complete day in the schedule's time zone]
    #[arg(long, value_name = "DAY", value_parser = parse_date)]
    date: Option<NaiveDate>,
    #[command(flatten)]
    runner: PipelineRunner,
}

impl Arguments {
    pub fn execute(self) -> Result<(), CommandError> {
        let flags = RunFlags { dry_run: true, force: true };
        let options = RunOptions { date: self.date, ..self.runner.build_run_options(&flags) };
        self.runner.run_action(async |session, stop_signal| {
            let record = session.run_until(&Pipeline::load(&self.pipeline)?, &options, stop_signal).await?;
            match self.runner.log_format {
                LogFormat::Text => self.runner.print_line(format_args!("{} is valid.", self.pipeline.display())),
                LogFormat::Json => self.runner.print_record(&record),
            }
            Ok(())
        })
    }
}
