//! `graphcluster schedule`.

use std::path::PathBuf;

use futures::future::{join_all, try_join_all};

use super::arguments::RunFlags;
use super::error::CommandError;
use super::pipeline_runner::PipelineRunner;
use crate::pipeline::{Pipeline, PipelineError, RunRecord};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "PIPELINE")]
    pipelines: Vec<PathBuf>,
    #[command(flatten)]
    runner: PipelineRunner,
}

impl Arguments {
    pub fn execute(self) -> Result<(), CommandError> {
        let options = self.runner.build_run_options(&RunFlags::default());
        let print_result = |source: &str, result: Result<RunRecord, PipelineError>| match result {
            Ok(record) => self.runner.print_record(&record),
            Err(error) => self.runner.print_error(Some(source), &error),
        };
        self.runner.run_action(async |session, stop_signal| {
            let pipelines = self.pipelines.iter().map(|path| Pipeline::load(path)).collect::<Result<Vec<_>, _>>()?;
            let schedulers = pipelines.iter().map(|pipeline| session.create_scheduler(pipeline, &options));
            let schedulers = try_join_all(schedulers).await?;
            join_all(schedulers.into_iter().map(|scheduler| scheduler.run_until(stop_signal.clone(), print_result)))
                .await;
            Ok(())
        })
    }
}
