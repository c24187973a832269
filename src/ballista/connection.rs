//! A scheduler's address, and a connection to it that fails fast if the scheduler is unreachable.

use std::fmt;
use std::future::poll_fn;
use std::str::FromStr;
use std::time::Duration;

use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use datafusion::common::{DataFusionError, Result};
use tokio::time::timeout;
use tonic::body::Body;
use tonic::codegen::{Service, StdError, http};
use tonic::transport::{Channel, Endpoint};
use url::{Host, Url};

use crate::error::{Error, ErrorKind};

/// The gRPC message size limit. It is large because a plan lists every file that it scans.
pub const MAX_MESSAGE_BYTES: u32 = 256 << 20;
/// The delay between attempts while waiting for a scheduler or an executor to start.
pub const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);
/// Covers the TCP connection and the readiness probe.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct SchedulerAddress {
    pub host: Host,
    pub port: u16,
}

impl SchedulerAddress {
    pub const DEFAULT_PORT: u16 = 50050;

    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        }
    }

    pub async fn connect(&self) -> Result<SchedulerConnection> {
        let connect_future = async {
            let endpoint = Endpoint::from_shared(self.to_string())?.timeout(REQUEST_TIMEOUT).tcp_nodelay(true);
            let channel = endpoint.connect().await?;
            let has_executor = probe_readiness(channel.clone()).await?;
            Ok(SchedulerConnection { channel, has_executor })
        };
        timeout(CONNECT_TIMEOUT, connect_future)
            .await
            .unwrap_or_else(|_| Err(format!("no response within {CONNECT_TIMEOUT:?}").into()))
            .map_err(|cause| self.wrap_transport_error(cause))
    }

    pub fn wrap_transport_error(&self, cause: StdError) -> DataFusionError {
        // The outer errors' messages are only "transport error".
        let mut root_cause: &dyn std::error::Error = &*cause;
        while let Some(source) = root_cause.source() {
            root_cause = source;
        }
        let message = format!("cannot reach the Ballista scheduler at {self}: {root_cause}");
        Error::new(ErrorKind::Unavailable, message).with_cause(cause).into()
    }
}

impl FromStr for SchedulerAddress {
    type Err = &'static str;

    /// The error does not quote `text`, which may contain a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MESSAGE: &str = "expected a scheduler URL without a password or path, such as http://127.0.0.1:50050";
        // Ballista's clients use the `df` scheme. Parsing with it keeps an explicit port 80, which `http` would drop.
        let authority = text.strip_prefix("http://").or_else(|| text.strip_prefix("df://")).unwrap_or(text);
        let url = Url::parse(&format!("df://{authority}")).map_err(|_| MESSAGE)?;
        let is_host_only =
            url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.path().len() <= 1;
        let host = url.host_str().filter(|_| is_host_only).and_then(|host| Host::parse(host).ok()).ok_or(MESSAGE)?;
        Ok(Self { host, port: url.port().unwrap_or(Self::DEFAULT_PORT) })
    }
}

impl fmt::Display for SchedulerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}:{}", self.host, self.port)
    }
}

pub struct SchedulerConnection {
    channel: Channel,
    /// Whether an executor was registered when the connection was opened.
    pub has_executor: bool,
}

impl SchedulerConnection {
    pub fn create_client(&self) -> SchedulerGrpcClient<Channel> {
        let limit = MAX_MESSAGE_BYTES as usize;
        SchedulerGrpcClient::new(self.channel.clone()).max_encoding_message_size(limit).max_decoding_message_size(limit)
    }
}

/// Requests `/readyz`, which the scheduler serves on its gRPC port. Returns whether it has an executor.
async fn probe_readiness(mut channel: Channel) -> Result<bool, StdError> {
    poll_fn(|context| channel.poll_ready(context)).await?;
    match channel.call(http::Request::get("/readyz").body(Body::empty())?).await?.status() {
        http::StatusCode::OK => Ok(true),
        http::StatusCode::SERVICE_UNAVAILABLE => Ok(false),
        status => Err(format!("the readiness probe returned HTTP status {status}").into()),
    }
}
