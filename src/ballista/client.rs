//! Runs a session's plans as Ballista jobs.

use std::error::Error as _;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::config::{
    BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, BALLISTA_SHUFFLE_COMPRESSION_CODEC, BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE,
};
use ballista_core::extension::{SessionConfigExt, SessionConfigHelperExt};
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::{
    CancelJobParams, ExecuteQueryParams, GetJobStatusParams, PartitionLocation, execute_query_result,
};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::{StreamExt, TryStreamExt, stream};
use graphcluster_udfs::internal::{RemoteExecutor, run_async_cleanup};
use tokio::time::{sleep, timeout};
use tonic::codegen::StdError;
use url::Url;
use uuid::Uuid;

use super::capabilities::{ClusterCapabilities, SharedFiles, is_broadcast_join};
use super::codec::{PlanCodec, build_server_state};
use super::config::Ballista;
use super::connection::{MAX_MESSAGE_BYTES, RECONNECT_INTERVAL, SchedulerAddress, SchedulerConnection};
use crate::error::{Error, ErrorKind, add_context, decode_task_error};
use crate::storage::Location;

/// How long a job waits for the first executor to register.
const EXECUTOR_STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the scheduler may report no status for a submitted job.
const JOB_STATUS_TIMEOUT: Duration = Duration::from_secs(30);
/// The time limit for fetching one partition of a job's result, which is small.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit on attempts of a job whose result cannot be fetched.
const MAX_JOB_ATTEMPTS: usize = 3;
const MAX_CONCURRENT_FETCHES: usize = 16;

pub struct ClusterClient {
    address: SchedulerAddress,
    /// Describes the cluster in messages.
    name: String,
    staging_url: Option<Url>,
    /// Identifies this client to the scheduler.
    session_id: String,
    capabilities: ClusterCapabilities,
}

impl ClusterClient {
    pub fn new(config: &Ballista, runtime: &Arc<RuntimeEnv>) -> Result<Self> {
        let address: SchedulerAddress =
            config.url.parse().map_err(|message| plan_datafusion_err!("ballista: {message}"))?;
        let staging_url = config.staging.as_deref().map(parse_staging_url).transpose()?;
        if staging_url.is_none() && !address.is_loopback() {
            return plan_err!(
                "the scheduler at {address} is not on a loopback address. Set staging to a directory or URL that \
                 the client and all executors can write to."
            );
        }
        // Executors that share a local staging directory with the client are assumed to share its other paths.
        let shared_files = match &staging_url {
            Some(url) if url.scheme() != "file" => SharedFiles::None,
            _ if address.is_loopback() => SharedFiles::All,
            _ => SharedFiles::AllExceptTemporary,
        };
        let executor_context = build_server_state(SessionConfig::new(), Arc::clone(runtime)).task_ctx();
        Ok(Self {
            name: format!("the Ballista cluster at {address}"),
            address,
            staging_url,
            session_id: Uuid::new_v4().to_string(),
            capabilities: ClusterCapabilities { shared_files, executor_context },
        })
    }

    /// Connects once the scheduler has an executor. Without one, it would queue a job indefinitely.
    async fn connect_when_ready(&self) -> Result<SchedulerConnection> {
        let start_time = Instant::now();
        loop {
            let connection = self.address.connect().await?;
            if connection.has_executor {
                return Ok(connection);
            }
            if start_time.elapsed() > EXECUTOR_STARTUP_TIMEOUT {
                return Err(Error::new(ErrorKind::Unavailable, format!("{} has no executor.", self.name)).into());
            }
            sleep(RECONNECT_INTERVAL).await;
        }
    }

