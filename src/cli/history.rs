//! `graphcluster history`.

use std::io::BufWriter;
use std::path::PathBuf;

use super::arguments::RunFlags;
use super::error::CommandError;
use super::output::StandardOutput;
use super::pipeline_runner::PipelineRunner;
use crate::formats::writer::{TextFormat, print};
use crate::pipeline::{Pipeline, PipelineError};
use crate::session::Session;

/// The default query, except with `--format json`.
const SUMMARY_QUERY: &str = "
    SELECT run_date, status, date_trunc('second', started_at) AS started_at,
           round(CAST(finished_at AS BIGINT) / 1e6 - CAST(started_at AS BIGINT) / 1e6, 1) AS seconds,
           attempts, sinks[1]['rows'] AS rows, left(pipeline_hash, 8) AS pipeline_hash, error
    FROM runs";

#[derive(clap::Args)]
pub struct Arguments {
    pipeline: PathBuf,
    /// A query over the table `runs`
    #[arg(long, value_name = "QUERY")]
    sql: Option<String>,
    /// The output format; json includes every column
    #[arg(long, default_value = "table")]
    format: TextFormat,
    #[command(flatten)]
    runner: PipelineRunner,
}

impl Arguments {
    pub fn execute(self) -> Result<(), CommandError> {
        self.runner.run_action(async |session, stop_signal| {
            tokio::select! {
                result = self.print_history(session) => result,
                () = stop_signal => Err(PipelineError::interrupted()),
            }
        })
    }

    async fn print_history(&self, session: &Session) -> Result<(), PipelineError> {
        let options = self.runner.build_run_options(&RunFlags { dry_run: true, force: false });
        let runs = session.read_pipeline_history(&Pipeline::load(&self.pipeline)?, &options).await?;
        session.context().register_table("runs", runs.into_view())?;
        let default_query = if self.format == TextFormat::Json { "SELECT * FROM runs" } else { SUMMARY_QUERY };
        let frame = session.sql(self.sql.as_deref().unwrap_or(default_query)).await?;
        Ok(print(frame, self.format, BufWriter::new(StandardOutput)).await?)
    }
}
