//! Pools an executor's connections to other executors. Ballista's pool is private to its default execution engine.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;

type IdleClients = Arc<Mutex<Vec<BallistaClient>>>;

/// IdleClients connections by host and port. A connection whose request failed is not returned to the pool.
#[derive(Default)]
pub struct ExecutorClientPool(Mutex<HashMap<(String, u16), IdleClients>>);

#[async_trait]
impl BallistaClientPool for ExecutorClientPool {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        let idle_clients =
            Arc::clone(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry((host.into(), port)).or_default());
        let idle_client = idle_clients.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let client = match idle_client {
            Some(client) => client,
            None => connect_executor(host, port, config, endpoint).await?,
        };
        let release_client = move |client| idle_clients.lock().unwrap_or_else(PoisonError::into_inner).push(client);
        Ok(PooledClient::new(client, Box::new(release_client)))
    }

    async fn evict_idle(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl fmt::Debug for ExecutorClientPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ExecutorClientPool")
    }
}

/// Connects to an executor's data port.
async fn connect_executor(
    host: &str,
    port: u16,
    config: &GrpcClientConfig,
    endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
) -> Result<BallistaClient> {
    BallistaClient::try_new(
        host,
        port,
        config.max_message_size,
        config.use_tls,
        endpoint,
        config.io_retries_times,
        config.io_retry_wait_time_ms,
        config.initial_connection_window_size,
        config.initial_stream_window_size,
    )
    .await
}
