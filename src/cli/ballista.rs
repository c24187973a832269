//! `graphcluster ballista`.

use std::net::IpAddr;
use std::path::PathBuf;

use datafusion::common::Result;
use log::{Level, LevelFilter, Log, Metadata, Record};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use super::arguments::ResourceLimits;
use super::error::CommandError;
use super::output::log_message;
use crate::ballista::{ExecutorConfig, SchedulerAddress, serve_executor, serve_scheduler};
use crate::resources::available_threads;

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Accept jobs from clients and assign their tasks to executors
    Scheduler {
        /// The address to listen on
        #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
        bind: IpAddr,
        /// The port to listen on; 0 selects a free port
        #[arg(long, default_value_t = SchedulerAddress::DEFAULT_PORT)]
        port: u16,
        /// Remove an executor that has sent no heartbeat for this long
        #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..=86_400))]
        executor_timeout: u64,
    },
    /// Execute the tasks that a scheduler assigns
    Executor {
        /// The scheduler to register with
        #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:50050")]
        scheduler: SchedulerAddress,
        /// The address to listen on
        #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
        bind: IpAddr,
        /// The host name that other hosts connect to [default: this host's address]
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
        /// The port for shuffle data; 0 selects a free port
        #[arg(long, default_value_t = 0)]
        port: u16,
        /// The port for the scheduler's requests; 0 selects a free port
        #[arg(long, value_name = "PORT", default_value_t = 0)]
        control_port: u16,
        #[command(flatten)]
        limits: ResourceLimits,
        /// The directory for shuffle and spill files [default: the temporary directory]
        #[arg(long, value_name = "PATH")]
        work_dir: Option<PathBuf>,
        /// Prefer this executor for training tasks; implied by a CUDA device
        #[arg(long)]
        trainer: bool,
    },
}

impl Arguments {
    pub fn execute(self) -> Result<(), CommandError> {
        if log::set_logger(&ServerLogger).is_ok() {
            log::set_max_level(LevelFilter::Debug);
        }
        let (Self::Scheduler { bind, .. } | Self::Executor { bind, .. }) = self;
        if !bind.is_loopback() {
            log::warn!(
                "Ballista has no authentication: any client that can connect to {bind} can use this process's \
                 files and credentials."
            );
        }
        // An executor runs its tasks on a separate thread pool.
        let runtime =
            Builder::new_multi_thread().worker_threads(available_threads().clamp(2, 8)).enable_all().build()?;
        let result = runtime.block_on(self.run_server());
        runtime.shutdown_background();
        Ok(result?)
    }

    async fn run_server(self) -> Result<()> {
        match self {
            Self::Scheduler { bind, port, executor_timeout } => {
                let mut sigterm = signal(SignalKind::terminate())?;
                tokio::select! {
                    _ = tokio::signal::ctrl_c() => Ok(()),
                    _ = sigterm.recv() => Ok(()),
                    result = serve_scheduler((bind, port).into(), executor_timeout) => result,
                }
            }
            Self::Executor { scheduler, bind, advertise, port, control_port, limits, work_dir, trainer } => {
                graphcluster_engine::set_thread_count(limits.get_thread_count());
                let config = ExecutorConfig {
                    scheduler,
                    bind_address: bind,
                    advertised_host: advertise,
                    data_port: port,
                    control_port,
                    thread_count: limits.get_thread_count(),
                    memory_limit: limits.get_memory_limit(),
                    work_directory: work_dir.unwrap_or_else(std::env::temp_dir),
                    is_trainer: trainer || graphcluster_engine::get_device_info().cuda_device_count.is_ok(),
                };
                serve_executor(config).await
            }
        }
    }
}

/// Writes all of graphcluster's log records, and the warnings and errors of its dependencies, to standard error.
/// At lower levels the dependencies log whole plans, which contain the literals of users' queries.
struct ServerLogger;

impl Log for ServerLogger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // `ballista_scheduler::display` only logs failures to format plan metrics, which are never displayed.
        let is_warning = metadata.level() <= Level::Warn && metadata.target() != "ballista_scheduler::display";
        is_warning || metadata.target().starts_with("graphcluster")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let time = humantime::format_rfc3339_millis(std::time::SystemTime::now());
            log_message(format_args!("{time} {} {}", record.level(), record.args()));
        }
    }

    fn flush(&self) {}
}
