//! Ballista's scheduler and executor processes, configured with graphcluster's codec and functions.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::common::Result;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::TcpListener;
use uuid::Uuid;

use super::cancellation::CancellableEngine;
use super::codec::{PlanCodec, build_server_state};
use super::connection::{MAX_MESSAGE_BYTES, RECONNECT_INTERVAL, SchedulerAddress};
use super::placement::{TRAINER_ID_PREFIX, TrainerPlacement};
use crate::error::{wrap_external, wrap_io_error};
use crate::storage::StoreRegistry;

const HEARTBEAT_INTERVAL_SECONDS: u64 = 1;
/// How long an executor waits for a scheduler that is still starting.
const SCHEDULER_STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until the future is dropped. An executor is removed after `executor_timeout_seconds` without a heartbeat.
pub async fn serve_scheduler(address: SocketAddr, executor_timeout_seconds: u64) -> Result<()> {
    let listener = bind_listener(address).await?;
    let address = listener.local_addr()?;
    let runtime = create_runtime_builder().build_arc()?;
    let config = SchedulerConfig {
        bind_host: format_host(address.ip()),
        bind_port: address.port(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds,
        no_executors_grace_period_seconds: executor_timeout_seconds,
        expire_dead_executor_interval_seconds: HEARTBEAT_INTERVAL_SECONDS,
        // Short retention: clients fetch results immediately, and one fit submits about a hundred jobs.
        finished_job_data_clean_up_interval_seconds: 60,
        finished_job_state_clean_up_interval_seconds: 120,
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES,
        grpc_client_max_message_size: MAX_MESSAGE_BYTES,
        override_session_builder: Some(Arc::new(move |config| Ok(build_server_state(config, Arc::clone(&runtime))))),
        override_physical_codec: Some(Arc::new(PlanCodec::default())),
        ..SchedulerConfig::default()
    };
    let job_state = BallistaCluster::new_from_config(&config).await.map_err(wrap_external)?.job_state();
    let cluster = BallistaCluster::new(Arc::new(TrainerPlacement::default()), job_state);
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config))
        .await
        .map_err(wrap_external)?;
    log::info!("The scheduler listens at http://{address}.");
    start_grpc_service_with_listener(listener, scheduler).await.map_err(wrap_external)
}

pub struct ExecutorConfig {
    pub scheduler: SchedulerAddress,
    pub bind_address: IpAddr,
    /// The host name that other processes connect to. Defaults to `bind_address`.
    pub advertised_host: Option<String>,
    /// Serves shuffle data. 0 selects a free port.
    pub data_port: u16,
    /// Receives tasks from the scheduler. 0 selects a free port.
    pub control_port: u16,
    pub thread_count: usize,
    /// In bytes, for all tasks together.
    pub memory_limit: usize,
    /// The parent of the executor's temporary directory for shuffle and spill files.
    pub work_directory: PathBuf,
    /// Whether the scheduler sends training jobs to this executor.
    pub is_trainer: bool,
}

/// Serves until the process receives SIGINT or SIGTERM.
pub async fn serve_executor(config: ExecutorConfig) -> Result<()> {
    let ExecutorConfig { scheduler, bind_address, .. } = config;
    wait_for_scheduler(&scheduler).await?;
    let directory = tempfile::Builder::new()
        .prefix("graphcluster-executor-")
        .tempdir_in(&config.work_directory)
        .map_err(|error| wrap_io_error("write in", &config.work_directory.display(), error))?;
    let disk_manager = DiskManagerBuilder::default()
        .with_mode(DiskManagerMode::Directories(vec![directory.path().to_owned()]))
        .with_max_temp_directory_size(u64::MAX);
    // All tasks use one pool, so that a training task can reserve more than `memory_limit / thread_count`.
    let runtime = create_runtime_builder()
        .with_memory_pool(Arc::new(FairSpillPool::new(config.memory_limit)))
        .with_disk_manager_builder(disk_manager)
        .build_arc()?;
    let functions = BallistaFunctionRegistry::from(&build_server_state(SessionConfig::new(), Arc::clone(&runtime)));
    let [port, grpc_port] = resolve_ports(bind_address, [config.data_port, config.control_port]).await?;
    let id = format!("{}{}", if config.is_trainer { TRAINER_ID_PREFIX } else { "" }, Uuid::new_v4().simple());
    log::info!("The executor {id} listens at {bind_address}, ports {port} and {grpc_port}, for {scheduler}.");
    let bind_host = format_host(bind_address);
    let process_config = ExecutorProcessConfig {
        executor_id: id,
        external_host: config.advertised_host.or_else(|| (!bind_address.is_unspecified()).then(|| bind_host.clone())),
        bind_host,
        port,
        grpc_port,
        scheduler_host: scheduler.host.to_string(),
        scheduler_port: scheduler.port,
        vcores: config.thread_count,
        work_dir: Some(directory.path().to_string_lossy().into_owned()),
        executor_heartbeat_interval_seconds: HEARTBEAT_INTERVAL_SECONDS,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES,
        // 0 prevents Ballista from replacing the runtime's memory pool.
        memory_pool_size: Some(0),
        override_execution_engine: Some(Arc::new(CancellableEngine::new(Arc::clone(&runtime)))),
        override_runtime_producer: Some(Arc::new(move |_| Ok(Arc::clone(&runtime)))),
        override_function_registry: Some(Arc::new(functions)),
        override_physical_codec: Some(Arc::new(PlanCodec::default())),
        ..ExecutorProcessConfig::default()
    };
    start_executor_process(Arc::new(process_config)).await.map_err(wrap_external)
}

async fn wait_for_scheduler(scheduler: &SchedulerAddress) -> Result<()> {
    let start_time = Instant::now();
    while let Err(error) = scheduler.connect().await {
        if start_time.elapsed() > SCHEDULER_STARTUP_TIMEOUT {
            return Err(error);
        }
        tokio::time::sleep(RECONNECT_INTERVAL).await;
    }
    Ok(())
}

fn create_runtime_builder() -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(StoreRegistry::from_env()))
}

/// Replaces port 0 with a free port, and fails if a port is in use. Both ports are bound at the same time so that they
/// differ, and then released, because Ballista binds them itself.
async fn resolve_ports(address: IpAddr, ports: [u16; 2]) -> Result<[u16; 2]> {
    let first_listener = bind_listener((address, ports[0]).into()).await?;
    let second_listener = bind_listener((address, ports[1]).into()).await?;
    Ok([first_listener.local_addr()?.port(), second_listener.local_addr()?.port()])
}

async fn bind_listener(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| wrap_io_error("listen at", &address, error))
}

/// Formats `address` as the host part of `host:port`.
fn format_host(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}