    async fn submit_job(&self, plan: Arc<dyn ExecutionPlan>, config: &SessionConfig) -> Result<JobHandle> {
        // Starts from the defaults, so that only DataFusion's and Ballista's own settings are sent.
        let mut job_config = SessionConfig::new_with_ballista()
            // Shuffle data is mostly floats, which do not compress.
            .set_str(BALLISTA_SHUFFLE_COMPRESSION_CODEC, "none")
            .set_usize(BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE, config.batch_size())
            .set_u64(BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, 500);
        job_config.options_mut().execution = config.options().execution.clone();
        // A broadcast join is submitted only if it has one partition, and the scheduler must not repartition it.
        if plan.exists(|node| Ok(is_broadcast_join(&**node)))? {
            job_config = job_config.with_target_partitions(1);
        }
        let plan_bytes = physical_plan_to_bytes_with_extension_codec(plan, &PlanCodec::default())?;
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan_bytes.into())),
            settings: job_config.to_key_value_pairs(),
            session_id: self.session_id.clone(),
            operation_id: Uuid::new_v4().to_string(),
        });
        ballista_core::version::insert_version_header(request.metadata_mut());
        let connection = self.connect_when_ready().await?;
        let response = connection.create_client().execute_query(request).await.map_err(|status| {
            // `source()` is set for a transport failure, and not for a status that the scheduler returned.
            let is_unavailable = status.code() == tonic::Code::Unavailable || status.source().is_some();
            let kind = if is_unavailable { ErrorKind::Unavailable } else { ErrorKind::Other };
            self.add_job_context(Error::new(kind, status.message().trim()).with_cause(status))
        })?;
        match response.into_inner().result {
            Some(execute_query_result::Result::Success(success)) => {
                Ok(JobHandle { id: success.job_id, connection, is_finished: false })
            }
            rejection => Err(self.add_job_context(Error::new(ErrorKind::Other, format!("{rejection:?}")))),
        }
    }

    /// Polls until `job` finishes, and returns the locations of its result partitions.
    async fn wait_for_job(&self, mut job: JobHandle) -> Result<Vec<PartitionLocation>> {
        let start_time = Instant::now();
        loop {
            sleep((start_time.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250))).await;
            let request = GetJobStatusParams { job_id: job.id.clone() };
            let response = job.connection.create_client().get_job_status(request).await;
            let response = response.map_err(|status| self.address.wrap_transport_error(status.into()))?;
            let result = match response.into_inner().status.and_then(|status| status.status) {
                Some(Status::Successful(success)) => Ok(success.partition_location),
                Some(Status::Failed(failure)) => Err(decode_task_error(&failure.error)),
                // A scheduler loses its jobs when it restarts.
                None if start_time.elapsed() > JOB_STATUS_TIMEOUT => {
                    Err(Error::new(ErrorKind::Unavailable, format!("the scheduler has no job {}", job.id)).into())
                }
                _ => continue,
            };
            job.is_finished = true;
            return result.map_err(|error| self.add_job_context(error));
        }
    }

    async fn fetch_partition(&self, location: PartitionLocation) -> Result<Vec<RecordBatch>> {
        let layout = location.layout();
        let Some((executor, partition)) = location.executor_meta.zip(location.partition_id) else {
            let message = "the scheduler returned a result location without an executor or partition id";
            return Err(self.add_job_context(Error::new(ErrorKind::Internal, message)));
        };
        let fetch_future = async {
            let (host, port) = (&executor.host, executor.port as u16);
            let mut client =
                BallistaClient::try_new(host, port, MAX_MESSAGE_BYTES as usize, false, None, 2, 200, 0, 0).await?;
            let batches =
                client.fetch_partition(&executor.id, &partition.into(), location.file_id, layout, true).await?;
            Ok::<_, StdError>(batches.try_collect().await?)
        };
        timeout(FETCH_TIMEOUT, fetch_future).await.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|cause| {
            let message = format!("cannot fetch the result from executor {}: {cause}", executor.id);
            self.add_job_context(Error::new(ErrorKind::Unavailable, message).with_cause(cause))
        })
    }

    fn add_job_context(&self, error: impl Into<DataFusionError>) -> DataFusionError {
        add_context(format!("a job failed on {}", self.name), error.into())
    }
}

#[async_trait]
impl RemoteExecutor for ClusterClient {
    fn name(&self) -> &str {
        &self.name
    }

    fn staging_url(&self) -> Option<&Url> {
        self.staging_url.as_ref()
    }

    fn can_execute(&self, node: &Arc<dyn ExecutionPlan>) -> bool {
        self.capabilities.can_execute(node)
    }

    async fn check_connection(&self) -> Result<()> {
        self.address.connect().await.map(drop)
    }

    async fn execute(&self, plan: Arc<dyn ExecutionPlan>, config: &SessionConfig) -> Result<Vec<RecordBatch>> {
        let mut attempt = 1;
        loop {
            let locations = self.wait_for_job(self.submit_job(Arc::clone(&plan), config).await?).await?;
            let fetches = stream::iter(locations).map(|location| self.fetch_partition(location));
            match fetches.buffered(MAX_CONCURRENT_FETCHES).try_concat().await {
                // The scheduler recomputes a lost executor's output only while the job is running.
                Err(_) if attempt < MAX_JOB_ATTEMPTS => attempt += 1,
                result => return result,
            }
        }
    }
}

impl fmt::Debug for ClusterClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A submitted job. Dropping the handle cancels the job unless it has finished.
struct JobHandle {
    id: String,
    connection: SchedulerConnection,
    is_finished: bool,
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        if !self.is_finished {
            let mut client = self.connection.create_client();
            let request = CancelJobParams { job_id: std::mem::take(&mut self.id) };
            run_async_cleanup(async move {
                // Errors are ignored: a scheduler that has stopped has no job to cancel.
                let _ = timeout(CANCEL_TIMEOUT, client.cancel_job(request)).await;
            });
        }
    }
}

fn parse_staging_url(text: &str) -> Result<Url> {
    let url = Location::parse(Path::new(text), Path::new("")).and_then(|location| location.to_directory_url());
    url.map_err(|error| add_context("staging", error))
}
