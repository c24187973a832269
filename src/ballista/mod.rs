//! Distributed execution on Apache DataFusion Ballista: a client, and a scheduler and executor with our functions.
//!
//! The client plans each query locally and submits physical plans. Plans contain file URLs but no credentials: each
//! process uses the credentials of its own environment. Without the `ballista` feature, a cluster can be configured,
//! but [`create_remote_executor`] fails.

#[cfg(feature = "ballista")]
mod cancellation;
#[cfg(feature = "ballista")]
mod capabilities;
#[cfg(feature = "ballista")]
mod client;
#[cfg(feature = "ballista")]
mod codec;
mod config;
#[cfg(feature = "ballista")]
mod connection;
#[cfg(feature = "ballista")]
mod executor_pool;
#[cfg(feature = "ballista")]
mod placement;
#[cfg(feature = "ballista")]
mod servers;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use graphcluster_udfs::internal::RemoteExecutor;

pub use config::{Ballista, configure_session};
#[cfg(feature = "ballista")]
pub use connection::SchedulerAddress;
#[cfg(feature = "ballista")]
pub use servers::{ExecutorConfig, serve_executor, serve_scheduler};

/// Validates `config` and creates a client, without connecting to the scheduler.
#[cfg_attr(not(feature = "ballista"), expect(unused_variables))]
pub fn create_remote_executor(config: &Ballista, runtime: &Arc<RuntimeEnv>) -> Result<Arc<dyn RemoteExecutor>> {
    cfg_select! {
        feature = "ballista" => Ok(Arc::new(client::ClusterClient::new(config, runtime)?)),
        _ => datafusion::common::plan_err!("Ballista requires the Cargo feature 'ballista', which is disabled."),
    }
}
