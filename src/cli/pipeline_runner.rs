//! The flags, signal handling and output that all pipeline subcommands share.

use std::fmt::Display;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use futures::FutureExt;
use graphcluster_udfs::Listener;

use super::arguments::{ExecutionFlags, RunFlags};
use super::error::CommandError;
use super::json_log::{JsonListener, write_json_log};
use super::output::{StandardOutput, log_message};
use super::session_runner::SessionRunner;
use super::terminal::TerminalListener;
use crate::pipeline::{PipelineError, RunOptions, RunRecord, Status, StopSignal};
use crate::session::Session;

#[derive(clap::Args)]
pub struct PipelineRunner {
    /// Set a pipeline parameter
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, String)>,
    /// With json, write one object per event to standard error, and one per run to standard output
    #[arg(long, default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten)]
    execution: ExecutionFlags,
    /// The last failure to write to standard output. It fails the command, but does not stop its runs.
    #[arg(skip)]
    output_error: Mutex<Option<PipelineError>>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

fn parse_param(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("expected NAME=VALUE, as in k=8"),
    }
}

impl PipelineRunner {
    pub fn build_run_options(&self, flags: &RunFlags) -> RunOptions {
        let params = self.params.iter().cloned().collect();
        RunOptions { params, date: None, force: flags.force, dry_run: flags.dry_run }
    }

    /// Calls `action` with a session and a stop signal that completes on SIGINT or SIGTERM, and logs its error.
    pub fn run_action(
        &self,
        action: impl AsyncFnOnce(&Session, StopSignal) -> Result<(), PipelineError>,
    ) -> Result<(), CommandError> {
        let listener: Arc<dyn Listener> = match self.log_format {
            LogFormat::Text => Arc::new(TerminalListener::default()),
            LogFormat::Json => Arc::new(JsonListener),
        };
        SessionRunner::run_with_session(&self.execution, listener, |runner| {
            runner.block_on(async {
                let received_signal = runner.signals.clone().receive_signal().boxed().shared();
                let stop_signal = received_signal.clone().map(drop).boxed().shared();
                let result = action(&runner.session, stop_signal).await;
                let result = result.inspect_err(|error| self.print_error(None, error));
                let output_error = self.output_error.lock().unwrap_or_else(PoisonError::into_inner).take();
                match result.err().or(output_error) {
                    Some(error) => Err(CommandError::Pipeline { error, signal: received_signal.peek().copied() }),
                    None => Ok(()),
                }
            })
        })
    }

    /// Writes `error` to standard error. `source` names the run that failed, if the command continues.
    pub fn print_error(&self, source: Option<&str>, error: &PipelineError) {
        match (self.log_format, source) {
            (LogFormat::Json, _) => write_json_log("error", source.unwrap_or("graphcluster"), &error.to_string()),
            (LogFormat::Text, Some(source)) => log_message(format_args!("{source}: error: {error}")),
            (LogFormat::Text, None) => log_message(format_args!("error: {error}")),
        }
    }

    /// Writes `record` to standard output: the whole record as JSON, or its status as text.
    pub fn print_record(&self, record: &RunRecord) {
        let json = serde_json::json!(record);
        let RunRecord { pipeline, run_date, .. } = record;
        self.print_line(match (self.log_format, record.status) {
            (LogFormat::Json, _) => json.to_string(),
            (_, Status::Planned) => format!("{pipeline} {run_date}: would run"),
            _ => format!("{pipeline} {run_date}: {}", json["status"].as_str().unwrap_or_default()),
        });
    }

    /// Writes `line` to standard output, and logs a failure to do so.
    pub fn print_line(&self, line: impl Display) {
        if let Err(error) = writeln!(StandardOutput, "{line}") {
            let error = PipelineError::Failed(error.into());
            self.print_error(None, &error);
            *self.output_error.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
        }
    }
}
