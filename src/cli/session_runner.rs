//! The Tokio runtime and the session in which a subcommand executes.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::future::try_join_all;
use graphcluster_udfs::Listener;
use tokio::runtime::{Builder, Runtime};

use super::arguments::{ExecutionFlags, SessionFlags};
use super::error::CommandError;
use super::output::StandardOutput;
use super::signals::SignalMonitor;
use super::terminal::TerminalListener;
use crate::cancellation::{WORKER_STACK_BYTES, wait_for_cancelled_queries};
use crate::error::wrap_io_error;
use crate::formats::writer::{OutputFormat, TextFormat, print, save};
use crate::session::{Session, Settings};

/// The value of `graphcluster sql --output`.
#[derive(Clone)]
pub struct OutputFile {
    pub path: PathBuf,
    pub format: OutputFormat,
}

/// Reads SQL files, decoding each according to its byte order mark if it has one.
pub fn read_scripts(paths: &[PathBuf]) -> Result<Vec<String>> {
    let read_script = |path: &PathBuf| {
        File::open(path)
            .and_then(|file| io::read_to_string(DecodeReaderBytesBuilder::new().strip_bom(true).build(file)))
            .map_err(|error| wrap_io_error("read", &path.display(), error))
    };
    paths.iter().map(read_script).collect()
}

pub struct SessionRunner {
    runtime: Runtime,
    pub session: Session,
    pub signals: SignalMonitor,
}

impl SessionRunner {
    /// Calls `action` with a session in which each `--table` is registered.
    pub fn run_with_tables(
        flags: &SessionFlags,
        listener: TerminalListener,
        action: impl FnOnce(&Self) -> Result<(), CommandError>,
    ) -> Result<(), CommandError> {
        Self::run_with_session(&flags.execution, Arc::new(listener), |runner| {
            let registrations = flags.tables.iter().map(|table| runner.session.register_path(&table.name, &table.path));
            runner.block_until_interrupted(try_join_all(registrations))?;
            action(runner)
        })
    }

    /// Calls `action` with an empty session, then shuts the runtime down.
    pub fn run_with_session(
        flags: &ExecutionFlags,
        listener: Arc<dyn Listener>,
        action: impl FnOnce(&Self) -> Result<(), CommandError>,
    ) -> Result<(), CommandError> {
        let thread_count = flags.limits.get_thread_count();
        graphcluster_engine::set_thread_count(thread_count);
        let runtime = Builder::new_multi_thread()
            .worker_threads(thread_count)
            .thread_stack_size(WORKER_STACK_BYTES)
            .enable_all()
            .build()?;
        let session = Session::new(Settings {
            partitions: thread_count,
            memory_limit: flags.limits.get_memory_limit(),
            ballista: flags.get_ballista_config(),
            listener: Some(listener),
        })?;
        let runner = Self { runtime, session, signals: SignalMonitor::start()? };
        let result = action(&runner);
        wait_for_cancelled_queries();
        // Dropping the runtime would block until a cancelled training step finishes.
        runner.runtime.shutdown_background();
        result
    }

    /// Prints each statement's rows in `format`. The last statement's rows go to `output` instead, if it is set.
    pub fn run_scripts(
        &self,
        scripts: &[String],
        format: TextFormat,
        output: Option<&OutputFile>,
    ) -> Result<(), CommandError> {
        self.block_until_interrupted(async {
            let statements = scripts.iter().map(|script| Session::parse(script)).collect::<Result<Vec<_>>>()?;
            let statements: Vec<_> = statements.into_iter().flatten().collect();
            let statement_count = statements.len();
            if statement_count == 0 && output.is_some() {
                return plan_err!("--output requires a query, but the SQL input is empty");
            }
            for (index, statement) in statements.into_iter().enumerate() {
                let frame = self.session.execute(statement).await?;
                match output {
                    Some(output) if index + 1 == statement_count => save(frame, output.format, &output.path).await?,
                    _ => print(frame, format, BufWriter::new(StandardOutput)).await?,
                }
            }
            Ok(())
        })
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Runs `future` to completion. SIGINT or SIGTERM drops it, which cancels its query.
    pub fn block_until_interrupted<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T, CommandError> {
        self.block_on(async {
            tokio::select! {
                biased;
                signal = self.signals.clone().receive_signal() => Err(CommandError::Interrupted(signal)),
                result = future => Ok(result?),
            }
        })
    }
}
